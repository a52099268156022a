"""Detects a remote subagent's outage in a tool result, which Deep Agents reports as a normal answer."""

from collections.abc import Sequence

from langchain_core.messages import ToolMessage
from langgraph.types import Command

from deephost.types.results import ErrorInfo

_FAILURE_OF_TOOL = {
    "start_async_task": "Failed to launch async subagent",
    "check_async_task": "Failed to get run status",
    "update_async_task": "Failed to update async subagent",
}


def remote_outage(tool: str, result: object, messages: Sequence[ToolMessage]) -> ErrorInfo | None:
    """Return an error if the subagent's server did not accept the request, or if the run failed there."""
    failure = _FAILURE_OF_TOOL.get(tool)
    causes: list[str] = [message.text for message in messages if failure and message.text.startswith(failure)]
    if isinstance(result, Command) and isinstance(result.update, dict):
        causes += [
            f"The run of the remote subagent {task['agent_name']!r} failed."
            for task in result.update.get("async_tasks", {}).values()
            if task["status"] == "error"
        ]
    if not causes:
        return None
    return ErrorInfo(stage="invoke", code="subagent_unavailable", message=causes[0], retryable=True)
