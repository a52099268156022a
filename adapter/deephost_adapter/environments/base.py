"""The interface between the agent's graph and its environment."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

from deepagents.backends.protocol import BackendProtocol, ExecuteResponse
from langchain.agents.middleware import AgentMiddleware

from deephost.process.wire import QuestionKind
from deephost.resolve.redaction.redactor import Redactor
from deephost.types.layout import SCRATCH_FOLDER
from deephost.types.reports import RunPlan
from deephost.types.results import ArtifactRef, ErrorInfo

Ask = Callable[[QuestionKind, Any], Awaitable[Any]]
"""See `Sink.ask`."""


async def _ask_nobody(kind: QuestionKind, content: Any) -> None:
    return None


@dataclass(frozen=True)
class EnvironmentSpec:
    """What a provider needs to open an environment."""

    plan: RunPlan
    """`plan.artifacts` must stay out of the agent's reach, even inside the workspace."""
    workspace: Path
    """`plan.workspace`, or an empty folder of the runtime's own if the config names none."""
    offload: Path
    """A folder of the runtime's own for large tool results and summarized history. It may not exist yet."""
    skills: Mapping[str, Path]
    """Each skill's folder by its name."""
    ask: Ask = field(default=_ask_nobody, kw_only=True)

    @property
    def scratch(self) -> Path:
        """A folder for what the environment keeps only while it is open."""
        return self.offload.with_name(SCRATCH_FOLDER)

    @property
    def staging(self) -> Path:
        """A folder for copies that the agent sees in place of the originals. It may not exist yet."""
        return self.offload.with_name("staging")


@dataclass
class TurnChanges:
    """What a turn left behind in the environment."""

    artifacts: list[ArtifactRef] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    error: ErrorInfo | None = None
    """Set if the sandbox was lost during the turn, which must then not count as a success."""


class Environment(Protocol):
    """The place where an agent works: its files, its shell if it has one, and the record of its changes."""

    @property
    def backend(self) -> BackendProtocol:
        """The one backend that the main agent and its subagents share for the runtime's life."""

    @property
    def instructions(self) -> str:
        """Text for the system prompt about paths and the shell. May be empty."""

    @property
    def middleware(self) -> Sequence[AgentMiddleware[Any, Any, Any]]:
        """Middleware for the main agent and every subagent. May be empty."""

    def skill_path(self, name: str) -> str:
        """Where the agent finds a skill's folder."""

    def workspace_path(self, relative: str) -> str:
        """Where the agent finds a file of the workspace."""

    def record_turn(self, turn_folder: Path, halt: asyncio.Future[Any], redactor: Redactor) -> None:
        """Start recording a turn's changes in `turn_folder`, without secrets. `halt` ends the wait for the
        record.
        """

    async def begin_turn(self) -> None:
        """Make the environment ready for a turn. Raises `TurnFailure` if a lost sandbox cannot be replaced."""

    async def before_tool(self, name: str = "", path: object = None) -> None:
        """Bring a remote sandbox up to date for a tool of this name and `file_path` argument."""

    def tool_call(self, name: str = "", path: object = None) -> AbstractAsyncContextManager[None]:
        """Wraps every tool call. It calls `before_tool`, and records what changes inside it as the agent's."""

    async def execute(self, command: str, timeout_seconds: int) -> ExecuteResponse:
        """Run the caller's command, between turns. What it changes is no turn's work."""

    async def end_turn(self, turn_folder: Path) -> TurnChanges:
        """Finish the turn's record, however the turn ended. `turn_folder` is made only if an artifact needs it."""
