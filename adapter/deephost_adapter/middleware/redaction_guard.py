"""Keeps the redaction marker from being written or run in place of the secret that it hides."""

import posixpath
from typing import Any

from deepagents.backends.protocol import BackendProtocol
from langchain.agents.middleware import AgentMiddleware, ToolCallRequest
from langchain_core.messages import ToolMessage

from deephost.resolve.redaction.redactor import REDACTED, Redactor
from deephost_adapter.agent.turn import REDACTED_FLAG, current_scope
from deephost_adapter.environments.workspace import READING_TOOLS
from deephost_adapter.middleware.handlers import ToolHandler, ToolResult
from deephost_config.text import decode_text

MARKER_REFUSAL = (
    f"Error: this call was not run, because {REDACTED} stands for text that is hidden from you, and would take "
    "its place. Leave that text as it is: use edit_file on the parts around it, or name its variable."
)
_OVERWRITE_REFUSAL = (
    f"Error: this call was not run, because it would destroy a secret in the file, where {REDACTED} stands for "
    "text that is hidden from you. Use edit_file on the parts around it. If the user wants the secret gone, "
    "delete the file first."
)


class RedactionGuard(AgentMiddleware[Any, Any, Any]):
    """Refuses a call that would write the marker in place of a secret, or overwrite a file that holds one.

    Until something has been redacted, the marker is ordinary text.
    """

    def __init__(self, files: BackendProtocol) -> None:
        self._files = files

    async def awrap_tool_call(self, request: ToolCallRequest, handler: ToolHandler) -> ToolResult:
        call = request.tool_call
        has_marker = REDACTED in str(call["args"])
        if call["name"] == "write_file" or has_marker:
            redactor = current_scope().turn.redactor.conversation
            # An earlier host may have hidden it. This is also how a subagent learns of that, from its `task`.
            redactor.has_hidden |= any(
                REDACTED_FLAG in each.response_metadata for each in request.state["messages"]
            )
            if call["name"] not in READING_TOOLS and (has_marker or redactor.has_hidden):
                refusal = await self._refusal(call["name"], call["args"], redactor)
                if refusal:
                    return ToolMessage(refusal, tool_call_id=call["id"], name=call["name"], status="error")
        return await handler(request)

    async def _refusal(self, tool: str, args: dict[str, Any], redactor: Redactor) -> str | None:
        """Return the message that refuses the call, or None if it may run."""
        if tool not in ("write_file", "edit_file"):
            return MARKER_REFUSAL if redactor.has_hidden else None
        (file,) = await self._files.adownload_files([posixpath.join("/", str(args.get("file_path")))])
        text = decode_text(file.content or b"", errors="replace")
        holds_secret = bool(redactor.secrets_in(text))
        if tool == "write_file":
            if holds_secret:
                return _OVERWRITE_REFUSAL
            old = text
            new = str(args.get("content"))
        else:
            old = str(args.get("old_string"))
            new = str(args.get("new_string"))
            if REDACTED in old and old not in text:
                return MARKER_REFUSAL if holds_secret else None  # It would fail anyway, and this says why.
        adds_marker = new.count(REDACTED) > old.count(REDACTED)
        return MARKER_REFUSAL if adds_marker and redactor.has_hidden else None
