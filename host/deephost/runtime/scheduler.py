"""`Scheduler`: queues a runtime's turns and other work, and runs them on its session in order."""

import itertools
import os
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from functools import partial
from typing import Any, NoReturn, TypeVar

from deephost.process import wire
from deephost.runtime.jobs import Job, JobQueue
from deephost.runtime.session import Session
from deephost.runtime.storage.handover import Handover
from deephost.runtime.streams.events import TurnEvents
from deephost.runtime.streams.invoke import InvokeStream
from deephost.runtime.turn.request import QueuedTurn, TurnRequest
from deephost.system.event_loop import background_loop, call_on, wait_until_done
from deephost.types.content import UserMessage
from deephost.types.errors import error_for
from deephost.types.results import ErrorInfo, RunResult
from deephost_config.errors import FabricError

T = TypeVar("T")

MAX_QUEUED_TURNS = 1000


class Scheduler:
    """Feeds a `Session` one job at a time. Any thread of the process that made it may call it."""

    def __init__(self, session: Session, wait_seconds: float) -> None:
        self._session = session
        self._jobs = JobQueue(session.plan.config.runtime.idle_seconds, session.host.suspend)
        self._handover = Handover(session, self._jobs, wait_seconds) if session.stored.lease else None
        self._stop_job: Job[None] | None = None
        self._pid = os.getpid()
        self._sequence = itertools.count(1)
        self._last_events: TurnEvents | None = None
        self.invocations: list[dict[str, str]] = []
        self.stop_warnings: list[str] = []

    @property
    def is_stopped(self) -> bool:
        return self._stop_job is not None

    def current_turn(self) -> QueuedTurn | None:
        """Return the turn that is running, or else the next in the queue."""
        return next((job for job in self._jobs.jobs if isinstance(job, QueuedTurn)), None)

    def queue_turn(self, request: TurnRequest, *, stream: bool = False) -> QueuedTurn:
        """Queue a turn. If nothing is ahead of it, one that cannot run is refused at once."""
        self.check_process()
        turn = QueuedTurn(request, stream, self._sequence, self._run_turn, self._cancelled_result)
        with self._jobs.lock:
            self._check_accepting()
            if self._jobs.is_empty and (self._handover is None or self._handover.is_owned):
                self._session.admit(turn)
            self._jobs.add(turn)
        return turn

    async def _run_turn(self, turn: QueuedTurn) -> RunResult:
        try:
            await self._ensure_owned(turn)
        except FabricError as error:
            if turn.cancelled:
                return self._cancelled_result(turn)
            failed = wire.Done(status="failed", error=ErrorInfo.from_exception(error))
            return self._session.result(turn, failed, time.time())
        self._session.admit(turn)
        result = await self._session.run(turn)
        if turn.events.first_seq:  # A repeated turn has none, and its client may yet ask for the first's.
            self._last_events = turn.events
        self.invocations.append({key: result[key] for key in ("request_id", "runtime_id", "invocation_id")})
        return result

    def _cancelled_result(self, turn: QueuedTurn) -> RunResult:
        return self._session.result(turn, wire.Done(status="cancelled"), time.time())

    async def run(self, work: Callable[[Job[T]], Awaitable[T]]) -> T:
        """Queue work other than a turn. Once begun it runs to its end, unless it sets the job's `on_cancel`."""

        def refuse(job: Job[T]) -> NoReturn:
            if self.is_stopped:
                raise self._stopped_error()
            raise error_for("cancelled", "It was cancelled before it began.", stage="invoke")

        async def work_as_owner(job: Job[T]) -> T:
            await self._ensure_owned(job)
            return await work(job)

        self.check_process()
        job = Job[T](work_as_owner, refuse)
        with self._jobs.lock:
            self._check_accepting()
            self._jobs.add(job)
        return await job.wait()

    async def steer(self, request: TurnRequest) -> InvokeStream | None:
        """Offer a message to the current turn. If there is none, start a turn with it and return the stream."""
        conversation = self._session.conversation
        message = UserMessage(text=request.run_request.input)
        # It is never queued behind another turn, which might end awaiting approval and so have it refused.
        while True:
            with self._jobs.lock:
                turn = self.current_turn()
                if turn is None and not conversation.approvals:
                    return InvokeStream(self.queue_turn(request, stream=True))
            if turn is None:
                return await self.run(lambda _: conversation.queue_for_next_turn(message))
            accepted = Future[bool]()
            call_on(background_loop(), partial(turn.steering.offer, message, accepted))
            await wait_until_done(accepted)
            if accepted.result():
                return None

    def events_after(self, after: int | None) -> list[TurnEvents]:
        """Return the current turn's events, preceded by the last turn's if `after` points into those."""
        with self._jobs.lock:
            turn = self.current_turn()
            turns = [turn.events] if turn else []
            last = self._last_events
        # A reader that reconnects may find its turn over, and the next one begun.
        if after is not None and last and last not in turns and (not turns or last.first_seq <= after):
            turns.insert(0, last)
        return turns

    async def cancel(self) -> None:
        """Cancel the running job, then drop any approvals that wait."""
        self.check_process()
        with self._jobs.lock:
            if self.is_stopped:
                return
            for job in self._jobs.jobs[:1]:
                job.cancel()
            # This also covers a turn that reaches its approval just before the cancel reaches it.
            drop_job = Job[None](self._drop_approvals, lambda _: None)
            self._jobs.add(drop_job, urgent=True)
        await drop_job.wait()

    async def _drop_approvals(self, job: Job[None]) -> None:
        if self._session.conversation.approvals:
            await self._ensure_owned(job)
            await self._session.drop_approvals()

    async def stop(self) -> None:
        """Cancel all jobs and close the session. Every caller waits for the same close."""
        if os.getpid() != self._pid:
            return  # The parent's runtime goes on.
        with self._jobs.lock:
            if self._stop_job is None:
                self._stop_job = Job[None](self._close, lambda _: None)
                self._jobs.close(self._stop_job)
        await wait_until_done(self._stop_job.result)
        self._stop_job.result.result()

    async def _close(self, job: Job[None]) -> None:
        self.stop_warnings = await self._session.close()

    async def _ensure_owned(self, job: Job[Any]) -> None:
        if self._handover:
            await self._handover.ensure_owned(job)

    def check_process(self) -> None:
        """Raise in a forked child of the process that opened the runtime."""
        if os.getpid() != self._pid:
            message = (
                f"Runtime {self._session.runtime_id} belongs to process {self._pid}, and cannot be used in a fork "
                "of it. Start or resume a runtime in this process."
            )
            raise error_for("runtime_locked", message, stage="invoke")

    def _check_accepting(self) -> None:
        if self.is_stopped:
            raise self._stopped_error()
        if len(self._jobs) >= MAX_QUEUED_TURNS:
            message = f"The limit of {MAX_QUEUED_TURNS:,} queued turns is reached. Wait for some to end."
            raise error_for("input_too_large", message, stage="invoke", retryable=True)

    def _stopped_error(self) -> FabricError:
        message = (
            f"Runtime {self._session.runtime_id} is stopped. Continue it with start_runtime(resume=...)."
        )
        return error_for("runtime_stopped", message, stage="invoke")
