"""The server's timer, which calls background jobs when they are due."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from typing import NamedTuple

from deephost import FabricError
from deephost.frontends.server.errors import ApiError

logger = logging.getLogger("deephost.server")

_SHORTEST_PAUSE_SECONDS = 0.05
"""So that a job does not spin on work that another replica has locked."""
_FIRST_RETRY_SECONDS = 0.5
_LONGEST_RETRY_SECONDS = 15


class Job(NamedTuple):
    """Work that every replica does at its start, and then again and again. It may be cancelled at any await."""

    name: str
    work: Callable[[], Awaitable[float | None]]
    """It may return the `time.time()` at which it is next due."""
    every: float
    """The longest pause between two calls, in seconds."""


class Timer:
    """Runs each job in a task of its own, so that one that fails or is slow holds up no other."""

    def __init__(self, jobs: Sequence[Job]) -> None:
        self._wakeups = {job.name: asyncio.Event() for job in jobs}
        self._tasks = [asyncio.create_task(self._repeat(job)) for job in jobs]

    def wake(self, name: str) -> None:
        """Call the job of this name now, if there is one."""
        if name in self._wakeups:
            self._wakeups[name].set()

    async def stop(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    async def _repeat(self, job: Job) -> None:
        wakeup = self._wakeups[job.name]
        retry = 0.0
        while True:
            wakeup.clear()
            try:
                due_at = await job.work()
            except Exception as error:
                if not isinstance(error, ApiError | FabricError):
                    logger.exception("The job %r failed, and will be tried again.", job.name)
                elif not retry:  # Once for each outage.
                    logger.error("The job %r will be tried again: %s", job.name, error)
                retry = min(retry * 2 or _FIRST_RETRY_SECONDS, _LONGEST_RETRY_SECONDS)
                await asyncio.sleep(retry)
                continue
            retry = 0.0
            await asyncio.sleep(_SHORTEST_PAUSE_SECONDS)
            pause = job.every if due_at is None else min(due_at - time.time(), job.every)
            with suppress(TimeoutError):
                async with asyncio.timeout(pause):
                    await wakeup.wait()
