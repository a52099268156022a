"""The time that a turn has left. The host and the caller each keep one."""

import asyncio
import time
from collections.abc import Iterator
from contextlib import contextmanager

_PAUSED_POLL_SECONDS = 0.05


class Countdown:
    """A deadline that can be paused."""

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._ends_at = time.monotonic() + seconds
        self._pauses = 0
        self._paused_at = 0.0

    @property
    def left(self) -> float:
        """The seconds that remain."""
        return self._ends_at - (self._paused_at if self._pauses else time.monotonic())

    def restart(self) -> None:
        """Give it its whole time again."""
        self._ends_at += self._seconds - self.left

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Pause the countdown for the duration of the block. Pauses may overlap."""
        if not self._pauses:
            self._paused_at = time.monotonic()
        self._pauses += 1
        try:
            yield
        finally:
            self._pauses -= 1
            if not self._pauses:
                self._ends_at += time.monotonic() - self._paused_at

    async def wait_until_expired(self) -> None:
        while (left := self.left) > 0:
            await asyncio.sleep(max(left, _PAUSED_POLL_SECONDS) if self._pauses else left)
