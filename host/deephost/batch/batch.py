"""`Batch`: an async iterator over a job's results, with a running summary."""

import asyncio
import weakref
from contextlib import suppress
from typing import Self

from deephost.batch.job import Job
from deephost.batch.results.model import TaskResult
from deephost.batch.results.summary import BatchSummary, Tally
from deephost.batch.runner import run_job
from deephost.batch.scheduler import cancel_once


class Batch:
    """Yields each task's result as it finishes: `async for result in batch`.

    Nothing runs until the iteration starts. `aclose()`, or leaving `async with`, ends the batch early.
    """

    def __init__(self, job: Job) -> None:
        self._job = job
        self._tally = Tally(len(job.tasks) * job.options.samples)
        self._result_queue = asyncio.Queue[TaskResult | None]()
        self._running: asyncio.Task[None] | None = None

    @property
    def summary(self) -> BatchSummary:
        """The figures so far."""
        return self._tally.summary()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> TaskResult:
        if self._running is None:
            self._running = self._start()
        elif self._running.done() and self._result_queue.empty():
            raise StopAsyncIteration
        elif not self._running.done():
            self._result_queue.task_done()
        try:
            result = await self._result_queue.get()
        except asyncio.CancelledError:
            await self.aclose()
            raise
        if result is not None:
            return result
        if not self._running.cancelled():
            self._running.result()
        raise StopAsyncIteration

    def _start(self) -> asyncio.Task[None]:
        """Run the job in the background.

        It is a task because a closing event loop cancels tasks cleanly, but not nested async generators.
        """
        result_queue = self._result_queue
        running = asyncio.create_task(run_job(self._job, self._tally, result_queue))
        running.add_done_callback(lambda _: result_queue.put_nowait(None))
        weakref.finalize(self, _cancel_soon, running)  # For a caller that just leaves its loop.
        return running

    async def aclose(self) -> None:
        """Stop the running tasks, which leave no result."""
        if self._running:
            cancel_once(self._running)
            await asyncio.wait([self._running])

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.aclose()


def _cancel_soon(running: asyncio.Task[None]) -> None:
    with suppress(RuntimeError):  # Its loop has closed already.
        running.get_loop().call_soon_threadsafe(cancel_once, running)
