"""A `Worker` as a long-lived Ray actor. Its process keeps one warm template for all its tasks."""

import asyncio
from typing import Any

from deephost.batch.engines.briefing import unpack
from deephost.batch.engines.gate import Question, RemoteGate
from deephost.batch.outcome import Outcome
from deephost.batch.worker import Assignment, Worker
from deephost.types.results import ErrorInfo
from deephost.workspace.copies import Entry
from deephost_config.errors import FabricError


class BatchWorker:
    """Takes nothing at birth, so that Ray can restart it anywhere with no state to restore."""

    def __init__(self) -> None:
        self._worker: Worker | None = None
        self._attempts: set[asyncio.Task[Any]] = set()
        self._closed = False
        self._gate = RemoteGate()

    async def prepare(self, briefing: bytes) -> Exception | None:
        """The reason why no task can start here, if there is one."""
        try:
            self._worker = self._worker or Worker(unpack(briefing), self._gate)
        except (FabricError, OSError) as error:
            return error
        return None

    async def attempt(
        self, work: Assignment, original: list[Entry], check_files: list[Entry]
    ) -> Outcome | Exception | None:
        """None if a restart has undone `prepare`. Errors are returned, as Ray would wrap raised ones."""
        if self._worker is None or self._closed:
            return None
        running = asyncio.create_task(self._worker.attempt(work, original, check_files))
        self._attempts.add(running)
        running.add_done_callback(self._attempts.discard)
        try:
            return await running
        except Exception as error:
            return error

    async def questions(self) -> list[Question]:
        return await self._gate.questions()

    async def answer(self, number: int, verdict: ErrorInfo | None) -> None:
        self._gate.answer(number, verdict)

    async def close(self) -> None:
        self._closed = True
        for running in self._attempts:
            running.cancel()
        await asyncio.gather(*self._attempts, return_exceptions=True)
        if self._worker:
            self._worker.close()
