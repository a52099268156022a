"""Decide which failures are retried, and which end the whole batch."""

import random
from collections.abc import Sequence

from deephost.batch.results.model import TaskResult, was_answered
from deephost.types.errors import error_for, root_cause
from deephost.types.results import ErrorInfo
from deephost_config.errors import FabricError

MAX_LOST_WORKERS = 3
MAX_UNANSWERED = 10
_SETUP_CODES = ("config_invalid", "credential_missing", "dependency_missing")


def error_info_of(error: Exception) -> ErrorInfo:
    """Convert an exception that an attempt raised to its result's error."""
    if isinstance(error, FabricError):
        return ErrorInfo.from_exception(error)
    if isinstance(error, OSError):
        return ErrorInfo(
            stage="start", code="storage_failed", message=f"The task's files cannot be copied: {error}"
        )
    return ErrorInfo.of("internal", root_cause(error))


def raise_if_no_task_can_run(error: ErrorInfo | None, own_config: bool) -> None:
    """Raise `error` if every other task would fail in the same way.

    With `own_config` the task overrides the config, so an invalid config at the start may be its fault alone.
    """
    if error is None or (own_config and error.code == "config_invalid" and error.stage == "start"):
        return
    if error.stage == "config" or error.code in _SETUP_CODES or error.metadata.get("status_code") == 401:
        raise error_for(error.code, error.message, stage=error.stage, retryable=error.retryable)


def seconds_until_retry(attempts: Sequence[TaskResult], max_retries: int) -> float | None:
    """Return the pause before the next attempt, or None if the last attempt is final.

    A turn that timed out is final: a slow agent gets no extra tries. Lost workers are not the task's fault,
    so they have their own allowance.
    """
    error = attempts[-1].error
    if not (error and error.retryable) or (error.code, error.stage) == ("timeout", "invoke"):
        return None
    lost = sum(bool(attempt.error and attempt.error.code == "worker_lost") for attempt in attempts)
    if error.code == "worker_lost":
        return 0 if lost <= MAX_LOST_WORKERS else None
    failed = len(attempts) - lost
    return random.uniform(0.25, 0.5) * 2 ** min(failed, 6) if failed <= max_retries else None


class CircuitBreaker:
    """Stops a batch whose model or sandbox is out of reach, before it has failed every task."""

    def __init__(self) -> None:
        self._unanswered = 0

    def record(self, result: TaskResult) -> None:
        """Count a finished task. Raises after too many in a row got no reply from the model."""
        self._unanswered = 0 if was_answered(result) or not result.error else self._unanswered + 1
        if result.error and self._unanswered >= MAX_UNANSWERED:
            message = f"The batch was stopped, as {MAX_UNANSWERED} tasks in a row failed with no reply from the model."
            error = result.error
            again = "again" if result.reward is None else "with --retry-failed"
            raise error_for(
                error.code,
                f"{message} Once that is mended, run it {again}. The last said: {error.message}",
                stage=error.stage,
            )
