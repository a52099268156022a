"""An aiosqlite connection that goes to its thread only for the calls that may wait for the disk.

A turn makes dozens of calls that take microseconds, and a trip to the thread for each was a fifth of its time.
"""

import sqlite3
from collections.abc import Callable
from functools import partial
from pathlib import Path
from queue import SimpleQueue
from typing import Any

import aiosqlite

_MAY_WAIT = ("commit", "rollback", "executescript", "close")


class QuickConnection(aiosqlite.Connection):
    def __init__(self, path: Path) -> None:
        super().__init__(partial(sqlite3.connect, path, check_same_thread=False), iter_chunk_size=64)
        self._unfinished = SimpleQueue[None]()
        """Has an item for each call that the thread was given. It goes on with one that is cancelled."""

    async def _execute(self, fn: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        may_wait = isinstance(getattr(fn, "__self__", None), sqlite3.Connection) and fn.__name__ in _MAY_WAIT
        if self._unfinished.empty() and not may_wait:
            return fn(*args, **kwargs)

        def in_thread() -> Any:
            try:
                return fn(*args, **kwargs)
            finally:
                self._unfinished.get()

        self._unfinished.put(None)
        return await super()._execute(in_thread)  # type: ignore[no-untyped-call]
