"""`bubblewrap`: one set of Linux namespaces for the runtime's life, with the runner as its init."""

import os
import shutil
import sys
from collections.abc import Iterator
from contextlib import AbstractAsyncContextManager
from pathlib import Path

from deephost.resolve.bubblewrap import INSTALL_BUBBLEWRAP, SYSTEM_FOLDERS
from deephost.resolve.paths import as_written
from deephost.types.errors import error_for
from deephost.types.reports import RunPlan, resolve
from deephost.workspace.hidden import DEFAULT_ARTIFACTS
from deephost_adapter.environments.base import Environment, EnvironmentSpec
from deephost_adapter.environments.commands.workspace import ShellWorkspace
from deephost_adapter.environments.guest.runner import STANDARD_PATH
from deephost_adapter.environments.network.machine import SandboxMachine
from deephost_config.sandbox_paths import workspace_root
from deephost_config.sandboxes import SKILLS, BubblewrapSettings

HOME = "/tmp/home"
PYTHON_LINKS = "/run/python"
SYSTEM_PYTHON = "/usr/bin/python3"
# Only these of /etc, which also holds passwords and keys that root could read.
ETC = (
    *("alternatives", "ld.so.cache", "ld.so.conf", "ld.so.conf.d", "localtime", "os-release", "mime.types"),
    *("passwd", "group", "nsswitch.conf", "hosts", "resolv.conf", "protocols", "services", "fonts"),
    *("ssl/certs", "ssl/cert.pem", "ssl/openssl.cnf", "ca-certificates", "crypto-policies"),
    *("pki/ca-trust", "pki/tls/certs", "pki/tls/cert.pem"),
)


def open_environment(spec: EnvironmentSpec) -> AbstractAsyncContextManager[Environment]:
    settings = BubblewrapSettings.from_mapping(spec.plan.config.environment.settings)
    program = shutil.which("bwrap")
    if program is None:
        raise error_for("sandbox_unavailable", f"bubblewrap (bwrap) is not on PATH. {INSTALL_BUBBLEWRAP}")
    limits = {"RLIMIT_DATA": (settings.memory_mb or 0) << 20, "RLIMIT_NPROC": settings.max_processes or 0}
    variables = {"PATH": f"{STANDARD_PATH}:{PYTHON_LINKS}", "HOME": HOME, "LANG": "C.UTF-8"}
    writable = ["the workspace", *(str(as_written(spec.plan, text)) for text in settings.writable_paths)]
    machine = SandboxMachine(
        lambda: [os.path.abspath(program), *_arguments(spec, settings)], variables, settings.network, spec.ask
    )
    return ShellWorkspace(
        spec,
        machine,
        watch=machine.watch,
        timeout=settings.command_timeout_seconds,
        shown=[as_written(spec.plan, text) for text in (*settings.read_only_paths, *settings.writable_paths)],
        limits={name: limit for name, limit in limits.items() if limit},
        advice=f"Only {', '.join([*writable, *settings.scratch_paths])} and /tmp are writable."
        + machine.advice,
    ).opened()


def _arguments(spec: EnvironmentSpec, settings: BubblewrapSettings) -> Iterator[str]:
    yield from ("--unshare-all", "--cap-drop", "ALL", "--new-session", "--die-with-parent", "--as-pid-1")
    yield from ("--hostname", "sandbox", "--proc", "/proc", "--dev", "/dev")
    if settings.network is True:
        yield "--share-net"
    size = ("--size", str(settings.memory_mb << 20)) if settings.memory_mb else ()
    yield from (*size, "--tmpfs", "/tmp", *size, "--tmpfs", "/dev/shm", "--dir", HOME)
    for folder in settings.scratch_paths:
        yield from (*size, "--tmpfs", folder)
    for name in ETC:
        yield from ("--ro-bind-try", f"/etc/{name}", f"/etc/{name}")
    for folder in filter(os.path.islink, SYSTEM_FOLDERS):
        yield from ("--symlink", os.readlink(folder), folder)

    python = _python()
    yield from _mounts(spec, settings, own_python=settings.real_path or python != SYSTEM_PYTHON)

    for name in ("python", "python3"):
        yield from ("--symlink", python, f"{PYTHON_LINKS}/{name}")
    for folder in ("/proc", "/dev", "/"):
        yield from ("--remount-ro", folder)
    yield python


def _mounts(spec: EnvironmentSpec, settings: BubblewrapSettings, own_python: bool) -> Iterator[str]:
    plan = spec.plan
    system = [folder for folder in SYSTEM_FOLDERS if os.path.isdir(folder) and not os.path.islink(folder)]
    shown = {Path(path): ("--ro-bind", Path(path)) for path in system}
    if own_python:
        shown |= {path: ("--ro-bind", path) for path in _own_python_files()}
    shown |= {Path(SKILLS, name): ("--ro-bind", folder) for name, folder in spec.skills.items()}
    for option, texts in (("--bind", settings.writable_paths), ("--ro-bind", settings.read_only_paths)):
        for text in texts:
            # Also at the path as written, which is how PATH and scripts will name it if it is a symlink.
            real = resolve(plan.base_dir, text)
            shown |= dict.fromkeys((real, as_written(plan, text)), (option, real))
    shown[Path(workspace_root(plan.config, spec.workspace))] = ("--bind", spec.workspace)
    # Outer folders first, so that the setting for an inner one holds.
    for at, (option, source) in sorted(shown.items()):
        outer = next((parent for parent in at.parents if parent in shown), None)
        is_link = at != source.resolve()
        if outer is None or not (is_link or shown[outer][0] == option):
            yield from _bind(option, source, at, plan)


def _bind(option: str, source: Path, at: Path, plan: RunPlan) -> Iterator[str]:
    """Show `source` at `at`, with an empty folder over any runtime state inside it."""
    source = Path(os.path.realpath(source))
    yield from (option, str(source), str(at))
    roots = {plan.artifacts, *(resolve(folder, DEFAULT_ARTIFACTS) for folder in (plan.base_dir, source))}
    inside = {root.relative_to(source) for root in roots if source in root.parents and root.is_dir()}
    hidden = [root for root in inside if inside.isdisjoint(root.parents)]
    # A mount point cannot be renamed, so no command can move the state out from under its cover.
    for parent in sorted({parent for root in hidden for parent in root.parents[:-1]}):
        yield from (option, str(source / parent), str(at / parent))
    for root in hidden:
        yield from ("--tmpfs", str(at / root), "--remount-ro", str(at / root))


def _python() -> str:
    if os.path.realpath(SYSTEM_PYTHON).startswith("/usr/") and os.path.exists(SYSTEM_PYTHON):
        return SYSTEM_PYTHON
    return os.path.realpath(sys.executable)


def _own_python_files() -> set[Path]:
    """deephost's interpreter, by every name that a virtual environment may know: never the folder around it."""
    program = Path(sys.executable).resolve()
    files = {program}
    for prefix in (Path(sys.base_prefix), Path(sys.base_prefix).resolve()):
        files.add(prefix / sys.platlibdir)
        files.update(path for path in prefix.glob("bin/python*") if path.resolve() == program)
    return files
