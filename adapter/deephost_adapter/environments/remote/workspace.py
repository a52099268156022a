"""Decides when files are synced with a runtime's remote sandbox."""

import asyncio
import posixpath
import tarfile
import threading
import zlib
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

from deepagents.backends.protocol import ExecuteResponse

from deephost.resolve.redaction.env_files import WorkspaceSecrets
from deephost.resolve.redaction.redactor import Redactor, Secret
from deephost_adapter.environments.base import EnvironmentSpec, TurnChanges
from deephost_adapter.environments.commands.machine import SandboxLost
from deephost_adapter.environments.commands.workspace import ShellWorkspace
from deephost_adapter.environments.protection.guard import Guard
from deephost_adapter.environments.remote.handle import Handle
from deephost_adapter.environments.remote.sandbox import RemoteSandbox
from deephost_adapter.environments.threads import in_thread
from deephost_adapter.environments.workspace import PATH_ARGUMENTS, READING_TOOLS, WRITING_TOOLS

_NOT_PUSHED = "Local changes were not copied to the sandbox"
_NOT_PULLED = "The agent's changes are still only in the sandbox"


class _CopyGuard(Guard):
    """A guard that ignores the agent's tools, which change only the copy. Local files change at a pull."""

    @asynccontextmanager
    async def awriting(self) -> AsyncIterator[list[str]]:
        yield []


class MirroredWorkspace(ShellWorkspace):
    """A workspace that is pushed to a remote sandbox before a turn's first tool, and pulled when the turn ends."""

    def __init__(
        self, spec: EnvironmentSpec, create: Callable[[], Handle], *, timeout: int, user: str = "root"
    ) -> None:
        """`create` makes a new sandbox, and may block."""
        guard = _CopyGuard(spec)
        self._sandbox = RemoteSandbox(spec, create, user, guard)
        advice = "Only the workspace is copied back to the user, without its .git folder."
        super().__init__(spec, self._sandbox, guard, timeout=timeout, advice=advice)
        self._push: asyncio.Future[None] | None = None
        self._has_memory = bool(spec.plan.config.harness.read_settings().memory)
        self._has_host_tools = spec.plan.config.has_own_code
        self._may_have_changed = False
        self._conflicts_of_commands = spec.offload.with_name("conflicts")
        self._warnings: list[str] = []
        # A cancelled turn's transfer may still be running when the next one starts.
        self._lock = threading.Lock()
        environment = spec.plan.config.environment
        self._secrets = WorkspaceSecrets(spec.workspace, environment.secrets, environment.not_secrets)

    def record_turn(self, turn_folder: Path, halt: asyncio.Future[Any], redactor: Redactor) -> None:
        super().record_turn(turn_folder, halt, redactor)
        redactor.add_source(self._secrets_in_sandbox)

    def _secrets_in_sandbox(self, text: str) -> dict[str, Secret]:
        """Find secrets in env files that a command made, which are not pulled until the turn ends."""
        return self._secrets.in_copy(text, self._read_env_files) if self._may_have_changed else {}

    def _read_env_files(self) -> dict[str, bytes]:
        files: dict[str, bytes] = {}
        with suppress(SandboxLost):
            self._transfer(
                "The sandbox's env files were not read",
                lambda: files.update(self._sandbox.mirror.read_env_files()),
            )
        return files

    async def begin_turn(self) -> None:
        await super().begin_turn()
        # Memory files are read before any tool is called.
        if self._has_memory:
            await self._push_once()

    async def before_tool(self, name: str = "", path: object = None) -> None:
        await self._push_once()
        if PATH_ARGUMENTS.get(name) == "file_path" and isinstance(path, str) and "\0" not in path:
            # The user may have saved the file since the turn began, and a write must notice that.
            refresh = partial(
                self._sandbox.mirror.refresh, posixpath.relpath(self.workspace_path(path), self.root)
            )
            await in_thread(self._transfer, _NOT_PUSHED, refresh)
        self._may_have_changed |= name not in READING_TOOLS

    @asynccontextmanager
    async def tool_call(self, name: str = "", path: object = None) -> AsyncIterator[None]:
        """A tool in the host works on the local files, so they are synced before it and after it."""
        async with super().tool_call(name, path):
            if not (self._has_host_tools and self._may_change_files_here(name)):
                yield
                return
            pull = partial(self._pull_now, self._conflicts_of_commands)
            await in_thread(self._transfer, _NOT_PULLED, pull)
            try:
                yield
            finally:
                self._push = None

    def _may_change_files_here(self, name: str) -> bool:
        """The sandbox's own tools change only its copy."""
        return name not in {*READING_TOOLS, *WRITING_TOOLS, "execute"}

    async def execute(self, command: str, timeout_seconds: int) -> ExecuteResponse:
        await self.begin_turn()
        try:
            await self._push_once()
            self._may_have_changed = True
            return await super().execute(command, timeout_seconds)
        finally:
            await self._pull(self._conflicts_of_commands)

    async def end_turn(self, turn_folder: Path) -> TurnChanges:
        if self._may_have_changed:
            await self.recorder.begin_tool()
        await self._pull(turn_folder / "conflicts")
        changes = await super().end_turn(turn_folder)
        changes.warnings += self._warnings
        self._warnings = []
        return changes

    async def _pull(self, conflicts: Path) -> None:
        self._push = None

        def pull() -> None:
            self._pull_now(conflicts)
            self._may_have_changed = False

        if self._may_have_changed:
            try:
                await in_thread(self._transfer, _NOT_PULLED, pull)
            except SandboxLost:
                self._may_have_changed = False

    def _pull_now(self, conflicts: Path) -> None:
        with self.guard.writing():
            self._warnings += self._sandbox.mirror.pull(conflicts)

    async def _push_once(self) -> None:
        if self._push is None:
            self._push = in_thread(self._transfer, _NOT_PUSHED, self._sandbox.mirror.push)
        await asyncio.shield(self._push)

    def _transfer(self, failure: str, move: Callable[[], None]) -> None:
        """Run one transfer at a time. An error becomes a warning that starts with `failure`."""
        with self._lock:
            try:
                move()
            except (OSError, EOFError, ValueError, tarfile.TarError, zlib.error) as error:
                self._warnings.append(f"{failure} ({error}). The next turn tries again.")
