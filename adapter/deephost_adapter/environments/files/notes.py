"""Notes for the model on a file tool's result, for which Deep Agents' result types have no field."""

from collections.abc import Iterable
from contextvars import ContextVar
from typing import Any

from deepagents.backends.utils import regex_literal_hint
from langchain.agents.middleware import AgentMiddleware, ToolCallRequest
from langchain_core.messages import ToolMessage

from deephost_adapter.middleware.handlers import ToolHandler, ToolResult

_NOTES: ContextVar[list[str]] = ContextVar("file_notes")


def add_notes(notes: Iterable[str]) -> None:
    """Add notes to the result of the current tool call, if there is one."""
    _NOTES.get([]).extend(notes)


def in_tool_call() -> bool:
    """Whether the backend was called by an agent's tool, and not directly by a program."""
    return _NOTES.get(None) is not None


class FileNotes(AgentMiddleware[Any, Any, Any]):
    """Puts a tool call's notes in front of its result. At the end they would look like part of the file."""

    async def awrap_tool_call(self, request: ToolCallRequest, handler: ToolHandler) -> ToolResult:
        notes: list[str] = []
        token = _NOTES.set(notes)
        try:
            result = await handler(request)
        finally:
            _NOTES.reset(token)
        if isinstance(result, ToolMessage) and isinstance(result.content, str):
            call = request.tool_call
            # Deep Agents adds that grep takes no regular expressions, and ours does.
            hint = regex_literal_hint(str(call["args"].get("pattern"))) if call["name"] == "grep" else None
            if hint:
                result.content = result.content.replace(f"\n\n{hint}", "")
            result.content = "".join(f"[{note}]\n" for note in dict.fromkeys(notes)) + result.content
        return result
