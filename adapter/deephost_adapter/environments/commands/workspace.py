"""A workspace with a shell."""

import os
import re
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Mapping, Sequence
from contextlib import asynccontextmanager, closing
from dataclasses import replace
from pathlib import Path
from typing import Protocol

from deepagents.backends.protocol import BackendProtocol, ExecuteResponse

from deephost.resolve.checks.environment import withheld_variables
from deephost.types.environ import expanded_env
from deephost.types.errors import error_for
from deephost.workspace.git import Checkout
from deephost.workspace.hidden import DEFAULT_ARTIFACTS
from deephost.workspace.record.jobs import JobSighting
from deephost_adapter.agent.failures import TurnFailure
from deephost_adapter.environments.base import EnvironmentSpec, TurnChanges
from deephost_adapter.environments.commands.jobs import find_jobs
from deephost_adapter.environments.commands.machine import Machine, SandboxLost
from deephost_adapter.environments.commands.paths import ShellPaths
from deephost_adapter.environments.commands.process import ProcessMachine
from deephost_adapter.environments.commands.progress import OutputProgress
from deephost_adapter.environments.commands.sandbox import CommandSandbox
from deephost_adapter.environments.files.backend import FolderBackend, mount
from deephost_adapter.environments.files.notes import FileNotes
from deephost_adapter.environments.guest.files.mounts import Mount
from deephost_adapter.environments.protection.backend import GuardedBackend
from deephost_adapter.environments.protection.guard import Guard
from deephost_adapter.environments.recorder import ChangeRecorder
from deephost_adapter.environments.workspace import OFFLOAD, Workspace
from deephost_config.sandbox_paths import skills_root, workspace_root

_SETUP_LINES_SHOWN = 20
# Git's weakest settings, so that an author named by the image, the repository or a variable wins.
# A new branch tracks no other, as git would note that in the repository's config, which is protected.
_GIT_CONFIG = "/tmp/.gitconfig"
_GIT_EXCLUDES = "/tmp/.gitexcludes"
_GIT_SETTINGS = f"""\
[core]
excludesFile = {_GIT_EXCLUDES}
[user]
name = deephost agent
email = agent@deephost.invalid
[branch]
autoSetupMerge = false
[include]
path = /etc/gitconfig
"""

Watch = Callable[[Awaitable[ExecuteResponse]], Awaitable[ExecuteResponse]]
"""Awaits a command, and may add to its output."""


class ManagedMachine(Machine, Protocol):
    """A machine that the runtime makes, replaces and destroys."""

    @property
    def lost(self) -> SandboxLost | None: ...

    async def start(self) -> None:
        """Create the sandbox. Raises `OSError` with the cause."""

    async def stop(self) -> None: ...


class ShellBackend(GuardedBackend):
    """Commands go to `shell`, and file tools to `files`.

    Run like the agent's commands, the file tools would depend on the agent's PATH and limits.
    """

    def __init__(
        self,
        shell: CommandSandbox,
        files: BackendProtocol,
        spec: EnvironmentSpec,
        guard: Guard,
        watch: Watch | None,
    ) -> None:
        offload = FolderBackend([mount("/", spec.offload, spec.plan)])
        super().__init__(
            files, {f"{OFFLOAD}/": offload}, guard, workspace_root(spec.plan.config, spec.workspace)
        )
        self._shell = shell
        self._watch = watch

    def execute(self, command: str, *, timeout: int | None = None) -> ExecuteResponse:
        with self._guard.writing() as notes:
            done = self._shell.execute(command, timeout=timeout)
        return self._with_notes(done, notes)

    async def aexecute(self, command: str, *, timeout: int | None = None) -> ExecuteResponse:
        async with self._guard.awriting() as notes:
            running = self._shell.aexecute(
                command, timeout=timeout, progress=OutputProgress.for_current_call()
            )
            done = await (self._watch(running) if self._watch else running)
        return self._with_notes(done, notes)

    def _with_notes(self, done: ExecuteResponse, notes: list[str]) -> ExecuteResponse:
        all_notes = filter(None, [self._guard.explain(done.output), *notes])
        return replace(done, output=done.output + "".join(f"\n[{note}]" for note in all_notes))


class ShellWorkspace(Workspace):
    """A workspace with a machine for commands, which it starts, replaces when lost, and stops."""

    def __init__(
        self,
        spec: EnvironmentSpec,
        machine: ManagedMachine,
        guard: Guard,
        *,
        timeout: int,
        advice: str,
        limits: Mapping[str, int] | None = None,
        skill_paths: Mapping[str, str] | None = None,
        files: BackendProtocol | None = None,
        sources: Iterable[Path] = (),
        shared: Sequence[Mount] = (),
        watch: Watch | None = None,
    ) -> None:
        """`advice` is added to the model's instructions, and `files` replaces the machine's own file tools.

        `sources` names the paths of this machine that a new sandbox mounts besides the workspace and skills.
        `shared` names the folders whose files the host can read without asking the sandbox.
        """
        root = workspace_root(spec.plan.config, spec.workspace)
        skills = skills_root(spec.plan.config)
        needed = _git_files(spec) if spec.plan.config.sandbox_provider.confined else {}
        shell = CommandSandbox(
            machine, timeout=timeout, cwd=root, env=_variables(spec), limits=limits, needed=needed
        )
        file_tools = files or CommandSandbox(machine, workspace=root, shared=shared)
        backend = ShellBackend(shell, file_tools, spec, guard, watch)
        super().__init__(
            backend=backend,
            root=root,
            skill_paths=skill_paths or {name: f"{skills}/{name}" for name in spec.skills},
            guard=guard,
            recorder=ChangeRecorder(spec, _job_finder(machine, spec, root)),
            middleware=[ShellPaths(root, read_only=[] if files else [skills]), FileNotes()],
            instructions=(
                f"Your workspace is {root}. Every command starts there, in a new bash shell with no input. "
                "A path, relative or absolute, means the same file to `execute` and to the file tools. "
                f"What you start with `&` keeps running for later commands. {advice}"
            ),
        )
        self._machine = machine
        self._shell = backend
        self._setup: str | None = spec.plan.config.environment.settings.get("setup")
        self._ready = False
        self._sources = {path: os.path.realpath(path) for path in (*spec.skills.values(), *sources)}

    @asynccontextmanager
    async def opened(self) -> AsyncIterator["ShellWorkspace"]:
        with closing(self.recorder):
            try:
                try:
                    await self._start()
                except OSError as error:
                    raise error_for(
                        "sandbox_unavailable", f"The sandbox could not be made: {error}"
                    ) from None
                yield self
            finally:
                try:
                    self.recorder.note_jobs()
                    await self._machine.stop()
                finally:
                    await self.guard.close()

    async def _start_machine(self) -> None:
        await self._machine.start()

    async def _start(self) -> None:
        """Start the machine and run the config's `setup` command."""
        self._ready = False
        await self._start_machine()
        if self._setup:
            try:
                done = await self._shell.aexecute(self._setup)
            except SandboxLost as lost:
                raise OSError(f"it was lost during environment.settings.setup ({lost.cause})") from None
            if done.exit_code != 0:
                # Whole lines, so that no secret is cut in half before it is hidden.
                end = "\n".join(done.output.splitlines()[-_SETUP_LINES_SHOWN:])
                raise OSError(f"environment.settings.setup ended with exit code {done.exit_code}:\n{end}")
        self._ready = True

    async def begin_turn(self) -> None:
        if self._machine.lost or not self._ready:
            await self._machine.stop()
            try:
                # The agent may have swapped one that lies in the workspace for a symlink that leads out.
                for path, real in self._sources.items():
                    if os.path.realpath(path) != real:
                        raise OSError(f"{path} no longer leads to {real}; put it back")
                await self._start()
            except OSError as error:
                raise TurnFailure(
                    "sandbox_lost", f"The lost sandbox could not be replaced: {error}"
                ) from None

    async def end_turn(self, turn_folder: Path) -> TurnChanges:
        changes = await super().end_turn(turn_folder)
        # Some file tools turn the loss into a tool error, and the agent carries on.
        changes.error = self._machine.lost.error if self._machine.lost else None
        return changes


def _job_finder(machine: Machine, spec: EnvironmentSpec, root: str) -> Callable[[], JobSighting] | None:
    """Return a function that lists background jobs. None for a remote sandbox, whose jobs write only to a copy."""
    if isinstance(machine, ProcessMachine):
        return lambda: find_jobs(machine.pid, os.path.realpath(spec.workspace), root)
    return None


def _git_files(spec: EnvironmentSpec) -> dict[str, str]:
    """Return the sandbox's git config and exclude file, by path.

    Git must ignore deephost's state and config: `git stash -u` cannot remove them, and would fail halfway.
    """
    checkout = Checkout.around(spec.workspace.resolve())
    patterns = [f"{DEFAULT_ARTIFACTS}/"]
    for path in map(Path.resolve, (spec.plan.artifacts, *spec.plan.sources)):
        if checkout and checkout.top in path.parents:
            relative = path.relative_to(checkout.top).as_posix()
            patterns.append("/" + re.sub(r"[][*?\\ ]", r"\\\g<0>", relative).replace("\n", "?"))
    return {_GIT_CONFIG: _GIT_SETTINGS, _GIT_EXCLUDES: "".join(f"{pattern}\n" for pattern in patterns)}


def _variables(spec: EnvironmentSpec) -> dict[str, str]:
    """Return the environment variables that the config gives to commands."""
    config = spec.plan.config
    passed = set(config.environment.env_names) - withheld_variables(config)
    author = {"GIT_CONFIG_SYSTEM": _GIT_CONFIG} if config.sandbox_provider.confined else {}
    return (
        author
        | {name: os.environ[name] for name in passed if name in os.environ}
        | expanded_env(config, os.environ)
    )
