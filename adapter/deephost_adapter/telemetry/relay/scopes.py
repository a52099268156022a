"""Give each turn and each subagent its own Relay scope stack, so that none can corrupt another's."""

import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import nemo_relay
from nemo_relay import PropagationContext, ScopeHandle, ScopeStack, ScopeType, scope

from deephost_adapter.telemetry.base import ObservedTurn


def stack_for(turn: ObservedTurn) -> ScopeStack:
    """Create a turn's scope stack: an empty one, or one that continues the caller's trace or Relay session."""
    session = _as_uuid(turn.relay_session_root)
    request = _as_uuid(turn.request_id)
    if turn.relay_session_root and not session:
        turn.warnings.append("Telemetry: relay_session_root is not a UUID, so the turn has its own session.")
    traceparent = turn.trace_context.get("traceparent")
    if not (session or request or traceparent):
        return nemo_relay.create_scope_stack()
    parent = PropagationContext(
        request or session or str(uuid.uuid4()),
        session or request,
        traceparent=traceparent,
        tracestate=turn.trace_context.get("tracestate"),
    )
    return nemo_relay.create_scope_stack_from_propagation(parent)


@contextmanager
def delegation() -> Iterator[None]:
    """Run a subagent on its own stack. On a shared one, parallel subagents would nest in each other."""
    stack = nemo_relay.create_scope_stack_from_propagation(nemo_relay.capture_propagation_context())
    with nemo_relay.use_scope_stack(stack):
        # An agent at the bottom of a stack would get a trajectory of its own, outside the turn's.
        handle = scope.push("delegation", ScopeType.Function)
        try:
            yield
        finally:
            close_scope(handle)


def close_scope(handle: ScopeHandle, **outcome: Any) -> None:
    """Close `handle`, after any scope that was left open above it."""
    while (top := scope.get_handle()).uuid != handle.uuid:
        scope.pop(top)
    scope.pop(handle, **outcome)


def _as_uuid(text: str | None) -> str | None:
    try:
        return str(uuid.UUID(text or ""))
    except ValueError:
        return None
