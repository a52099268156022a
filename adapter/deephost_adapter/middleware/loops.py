"""Detects an agent that keeps making the same tool calls and getting the same results."""

import re
from collections.abc import Iterator, Sequence
from itertools import takewhile
from typing import Any

from langchain.agents.middleware import AgentMiddleware, ModelRequest
from langchain_core.messages import AIMessage, AnyMessage, ToolMessage

from deephost_adapter.agent.failures import TurnFailure
from deephost_adapter.agent.turn import current_scope
from deephost_adapter.middleware.handlers import ModelHandler
from deephost_config.runtime import LoopDetectionConfig

Round = list[tuple[str, dict[str, Any], Any]]
"""The calls of one reply: each one's tool, arguments and result."""

_WAITING_FACTOR = 20
"""Multiplies the limits for an agent that waits for a job. There is still a limit, as the job may never end."""
_WAITING_COMMAND = re.compile(r"(?<![\w.-])(sleep[ (]+[\d.$\"]|wait\b(?![\w./-]))")
_WAITING_TOOL = re.compile(r"(^|[_-])(sleep|wait|poll)([_-]|$)|^(check_async_task|list_async_tasks)$")


class LoopDetector(AgentMiddleware[Any, Any, Any]):
    """Warns a model that repeats itself, and ends the turn if it keeps doing so."""

    def __init__(self, config: LoopDetectionConfig) -> None:
        self._config = config

    async def awrap_model_call(self, request: ModelRequest[Any], handler: ModelHandler) -> Any:
        rounds = _latest_rounds(request.state["messages"])
        latest = next(rounds, [])
        repeats = 1 + sum(1 for _ in takewhile(lambda earlier: earlier == latest, rounds))
        is_waiting = any(_is_waiting_call(tool, args) for tool, args, _ in latest)
        factor = _WAITING_FACTOR if is_waiting else 1
        warn_after = self._config.warn_after * factor
        stop_after = self._config.stop_after * factor
        if repeats < warn_after:
            return await handler(request)
        scope = current_scope()
        tools = ", ".join(dict.fromkeys(tool for tool, _, _ in latest))
        finding = f"called {tools} {repeats} times in a row with the same arguments and the same result"
        if repeats >= stop_after:
            message = f"Agent {scope.agent!r} {finding}. If it is meant to poll, tune runtime.loop_detection."
            raise TurnFailure("loop_detected", message, tool=tools)
        if repeats == warn_after:
            scope.turn.warn(f"Agent {scope.agent!r} {finding}, and was told so.", scope.agent)
        *earlier_messages, last = request.messages
        advice = "Check that the job is alive, and wait longer" if is_waiting else "Try something else"
        note = f"[You are repeating yourself: you have {finding}. {advice}, or give your answer.]"
        with_note = last.model_copy(update={"content": f"{last.text}\n\n{note}"})
        return await handler(request.override(messages=[*earlier_messages, with_note]))


def _is_waiting_call(tool: str, args: dict[str, Any]) -> bool:
    """Whether the call is meant to let time pass. One that is merely slow, such as a test run, is not."""
    if tool == "execute":
        return bool(_WAITING_COMMAND.search(str(args.get("command"))))
    return bool(_WAITING_TOOL.search(tool))


def _latest_rounds(messages: Sequence[AnyMessage]) -> Iterator[Round]:
    """Yield each reply's calls with their results, newest first, back to the last input."""
    results: dict[str | None, Any] = {}
    for message in reversed(messages):
        if isinstance(message, ToolMessage):
            # An offloaded result names a file after its call, which must not make it look new.
            results[message.tool_call_id] = str(message.content).replace(message.tool_call_id, "")
        elif isinstance(message, AIMessage) and message.tool_calls:
            yield [(call["name"], call["args"], results.get(call["id"])) for call in message.tool_calls]
        else:
            return
