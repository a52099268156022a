"""The size and depth that a config may have."""

from collections.abc import Mapping
from typing import Any

from deephost_config.errors import FabricConfigError, Fault

MAX_BYTES = 1024 * 1024
MAX_DEPTH = 64

TOO_LARGE = Fault((), "it is over the limit of 1 MiB; move long text to a skill or a memory file")
TOO_DEEP = Fault((), f"it is nested beyond the limit of {MAX_DEPTH} levels")


def check_limits(config: Any) -> None:
    """Raise `FabricConfigError` if a config is too large or too deeply nested.

    It walks level by level, so that a cycle or deep nesting cannot exhaust the stack.
    """
    size = 0
    level = [config]
    for _ in range(MAX_DEPTH + 1):
        below: list[Any] = []
        for value in level:
            if isinstance(value, Mapping):
                below += [*value.keys(), *value.values()]
            elif isinstance(value, list | tuple):
                below += value
            size += _size(value) if isinstance(value, str) else 1
            if size + len(below) > MAX_BYTES:
                raise FabricConfigError.from_faults([TOO_LARGE])
        if not below:
            return
        level = below
    raise FabricConfigError.from_faults([TOO_DEEP])


def _size(text: str) -> int:
    try:
        return len(text.encode()) + 2
    except UnicodeEncodeError as error:
        half = ascii(text[error.start])
        raise FabricConfigError.from_faults(
            [Fault((), f"it holds {half}, which is half a character; remove it")]
        ) from None


def depth_of(value: Any) -> int:
    """Return how deeply a value is nested, counting no further than `MAX_DEPTH + 1`."""
    level = [value]
    for depth in range(MAX_DEPTH + 1):
        containers = [item for item in level if isinstance(item, Mapping | list)]
        if not containers:
            return depth
        level = []
        for container in containers:
            level += container.values() if isinstance(container, Mapping) else container
    return MAX_DEPTH + 1
