"""Make a path mean to the file tools what it means to the shell."""

import posixpath
from collections.abc import Awaitable, Callable, Iterable
from typing import Any

from langchain.agents.middleware import AgentMiddleware, ToolCallRequest
from langchain_core.messages import ToolMessage
from langgraph.types import Command

from deephost_adapter.environments.workspace import PATH_ARGUMENTS, WRITING_TOOLS


class ShellPaths(AgentMiddleware[Any, Any, Any]):
    """Resolves file tools' paths from the shell's working folder.

    Deep Agents alone would resolve a relative path from `/`, and refuse `..`.
    """

    def __init__(self, cwd: str, read_only: Iterable[str]) -> None:
        super().__init__()
        self._cwd = cwd
        self._read_only = tuple(f"{folder}/" for folder in read_only)

    async def awrap_tool_call(
        self,
        request: ToolCallRequest,
        handler: Callable[[ToolCallRequest], Awaitable[ToolMessage | Command[Any]]],
    ) -> ToolMessage | Command[Any]:
        call = request.tool_call
        name = call["name"]
        args = dict(call["args"])
        key = PATH_ARGUMENTS.get(name, "")
        given = args.get(key) or ("." if key == "path" else None)
        # Deep Agents has its own answer to a path that is missing or starts with `~`.
        if not key or not isinstance(given, str) or given.startswith("~"):
            return await handler(request)
        path = "/" + posixpath.normpath(posixpath.join(self._cwd, given)).lstrip("/")
        args[key] = path
        if name in WRITING_TOOLS and f"{path}/".startswith(self._read_only):
            return ToolMessage(
                f"Error: {path} is read-only.", tool_call_id=call["id"], name=name, status="error"
            )
        return await handler(request.override(tool_call={**call, "args": args}))
