"""What a write replaced, for a caller who shows it as a diff. Only the writer can look before it is gone."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass


@dataclass
class Replaced:
    is_wanted: bool = False
    is_readable: bool = True
    text: str | None = None


_REPLACED = ContextVar[Replaced]("replaced")


def current_replaced() -> Replaced:
    return _REPLACED.get(Replaced())


@contextmanager
def capture_replaced(replaced: Replaced) -> Iterator[None]:
    token = _REPLACED.set(replaced)
    try:
        yield
    finally:
        _REPLACED.reset(token)
