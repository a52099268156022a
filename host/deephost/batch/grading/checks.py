"""Run a task's commands: its setup, and its check in the agent's sandbox or in a new one."""

import json
import os
import shlex
import stat
import time
from pathlib import Path

from deephost.batch.grading.rewards import MAIN_REWARD, Rewards, as_rewards
from deephost.batch.results.model import CheckResult
from deephost.batch.tasks.model import Check
from deephost.sdk import Fabric, Runtime
from deephost.system.blocking import finish_in_thread
from deephost.types.errors import error_for
from deephost.types.results import new_id
from deephost.workspace.copies import Entry, write_folder
from deephost_config.root import FabricConfig

TESTS = "/tests"
NO_REWARD = "[The reward is 0."
"""Starts the line that ends a check's output if it wrote no reward."""
_KEPT_CHARACTERS = 16_000
_MAX_REWARD_BYTES = 65_536
_NO_MODEL = {"provider": "scripted", "model": "none", "settings": {"script": [""]}}


def sandbox_only(config: FabricConfig) -> FabricConfig:
    """Reduce a config to its sandbox, for a runtime that takes no turn. It needs no key or MCP server."""
    # As unused roles, the models still have their keys kept from commands and from output.
    models = {f"unused {role}": model for role, model in config.to_mapping()["models"].items()}
    return FabricConfig.from_mapping(
        {
            "models": {"default": _NO_MODEL, **models},
            "environment": {**config.environment.to_mapping(), "provider": config.environment_provider},
            "extensions": {"path": config.extensions.path},  # Where a sandbox's factory may lie.
            "runtime": {"artifacts": config.runtime.artifacts},
        }
    )


async def run_command(runtime: Runtime, command: str, timeout_seconds: int | None = None) -> CheckResult:
    started_at = time.monotonic()
    done = await runtime.execute(command, timeout_seconds=timeout_seconds)
    output = done.output
    if len(output) > _KEPT_CHARACTERS:  # Test runners put their verdict last.
        output = f"[The start is left out.]\n{output[-_KEPT_CHARACTERS:]}"
    seconds = time.monotonic() - started_at
    return CheckResult(passed=done.exit_code == 0, exit_code=done.exit_code, output=output, seconds=seconds)


async def run_or_raise(runtime: Runtime, command: str, what: str) -> None:
    """Run a command, and raise `setup_failed` if it fails. `what` names it in the message."""
    done = await run_command(runtime, command)
    if not done.passed:
        message = f"{what} failed with status {done.exit_code}: {done.output[-2000:].strip()}"
        raise error_for("setup_failed", message, stage="setup")


def with_tests_folder(config: FabricConfig) -> FabricConfig:
    """Return a copy of the config whose sandbox can create `/tests`."""
    config = config.model_copy(deep=True)
    accepted = config.sandbox_provider.settings
    settings = config.environment.settings
    if accepted and "scratch_paths" in accepted.model_fields:
        settings["scratch_paths"] = [*settings.get("scratch_paths", ()), TESTS]
    return config


async def check_in_new_sandbox(
    check: Check, files: list[Entry], config: FabricConfig, base_dir: Path, workspace: Path
) -> tuple[CheckResult, Rewards | None]:
    """Run a check in a fresh sandbox. The agent's runtime must have stopped, with its processes."""
    config = with_tests_folder(sandbox_only(config))
    if not config.sandbox_provider.confined:
        for variable in ("HOME", "TMPDIR"):
            folder = workspace.parent / new_id(variable.lower())
            folder.mkdir()
            config.environment.env[variable] = str(folder)
    os.chmod(workspace, stat.S_IRWXU)
    async with Fabric().start_runtime(config, base_dir=base_dir) as runtime:
        return await run_check(runtime, check, files, config, workspace)


async def run_check(
    runtime: Runtime, check: Check, files: list[Entry], config: FabricConfig, workspace: Path
) -> tuple[CheckResult, Rewards | None]:
    """Put the check's files in place, run it, and read the reward that it wrote."""
    name = new_id("check")
    confined = config.sandbox_provider.confined
    private = f"/tmp/{name}" if confined else str(workspace.parent / name)
    tests = TESTS if confined else f"{private}/tests"
    reward_file = shlex.quote(f"{private}/reward")
    unpack = f"mkdir -p {shlex.quote(private)}"
    if files:
        # The workspace is the one way into every kind of sandbox.
        await finish_in_thread(lambda: write_folder(files, workspace / name))
        quoted = shlex.quote(tests)
        unpack += (
            f" {quoted} && find {quoted} -mindepth 1 -delete && cp -PR {name}/. {quoted} && rm -rf {name}"
        )
    await run_or_raise(runtime, unpack, f"Putting the check's files in {tests}")
    exports = f"export DEEPHOST_TESTS={shlex.quote(tests)} DEEPHOST_REWARD={reward_file}"
    result = await run_command(runtime, f"{exports}; {check.command}", check.timeout_seconds)
    if not check.reward:
        return result, None
    written = await runtime.execute(f"test -f {reward_file} && head -c {_MAX_REWARD_BYTES} {reward_file}")
    try:
        if written.exit_code or not written.output.strip():
            raise ValueError("nothing was written to it")
        return result, as_rewards(_parse_reward(written.output))
    except (ValueError, RecursionError) as error:  # Scored as 0, or a solution could dodge a 0 this way.
        note = f"{NO_REWARD} $DEEPHOST_REWARD: {error}.]"
        output = f"{result.output.rstrip()}\n{note}".lstrip()
        return result.model_copy(update={"output": output}), {MAIN_REWARD: 0.0}


def _parse_reward(text: str) -> object:
    try:
        return float(text)  # Also `.5`, as `bc` writes it.
    except ValueError:
        return json.loads(text)
