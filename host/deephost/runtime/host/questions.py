"""Answer the questions that a host has for the user in the middle of a turn or a command."""

import asyncio
import inspect
import logging
from collections.abc import Awaitable, Callable, Mapping
from typing import Any, Literal

from deephost.process import wire
from deephost.types.mcp import Elicitation

logger = logging.getLogger(__name__)

NetworkHandler = Callable[[str], Awaitable[Literal["once", "always", "no"]]]
Answers = Mapping[str, Any] | None
ElicitationHandler = Callable[[Elicitation], Awaitable[Answers] | Answers]
Handler = Callable[[Any], Awaitable[Any]]


def elicitation_handler(on_elicitation: ElicitationHandler | None) -> Handler | None:
    """Adapt the caller's function to the wire's plain values. A sync one runs in a thread."""
    if on_elicitation is None:
        return None

    async def handle(content: Any) -> Any:
        answers = await asyncio.to_thread(on_elicitation, Elicitation.from_mapping(content))
        if inspect.isawaitable(answers):
            answers = await answers
        return None if answers is None else dict(answers)

    return handle


class QuestionHandlers:
    """The caller's function for each kind of question. Make it on the event loop where they are to run."""

    def __init__(self, handlers: Mapping[wire.QuestionKind, Handler | None]) -> None:
        self._handlers = {kind: handler for kind, handler in handlers.items() if handler}
        self._loop = asyncio.get_running_loop()

    @property
    def kinds(self) -> list[wire.QuestionKind]:
        return list(self._handlers)

    async def answer(self, question: wire.Question) -> wire.Answer:
        """Call the question's handler. If that fails the answer is empty, which the host takes as a refusal."""

        async def call() -> Any:
            return await self._handlers[question.kind](question.content)

        try:
            content = await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(call(), self._loop))
            return wire.Answer(number=question.number, content=content)
        except Exception:
            logger.exception("The handler for %s questions failed", question.kind)
            return wire.Answer(number=question.number)
