"""Idempotency keys: a turn that is asked for again is answered from the journal, and does not run."""

import hashlib
import json
from collections.abc import Mapping
from typing import Any

from deephost.process import wire
from deephost.runtime.turn.request import QueuedTurn
from deephost.runtime.turn.results import make_result
from deephost.store.journal import Entry, Receipt
from deephost.store.labels import check_name
from deephost.store.protocol import OwnedRuntime
from deephost.store.transcripts import located_in
from deephost.types.errors import error_for
from deephost.types.outcome import outcome_fields
from deephost.types.reports import RunPlan
from deephost.types.results import RunResult


def receipt_for(turn: QueuedTurn, done: wire.Done | None = None) -> Receipt | None:
    """Build the receipt of a turn with a key. It is stored as the turn begins, and again with its outcome."""
    if turn.request.idempotency_key is None:
        return None
    stored_anyway = {*Entry.model_fields, "type"}
    details = done.model_dump(mode="json", exclude=stored_anyway, exclude_defaults=True) if done else {}
    return Receipt(key=turn.request.idempotency_key, digest=_digest(turn), details=details)


def find_first(stored: OwnedRuntime, turn: QueuedTurn) -> Entry | None:
    """Find the turn that this one repeats. Raises if that had the same key but another input."""
    if turn.request.idempotency_key is None:
        return None
    check_name(turn.request.idempotency_key, "idempotency_key=")
    first = stored.journal.with_key(turn.request.idempotency_key)
    if first and first.receipt and first.receipt.digest != _digest(turn):
        message = (
            f"The idempotency key {turn.request.idempotency_key!r:.80} was used for turn {first.number}, "
            "with another input. Give each request a key of its own."
        )
        raise error_for("config_invalid", message, stage="invoke", turn=first.number)
    return first


def repeat_result(
    plan: RunPlan, stored: OwnedRuntime, host_pid: int | None, turn: QueuedTurn, first: Entry
) -> RunResult:
    """Rebuild the result of `first`, with the conversation as it was then. `turn` takes on its ids."""
    turn.wire.number = first.number
    turn.wire.invocation_id = first.invocation_id
    turn.wire.request_id = first.request_id
    details = first.receipt.details if first.receipt else {}
    done = wire.Done(**details, **outcome_fields(first), artifacts=located_in(stored.folder, first.artifacts))
    history = stored.journal.history_at(first.number)
    result = make_result(plan, stored, host_pid, turn, done, history, first.started_at)
    return result.model_copy(update={"metadata": {**result.metadata, "seconds": first.seconds}})


def _digest(turn: QueuedTurn) -> str:
    request = [turn.wire.message.model_dump(mode="json", exclude={"id"}), turn.request.decisions]
    if turn.wire.state:
        request.append(turn.wire.state)
    if turn.wire.instructions:
        request.append({"instructions": turn.wire.instructions})
    if turn.request.files:
        request.append(dict.fromkeys(turn.request.files))
    try:
        text = json.dumps(request, sort_keys=True, default=_as_dict)
    except (TypeError, ValueError, RecursionError) as error:
        raise error_for("approval_unknown", f"The decisions must be JSON: {error}.", stage="invoke") from None
    return hashlib.sha256(text.encode()).hexdigest()


def _as_dict(value: Any) -> dict[Any, Any]:
    if not isinstance(value, Mapping):
        raise TypeError(f"they hold a {type(value).__name__}")
    return dict(value)
