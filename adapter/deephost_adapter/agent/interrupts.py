"""Turns a graph's own interrupts into approvals, and the decisions into the values that resume them."""

from collections.abc import Mapping, Sequence
from typing import Any

from langchain_core.messages import AnyMessage
from langgraph.types import Interrupt

from deephost.process.wire import Decision
from deephost.types.results import INTERRUPT, Approval
from deephost.types.updates import BREAKPOINT
from deephost_adapter.agent.history import since_last_reply
from deephost_adapter.agent.values import as_json
from deephost_config.harness import MAIN_AGENT

OWN_APPROVAL = "deephost_approval"
"""A key in the value of each interrupt that deephost's approvals raise."""


def is_question(interrupt: Interrupt) -> bool:
    """Whether the graph's own code asks something other than to approve calls."""
    is_own = isinstance(interrupt.value, dict) and OWN_APPROVAL in interrupt.value
    return not is_own and approvals_for(interrupt)[0].is_interrupt


def breakpoint_approval(next_nodes: list[str]) -> Approval:
    return Approval(
        id=BREAKPOINT,
        tool=BREAKPOINT,
        args={},
        value=next_nodes,
        agent=MAIN_AGENT,
        allowed_decisions=["approve"],
    )


def approvals_for(interrupt: Interrupt, messages: Sequence[AnyMessage] = ()) -> list[Approval]:
    """Return one approval for each call in a request of `HumanInTheLoopMiddleware`, or one for any other value."""
    value = as_json(interrupt.value)
    if _is_batch(value):
        asked = _batch_fields(value, messages)
    elif _is_single_call(value):
        asked = [
            {
                "tool": value["name"],
                "args": value["args"],
                "call_id": value["tool_call_id"],
                "description": value.get("description"),
                "allowed_decisions": _decision_types(interrupt.response_schema),
            }
        ]
    else:
        asked = [{"tool": INTERRUPT, "args": {}, "value": value, "allowed_decisions": ["respond"]}]
    # The suffix tells these from deephost's own approvals, whose id is their interrupt's.
    return [
        Approval(id=f"{interrupt.id}-{index}", agent=MAIN_AGENT, **fields)
        for index, fields in enumerate(asked)
    ]


def resume_values(decisions: Mapping[str, Decision], waiting: Sequence[Interrupt]) -> dict[str, Any]:
    """Return what each waiting `interrupt()` returns, by its id."""
    # deephost's own approvals need no stored interrupt, which a later pause of the same task may have replaced.
    values: dict[str, Any] = {
        name: decision.model_dump()
        for name, decision in decisions.items()
        if "-" not in name and name != BREAKPOINT
    }
    for interrupt in waiting:
        if interrupt.id in values:
            continue
        approvals = approvals_for(interrupt)
        if any(approval.id not in decisions for approval in approvals):
            continue
        if approvals[0].is_interrupt:
            values[interrupt.id] = decisions[approvals[0].id].value
            continue
        answers = [_as_langchain_decision(decisions[each.id], each.tool) for each in approvals]
        values[interrupt.id] = {"decisions": answers} if _is_batch(interrupt.value) else answers[0]
    return values


def _is_batch(value: Any) -> bool:
    if not isinstance(value, dict):
        return False
    requests = _mappings_with(value.get("action_requests"), "name", "args")
    configs = _mappings_with(value.get("review_configs"), "allowed_decisions")
    return bool(requests) and len(requests) == len(configs)


def _mappings_with(items: Any, *keys: str) -> list[Any]:
    """Return `items` if it is a list of mappings that have these keys, and else an empty list."""
    if isinstance(items, list) and all(isinstance(item, dict) and item.keys() >= {*keys} for item in items):
        return items
    return []


def _is_single_call(value: Any) -> bool:
    return bool(_mappings_with([value], "name", "args", "tool_call_id")) and (
        value.get("type") == "tool_approval"
    )


def _batch_fields(value: dict[str, Any], messages: Sequence[AnyMessage]) -> list[dict[str, Any]]:
    reply, _ = since_last_reply(messages)
    calls = list(reply.tool_calls if reply else ())
    asked = []
    for request, config in zip(value["action_requests"], value["review_configs"], strict=True):
        same = (call for call in calls if (call["name"], call["args"]) == (request["name"], request["args"]))
        call = next(same, None)
        if call:
            calls.remove(call)
        asked.append(
            {
                "tool": request["name"],
                "args": request["args"],
                "call_id": call["id"] if call else None,
                "description": request.get("description"),
                "allowed_decisions": config["allowed_decisions"],
                "args_schema": config.get("args_schema"),
            }
        )
    return asked


def _decision_types(schema: Any) -> list[str]:
    """Read the allowed decisions from the JSON Schema of the answer to one call."""
    choices = [schema, *schema.get("$defs", {}).values()]
    types = (choice.get("properties", {}).get("type", {}).get("const") for choice in choices)
    return [kind for kind in types if kind in ("approve", "edit", "reject", "respond")]


def _as_langchain_decision(decision: Decision, tool: str) -> dict[str, Any]:
    if decision.type == "edit":
        return {"type": "edit", "edited_action": {"name": tool, "args": decision.args}}
    return decision.model_dump(include={"type", "message"}, exclude_none=True)
