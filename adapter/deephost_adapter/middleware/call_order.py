"""Runs the tool calls of one reply in their order, wherever one could see or undo what another does.

LangGraph starts them all at once. Reads still run side by side, as do subagents and other tools.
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
    """Of one call, in one turn."""

    started: asyncio.Event = field(default_factory=asyncio.Event)
    ended: asyncio.Event = field(default_factory=asyncio.Event)
    is_paused: bool = False


_Calls = defaultdict[str | None, _Progress]


class CallTracker(AgentMiddleware[Any, Any, Any]):
    """Notes when each call starts and ends. It goes outside the guards, which may answer or pause a call."""

    def __init__(self) -> None:
        self._calls: Callable[[str, str | None], _Calls] = lru_cache(_MAX_OPEN_REPLIES)(
            lambda _turn, _reply: defaultdict(_Progress)
        )

    def calls_beside(self, request: ToolCallRequest) -> _Calls:
        reply, _ = since_last_reply(request.state["messages"])
        return self._calls(current_scope().turn.request.invocation_id, reply.id if reply else None)

    async def awrap_tool_call(self, request: ToolCallRequest, handler: ToolHandler) -> ToolResult:
        progress = self.calls_beside(request)[request.tool_call["id"]]
        progress.started.set()
        try:
            return await handler(request)
        except GraphInterrupt:
            progress.is_paused = True
            raise
        finally:
            progress.ended.set()


class CallOrder(AgentMiddleware[Any, Any, Any]):
    """Holds a call back. It goes inside the guards, so that a reply's approvals are all asked for at once."""

    def __init__(self, tracker: CallTracker) -> None:
        self._tracker = tracker

    async def awrap_tool_call(self, request: ToolCallRequest, handler: ToolHandler) -> ToolResult:
        calls = self._tracker.calls_beside(request)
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
            if progress.is_paused and _may_need(request.tool_call, earlier):
                # A pause that asks nothing: the graph runs this call again when the other is decided.
                raise GraphInterrupt()
        return await handler(request)


def _calls_before(request: ToolCallRequest) -> list[ToolCall]:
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


def _may_need(call: ToolCall, paused: ToolCall) -> bool:
    """Whether `call` could depend on a change that `paused` has yet to make."""
    if paused["name"] not in _CHANGES:
        return False
    paths = [each["args"].get("file_path") for each in (call, paused)]
    if not all(isinstance(path, str) for path in paths):
        return True
    # Compared by parts, as one path may be relative and the other absolute.
    inner, outer = (posixpath.normpath(str(path)).split("/") for path in paths)
    return inner[-1] in outer or outer[-1] in inner
