"""Detect outages that a turn's own error does not show, so that the agent is not scored on them."""

from collections import defaultdict

from deephost.batch.results.model import TaskResult, is_agent_error
from deephost.types.results import ErrorInfo


def find_tool_outage(result: TaskResult) -> ErrorInfo | None:
    """Return the error of a tool call whose subagent's model or MCP server was unreachable.

    The turn continues after such a call, so its own status does not show the outage.
    """
    calls = result.output.calls
    answered = {call.parent_id for call in calls if call.kind == "model" and call.status == "succeeded"}
    for call in calls:
        if call.error and not is_agent_error(call.error, was_answered=call.id in answered):
            message = f"A call of the tool {call.name!r} met an outage. {call.error.message}"
            return call.error.model_copy(update={"stage": "tool", "message": message})
    return None


def detect_stall(result: TaskResult, timeout_seconds: float | None) -> ErrorInfo | None:
    """Return an error if the turn timed out after spending most of its time on unanswered model calls."""
    if not (result.error and result.error.code == "timeout" and timeout_seconds):
        return None
    by_agent = defaultdict[str | None, float](float)
    for call in result.output.calls:
        if call.kind == "model" and call.status != "succeeded":
            by_agent[call.parent_id] += call.seconds
    waited = max(by_agent.values(), default=0)
    if waited <= timeout_seconds / 2:
        return None
    message = (
        f"The turn spent {waited:.0f} of its {timeout_seconds:g} seconds waiting for answers that never came. "
        "If the model is only slow, raise runtime.timeout_seconds."
    )
    return ErrorInfo(stage="score", code="model_unavailable", message=message)
