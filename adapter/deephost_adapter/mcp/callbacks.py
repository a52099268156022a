"""Handle what an MCP server sends unasked: questions for the user, requests for the roots, and log messages.

The adapters' callbacks have no roots, fill in no defaults, and stop no clock while the user answers.
"""

import asyncio
import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from langchain_mcp_adapters.callbacks import CallbackContext, Callbacks
from mcp.types import (
    ElicitRequestParams,
    ElicitRequestURLParams,
    ElicitResult,
    ListRootsResult,
    LoggingMessageNotificationParams,
)

from deephost.process.countdown import Countdown
from deephost.types.mcp import Elicitation
from deephost_adapter.mcp.caller import Caller

logger = logging.getLogger(__name__)
logger.setLevel(logging.INFO)  # The host's log otherwise takes only warnings.


class ServerCallbacks:
    """The callbacks of one server's sessions."""

    def __init__(self, server: str, caller: Caller, root: Path | None) -> None:
        self._server = server
        self._caller = caller
        self._root = root
        self._calls: list[Countdown] = []
        self._question: asyncio.Future[Any] | None = None
        self._pauses = ExitStack()

    def session_arguments(self) -> dict[str, Any]:
        """Return the arguments of `ClientSession`. A capability is offered only if it has a callback."""
        callbacks = Callbacks(
            on_logging_message=self._log, on_elicitation=self._elicit if self._caller.ask else None
        )
        bound = callbacks.to_mcp_format(context=CallbackContext(self._server))
        return {
            "logging_callback": bound.logging_callback,
            "elicitation_callback": bound.elicitation_callback,
            "list_roots_callback": self._list_roots if self._root else None,
        }

    @contextmanager
    def during_call(self, countdown: Countdown) -> Iterator[None]:
        """Let the server ask questions, which pause the call's countdown.

        A question does not say which call it is for, and the session reads nothing else until it is answered.
        So it pauses all calls, and is withdrawn when the last one ends.
        """
        self._calls.append(countdown)
        if self._question:
            self._pauses.enter_context(countdown.paused())
        try:
            yield
        finally:
            self._calls.remove(countdown)
            if self._question and not self._calls:
                self._question.cancel()

    async def _log(self, params: LoggingMessageNotificationParams, context: CallbackContext) -> None:
        # Quoted, so that a message stays on its own line.
        logger.info("%s (%s): %r", self._server, params.level, self._caller.redactor(params.data))

    async def _list_roots(self, context: object) -> ListRootsResult:
        assert self._root
        return ListRootsResult.model_validate({"roots": [{"uri": self._root.as_uri(), "name": "workspace"}]})

    async def _elicit(
        self, mcp_context: object, params: ElicitRequestParams, context: CallbackContext
    ) -> ElicitResult:
        if not (self._calls and self._caller.ask):
            return ElicitResult(action="cancel")
        if isinstance(params, ElicitRequestURLParams):
            question = Elicitation(server=self._server, message=params.message, url=params.url)
        else:
            schema = params.requestedSchema
            question = Elicitation(server=self._server, message=params.message, requested_schema=schema)
        asking = asyncio.ensure_future(
            self._caller.ask(self._caller.redactor.conversation(question.to_mapping()))
        )
        self._question = asking
        try:
            for countdown in self._calls:
                self._pauses.enter_context(countdown.paused())
            await asyncio.wait([asking])
        finally:
            self._question = None
            self._pauses.close()
            asking.cancel()
        if asking.cancelled():
            return ElicitResult(action="cancel")
        answers = asking.result()
        if answers is None:
            return ElicitResult(action="decline")
        if question.url:
            return ElicitResult(action="accept")
        return ElicitResult(action="accept", content=_defaults(question.requested_schema) | answers)


def _defaults(schema: dict[str, Any]) -> dict[str, Any]:
    fields = schema.get("properties") or {}
    return {name: field["default"] for name, field in fields.items() if field.get("default") is not None}
