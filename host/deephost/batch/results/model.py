"""`TaskResult`, and the functions that build and classify one."""

from collections.abc import Mapping, Sequence
from typing import Any, Self

from pydantic import Field, FiniteFloat

from deephost.batch.limits import BATCH_BUDGET
from deephost.types.record import Record
from deephost.types.recording import Recording
from deephost.types.results import ErrorInfo, RunResult, RunUsage, output_usage
from deephost_config.root import FabricConfig

_AGENT_ERROR_CODES = frozenset(
    {
        *("timeout", "max_turns_reached", "budget_exceeded", "loop_detected"),
        *("context_overflow", "model_output_invalid", "model_refused", "model_rejected"),
    }
)
_NO_GRADE: dict[str, Any] = {"passed": False, "reward": None, "rewards": {}}


class CheckResult(Record):
    """How a task's check command ended."""

    passed: bool
    exit_code: int
    output: str
    """The end of what the command printed."""
    seconds: float


class TaskResult(RunResult):
    """The result of a task's last turn, with the calls of all its turns and the usage of all its attempts."""

    id: int | str = ""
    sample: int = 0
    passed: bool = False
    """The reward is at least 1, and the check passed if there is one."""
    reward: FiniteFloat | None = None
    """None if the task is unscored: something other than the agent failed."""
    rewards: dict[str, FiniteFloat] = Field(default_factory=dict)
    check: CheckResult | None = None
    attempts: int = 1
    seconds: FiniteFloat = 0
    task_metadata: dict[str, Any] = Field(default_factory=dict)
    model: str = ""
    fingerprint: str = ""
    """Of the task's config. Empty in the results of the first release."""
    task_fingerprints: dict[str, str] = Field(default_factory=dict)
    """Hashes of the `task`, its `workspace`, its `check` and its `metadata`. Empty before 0.3."""
    scorer: str = ""
    """The name of the batch's scorer, if it had one."""
    recording: Recording | None = None
    """For `deephost export`."""

    @classmethod
    def from_mapping(cls, mapping: Mapping[str, Any]) -> Self:
        result = cls.model_validate(dict(mapping))
        if "reward" in result.model_fields_set:
            return result
        # The first release wrote no reward.
        rewards = {"reward": float(result.passed)} if is_attributable_to_agent(result) else {}
        added = {"reward": rewards.get("reward"), "rewards": rewards, "model": result.output.model}
        return result.model_copy(update=added)

    def __str__(self) -> str:
        return f"task {self.id!r} {'passed' if self.passed else 'did not pass'}: {super().__str__()}"


def was_answered(result: TaskResult) -> bool:
    """Whether a model replied at least once."""
    return any(call.kind == "model" and call.status == "succeeded" for call in result.output.calls)


def is_attributable_to_agent(result: TaskResult) -> bool:
    """Whether the agent itself caused the way its turns ended. Only then are they scored."""
    return result.error is None or is_agent_error(result.error, was_answered=was_answered(result))


def is_agent_error(error: ErrorInfo, *, was_answered: bool) -> bool:
    """Whether the agent caused `error`. `was_answered` says whether its model had replied before."""
    status = error.metadata.get("status_code")
    # A first request holds nothing of the agent's. Servers answer a wrong model or setting with 400 too.
    misconfigured = status == 404 or (error.code == "model_rejected" and status and not was_answered)
    silent = error.code == "timeout" and not was_answered
    cut_by_batch = error.metadata.get("budget") == BATCH_BUDGET
    if misconfigured or silent or cut_by_batch:
        return False
    return error.code in _AGENT_ERROR_CODES and error.stage == "invoke"


def failed_result(config: FabricConfig, error: ErrorInfo) -> TaskResult:
    """Build the result of an attempt that completed no turn."""
    return TaskResult(
        agent_name=config.metadata.name,
        harness=config.harness.adapter_id,
        adapter_id=config.harness.adapter_id,
        runtime_id="",
        invocation_id="",
        request_id="",
        status="failed",
        error=error,
    )


def unscored(result: TaskResult, error: ErrorInfo) -> TaskResult:
    """Mark a result whose turns ran but could not be graded. Their status is saved for `ungraded`."""
    turns = {"status": result.status, "error": result.error and result.error.to_mapping()}
    error = error.model_copy(update={"metadata": {**error.metadata, "turns": turns}})
    return result.model_copy(update={**_NO_GRADE, "status": "failed", "error": error})


def ungraded(result: TaskResult) -> TaskResult:
    """Strip the grade from a result, restoring it to how it was when the turns ended."""
    update: dict[str, Any] = {**_NO_GRADE, "check": None}
    turns = result.error and result.error.metadata.get("turns")
    if turns:
        update |= {
            "status": turns["status"],
            "error": turns["error"] and ErrorInfo.from_mapping(turns["error"]),
        }
    return result.model_copy(update=update)


def can_be_graded(result: TaskResult) -> bool:
    return result.status in ("succeeded", "failed") and is_attributable_to_agent(result)


def join_turns(turns: Sequence[RunResult]) -> TaskResult:
    """Merge the results of a task's turns into one."""
    last = turns[-1]
    calls = [call for turn in turns for call in turn.output.calls]
    # A turn's patch holds only that turn's changes. The task gets one of its own.
    artifacts = {
        artifact.path: artifact
        for turn in turns
        for artifact in turn.artifacts.artifacts
        if artifact.name not in ("workspace_patch", "workspace_status")
    }
    joined = {
        "output": last.output.model_copy(update={"calls": calls}),
        "usage": RunUsage.total(turn.usage for turn in turns),
        "warnings": [warning for turn in turns for warning in turn.warnings],
        "artifacts": last.artifacts.model_copy(update={"artifacts": list(artifacts.values())}),
        "telemetry": [reference for turn in turns for reference in turn.telemetry],
        "events": [event for turn in turns for event in turn.events],
    }
    return TaskResult(**{**last, **joined})


def join_attempts(attempts: Sequence[TaskResult], seconds: float) -> TaskResult:
    """Return the last attempt's result, with the usage of all and a warning for each earlier failure."""
    *earlier, last = attempts
    usage = RunUsage.total(attempt.usage for attempt in attempts)
    retried = [
        f"Attempt {number} failed with {attempt.error.code}: {attempt.error.message}"
        for number, attempt in enumerate(earlier, 1)
        if attempt.error
    ]
    return last.model_copy(
        update={
            "attempts": len(attempts),
            "seconds": seconds,
            "usage": usage,
            "output": last.output.model_copy(update={"usage": output_usage(usage)}),
            "warnings": [*retried, *last.warnings],
        }
    )
