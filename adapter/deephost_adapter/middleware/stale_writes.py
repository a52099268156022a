"""Tracks which version of each file an agent has seen, so that the file tools can refuse a stale write."""

from collections.abc import Awaitable, Callable, Mapping
from functools import lru_cache
from typing import Any

from deepagents.backends import CompositeBackend
from langchain.agents.middleware import AgentMiddleware, ModelRequest, ModelResponse, ToolCallRequest
from langchain_core.messages import AIMessage, ToolCall

from deephost_adapter.agent.history import since_last_reply
from deephost_adapter.agent.pruning import pruned_history
from deephost_adapter.environments.base import Environment
from deephost_adapter.environments.files.seen import (
    FILE_VERSIONS,
    SeenFiles,
    Versions,
    current_seen,
    track_seen,
    versions_after,
)
from deephost_adapter.environments.files.tools import FileTools
from deephost_adapter.middleware.handlers import ModelHandler, ToolHandler, ToolResult
from deephost_adapter.middleware.tool_calls import tool_messages

_TRACKED_TOOLS = frozenset({"read_file", "write_file", "edit_file", "delete", "execute", "task"})
_MAX_OPEN_REPLIES = 256


class FileVersionTracker(AgentMiddleware[Any, Any, Any]):
    """Gives each file tool the versions seen so far, and stores the new ones in its result's metadata."""

    def __init__(
        self, environment: Environment, needs_approval: Callable[[ToolCall], Awaitable[bool]]
    ) -> None:
        backend = environment.backend
        assert isinstance(backend, CompositeBackend) and isinstance(backend.default, FileTools)
        self._files = backend.default
        self._environment = environment
        self._needs_approval = needs_approval
        # What the calls of a reply have learned so far, by the reply's id. Their results are in no state yet.
        self._learned_in: Callable[[str | None], Versions] = lru_cache(_MAX_OPEN_REPLIES)(lambda _: {})

    async def awrap_model_call(self, request: ModelRequest[Any], handler: ModelHandler) -> ModelResponse[Any]:
        response = await handler(request)
        for reply in response.result:
            if isinstance(reply, AIMessage):
                await self._record_approval_targets(reply, request.state)
        return response

    async def awrap_tool_call(self, request: ToolCallRequest, handler: ToolHandler) -> ToolResult:
        tool = request.tool_call["name"]
        if tool not in _TRACKED_TOOLS:
            return await handler(request)
        reply, _ = since_last_reply(request.state["messages"])
        in_this_reply = self._learned_in(reply.id) if reply else {}
        seen = SeenFiles(self._files, self._known_versions(request.state) | in_this_reply)
        with track_seen(seen):
            if tool == "execute" and seen.known:
                result = await self._run_command(request, handler, seen)
            else:
                result = await handler(request)
        for path, version in seen.learned.items():
            # The model wrote the rest of this reply before it was shown what this call read.
            if tool != "read_file" or path not in seen.known:
                in_this_reply[path] = version
        if seen.learned:
            for message in tool_messages(result):
                message.response_metadata[FILE_VERSIONS] = seen.learned
        return result

    def _known_versions(self, state: Mapping[str, Any]) -> Versions:
        """Return the versions that this agent has seen. A subagent starts from its parent's, as of the `task` call."""
        parent = current_seen(self._files)
        earlier = parent.known if parent else pruned_history(state).get("file_versions", {})
        return versions_after(earlier, state["messages"])

    async def _run_command(
        self, request: ToolCallRequest, handler: ToolHandler, seen: SeenFiles
    ) -> ToolResult:
        """Run a command, and count the changes made meanwhile as the agent's, except in files already stale."""
        before = await self._files.aversions(list(seen.known))
        fresh = [path for path, version in seen.known.items() if before.get(path) == version]
        result = await handler(request)
        for path, version in (await self._files.aversions(fresh)).items():
            if path in before and version != before[path]:
                seen.learned[path] = version
        return result

    async def _record_approval_targets(self, reply: AIMessage, state: Mapping[str, Any]) -> None:
        """Record the versions of the files whose overwrite will wait for approval.

        A change during the wait is then detected even if the agent never read the file.
        """
        paths = []
        for call in reply.tool_calls:
            path = call["args"].get("file_path")
            is_overwrite = call["name"] in ("write_file", "delete") and isinstance(path, str)
            if is_overwrite and await self._needs_approval(call):
                paths.append(self._environment.workspace_path(str(path)))
                # A remote sandbox gets its files only when a tool needs them.
                await self._environment.before_tool("read_file", path)
        if not paths:
            return
        known = self._known_versions(state)
        now = await self._files.aversions(paths)
        reply.response_metadata[FILE_VERSIONS] = {path: now[path] for path in now if path not in known}
