"""Runs the tool calls of one reply in order, wherever one could see or undo what another does.

LangGraph starts them all at once. Reads still run in parallel, as do subagents and other tools.
"""

import asyncio
import posixpath
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

from langchain.agents.middleware import AgentMiddleware, ToolCallRequest
from langchain_core.messages import ToolCall, ToolMessage
from langgraph.errors import GraphInterrupt

from deephost_adapter.agent.history import since_last_reply
from deephost_adapter.agent.turn import current_scope
from deephost_adapter.middleware.handlers import ToolHandler, ToolResult

_READS = frozenset({"ls", "read_file", "glob", "grep"})
_CHANGES = frozenset({"write_file", "edit_file", "delete", "execute"})
# A call that has not started by then never will: it ended before a pause, or outer middleware answered it.
_START_SECONDS = 0.5
_MAX_OPEN_REPLIES = 256


@dataclass
class _Progress:
    """The progress of one call in one turn."""

    started: asyncio.Event = field(default_factory=asyncio.Event)
    ended: asyncio.Event = field(default_factory=asyncio.Event)
    is_paused: bool = False


_Calls = defaultdict[str | None, _Progress]


class CallTracker(AgentMiddleware[Any, Any, Any]):
    """Records when each call starts and ends. It goes outside the guards, which may answer or pause a call."""

    def __init__(self) -> None:
        self._calls: Callable[[str, str | None], _Calls] = lru_cache(_MAX_OPEN_REPLIES)(
            lambda _turn, _reply: defaultdict(_Progress)
        )

    def sibling_calls(self, request: ToolCallRequest) -> _Calls:
        """Return the progress of the calls in the same reply as `request`, by call id."""
        reply, _ = since_last_reply(request.state["messages"])
        return self._calls(current_scope().turn.request.invocation_id, reply.id if reply else None)

    async def awrap_tool_call(self, request: ToolCallRequest, handler: ToolHandler) -> ToolResult:
        progress = self.sibling_calls(request)[request.tool_call["id"]]
        progress.started.set()
        try:
            return await handler(request)
        except GraphInterrupt:
            progress.is_paused = True
            raise
        finally:
            progress.ended.set()


class CallOrder(AgentMiddleware[Any, Any, Any]):
    """Delays a call until the earlier calls that it must follow have ended.

    It goes inside the guards, so that all of a reply's approvals are requested at once.
    """

    def __init__(self, tracker: CallTracker) -> None:
        self._tracker = tracker

    async def awrap_tool_call(self, request: ToolCallRequest, handler: ToolHandler) -> ToolResult:
        calls = self._tracker.sibling_calls(request)
        start_by = asyncio.get_running_loop().time() + _START_SECONDS
        for earlier in _calls_before(request):
            if not _must_follow(request.tool_call["name"], earlier["name"]):
                continue
            progress = calls[earlier["id"]]
            with suppress(TimeoutError):
                async with asyncio.timeout_at(start_by):
                    await progress.started.wait()
            if progress.started.is_set():
                await progress.ended.wait()
            if progress.is_paused and _may_depend_on(request.tool_call, earlier):
                # Pause without asking for an approval: the graph runs this call again when the other is decided.
                raise GraphInterrupt()
        return await handler(request)


def _calls_before(request: ToolCallRequest) -> list[ToolCall]:
    """Return the calls that precede this one in its reply, and have no result yet."""
    reply, tail = since_last_reply(request.state["messages"])
    calls = reply.tool_calls if reply else []
    ids = [call["id"] for call in calls]
    if request.tool_call["id"] not in ids:
        return []
    answered = {message.tool_call_id for message in tail if isinstance(message, ToolMessage)}
    return [call for call in calls[: ids.index(request.tool_call["id"])] if call["id"] not in answered]


def _must_follow(tool: str, earlier: str) -> bool:
    if tool in _CHANGES or earlier in _CHANGES:
        return True
    # A subagent or another tool may write too.
    return tool in _READS and earlier not in _READS


def _may_depend_on(call: ToolCall, paused: ToolCall) -> bool:
    """Whether `call` could depend on a change that `paused` has yet to make."""
    if paused["name"] not in _CHANGES:
        return False
    paths = [each["args"].get("file_path") for each in (call, paused)]
    if not all(isinstance(path, str) for path in paths):
        return True
    # Compared by parts, as one path may be relative and the other absolute.
    call_parts = posixpath.normpath(str(paths[0])).split("/")
    paused_parts = posixpath.normpath(str(paths[1])).split("/")
    return call_parts[-1] in paused_parts or paused_parts[-1] in call_parts
