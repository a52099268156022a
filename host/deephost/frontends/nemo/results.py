"""Converts a turn's result to NeMo Fabric's, which has no status for a pending approval."""

from pathlib import Path

from nemo_fabric_adapter_contract.models import (
    AgentArtifact,
    AgentRunError,
    AgentRunResult,
    AgentRunStatus,
    AgentUsage,
)

from deephost import ErrorInfo, RunResult

_USAGE = (
    "input_tokens",
    "cached_input_tokens",
    "input_tokens_include_cache",
    "output_tokens",
    "total_tokens",
    "cost_usd",
)


def failed_result(error: ErrorInfo) -> AgentRunResult:
    """Build the result of a turn that never began. Raising instead would make NeMo Fabric drop the runtime."""
    return AgentRunResult(status=AgentRunStatus.FAILED, output={"response": ""}, error=_error(error))


def to_nemo_result(result: RunResult, root: str | Path | None, *, timed_out: bool) -> AgentRunResult:
    """Convert a result. `root` is NeMo Fabric's artifacts folder, and files outside it are not listed."""
    error = result.error
    if result.approvals:
        waiting = ", ".join(f"{approval.tool} ({approval.id})" for approval in result.approvals)
        how = 'RunRequest(overrides={"decisions": {ID: {"type": "approve"}}})'
        error = ErrorInfo.of("approval_pending", f"Waiting for approval: {waiting}. Go on with {how}.")
    elif timed_out and result.status == "cancelled":
        error = ErrorInfo.of("timeout", "The turn did not end within runtime.timeout_seconds.")
    plain = result.to_mapping()
    top = Path(root).resolve() if root else None
    return AgentRunResult(
        status=AgentRunStatus.FAILED if error else AgentRunStatus(result.status),
        output={**plain["output"], "approvals": plain["approvals"], "warnings": plain["warnings"]},
        error=_error(error) if error else None,
        usage=AgentUsage(**{name: result.usage[name] for name in _USAGE}),
        artifacts=[
            # NeMo Fabric has a `stdout` and a `workspace_patch` of its own.
            AgentArtifact(
                name=f"deephost_{file.name}" if file.name.startswith(("stdout", "workspace_")) else file.name,
                kind=file.kind,
                path=str(file.path.relative_to(top)),
                media_type=file.media_type,
            )
            for file in result.artifacts.artifacts
            if top and file.path.is_relative_to(top)
        ],
    )


def _error(error: ErrorInfo) -> AgentRunError:
    return AgentRunError(code=error.code, message=error.message, retryable=error.retryable)
