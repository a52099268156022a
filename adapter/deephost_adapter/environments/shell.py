"""`shell`: commands run on this machine, unconfined. The file tools use real paths."""

import os
import sys
from contextlib import AbstractAsyncContextManager

from deepagents.backends.protocol import SandboxBackendProtocol

from deephost_adapter.environments.base import Environment, EnvironmentSpec
from deephost_adapter.environments.commands.process import ProcessMachine
from deephost_adapter.environments.commands.workspace import ShellWorkspace
from deephost_adapter.environments.files.backend import FolderBackend, mount
from deephost_adapter.environments.protection.guard import Guard
from deephost_config.sandboxes import ShellSettings

_INHERITED = ("PATH", "HOME", "USER", "LOGNAME", "LANG", "LC_ALL", "TZ", "TMPDIR")


class _FilesBesideShell(FolderBackend, SandboxBackendProtocol):
    """Deep Agents offers `execute` only if a composite's default backend is of this type."""


def open_environment(spec: EnvironmentSpec) -> AbstractAsyncContextManager[Environment]:
    settings = ShellSettings.from_mapping(spec.plan.config.environment.settings)
    root = str(spec.workspace)
    outside = (folder for folder in spec.skills.values() if not folder.is_relative_to(spec.workspace))
    mounts = [
        mount(root, spec.workspace, spec.plan),
        *(mount(str(folder), folder, spec.plan, writable=False) for folder in outside),
    ]
    variables = {name: os.environ[name] for name in _INHERITED if name in os.environ}
    return ShellWorkspace(
        spec,
        ProcessMachine(lambda: [sys.executable], variables),
        Guard(spec),
        timeout=settings.command_timeout_seconds,
        advice="Commands run on the user's own machine, not in a sandbox.",
        skill_paths={name: str(folder) for name, folder in spec.skills.items()},
        files=_FilesBesideShell(mounts, start=root),
    ).opened()
