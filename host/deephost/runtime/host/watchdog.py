"""Decides when a host counts as hung."""

import time
from typing import Any

from deephost.process.adapter import HaltReason
from deephost.process.countdown import Countdown
from deephost.runtime.jobs import Job

WIND_UP_SECONDS = 15
"""How long a host may take to end a job after a cancel or a deadline."""
_SILENCE_SECONDS = 2
"""A host that sends nothing for this long after a cancel or a deadline is hung."""


class Watchdog:
    """Detects a hung host. A host may be silent while its job may run, but must be prompt once that has to end."""

    def __init__(self, job: Job[Any], timeout_seconds: float) -> None:
        self._job = job
        self._active_at = time.monotonic()
        self.countdown = Countdown(timeout_seconds)
        self._halted_at: float | None = None

    @property
    def reason(self) -> HaltReason:
        return "cancelled" if self._job.cancelled else "timeout"

    def record_activity(self) -> None:
        self._active_at = time.monotonic()

    def is_hung(self) -> bool:
        now = time.monotonic()
        if self._halted_at is None:
            if self._job.cancelled or self.countdown.left < 0:
                self._halted_at = now
            return False
        silence = now - max(self._halted_at, self._active_at)
        return silence > _SILENCE_SECONDS or now - self._halted_at > WIND_UP_SECONDS
