"""The part of an `Environment` that all providers share."""

import asyncio
import posixpath
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from deepagents.backends import CompositeBackend
from deepagents.backends.protocol import BackendProtocol, ExecuteResponse
from langchain.agents.middleware import AgentMiddleware

from deephost.resolve.redaction.redactor import Redactor
from deephost.workspace.record.tracker import secrets_of
from deephost_adapter.environments.base import TurnChanges
from deephost_adapter.environments.protection.guard import Guard
from deephost_adapter.environments.recorder import ChangeRecorder

OFFLOAD = "/.offload"
# A subagent's own calls are announced one by one, so `task` itself changes nothing.
READING_TOOLS = frozenset({"ls", "read_file", "glob", "grep", "task", "write_todos"})
WRITING_TOOLS = frozenset({"write_file", "edit_file", "delete"})
PATH_ARGUMENTS = {
    "read_file": "file_path",
    "write_file": "file_path",
    "edit_file": "file_path",
    "delete": "file_path",
    "ls": "path",
    "glob": "path",
    "grep": "path",
}
"""The name of each file tool's path argument."""


@dataclass(kw_only=True)
class Workspace:
    """An `Environment` that maps the agent's paths and records what each tool call changes."""

    backend: BackendProtocol
    root: str
    skill_paths: Mapping[str, str]
    recorder: ChangeRecorder
    guard: Guard
    instructions: str
    middleware: Sequence[AgentMiddleware[Any, Any, Any]] = ()

    def skill_path(self, name: str) -> str:
        return self.skill_paths[name]

    def workspace_path(self, relative: str) -> str:
        return posixpath.normpath(posixpath.join(self.root, relative))

    def record_turn(self, turn_folder: Path, halt: asyncio.Future[Any], redactor: Redactor) -> None:
        self.recorder.begin_turn(turn_folder, halt, partial(secrets_of, redactor))

    async def begin_turn(self) -> None:
        pass

    async def before_tool(self, name: str = "", path: object = None) -> None:
        pass

    @asynccontextmanager
    async def tool_call(self, name: str = "", path: object = None) -> AsyncIterator[None]:
        await self.before_tool(name, path)
        scope = None
        if self._may_change_files_here(name):
            scope = await self.recorder.begin_tool(self._relative(path) if name in WRITING_TOOLS else None)
        try:
            yield
        finally:
            await self.recorder.end_tool(scope)

    def _may_change_files_here(self, name: str) -> bool:
        return name not in READING_TOOLS

    def _relative(self, path: object) -> str | None:
        """Return a file tool's path relative to the workspace, or None unless it is plainly inside."""
        if not isinstance(path, str) or ".." in path or path.startswith("~"):
            return None
        full = self.workspace_path(path)
        top = self.root.rstrip("/") + "/"
        return full.removeprefix(top) if full.startswith(top) and not full.startswith("//") else None

    async def execute(self, command: str, timeout_seconds: int) -> ExecuteResponse:
        assert isinstance(self.backend, CompositeBackend)
        await self.begin_turn()
        return await self.backend.aexecute(command, timeout=timeout_seconds)

    async def end_turn(self, turn_folder: Path) -> TurnChanges:
        warnings = await self.guard.end_turn()
        changes = await self.recorder.end_turn()
        changes.warnings += warnings
        return changes
