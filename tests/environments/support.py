"""Shared by the environment tests: specs, git, and waiting on processes."""

import os
import subprocess

from deephost.contract.reports import RunPlan
from deephost_adapter.environments import EnvironmentSpec
from deephost_config.root import FabricConfig

MODEL = {"provider": "scripted", "model": "inline", "settings": {"script": ["ok"]}}
STATE = "private state"


def plan_for(base, provider="local", *, artifacts="work/var/state", model=MODEL, **environment):
    config = {
        "models": {"default": model},
        "environment": {"provider": provider, "workspace": "work", **environment},
        "runtime": {"artifacts": artifacts},
    }
    return RunPlan.of(FabricConfig.from_mapping(config), base)


def spec_for(base, provider="local", **options):
    """A workspace that holds the artifacts root, and a skill outside it."""
    plan = plan_for(base, provider, **options)
    runtime = plan.artifacts / "runtime-1"
    workspace = plan.workspace or runtime / "workspace"
    workspace.mkdir(parents=True, exist_ok=True)
    write(runtime, {"record.json": STATE})
    write(base / "greet", {"SKILL.md": "Say hello.\n", "hello.sh": "#!/bin/sh\necho hello from the skill\n"})
    (base / "greet/hello.sh").chmod(0o755)
    return EnvironmentSpec(plan, workspace, runtime / "offload", {"greet": base / "greet"})


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())


def git(folder, *arguments):
    command = ["git", "-c", "user.name=Test", "-c", "user.email=test@example.invalid", *map(str, arguments)]
    variables = {"PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1"}
    return subprocess.run(
        command, cwd=folder, env=variables, check=True, capture_output=True, text=True
    ).stdout
