"""Captures the text that a `write_file` replaces, so that a front end can show a diff."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass


@dataclass
class Replaced:
    """The earlier `text` of a written file. It is captured only if it is wanted and the agent may read it."""

    is_wanted: bool = False
    is_readable: bool = True
    text: str | None = None


_REPLACED = ContextVar[Replaced]("replaced")


def current_replaced() -> Replaced:
    return _REPLACED.get(Replaced())


@contextmanager
def capture_replaced(replaced: Replaced) -> Iterator[None]:
    """Have a write within the block fill in `replaced`."""
    token = _REPLACED.set(replaced)
    try:
        yield
    finally:
        _REPLACED.reset(token)
