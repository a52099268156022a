"""A runtime does one thing at a time, in the order asked: a turn, a command, a rewind. Each is a job."""

import asyncio
import threading
import time
from collections import deque
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from typing import Any, Generic, Self, TypeVar

from deephost.system.event_loop import background_loop, call_on, wait_until_done

T = TypeVar("T")


class Job(Generic[T]):
    """One piece of queued work, and its future result.

    `cancel` and `wait` work from any thread. The callbacks run on the background loop.
    """

    def __init__(self, work: Callable[[Self], Awaitable[T]], on_withdrawn: Callable[[Self], T]) -> None:
        self.work: Callable[[], Awaitable[T]] = lambda: work(self)
        self.on_withdrawn: Callable[[], T] = lambda: on_withdrawn(self)
        """The result of a job that was cancelled before it began."""
        self.result = Future[T]()
        self.cancelled = False
        self.on_cancel: Callable[[], object] = lambda: None
        """Set by the code that is currently waiting on or running the job."""

    def cancel(self) -> None:
        if not self.cancelled and not self.result.done():
            self.cancelled = True
            call_on(background_loop(), self._notify_cancel)

    def _notify_cancel(self) -> None:
        if not self.result.done():
            self.on_cancel()

    async def wait(self) -> T:
        """Return the result. Cancelling the waiting task cancels the job."""
        try:
            await wait_until_done(self.result)
        except asyncio.CancelledError:
            self.cancel()
            raise
        return self.result.result()


class JobQueue:
    """Runs jobs one at a time on the background loop, and calls `when_idle` after `idle_seconds` without any.

    It works from any thread. Hold `lock` to inspect it and add to it in one step.
    """

    def __init__(self, idle_seconds: float | None, when_idle: Callable[[], Awaitable[object]]) -> None:
        self.lock = threading.RLock()
        self._waiting = deque[Job[Any]]()
        self._urgent = deque[Job[Any]]()
        self._running: Job[Any] | None = None
        self._worker: asyncio.Task[None] | None = None
        self._idle_seconds = idle_seconds
        self._when_idle = when_idle
        self._idle_since = time.monotonic()
        self._idle_timer: asyncio.TimerHandle | None = None
        if idle_seconds is not None:
            call_on(background_loop(), self._wake)  # Finds no job, and so starts the timer.

    @property
    def jobs(self) -> list[Job[Any]]:
        """The running job, followed by the waiting ones."""
        with self.lock:
            return [*filter(None, [self._running]), *self._waiting]

    @property
    def is_empty(self) -> bool:
        with self.lock:
            return not (self._running or self._waiting or self._urgent)

    @property
    def seconds_idle(self) -> float:
        return time.monotonic() - self._idle_since if self.is_empty else 0

    def __len__(self) -> int:
        return len(self._waiting)

    def add(self, job: Job[Any], *, urgent: bool = False) -> None:
        """Queue a job. An urgent one runs next, and cannot be withdrawn."""
        with self.lock:
            if not urgent:
                job.on_cancel = lambda: self._withdraw(job)
            (self._urgent if urgent else self._waiting).append(job)
        # Once the caller awaits something, so that a job which it cancels at once has not begun.
        asyncio.get_running_loop().call_soon(call_on, background_loop(), self._wake)

    def close(self, last: Job[Any]) -> None:
        """Cancel every job, and run `last` when they have ended."""
        with self.lock:
            self._idle_seconds = None
            for job in self.jobs:
                job.cancel()
            self.add(last)

    def _withdraw(self, job: Job[Any]) -> None:
        with self.lock:
            if job not in self._waiting:
                return
            self._waiting.remove(job)
        try:
            job.result.set_result(job.on_withdrawn())
        except Exception as error:
            job.result.set_exception(error)

    def _wake(self) -> None:
        if self._idle_timer:
            self._idle_timer.cancel()  # Now, as it may be due before the worker's first step.
        if self._worker is None or self._worker.done():
            self._worker = asyncio.create_task(self._work())

    async def _work(self) -> None:
        while job := self._next():
            try:
                value = await job.work()
            except BaseException as error:
                self._running = None
                job.result.set_exception(error)
            else:
                self._running = None  # First, so that whoever gets the result finds the runtime free.
                job.result.set_result(value)
        self._idle_since = time.monotonic()
        if self._idle_seconds is not None:
            self._idle_timer = asyncio.get_running_loop().call_later(self._idle_seconds, self._go_idle)

    def _next(self) -> Job[Any] | None:
        with self.lock:
            while self._waiting and self._waiting[0].cancelled:
                self._withdraw(self._waiting[0])
            queue = self._urgent or self._waiting
            self._running = queue.popleft() if queue else None
            return self._running

    def _go_idle(self) -> None:
        async def run_idle_callback() -> None:
            try:
                await self._when_idle()
            finally:
                self._worker = None
                if not self.is_empty:
                    self._wake()

        self._worker = asyncio.create_task(run_idle_callback())
