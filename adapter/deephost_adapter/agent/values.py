"""Converts a graph's values, which may be any Python objects, for the caller."""

from typing import Any

from pydantic_core import to_jsonable_python


def as_json(value: Any) -> Any:
    """Return the value as JSON. An object with no such form becomes its `repr`, and bytes become Base64."""
    try:
        return to_jsonable_python(value, fallback=repr, bytes_mode="base64", inf_nan_mode="null")
    except ValueError:  # It contains itself, or text that is not Unicode.
        return ascii(value)
