"""Runs each tool call: reports it, redacts its result, and turns its failure into an answer for the model."""

import asyncio
import logging
import time
from typing import Any, Literal

from langchain.agents.middleware import AgentMiddleware, ToolCallRequest
from langchain_core.messages import ToolMessage
from langgraph.errors import GraphBubbleUp

from deephost.resolve.redaction.redactor import REDACTED, Redactor
from deephost.types.errors import StorageError, root_cause
from deephost.types.events import ToolEndEvent, ToolStartEvent
from deephost.types.results import Call, ErrorInfo
from deephost_adapter.agent.cancellation import cancellable
from deephost_adapter.agent.failures import ModelFailure, TurnFailure
from deephost_adapter.agent.graph_stream import announce_call
from deephost_adapter.agent.remote_tasks import remote_outage
from deephost_adapter.agent.turn import REDACTED_FLAG, current_scope, preview, use_scope
from deephost_adapter.environments.base import Environment
from deephost_adapter.environments.files.replaced import Replaced, capture_replaced
from deephost_adapter.middleware.handlers import ToolHandler, ToolResult
from deephost_config.errors import FabricError

logger = logging.getLogger(__name__)

_CLEAN_UP_SECONDS = 0.5


class _CallReport:
    """Emits the start and end events of one call, and adds the call to the turn's result."""

    def __init__(self, request: ToolCallRequest) -> None:
        self._scope = current_scope()
        self._args = request.tool_call["args"]
        self._started_at = time.time()
        self._id = request.tool_call["id"] or ""
        self._tool = request.tool_call["name"]
        announce_call(self._scope, self._id)
        self._scope.emit(ToolStartEvent, id=self._id, tool=self._tool, args=self._args)
        self.error: ErrorInfo | None = None
        self.replaced = Replaced(is_wanted=self._tool == "write_file" and self._scope.turn.request.stream)

    def end(self, status: Literal["succeeded", "failed", "cancelled"], output: str) -> None:
        scope = self._scope
        seconds = time.time() - self._started_at
        output = preview(output)
        common: dict[str, Any] = {
            "id": self._id,
            "status": status,
            "output": output,
            "seconds": seconds,
        }
        scope.emit(ToolEndEvent, tool=self._tool, replaced=scope.turn.redactor(self.replaced.text), **common)
        scope.turn.calls.append(
            Call(
                kind="tool",
                agent=scope.agent,
                parent_id=scope.parent_id,
                name=self._tool,
                args=preview(self._args),
                started_at=self._started_at,
                error=self.error,
                **common,
            )
        )


def answer(request: ToolCallRequest, text: str, status: Literal["success", "error"] = "error") -> ToolMessage:
    """Build the tool message that answers `request`."""
    return ToolMessage(
        text, tool_call_id=request.tool_call["id"], name=request.tool_call["name"], status=status
    )


def skip_tool_call(
    request: ToolCallRequest, text: str, status: Literal["success", "error"] = "error"
) -> ToolMessage:
    """Answer a call without running it, and report it like any other."""
    _CallReport(request).end("failed" if status == "error" else "succeeded", text)
    return answer(request, text, status)


def tool_messages(result: ToolResult | list[ToolResult]) -> list[ToolMessage]:
    """Return the tool messages of a result, which may be inside a `Command`."""
    if isinstance(result, ToolMessage):
        return [result]
    if isinstance(result, list):
        return [message for each in result for message in tool_messages(each)]
    update = result.update if isinstance(result.update, dict) else {}
    return [message for message in update.get("messages", ()) if isinstance(message, ToolMessage)]


def _has_failed(message: ToolMessage) -> bool:
    exit_code = message.artifact.get("exit_code") if isinstance(message.artifact, dict) else None
    return message.status == "error" or bool(exit_code)


def _redact(message: ToolMessage, redactor: Redactor) -> None:
    message.content = redactor(message.content)
    message.artifact = redactor(message.artifact)
    if redactor.has_hidden and REDACTED in message.text:
        message.response_metadata[REDACTED_FLAG] = True


class ToolCallRunner(AgentMiddleware[Any, Any, Any]):
    """Runs a tool call in its own scope, with events, redaction and error handling."""

    def __init__(self, environment: Environment, *, answers_errors: bool = True) -> None:
        """Without `answers_errors`, a tool's exception is left to the graph's own middleware."""
        self._answers_errors = answers_errors
        self._environment = environment

    async def awrap_tool_call(self, request: ToolCallRequest, handler: ToolHandler) -> ToolResult:
        turn = current_scope().turn
        turn.check_halt()
        turn.redactor.note_tool_call(request.tool_call["id"] or "", request.tool_call["args"])
        report = _CallReport(request)
        try:
            with capture_replaced(report.replaced):
                result = await self._run(request, handler)
        except (asyncio.CancelledError, GraphBubbleUp):
            report.end("cancelled", "")
            raise
        except Exception as error:
            text = turn.redactor.text(str(error) if isinstance(error, TurnFailure) else root_cause(error))
            ends_turn = isinstance(error, TurnFailure | StorageError) and not isinstance(error, ModelFailure)
            if ends_turn or not self._answers_errors:
                report.end("failed", text)
                raise
            if isinstance(error, ModelFailure):
                report.error = error.error.model_copy(update={"message": text})
            elif isinstance(error, FabricError) and error.retryable:
                report.error = ErrorInfo.from_exception(error).model_copy(
                    update={"message": text, "metadata": {}}
                )
            logger.warning("The tool %s failed", request.tool_call["name"], exc_info=error)
            result = answer(request, f"Error: {text}")
        messages = tool_messages(result)
        await asyncio.to_thread(turn.redactor.refresh, "\n".join(message.text for message in messages))
        for message in messages:
            message.name = message.name or request.tool_call["name"]
            _redact(message, turn.redactor.conversation)
        turn.warn_about_redactions()
        report.error = report.error or remote_outage(request.tool_call["name"], result, messages)
        failed = report.error is not None or any(map(_has_failed, messages))
        report.end("failed" if failed else "succeeded", "\n".join(message.text for message in messages))
        return result

    async def _run(self, request: ToolCallRequest, handler: ToolHandler) -> ToolResult:
        call = request.tool_call
        scope = current_scope()
        async with self._environment.tool_call(call["name"], call["args"].get("file_path")):
            await scope.turn.save()
            scope.turn.check_halt()
            if call["name"] == "task" and "subagent_type" in call["args"]:
                with use_scope(scope, agent=str(call["args"].get("subagent_type")), parent_id=call["id"]):
                    return await handler(request)
            try:
                with use_scope(scope, call=call):
                    return await cancellable(handler(request), retry_seconds=_CLEAN_UP_SECONDS)
            finally:
                scope.turn.has_unsaved_tool = True
