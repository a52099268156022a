"""What all providers share: where things are, and the record of what a turn changed."""

import posixpath
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from deepagents.backends.protocol import BackendProtocol
from langchain.agents.middleware import AgentMiddleware

from deephost_adapter.environments.base import TurnChanges
from deephost_adapter.environments.changes.recorder import ChangeRecorder

OFFLOAD = "/.offload"
# A subagent's own calls are announced one by one, so `task` itself changes nothing.
READING_TOOLS = frozenset({"ls", "read_file", "glob", "grep", "task"})


@dataclass(kw_only=True)
class Workspace:
    backend: BackendProtocol
    root: str
    skill_paths: Mapping[str, str]
    recorder: ChangeRecorder
    instructions: str
    middleware: Sequence[AgentMiddleware[Any, Any, Any]] = ()

    def skill_path(self, name: str) -> str:
        return self.skill_paths[name]

    def workspace_path(self, relative: str) -> str:
        return posixpath.normpath(posixpath.join(self.root, relative))

    async def begin_turn(self) -> None:
        pass

    async def before_tool(self, name: str = "") -> None:
        if name not in READING_TOOLS:
            await self.recorder.start()

    async def end_turn(self, turn_folder: Path) -> TurnChanges:
        return await self.recorder.finish(turn_folder)
