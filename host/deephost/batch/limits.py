"""Enforce a batch's request rate and budget, and back off after rate-limit errors."""

import asyncio
import math
import time
from collections import deque

from deephost.types.results import ErrorInfo, RunUsage

BATCH_BUDGET = "batch"
"""`metadata["budget"]` of the error with which a task is cut short when the batch has spent its money."""
PAUSES = (1.0, 2.0, 4.0, 8.0, 16.0, 32.0)
"""After each 429 in a row, in seconds. Together they outlast a limit by the minute."""
_MAX_PAUSE_SECONDS = 300
_MAX_TRIES = 12
"""Some requests are refused for their size, however long they wait."""
_MAX_GAP_SECONDS = 5
_FIRST_GAP_SECONDS = 0.25
_GAP_HALF_LIFE_SECONDS = 10
_REPLIES_REMEMBERED = 32


class Limiter:
    """The `ModelGate` that every model request of every task passes, in the caller's process."""

    def __init__(self, requests_per_minute: float | None, max_cost_usd: float | None, spent: float) -> None:
        self._min_gap = 60 / requests_per_minute if requests_per_minute else 0
        self._max_cost = max_cost_usd
        self._spent = spent
        self._unpriced = False
        self._queue = asyncio.Lock()
        self._admitted_at = self._paused_until = -math.inf
        self._pauses = 0
        self._gap_after_pause = 0.0
        self._replied_at = deque[float](maxlen=_REPLIES_REMEMBERED)

    @property
    def stop(self) -> ErrorInfo | None:
        """The error that blocks all further requests, or None while the budget lasts."""
        if self._max_cost is None:
            return None
        if self._unpriced:
            message = (
                "max_cost_usd cannot be enforced, as a model call had no cost. Give the model a `price`."
            )
            return ErrorInfo(stage="config", code="config_invalid", message=message)
        if self._spent >= self._max_cost:
            message = f"The batch has spent ${self._spent:g}, and its max_cost_usd is {self._max_cost:g}."
            return ErrorInfo.of("budget_exceeded", f"{message} Raise that to go on.", budget=BATCH_BUDGET)
        return None

    async def admit(self, refused: ErrorInfo | None) -> ErrorInfo | None:
        """Wait until a request may start, or return the error to fail it with.

        `refused` is the rate-limit error of the request's previous try.
        """
        if refused and not self._back_off(refused):
            return refused
        async with self._queue:
            while not self.stop:
                wait = self._next_start() - time.monotonic()
                if wait <= 0:
                    break
                await asyncio.sleep(min(wait, 1))
            self._admitted_at = time.monotonic()
        return self.stop

    def record(self, usage: RunUsage) -> None:
        self._spent += usage.cost_usd or 0
        self._unpriced |= usage.cost_usd is None
        self._pauses = 0
        self._replied_at.append(time.monotonic())

    def _next_start(self) -> float:
        """Return the earliest time for the next request. The gap after a pause decays over time."""
        since_pause = max(time.monotonic() - self._paused_until, 0)
        gap = max(self._min_gap, self._gap_after_pause * 0.5 ** (since_pause / _GAP_HALF_LIFE_SECONDS))
        return float(max(self._paused_until, self._admitted_at + gap))

    def _back_off(self, refused: ErrorInfo) -> bool:
        """Pause all requests after a rate-limit error. Return whether to retry this one."""
        now = time.monotonic()
        retry_after = refused.metadata.get("retry_after_seconds")
        if refused.metadata.get("attempts", 0) >= _MAX_TRIES or (retry_after or 0) > _MAX_PAUSE_SECONDS:
            return False
        if now < self._paused_until:  # It was in flight when the pause began.
            self._paused_until = max(self._paused_until, now + (retry_after or 0))
            return True
        if self._pauses == len(PAUSES):
            return False
        self._paused_until = now + (PAUSES[self._pauses] if retry_after is None else retry_after)
        self._pauses += 1
        # Resume at the rate at which replies arrived, and not with all the waiting requests at once.
        replies = self._replied_at
        gap = (now - replies[0]) / len(replies) if replies else _FIRST_GAP_SECONDS
        self._gap_after_pause = min(gap, _MAX_GAP_SECONDS)
        return True
