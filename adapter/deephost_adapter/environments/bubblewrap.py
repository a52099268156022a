"""`bubblewrap`: one set of Linux namespaces for the runtime's life, with the runner as its init."""

import os
import shlex
import shutil
import sys
from collections.abc import AsyncIterator, Iterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from pathlib import Path

from deephost.resolve.checks.bubblewrap import INSTALL_BUBBLEWRAP, SYSTEM_FOLDERS, user_namespace_options
from deephost.resolve.paths import as_written, is_within
from deephost.types.errors import error_for
from deephost.types.reports import resolve
from deephost_adapter.environments.base import Environment, EnvironmentSpec
from deephost_adapter.environments.commands.workspace import ShellWorkspace
from deephost_adapter.environments.files.backend import mount
from deephost_adapter.environments.guest.files.mounts import Mount
from deephost_adapter.environments.guest.runner import STANDARD_PATH
from deephost_adapter.environments.network.machine import SandboxMachine
from deephost_adapter.environments.outer_repository import outer_checkout, outer_copy_command
from deephost_adapter.environments.protection.mounts import MountGuard
from deephost_config.sandbox_paths import workspace_root
from deephost_config.sandboxes import SKILLS, BubblewrapSettings

HOME = "/tmp/home"
PYTHON_LINKS = "/run/python"
SYSTEM_PYTHON = "/usr/bin/python3"
# Only these of /etc, which also holds passwords and keys that root could read.
ETC = (
    *("alternatives", "ld.so.cache", "ld.so.conf", "ld.so.conf.d", "localtime", "os-release", "mime.types"),
    *("passwd", "group", "nsswitch.conf", "hosts", "protocols", "services", "fonts"),
    *("ssl/certs", "ssl/cert.pem", "ssl/openssl.cnf", "ca-certificates", "crypto-policies"),
    *("pki/ca-trust", "pki/tls/certs", "pki/tls/cert.pem"),
)


def open_environment(spec: EnvironmentSpec) -> AbstractAsyncContextManager[Environment]:
    program = shutil.which("bwrap")
    if program is None:
        raise error_for("sandbox_unavailable", f"bubblewrap (bwrap) is not on PATH. {INSTALL_BUBBLEWRAP}")
    return BubblewrapWorkspace(spec, os.path.abspath(program)).opened()


class BubblewrapWorkspace(ShellWorkspace):
    """A workspace that is mounted in a bubblewrap sandbox."""

    def __init__(self, spec: EnvironmentSpec, program: str) -> None:
        settings = BubblewrapSettings.from_mapping(spec.plan.config.environment.settings)
        layout = _Layout(spec, settings)
        self._layout = layout
        limits = {"RLIMIT_DATA": (settings.memory_mb or 0) << 20, "RLIMIT_NPROC": settings.max_processes or 0}
        variables = {"PATH": f"{STANDARD_PATH}:{PYTHON_LINKS}", "HOME": HOME, "LANG": "C.UTF-8"}
        writable = ["the workspace", *(str(as_written(spec.plan, text)) for text in settings.writable_paths)]
        self._sandbox = SandboxMachine(
            lambda: [program, *user_namespace_options(program), *layout.arguments()],
            variables,
            settings.network,
            spec.ask,
        )
        advice = f"Only {', '.join([*writable, *settings.scratch_paths])} and /tmp are writable."
        if layout.copy_command:
            advice += (
                " The rest of the git repository, around the workspace, is a copy that the user never sees."
            )
        super().__init__(
            spec,
            self._sandbox,
            layout.guard,
            watch=self._sandbox.watch,
            timeout=settings.command_timeout_seconds,
            sources=[
                as_written(spec.plan, text) for text in (*settings.read_only_paths, *settings.writable_paths)
            ],
            shared=layout.shared_folders(),
            limits={name: limit for name, limit in limits.items() if limit},
            advice=advice + self._sandbox.advice,
        )
        self._copied_index: tuple[int, int] | None = None
        self._index_after_tool: tuple[int, int] | None = None

    async def _start_machine(self) -> None:
        await self._layout.guard.prepare()
        await super()._start_machine()
        self._layout.guard.attach(self._sandbox.pid)
        await self._update_outer_copy()

    async def begin_turn(self) -> None:
        await super().begin_turn()
        await self._update_outer_copy()

    @asynccontextmanager
    async def tool_call(self, name: str = "", path: object = None) -> AsyncIterator[None]:
        # The user may commit while the model thinks, and `git commit -a` in an old copy would revert that.
        if name == "execute" and self._index_version() != self._index_after_tool:
            await self._update_outer_copy()
        async with super().tool_call(name, path):
            yield
        if name == "execute":
            self._index_after_tool = self._index_version()

    def _index_version(self) -> tuple[int, int] | None:
        """Identify the current git index. None if there is no outer copy to keep up to date."""
        if self._layout.checkout and self._layout.copy_command:
            with suppress(FileNotFoundError):
                index = os.stat(self._layout.checkout.git_dir / "index")
                return index.st_ino, index.st_ctime_ns
        return None

    async def _update_outer_copy(self) -> None:
        """Bring the copy around a subfolder up to date with the index, which the user's commits change."""
        version = self._index_version()
        if self._layout.copy_command and version != self._copied_index:
            await self._shell.aexecute(self._layout.copy_command)
            self._copied_index = version


class _Layout:
    """The sandbox's file system: which folders are mounted, where, and whether they are writable."""

    def __init__(self, spec: EnvironmentSpec, settings: BubblewrapSettings) -> None:
        self._spec = spec
        self._settings = settings
        self._python = _python()
        self._workspace = spec.workspace.resolve()
        self._root = Path(workspace_root(spec.plan.config, spec.workspace))
        self.checkout = outer_checkout(self._workspace) if spec.plan.workspace else None
        self.guard = MountGuard(spec, [self.checkout.common_dir] if self.checkout else [])
        self._binds = self._find_binds()
        self.copy_command: str | None = None
        """For a repository's subfolder, the command that fills the folders around it."""
        if self.checkout and not is_within(self.checkout.top, self._binds):
            self.copy_command = outer_copy_command(self.checkout, self._binds)

    def shared_folders(self) -> list[Mount]:
        """The workspace and the skills, each at the path that has no symlink in the sandbox."""
        plan = self._spec.plan
        at = self._workspace if self.checkout else self._root
        skills = [mount(f"{SKILLS}/{name}", folder, plan) for name, folder in self._spec.skills.items()]
        return [mount(str(at), self._workspace, plan), *skills]

    def arguments(self) -> Iterator[str]:
        """Yield bubblewrap's arguments, ending with the Python interpreter that it starts."""
        settings = self._settings
        yield from ("--unshare-all", "--cap-drop", "ALL", "--new-session", "--die-with-parent", "--as-pid-1")
        yield from ("--hostname", "sandbox", "--proc", "/proc", "--dev", "/dev")
        if settings.network is True:
            yield from ("--share-net", "--ro-bind-try", "/etc/resolv.conf", "/etc/resolv.conf")
        size = ("--size", str(settings.memory_mb << 20)) if settings.memory_mb else ()
        yield from (*size, "--tmpfs", "/tmp", *size, "--tmpfs", "/dev/shm", "--dir", HOME)
        for folder in settings.scratch_paths:
            yield from (*size, "--tmpfs", folder)
        for name in ETC:
            yield from ("--ro-bind-try", f"/etc/{name}", f"/etc/{name}")
        for folder in filter(os.path.islink, SYSTEM_FOLDERS):
            yield from ("--symlink", os.readlink(folder), folder)
        yield from self._mount_arguments()
        yield from ("--ro-bind", str(self._python_launchers()), PYTHON_LINKS)
        for folder in ("/proc", "/dev", "/"):
            yield from ("--remount-ro", folder)
        yield from ("--chdir", str(self._root), self._python)

    def _find_binds(self) -> dict[Path, tuple[str, Path]]:
        """Return each bind mount's option and source, by its path in the sandbox."""
        plan = self._spec.plan
        settings = self._settings
        system = [folder for folder in SYSTEM_FOLDERS if os.path.isdir(folder) and not os.path.islink(folder)]
        shown = {Path(path): ("--ro-bind", Path(path)) for path in system}
        if settings.real_path or self._python != SYSTEM_PYTHON:
            shown |= {path: ("--ro-bind", path) for path in _own_python_files()}
        shown |= {Path(SKILLS, name): ("--ro-bind", folder) for name, folder in self._spec.skills.items()}
        if self.checkout:
            shown[self.checkout.common_dir] = ("--bind", self.checkout.common_dir)
            pointer = self.checkout.top / ".git"
            if pointer.is_file() and self.checkout.top != self._workspace:
                shown[pointer] = ("--ro-bind", pointer)
        for option, texts in (("--bind", settings.writable_paths), ("--ro-bind", settings.read_only_paths)):
            for text in texts:
                # Also at the path as written, which is how PATH and scripts will name it if it is a symlink.
                real = resolve(plan.base_dir, text)
                shown |= dict.fromkeys((real, as_written(plan, text)), (option, real))
        # Git's files name a work tree by its real path, so it is mounted there, with a symlink at the usual one.
        shown[self._workspace if self.checkout else self._root] = ("--bind", self._workspace)
        return shown

    def _mount_arguments(self) -> Iterator[str]:
        if self.checkout and self.copy_command:
            copy = self._spec.staging / "checkout"
            copy.mkdir(parents=True, exist_ok=True)
            yield from ("--bind", str(copy), str(self.checkout.top))
        # Outer folders first, so that the setting for an inner one holds.
        for at, (option, source) in sorted(self._binds.items()):
            outer = next((parent for parent in at.parents if parent in self._binds), None)
            is_link = at != source.resolve()
            if outer is None or not (is_link or self._binds[outer][0] == option):
                yield from self.guard.bind(option, source.resolve(), at)
        if self._root not in self._binds:
            yield from ("--symlink", str(self._workspace), str(self._root))

    def _python_launchers(self) -> Path:
        """Write `python` and `python3` launchers, and return their folder.

        They are scripts and not symlinks, so that a virtual environment names a Python that exists outside too.
        """
        folder = self._spec.staging / "python"
        folder.mkdir(parents=True, exist_ok=True)
        for name in ("python", "python3"):
            (folder / name).write_text(f'#!/bin/sh\nexec {shlex.quote(self._python)} "$@"\n')
            (folder / name).chmod(0o755)
        return folder


def _python() -> str:
    """Return the interpreter for the sandbox: the system's if there is one, or else deephost's own."""
    if os.path.realpath(SYSTEM_PYTHON).startswith("/usr/") and os.path.exists(SYSTEM_PYTHON):
        return SYSTEM_PYTHON
    return os.path.realpath(sys.executable)


def _own_python_files() -> set[Path]:
    """Return the paths of deephost's interpreter and its library, without the rest of their prefix."""
    program = Path(sys.executable).resolve()
    files = {program}
    for prefix in (Path(sys.base_prefix), Path(sys.base_prefix).resolve()):
        files.add(prefix / sys.platlibdir)
        files.update(path for path in prefix.glob("bin/python*") if path.resolve() == program)
    return files
