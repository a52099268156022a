"""Keeps the marker for a secret from being written, or run, in place of the text that it hides."""

import posixpath
from typing import Any

from deepagents.backends.protocol import BackendProtocol
from langchain.agents.middleware import AgentMiddleware, ToolCallRequest
from langchain_core.messages import ToolMessage

from deephost.resolve.redactor import REDACTED
from deephost_adapter.agent.turn import HID_A_SECRET, current_scope
from deephost_adapter.environments.workspace import READING_TOOLS
from deephost_adapter.middleware.handlers import ToolHandler, ToolResult
from deephost_config.text import decode_text

_REFUSAL = (
    f"Error: this call was not run, because {REDACTED} stands for text that is hidden from you, and would take "
    "its place. Leave that text as it is: use edit_file on the parts around it, or name its variable."
)


class KeepHiddenText(AgentMiddleware[Any, Any, Any]):
    """Until something has been hidden, the marker is a word like any other."""

    def __init__(self, files: BackendProtocol) -> None:
        self._files = files

    async def awrap_tool_call(self, request: ToolCallRequest, handler: ToolHandler) -> ToolResult:
        call, redactor = request.tool_call, current_scope().turn.redactor.conversation
        if REDACTED in str(call["args"]):
            # An earlier host may have hidden it. This is also how a subagent learns of that, from its `task`.
            redactor.has_hidden |= any(
                HID_A_SECRET in each.response_metadata for each in request.state["messages"]
            )
            if call["name"] not in READING_TOOLS and await self._would_harm(call["name"], call["args"]):
                return ToolMessage(_REFUSAL, tool_call_id=call["id"], name=call["name"], status="error")
        return await handler(request)

    async def _would_harm(self, tool: str, args: dict[str, Any]) -> bool:
        redactor = current_scope().turn.redactor.conversation
        if tool not in ("write_file", "edit_file"):
            return redactor.has_hidden
        (file,) = await self._files.adownload_files([posixpath.join("/", str(args.get("file_path")))])
        text = decode_text(file.content or b"", errors="replace")
        holds_secret = redactor.text(text) != text
        if tool == "write_file":
            adds_marker = str(args.get("content")).count(REDACTED) > text.count(REDACTED)
            return holds_secret or (adds_marker and redactor.has_hidden)
        old, new = str(args.get("old_string")), str(args.get("new_string"))
        if REDACTED in old and old not in text:
            return holds_secret  # It would fail anyway, and this says why.
        return new.count(REDACTED) > old.count(REDACTED) and redactor.has_hidden
