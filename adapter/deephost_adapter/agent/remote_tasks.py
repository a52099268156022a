"""Detects a remote subagent's outage in a tool result, which Deep Agents reports as a normal answer."""

from collections.abc import Iterable, Sequence

from langchain_core.messages import ToolMessage
from langgraph.types import Command

from deephost.types.results import Call, ErrorInfo

_FAILURE_OF_TOOL = {
    "start_async_task": "Failed to launch async subagent",
    "check_async_task": "Failed to get run status",
    "update_async_task": "Failed to update async subagent",
}


def remote_outage(tool: str, result: object, messages: Sequence[ToolMessage]) -> ErrorInfo | None:
    """Return an error if the subagent's server did not accept the request, or if the run failed there."""
    failure = _FAILURE_OF_TOOL.get(tool)
    causes: list[str] = [message.text for message in messages if failure and message.text.startswith(failure)]
    if isinstance(result, Command):
        causes += _failed_runs(result.update)
    return _outage(causes[0]) if causes else None


def note_failed_runs(calls: list[Call], updates: Iterable[object]) -> None:
    """Put a failure that Deep Agents noticed by itself, between tool calls, on the turn's last remote call."""
    causes = [cause for update in updates for cause in _failed_runs(update)]
    remote = [index for index, call in enumerate(calls) if call.name in _FAILURE_OF_TOOL] if causes else []
    if remote and calls[remote[-1]].error is None:
        calls[remote[-1]] = calls[remote[-1]].model_copy(update={"error": _outage(causes[0])})


def _failed_runs(update: object) -> list[str]:
    tasks = update.get("async_tasks") if isinstance(update, dict) else None
    if not isinstance(tasks, dict):
        return []
    failed = [task for task in tasks.values() if isinstance(task, dict) and task.get("status") == "error"]
    return [f"The run of the remote subagent {task.get('agent_name')!r} failed." for task in failed]


def _outage(cause: str) -> ErrorInfo:
    return ErrorInfo(stage="invoke", code="subagent_unavailable", message=cause, retryable=True)
