"""Check decisions against the calls that wait, before anything runs."""

import json
import os
from collections.abc import Mapping, Sequence
from typing import Any

from deephost.process.wire import Decision
from deephost.resolve.redaction.redactor import Redactor
from deephost.runtime.turn.request import Decisions
from deephost.store.journal import ApprovalSite
from deephost.types.errors import error_for
from deephost.types.reports import RunPlan
from deephost.types.results import Approval
from deephost_config.errors import FabricError
from deephost_config.limits import MAX_DEPTH, depth_of
from deephost_config.sandboxes import is_confined

_KEYS = {
    "approve": (),
    "edit": ("args", "edited_action", "editedAction"),
    "reject": ("message",),
    "respond": ("message",),
}


def check_decisions(decisions: Decisions, waiting: Sequence[Approval]) -> dict[str, Decision]:
    """Require one valid decision for each waiting call, and return them by approval id."""
    by_id = {approval.id: approval for approval in waiting}
    if not isinstance(decisions, Mapping):
        raise _unknown('Give decisions by approval id: {approval.id: {"type": "approve"}}.')
    if not waiting:
        raise _unknown("No tool call is waiting for a decision.")
    unknown = [name for name in decisions if name not in by_id]
    if unknown:
        raise _unknown(f"No call with the id {unknown[0]!r} is waiting. These are: {describe(waiting)}.")
    undecided = [approval for approval in waiting if approval.id not in decisions]
    if undecided:
        message = f"Each waiting call needs a decision. There is none for {describe(undecided)}."
        raise error_for("approval_pending", message, stage="invoke")
    checked = {}
    for name, decision in decisions.items():
        try:
            checked[name] = _check(decision, by_id[name])
        except (TypeError, ValueError) as error:
            raise _unknown(f"The decision for {describe([by_id[name]])} cannot be used: {error}.") from None
    return checked


def site_of(plan: RunPlan) -> ApprovalSite:
    return ApprovalSite(
        provider=plan.config.environment_provider, workspace=str(plan.workspace) if plan.workspace else None
    )


def check_site(decisions: Mapping[str, Decision], then: ApprovalSite, now: ApprovalSite) -> None:
    """Refuse to run calls in another workspace, or a weaker sandbox, than they were made for."""
    if all(decision.type in ("reject", "respond") for decision in decisions.values()):
        return
    if is_confined(then.provider) and not is_confined(now.provider):
        was = f"provider {then.provider!r}"
        instead = "the unconfined shell"
    elif then.workspace and then.workspace != now.workspace and os.path.isdir(then.workspace):
        was = f"the workspace {then.workspace}"
        instead = now.workspace or "an empty one"
    else:
        return
    message = f"The waiting calls were made for {was}, and would now run in {instead}."
    raise error_for(
        "config_invalid", f"{message} Resume with the earlier setting, or reject them.", stage="invoke"
    )


def describe(approvals: Sequence[Approval]) -> str:
    return ", ".join(f"{approval.tool} ({approval.id})" for approval in approvals)


def _unknown(message: str) -> FabricError:
    return error_for("approval_unknown", message, stage="invoke")


def _check(decision: Any, approval: Approval) -> Decision:
    kind = decision.get("type") if isinstance(decision, Mapping) else None
    if kind not in approval.allowed_decisions:
        raise ValueError(f'its "type" must be one of {", ".join(approval.allowed_decisions)}')
    if depth_of(decision) > MAX_DEPTH:
        raise ValueError(f"it is nested beyond {MAX_DEPTH} levels")
    decision = Redactor()(json.loads(json.dumps(dict(decision))))
    if approval.is_interrupt:
        if decision.keys() - {"type"} not in ({"value"}, {"message"}):
            raise ValueError('it needs a "value", and nothing else')
        return Decision(type=kind, value=decision.get("value", decision.get("message")))
    stray = decision.keys() - {"type", *_KEYS[kind]}
    if stray:
        raise ValueError(f"{kind} takes no {min(stray)!r}")
    if kind == "edit":
        action = decision.get(
            "edited_action", decision.get("editedAction", decision)
        )  # JavaScript sends both.
        return _check_edit(action, approval)
    if not isinstance(decision.get("message", None if kind == "respond" else ""), str):
        raise ValueError('it needs a "message" that is text')
    return Decision(type=kind, message=decision.get("message"))


def _check_edit(action: Any, approval: Approval) -> Decision:
    if not isinstance(action, dict) or not isinstance(action.get("args"), dict):
        raise ValueError('an edit needs "args", a mapping of all the new arguments')
    if action.get("name", approval.tool) != approval.tool:
        raise ValueError("an edit changes a call's arguments, not its tool")
    if approval.args_schema:
        import jsonschema  # Slow to import, and seldom needed.

        try:
            jsonschema.validate(action["args"], approval.args_schema)
        except jsonschema.ValidationError as error:
            raise ValueError(f"at {error.json_path}, {error.message}") from None
    return Decision(type="edit", args=action["args"])
