"""Forward a Ray worker's `ModelGate` calls to the caller, which polls because no worker can call it."""

import asyncio
import itertools
from contextlib import suppress
from typing import Any

from ray.exceptions import RayError

from deephost.types.gate import ModelGate
from deephost.types.results import ErrorInfo, RunUsage

GateRequest = tuple[int, ErrorInfo | None] | RunUsage
"""A numbered call of `admit`, or one of `record`, which gets no answer."""


class RemoteGate:
    """The worker's `ModelGate`. It queues each call for the caller to fetch."""

    def __init__(self) -> None:
        self._unsent = asyncio.Queue[GateRequest]()
        self._waiting: dict[int, asyncio.Future[ErrorInfo | None]] = {}
        self._numbers = itertools.count()

    async def admit(self, refused: ErrorInfo | None) -> ErrorInfo | None:
        number = next(self._numbers)
        self._waiting[number] = asyncio.get_running_loop().create_future()
        self._unsent.put_nowait((number, refused))
        try:
            return await self._waiting[number]
        finally:
            del self._waiting[number]

    def record(self, usage: RunUsage) -> None:
        self._unsent.put_nowait(usage)

    async def gate_requests(self) -> list[GateRequest]:
        """Wait for a queued call, then return all that are queued."""
        first = await self._unsent.get()
        return [first, *(self._unsent.get_nowait() for _ in range(self._unsent.qsize()))]

    def answer(self, number: int, verdict: ErrorInfo | None) -> None:
        waiting = self._waiting.get(number)
        if waiting and not waiting.done():
            waiting.set_result(verdict)


async def serve_gate(actor: Any, gate: ModelGate) -> None:
    """In the caller, pass an actor's gate calls to the real gate, until cancelled."""

    async def answer(number: int, refused: ErrorInfo | None) -> None:
        verdict = await gate.admit(refused)
        with suppress(RayError):  # The attempt itself reports the lost worker.
            await actor.answer.remote(number, verdict)

    async with asyncio.TaskGroup() as answers:
        while True:
            try:
                gate_requests = await actor.gate_requests.remote()
            except RayError:
                await asyncio.sleep(1)
                continue
            for request in gate_requests:
                if isinstance(request, RunUsage):
                    gate.record(request)
                else:
                    answers.create_task(answer(*request))
