"""Makes the workspace the host's current folder, but not that of the programs which the host starts.

A program finds code in its current folder (`./report.sh`, `python -m`, `make`), and the agent can write to the
workspace. Python has no setting for the folder that child processes start in, so their two entry points are wrapped.
"""

import os
import shlex
import subprocess
from functools import cache, wraps
from pathlib import Path
from typing import Any

from deephost.process.child import current_folder

_CWD_POSITION = 9
"""Where `cwd` is among the positional arguments of `Popen`."""


def enter_workspace(workspace: Path) -> None:
    """Change to the workspace for good: a host has only one, and a cancelled sync tool runs on."""
    _start_programs_outside(workspace)
    os.chdir(workspace)


@cache
def _start_programs_outside(workspace: Path) -> None:
    """While the host is in the workspace, start its programs as if it had stayed where it is now."""
    first_folder = current_folder()
    real_workspace = os.path.realpath(workspace)
    initialize = subprocess.Popen.__init__
    system = os.system

    @wraps(initialize)
    def initialize_outside(process: Any, *args: Any, **kwargs: Any) -> None:
        if current_folder() == real_workspace and len(args) <= _CWD_POSITION:
            kwargs["cwd"] = os.path.join(first_folder, os.fsdecode(kwargs.get("cwd") or ""))
        initialize(process, *args, **kwargs)

    @wraps(system)
    def system_outside(command: Any) -> int:
        if current_folder() == real_workspace:
            command = f"cd {shlex.quote(first_folder)} || exit\n{os.fsdecode(command)}"
        return system(command)

    setattr(subprocess.Popen, "__init__", initialize_outside)  # noqa: B010
    setattr(os, "system", system_outside)  # noqa: B010
