"""The batch's gate, as seen from a Ray worker. The caller fetches its questions, as no worker can call it."""

import asyncio
import itertools
from contextlib import suppress
from typing import Any

from ray.exceptions import RayError

from deephost.types.gate import ModelGate
from deephost.types.results import ErrorInfo, RunUsage

Question = tuple[int, ErrorInfo | None] | RunUsage
"""A numbered call of `admit`, or one of `record`, which gets no answer."""


class RemoteGate:
    """A `ModelGate`, in the worker."""

    def __init__(self) -> None:
        self._unsent = asyncio.Queue[Question]()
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

    async def questions(self) -> list[Question]:
        first = await self._unsent.get()
        return [first, *(self._unsent.get_nowait() for _ in range(self._unsent.qsize()))]

    def answer(self, number: int, verdict: ErrorInfo | None) -> None:
        if (waiting := self._waiting.get(number)) and not waiting.done():
            waiting.set_result(verdict)


async def answer_for(actor: Any, gate: ModelGate) -> None:
    """In the caller: put a worker's questions to the real gate, until cancelled."""

    async def answer(number: int, refused: ErrorInfo | None) -> None:
        verdict = await gate.admit(refused)
        with suppress(RayError):  # The attempt learns of the same loss.
            await actor.answer.remote(number, verdict)

    async with asyncio.TaskGroup() as answers:
        while True:
            try:
                questions = await actor.questions.remote()
            except RayError:
                await asyncio.sleep(1)
                continue
            for question in questions:
                if isinstance(question, RunUsage):
                    gate.record(question)
                else:
                    answers.create_task(answer(*question))
