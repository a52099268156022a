"""Pauses a tool call until the caller decides on it.

Each call is a task of its own in the graph, so a pause repeats neither parallel calls nor earlier ones.

LangChain's `HumanInTheLoopMiddleware` cannot replace this. It runs a rejected call if the rule that paused it
no longer applies on resume, and it fails on a tool whose JSON Schema has a `$ref`.
`tests/compat/test_approvals.py` shows both.
"""

import json
from collections.abc import Callable, Mapping
from contextvars import ContextVar
from typing import Any, get_args

from langchain.agents.middleware import AgentMiddleware, ToolCallRequest
from langchain_core.messages import ToolCall
from langgraph.errors import GraphInterrupt
from langgraph.types import interrupt

from deephost.process.wire import Decision
from deephost.types.events import ApprovalEvent
from deephost.types.results import Approval
from deephost_adapter.agent.interrupts import OWN_APPROVAL
from deephost_adapter.agent.turn import current_scope
from deephost_adapter.compat.state import interrupt_id
from deephost_adapter.environments.permissions import PathRules
from deephost_adapter.middleware.handlers import ToolHandler, ToolResult
from deephost_adapter.middleware.tool_calls import skip_tool_call, tool_messages
from deephost_config.harness import ApprovalConfig, DecisionType
from deephost_config.tool_names import closest_entries

_ANY_DECISION = ApprovalConfig(allowed_decisions=list(get_args(DecisionType)))
_approved_tool = ContextVar[str | None]("approved_tool", default=None)


class Approvals(AgentMiddleware[Any, Any, Any]):
    """Asks for approval of the calls that `interrupt_on` or a path rule selects, and applies the decision."""

    def __init__(
        self,
        interrupt_on: Mapping[str, ApprovalConfig | None],
        names_of: Callable[[str], set[str]],
        paths: PathRules | None,
    ) -> None:
        self._interrupt_on = interrupt_on
        self._names_of = names_of
        self._paths = paths

    async def awrap_tool_call(self, request: ToolCallRequest, handler: ToolHandler) -> ToolResult:
        decision = await self._get_decision(request)
        token = _approved_tool.set(request.tool_call["name"] if decision else None)
        try:
            return await self._apply_decision(decision, request, handler)
        finally:
            _approved_tool.reset(token)

    async def is_unapproved(self, call: ToolCall) -> bool:
        """Whether `call` needs an approval that the running call did not get, as after a middleware changed it."""
        return _approved_tool.get() != call["name"] and await self._rule(call) is not None

    async def _rule(self, call: ToolCall) -> ApprovalConfig | None:
        entries = closest_entries(self._interrupt_on, self._names_of(call["name"]))
        for entry in entries:
            rule = self._interrupt_on.get(entry)
            if rule:
                return rule
        return _ANY_DECISION if self._paths and await self._paths.asks(call) else None

    @staticmethod
    async def _apply_decision(
        decision: Decision | None, request: ToolCallRequest, handler: ToolHandler
    ) -> ToolResult:
        if decision is None or decision.type == "approve":
            return await handler(request)
        if decision.type == "respond":
            return skip_tool_call(request, decision.message or "", "success")
        if decision.type == "reject":
            reason = (
                f"The reason given: {decision.message}"
                if decision.message
                else "Do not try it again unasked."
            )
            return skip_tool_call(request, f"The user rejected this call, so it was not run. {reason}")
        result = await handler(request.override(tool_call={**request.tool_call, "args": decision.args or {}}))
        note = f"The user changed the arguments to {json.dumps(decision.args, ensure_ascii=False)}. The result:\n"
        for message in tool_messages(result):
            content = message.content
            message.content = (
                note + content if isinstance(content, str) else [{"type": "text", "text": note}, *content]
            )
        return result

    async def _get_decision(self, request: ToolCallRequest) -> Decision | None:
        """Return the caller's decision, or None if none is needed. Pauses the graph if it is not yet made."""
        scope = current_scope()
        call = request.tool_call
        approval_id = interrupt_id(request)
        rule = await self._rule(call)
        # A rejection holds even if the runtime was resumed with a config that no longer asks.
        if rule is None and approval_id not in (scope.turn.request.decisions or ()):
            return None
        try:
            return Decision.model_validate(interrupt({"tool": call["name"], OWN_APPROVAL: True}))
        except GraphInterrupt:
            assert rule is not None
            approval = Approval(
                id=approval_id,
                call_id=call["id"],
                tool=call["name"],
                args=call["args"],
                agent=scope.agent,
                **rule.model_dump(),
            )
            scope.turn.approvals.append(approval)
            scope.emit(ApprovalEvent, approval=approval)
            raise
