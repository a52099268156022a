"""Makes the files that the user's tools write end up in the runtime's workspace."""

import base64
import posixpath
from collections.abc import Collection, Mapping
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import Any

from deepagents.backends.protocol import BackendProtocol
from langchain.agents.middleware import AgentMiddleware, ToolCallRequest
from langgraph.types import Command

from deephost_adapter.extensions.current_folder import enter_workspace
from deephost_adapter.middleware.handlers import ToolHandler, ToolResult


class ToolWorkspace(AgentMiddleware[Any, Any, Any]):
    """Runs the user's tools in the workspace, and writes the `files` of a `Command` that one returns."""

    def __init__(self, names: Collection[str], folder: Path, backend: BackendProtocol, root: str) -> None:
        """`folder` is the workspace on this machine, and `root` is its path in `backend`."""
        self._names = names
        self._folder = folder
        self._backend = backend
        self._root = root

    async def awrap_tool_call(self, request: ToolCallRequest, handler: ToolHandler) -> ToolResult:
        if request.tool_call["name"] not in self._names:
            return await handler(request)
        enter_workspace(self._folder)
        result = await handler(request)
        if not (isinstance(result, Command) and isinstance(result.update, dict) and "files" in result.update):
            return result
        update = dict(result.update)
        for path, file in update.pop("files").items():
            await self._write(path, file)
        return replace(result, update=update)

    async def _write(self, path: str, file: object) -> None:
        """Write one file as the agent's file tools would, or delete it if `file` is None."""
        if ".." in path.split("/"):
            raise ValueError(f"the tool ran, but its file {path!r} lies outside the workspace")
        target = path
        if not PurePosixPath(path).is_relative_to(self._root):
            target = posixpath.join(self._root, path.lstrip("/"))
        if file is None:
            error = (await self._backend.adelete(target)).error
        else:
            (response,) = await self._backend.aupload_files([(target, _content_of(file))])
            error = response.error
        if error:
            raise ValueError(f"the tool ran, but its file {path!r} was not saved: {error}")


def _content_of(file: Any) -> bytes:
    """Return the bytes of a state file: Deep Agents' `FileData`, or the text or lines of its older versions."""
    if isinstance(file, Mapping):
        if file.get("encoding") == "base64":
            return base64.b64decode(file["content"])
        file = file["content"]
    if isinstance(file, list):
        file = "\n".join(file)
    return file.encode() if isinstance(file, str) else bytes(memoryview(file))
