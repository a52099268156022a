"""The time that a turn has left. The host and the caller each keep one."""

import asyncio
import time
from collections.abc import Iterator
from contextlib import contextmanager

_HELD_POLL_SECONDS = 0.05


class Countdown:
    def __init__(self, seconds: float) -> None:
        self._ends_at = time.monotonic() + seconds
        self._holds = 0
        self._held_since = 0.0

    @property
    def left(self) -> float:
        return self._ends_at - (self._held_since if self._holds else time.monotonic())

    @contextmanager
    def paused(self) -> Iterator[None]:
        """It stands still while anyone holds it."""
        if not self._holds:
            self._held_since = time.monotonic()
        self._holds += 1
        try:
            yield
        finally:
            self._holds -= 1
            if not self._holds:
                self._ends_at += time.monotonic() - self._held_since

    async def wait_until_expired(self) -> None:
        while (left := self.left) > 0:
            await asyncio.sleep(max(left, _HELD_POLL_SECONDS) if self._holds else left)
