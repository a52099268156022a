"""`Worker`: runs one attempt at a task, from a clean workspace to its grade. Both engines use it."""

import itertools
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from deephost.batch.grading.checks import (
    check_in_new_sandbox,
    run_check,
    run_or_raise,
    sandbox_only,
    with_tests_folder,
)
from deephost.batch.grading.outages import detect_stall, find_tool_outage
from deephost.batch.grading.rewards import Rewards, graded, lacks_main, no_main_error
from deephost.batch.grading.scorer import Scorer, run_scorer
from deephost.batch.results.model import (
    TaskResult,
    can_be_graded,
    is_attributable_to_agent,
    join_turns,
    unscored,
)
from deephost.batch.retry import error_info_of
from deephost.batch.tasks.inline_files import laid_over
from deephost.batch.tasks.model import Task
from deephost.batch.worker import patches
from deephost.batch.worker.agent import GIT_CEILING, PortableAgent, localize_config
from deephost.batch.worker.outcome import Outcome, keep_attachments
from deephost.batch.worker.scratch import Scratch
from deephost.sdk import Fabric, Runtime, redactor_for
from deephost.system.blocking import finish_in_thread
from deephost.types.errors import error_for
from deephost.types.gate import ModelGate
from deephost.types.reports import raise_failures
from deephost.types.results import ArtifactRef, RunResult
from deephost.workspace.copies import Entry, remove_folder, write_folder
from deephost_config.errors import FabricError
from deephost_config.root import FabricConfig


@dataclass(frozen=True)
class WorkerSpec:
    """What a worker needs for all the tasks of a batch."""

    agent: PortableAgent
    scorer: Scorer | None
    regrade: bool


@dataclass(frozen=True)
class Assignment:
    """One sample of a task, as it is sent to a worker."""

    task: Task
    config: FabricConfig
    """The portable config, with the task's overrides applied."""
    workspace: Path | None
    """On the caller's disk."""
    labels: dict[str, object]
    """The result's fields that identify its task and origin."""
    earlier: TaskResult | None = None
    """In a regrade, the stored result to grade again."""
    patch: bytes = b""
    """In a regrade, the stored result's patch."""
    attachments: Sequence[Mapping[str, Any]] = ()


class Worker:
    """Runs attempts, each in a folder and a runtime of its own."""

    def __init__(self, spec: WorkerSpec, gate: ModelGate) -> None:
        """Install the agent's files and run the preflight.

        Blocks. Raises `FabricError` if no task could start on this machine.
        """
        self._agent = spec.agent
        self._scorer = spec.scorer
        self._gate = gate
        self._scratch = Scratch()
        self._skills = self._scratch.path / "skills"
        self._base_dir = self._agent.base_dir if os.path.isdir(self._agent.base_dir) else self._scratch.path
        self._numbers = itertools.count(1)
        try:
            self._agent.install_skills(self._skills)
            self._code = self._agent.code.install(self._scratch.path / "code")
            empty = self._scratch.path / "empty"
            empty.mkdir()
            config = localize_config(
                self._agent.config, empty, self._scratch.path / "state", self._skills, self._code
            )
            report = Fabric().preflight(
                sandbox_only(config) if spec.regrade else config, base_dir=self._base_dir
            )
            raise_failures(report.checks)
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        self._scratch.close()

    async def attempt(self, work: Assignment, original: list[Entry], check_files: list[Entry]) -> Outcome:
        """Run and grade one assignment in a copy of `original`.

        Raises `FabricError` if the turns cannot start, and `OSError` if a file cannot be copied.
        """
        folder = self._scratch.path / str(next(self._numbers))
        workspace = folder / "workspace"
        state = folder / "state"
        try:
            await finish_in_thread(lambda: write_folder(laid_over(original, work.task.files), workspace))
            try:
                config = localize_config(work.config, workspace, state, self._skills, self._code)
            except ValueError as error:
                raise error_for("config_invalid", str(error)) from None
            check = work.task.check
            if check and isinstance(check.files, dict):
                check_files = laid_over(check_files, check.files)
            result, check_rewards = await self._run_in_agent_sandbox(
                work, check_files, config, workspace, state
            )
            stalled = detect_stall(result, config.runtime.timeout_seconds)
            if stalled and can_be_graded(result):
                # Even if it would pass: keeping only the passes would raise the mean.
                result = unscored(result, stalled)
            elif can_be_graded(result):
                result = await self._grade(work.task, result, check_rewards, check_files, config, workspace)
            elif is_attributable_to_agent(result):  # It waits for an approval that nobody will give.
                result = graded(result)
            return Outcome(result) if work.earlier else Outcome.gather(result, state, self._agent.artifacts)
        finally:
            await finish_in_thread(lambda: remove_folder(folder))

    async def _run_in_agent_sandbox(
        self, work: Assignment, check_files: list[Entry], config: FabricConfig, workspace: Path, state: Path
    ) -> tuple[TaskResult, Rewards | None]:
        """Run the setup, the turns or in a regrade their patch, and a check that asks for this sandbox."""
        task = work.task
        check_rewards = None
        check = task.check if task.check and task.check.in_agent_sandbox else None
        if check and check_files:
            config = with_tests_folder(config)
        async with Fabric().start_runtime(
            sandbox_only(config) if work.earlier else config,
            base_dir=self._base_dir,
            env={GIT_CEILING: str(self._scratch.path)},  # The same for all, so that they share a template.
            gate=self._gate,
        ) as runtime:
            if task.setup:
                await run_or_raise(runtime, task.setup, "The task's setup")
            if work.earlier:
                await finish_in_thread(lambda: patches.apply_patch(work.patch, workspace))
                result = work.earlier
            else:
                result = await _run_turns(runtime, work, workspace, state)
            if work.attachments:
                result = await keep_attachments(result, config, self._base_dir, state)
            if check and can_be_graded(result):
                try:
                    checked, check_rewards = await run_check(runtime, check, check_files, config, workspace)
                    result = result.model_copy(update={"check": checked})
                except (FabricError, OSError) as error:
                    result = unscored(result, error_info_of(error).model_copy(update={"stage": "check"}))
        warnings = list(dict.fromkeys([*result.warnings, *runtime.warnings]))
        return result.model_copy(update={**work.labels, "warnings": warnings}), check_rewards

    async def _grade(
        self,
        task: Task,
        result: TaskResult,
        check_rewards: Rewards | None,
        check_files: list[Entry],
        config: FabricConfig,
        workspace: Path,
    ) -> TaskResult:
        """Run the check and the scorer. If either cannot run, the result is unscored."""
        stage = "check"
        check = task.check
        try:
            if workspace.is_symlink() or not workspace.is_dir():  # An unconfined agent can delete it.
                return graded(result, {"reward": 0.0})
            if check and not check.in_agent_sandbox:
                checked, check_rewards = await check_in_new_sandbox(
                    check, check_files, config, self._base_dir, workspace
                )
                result = result.model_copy(update={"check": checked})
            stage = "score"
            result = graded(result, check_rewards)
            if self._scorer:
                plan = Fabric().plan(config, base_dir=self._base_dir)
                redactor = await finish_in_thread(lambda: redactor_for(plan, workspace))
                result = graded(result, await run_scorer(self._scorer, task, result, workspace, redactor))
            if lacks_main(result.rewards):
                raise no_main_error(result.rewards, "scorer" if self._scorer else "check")
        except (FabricError, OSError) as error:
            return unscored(result, error_info_of(error).model_copy(update={"stage": stage}))
        return result


async def _run_turns(runtime: Runtime, work: Assignment, workspace: Path, state: Path) -> TaskResult:
    """Run the turns, and return their result with its patch and a list of what that lacks."""
    before = await finish_in_thread(lambda: patches.UnpatchableState.of(workspace))
    result = await _send_inputs(runtime, work)
    after = await finish_in_thread(lambda: patches.UnpatchableState.of(workspace))
    result = await _with_patch(result, runtime, state, after.changes_since(before))
    outage = find_tool_outage(result) if is_attributable_to_agent(result) else None
    return unscored(result, outage) if outage else result


async def _send_inputs(runtime: Runtime, work: Assignment) -> TaskResult:
    """Send the task's inputs one by one, until a turn does not succeed."""
    turns: list[RunResult] = []
    for text in work.task.input:
        turns.append(await runtime.invoke(input=text, attachments=None if turns else work.attachments))
        if turns[-1].status != "succeeded":
            break
    return join_turns(turns).model_copy(update={"recording": runtime.recording})


async def _with_patch(
    result: TaskResult, runtime: Runtime, state: Path, unpatchable: dict[str, str]
) -> TaskResult:
    path = state / "workspace.patch"
    try:
        patch = await runtime.patch()
        path.write_bytes(patch.data)
    except (FabricError, OSError) as error:
        warning = f"{patches.NONE_MADE}: {error}"
        return result.model_copy(update={"warnings": [*result.warnings, warning]})
    made = ArtifactRef(name=patches.ARTIFACT, kind="patch", path=path, media_type="text/x-diff")
    manifest = result.artifacts.model_copy(update={"artifacts": [made, *result.artifacts.artifacts]})
    lacking = unpatchable | patch.left_out
    left_out = {patches.LEFT_OUT: lacking} if lacking else {}
    return result.model_copy(update={"artifacts": manifest, "metadata": {**result.metadata, **left_out}})
