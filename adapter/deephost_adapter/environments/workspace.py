"""What all providers share: where things are, and the record of what a turn changed."""

import asyncio
import posixpath
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from deepagents.backends import CompositeBackend
from deepagents.backends.protocol import BackendProtocol, ExecuteResponse
from langchain.agents.middleware import AgentMiddleware

from deephost_adapter.environments.base import TurnChanges
from deephost_adapter.environments.protection.guard import Guard
from deephost_adapter.environments.recorder import ChangeRecorder

OFFLOAD = "/.offload"
# A subagent's own calls are announced one by one, so `task` itself changes nothing.
READING_TOOLS = frozenset({"ls", "read_file", "glob", "grep", "task", "write_todos"})
_WRITING_TOOLS = frozenset({"write_file", "edit_file", "delete"})


@dataclass(kw_only=True)
class Workspace:
    backend: BackendProtocol
    root: str
    skill_paths: Mapping[str, str]
    recorder: ChangeRecorder
    guard: Guard
    instructions: str
    middleware: Sequence[AgentMiddleware[Any, Any, Any]] = ()
    has_shell: bool = True

    def skill_path(self, name: str) -> str:
        return self.skill_paths[name]

    def workspace_path(self, relative: str) -> str:
        return posixpath.normpath(posixpath.join(self.root, relative))

    def record_turn(self, turn_folder: Path, halt: asyncio.Future[Any], secrets: Sequence[str]) -> None:
        self.recorder.begin(turn_folder, halt, secrets)

    async def begin_turn(self) -> None:
        pass

    async def before_tool(self, name: str = "", path: object = None) -> None:
        if name in READING_TOOLS:
            return
        # Where there is a shell, a command left running may change any file at any time.
        # A path that is not ASCII may be the file tools' spelling of a name that is not UTF-8.
        if name in _WRITING_TOOLS and isinstance(path, str) and path.isascii() and not self.has_shell:
            await self.recorder.watch(path)
        else:
            await self.recorder.watch()

    async def execute(self, command: str, timeout_seconds: int) -> ExecuteResponse:
        assert isinstance(self.backend, CompositeBackend)
        await self.begin_turn()
        return await self.backend.aexecute(command, timeout=timeout_seconds)

    async def end_turn(self, turn_folder: Path) -> TurnChanges:
        warnings = await self.guard.end_turn()
        changes = await self.recorder.finish(turn_folder)
        changes.warnings += warnings
        return changes
