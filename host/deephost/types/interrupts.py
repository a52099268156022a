"""Shows a graph's `interrupt(value)` to a person, and reads the answer that they type."""

import json
from contextlib import suppress
from typing import Any

from deephost.types.results import Approval


def question_of(approval: Approval) -> str:
    if isinstance(approval.value, str):
        return approval.value
    return json.dumps(approval.value, indent=2, ensure_ascii=False)


def read_answer(text: str) -> dict[str, Any]:
    """Return the decision for a typed answer. It is text, unless it is a JSON object, array or boolean."""
    with suppress(ValueError, RecursionError):
        value = json.loads(text)
        if isinstance(value, dict | list | bool):
            return {"type": "respond", "value": value}
    return {"type": "respond", "value": text}
