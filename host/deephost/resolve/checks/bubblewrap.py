"""Check that bubblewrap can create the sandbox that the config describes."""

import os
import shutil
import subprocess
import sys
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path

from deephost.resolve.paths import symlink_escape
from deephost.types.reports import DoctorCheck, RunPlan, resolve
from deephost_config.errors import FabricConfigError
from deephost_config.sandboxes import SKILLS, BubblewrapSettings

INSTALL_BUBBLEWRAP = "Install it (Linux only): apt install bubblewrap, or dnf install bubblewrap."
ALLOW_BUBBLEWRAP = (
    "It needs user namespaces. On Ubuntu, give bwrap an AppArmor profile that allows them; "
    "in a container, allow them in its seccomp and AppArmor settings and leave /proc unmasked."
)
SYSTEM_FOLDERS = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32")
# The sandbox has its own of these, which a writable folder of the machine must not replace.
RESERVED = (*SYSTEM_FOLDERS, "/etc", "/proc", "/dev", "/run", "/tmp", SKILLS)


def check_sandbox(plan: RunPlan) -> Iterator[DoctorCheck]:
    yield _check_program()
    try:
        settings = BubblewrapSettings.from_mapping(plan.config.environment.settings)
    except FabricConfigError:
        return  # Reported with the config's other faults.
    for key in ("read_only_paths", "writable_paths"):
        for text in getattr(settings, key):
            fault = _path_fault(plan, text, RESERVED if key == "writable_paths" else ())
            if fault:
                yield DoctorCheck.failed(f"environment.settings.{key}", "config_invalid", *fault)
    if settings.real_path and plan.workspace:
        yield from _check_real_path(plan, plan.workspace, settings)
    if settings.max_processes and os.getuid() == 0:
        yield DoctorCheck.failed(
            "environment.settings.max_processes",
            "config_invalid",
            "Linux does not hold root to a process limit.",
            "Run deephost as another user, or remove the setting.",
        )


@cache
def user_namespace_options(program: str) -> tuple[str, ...]:
    """Return the options that stop commands from creating user namespaces.

    In one, a command could remove the read-only mounts. The options are empty before bubblewrap 0.8, and
    where the kernel's limit cannot be set.
    """
    options = ("--unshare-user", "--disable-userns")
    return () if _try_sandbox(program, *options) else options


def _try_sandbox(program: str, *options: str) -> str | None:
    """Start a sandbox with these options. Return why that failed, or None if it worked."""
    command = [program, "--unshare-all", *options, "--ro-bind", "/", "/", "--proc", "/proc"]
    try:
        done = subprocess.run(
            [*command, "/bin/sh", "-c", ":"],
            env={},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=10,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        return str(error)
    if done.returncode:
        return done.stderr.decode(errors="replace").strip() or f"exit code {done.returncode}"
    return None


def _check_program() -> DoctorCheck:
    name = "environment.provider"
    program = shutil.which("bwrap")
    if program is None:
        message = "bubblewrap (bwrap) is not on PATH."
        return DoctorCheck.failed(name, "sandbox_unavailable", message, INSTALL_BUBBLEWRAP)
    cause = _try_sandbox(program)
    if cause is None and user_namespace_options(program):
        return DoctorCheck.passed(name, "bubblewrap can make a sandbox.")
    if cause is None:
        message = (
            "This bubblewrap lets commands make user namespaces, with which they can get at protected paths."
        )
        return DoctorCheck.warned(name, message, "Install bubblewrap 0.8 or later.")
    message = f"bubblewrap cannot make a sandbox here ({cause})."
    return DoctorCheck.failed(name, "sandbox_unavailable", message, ALLOW_BUBBLEWRAP)


def _path_fault(plan: RunPlan, text: str, reserved: Sequence[str]) -> tuple[str, str] | None:
    """Return the problem with an extra mount path and its fix, or None if it is valid."""
    path = resolve(plan.base_dir, text)
    if not os.path.exists(path):
        return f"{path} does not exist.", "Correct or remove it."
    if path.is_relative_to(plan.artifacts) or path == path.parent:
        return (
            f"{path} cannot be shown to the agent.",
            "Name a folder below / and outside the artifacts folder.",
        )
    if str(path) in reserved:
        return f"{path} cannot be made writable.", "Name a folder inside it."
    link = symlink_escape(plan, text)
    if link:
        return link, f"If you mean {path}, name that."
    return None


def _check_real_path(plan: RunPlan, workspace: Path, settings: BubblewrapSettings) -> Iterator[DoctorCheck]:
    name = "environment.settings.real_path"
    if str(workspace) in ("/", *RESERVED):
        message = f"The sandbox has a {workspace} of its own, so the workspace cannot be shown there."
        yield DoctorCheck.failed(name, "config_invalid", message, "Remove the setting.")
    extra = (resolve(plan.base_dir, text) for text in (*settings.read_only_paths, *settings.writable_paths))
    mounted = [workspace, Path(sys.base_prefix).resolve(), *map(Path, SYSTEM_FOLDERS), *extra]
    # Only warn, and never mount the target: the agent can point this link anywhere.
    for link in (workspace / folder / "bin" / "python" for folder in (".venv", "venv")):
        python = Path(os.path.realpath(link))
        if os.path.isfile(python) and not any(map(python.is_relative_to, mounted)):
            message = f"{link} leads to {python}, which the sandbox does not show."
            yield DoctorCheck.warned(name, message, f"Add {python.parent.parent} to read_only_paths.")
