"""Refuses changes to protected paths, and records when the agent can write."""

import asyncio
import logging
import os
import sqlite3
import threading
import time
from collections.abc import AsyncIterator, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, contextmanager
from functools import cached_property
from typing import TypeVar

from deephost.resolve.paths import writable_folders
from deephost.resolve.protection.activity import SECOND, ActivityLog, file_clock
from deephost.resolve.protection.rules import Protection
from deephost.workspace.protection.finder import Action, find_protection, refusal
from deephost_adapter.environments.base import EnvironmentSpec

T = TypeVar("T")

HOW_TO_UNPROTECT = "Only the user can change that, or allow it in environment.unprotected."
_TICK_SECONDS = 0.2
_LEASE_NANOSECONDS = 3 * SECOND
logger = logging.getLogger(__name__)


class Guard:
    """Checks changes against the protected paths, and logs the periods in which the agent can write.

    Work that may write runs within `writing` or `awriting`. Overlapping work shares one period.
    """

    needs_sweep = False

    def __init__(self, spec: EnvironmentSpec) -> None:
        self._plan = spec.plan
        folders = [os.path.realpath(spec.workspace), *map(str, writable_folders(spec.plan))]
        self.places = list(dict.fromkeys(folders))
        self._protection: Protection | None = None
        self._is_stale = True
        self._scope: tuple[str, int] | None = None
        self._period: int | None = None
        self._renewed = 0
        self._ended = 0
        self._writers = 0
        self._warnings: list[str] = []
        self._lock = threading.RLock()
        self._closed = threading.Event()
        self._watcher: threading.Thread | None = None
        # One thread, so that a cancelled call's `_leave` still follows its `_enter`.
        self._thread = ThreadPoolExecutor(1)

    @cached_property
    def _log(self) -> ActivityLog:
        return ActivityLog(self._plan.state_folder)

    @property
    def protection(self) -> Protection:
        """The protected paths. They are found again in each turn that writes, as the user may have added a hook."""
        with self._lock:
            if self._protection is None or self._is_stale:
                self._protection = self._find_protection()
                self._is_stale = False
            return self._protection

    def refusal(self, path: str, action: Action) -> str | None:
        """Why the agent may not do this to a real path. None if it may."""
        if not self._plan.config.sandbox_provider.confined:
            return None
        with self._lock:
            reason = refusal(self.protection, path, action)
        return f"it is protected, because {reason}. {HOW_TO_UNPROTECT}" if reason else None

    def explain(self, output: str) -> str | None:
        """A note for the model, if a command's output shows that it ran into a protected path."""
        return None

    @contextmanager
    def writing(self) -> Iterator[list[str]]:
        """Mark a block in which the agent may write. Afterwards, the yielded list holds notes for the model."""
        notes: list[str] = []
        try:
            self._enter()
            yield notes
        finally:
            notes += self._leave()

    @asynccontextmanager
    async def awriting(self) -> AsyncIterator[list[str]]:
        notes: list[str] = []
        try:
            await self.in_thread(self._enter)
            yield notes
        except BaseException:
            self._thread.submit(self._leave)
            raise
        notes += await self.in_thread(self._leave)

    async def in_thread(self, work: Callable[..., T], *args: object) -> T:
        """Run `work` on the guard's own thread, after the work that is already queued there."""
        return await asyncio.shield(asyncio.wrap_future(self._thread.submit(work, *args)))

    async def end_turn(self) -> list[str]:
        """Run a last sweep, and return the turn's warnings for the user."""
        return await self.in_thread(self._end_turn) if self._protection else []

    async def close(self) -> None:
        """End the current period and close the log. Call it once none of the agent's processes is running."""
        self._closed.set()
        if self._protection:
            await self.in_thread(self._close)
        self._thread.shutdown(wait=False)

    def _find_protection(self) -> Protection:
        if self._plan.config.sandbox_provider.confined:
            return find_protection(self._plan, self.places)
        return Protection(self.places)

    def _has_processes(self) -> bool:
        """Whether a command has left something running that could write."""
        return False

    def _enforce(self) -> None:
        """Restore the protection if it has lapsed. Called before each write, and a few times a second in a
        period.
        """

    def _sweep(self) -> list[str]:
        """Undo changes to protected paths, and return a note on each. Called after each write."""
        return []

    def _enter(self) -> None:
        with self._lock:
            self._writers += 1
            protection = self.protection
            self._enforce()
            text = protection.to_json()
            if self._scope is None or self._scope[0] != text:
                self._end_period()
                self._scope = (text, self._log.add_scope(protection))
            if self._period is None:
                self._renewed = time.time_ns()
                until = self._renewed + _LEASE_NANOSECONDS
                self._period = self._log.begin_period(self._scope[1], until, needs_sweep=self.needs_sweep)
            if self._watcher is None:
                self._watcher = threading.Thread(target=self._watch, daemon=True)
                self._watcher.start()

    def _leave(self) -> list[str]:
        with self._lock:
            self._writers -= 1
            return self._sweep_and_end_if_idle()

    def _sweep_and_end_if_idle(self) -> list[str]:
        if self._period is None:
            return []
        # Checked first: what a process writes just before it ends must not slip past the sweep.
        is_over = not self._writers and not self._has_processes()
        notes = self._sweep()
        self._warnings += notes
        if is_over:
            self._end_period()
        return notes

    def _end_period(self) -> None:
        if self._period is not None:
            self._ended = time.time_ns()
            self._log.end_period(self._period, self._ended, swept=True)
            self._period = None

    def _watch(self) -> None:
        while not self._closed.wait(_TICK_SECONDS):
            try:
                with self._lock:
                    if self._period is not None:
                        self._tick(self._period)
            except (OSError, sqlite3.Error):
                logger.exception("The protected paths could not be checked.")

    def _tick(self, period: int) -> None:
        """Renew the period's lease, which bounds it if the host dies, and end it if nothing can write any more."""
        now = time.time_ns()
        if now - self._renewed > SECOND:
            self._log.end_period(period, now + _LEASE_NANOSECONDS, swept=not self.needs_sweep)
            self._renewed = now
        self._enforce()
        if not self._writers and not self._has_processes():
            self._sweep_and_end_if_idle()

    def _end_turn(self) -> list[str]:
        with self._lock:
            self._sweep_and_end_if_idle()
            self._is_stale = True
            warnings, self._warnings = self._warnings, []
        # From here on, a change of the user's gets a later stamp than the period's end.
        while 0 <= self._ended - file_clock() < SECOND:
            time.sleep(0.001)
        return warnings

    def _close(self) -> None:
        with self._lock:
            self._writers = 0
            for warning in self._end_turn():
                logger.warning("%s", warning)
            self._end_period()
            self._log.close()
