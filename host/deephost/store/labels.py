"""Validation of runtime names and labels. Every store has the same limits."""

from collections.abc import Mapping

from deephost.types.errors import error_for

MAX_NAME_LENGTH = 1000
MAX_LABELS_LENGTH = 64_000


def check_name(name: object, argument: str = "name=") -> None:
    if not _is_text(name) or not 0 < len(str(name)) <= MAX_NAME_LENGTH:
        message = f"{argument} must be text of 1 to {MAX_NAME_LENGTH:,} characters, not {name!r:.80}."
        raise error_for("config_invalid", message)


def check_labels(labels: object, *, removals: bool = False) -> None:
    if not isinstance(labels, Mapping):
        raise error_for("config_invalid", f"labels= must map text to text, and is {labels!r:.80}.")
    length = 0
    for key, value in labels.items():
        if not (_is_text(key) and (_is_text(value) or (removals and value is None))):
            message = f"labels= must map text to text, and holds {key!r:.80}: {value!r:.80}."
            raise error_for("config_invalid", message)
        length += 1 + len(key) + len(value or "")
        if length > MAX_LABELS_LENGTH:
            message = f"A runtime's labels are over the limit of {MAX_LABELS_LENGTH:,} characters in all."
            raise error_for("config_invalid", message)


def changed_labels(labels: Mapping[str, str], changes: Mapping[str, str | None]) -> dict[str, str]:
    changed = {key: value for key, value in {**labels, **changes}.items() if value is not None}
    check_labels(changed)
    return changed


def _is_text(value: object) -> bool:
    """Whether this is a string that can be stored. One with a lone surrogate cannot."""
    return isinstance(value, str) and value.encode(errors="ignore").decode() == value
