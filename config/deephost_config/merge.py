"""Lay one piece of a config over another."""

from collections.abc import Mapping
from typing import Any


def merge(base: Any, changes: Any) -> Any:
    """Objects are merged key by key, and other values replace."""
    if isinstance(base, Mapping) and isinstance(changes, Mapping):
        return {**base, **{key: merge(base.get(key), value) for key, value in changes.items()}}
    return changes
