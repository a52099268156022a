"""Deep merge of config values."""

from collections.abc import Mapping
from typing import Any


def merge(base: Any, changes: Any) -> Any:
    """Return `base` with `changes` applied. Mappings merge key by key, and other values replace."""
    if isinstance(base, Mapping) and isinstance(changes, Mapping):
        return {**base, **{key: merge(base.get(key), value) for key, value in changes.items()}}
    return changes
