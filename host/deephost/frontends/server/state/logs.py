"""Keeps runs' events in memory, within limits. A reader holds only a position, so a slow one costs nothing."""

import asyncio
from collections import deque
from collections.abc import AsyncGenerator, Sequence
from contextlib import suppress

from deephost.frontends.server.settings import Limits
from deephost.frontends.server.state.records import Frame
from deephost.sdk import BoundedBuffer

QUIET_SECONDS = 10
_FRAME_OVERHEAD = 150
_BATCH_BYTES = 256 * 1024
ALWAYS_KEPT = 4
"""A running turn's newest frames, however large: its last ones hold its result."""


def size_of(frame: Frame) -> int:
    return len(frame.data) + _FRAME_OVERHEAD


class _Log:
    """One run's frames."""

    def __init__(self) -> None:
        self.frames = BoundedBuffer(size_of)
        self.ended = False
        self.changed = asyncio.Event()

    def wake(self) -> None:
        self.changed.set()
        self.changed.clear()


class EventLogs:
    """The logs of all runs. When memory is short, those of ended runs are dropped first."""

    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        self._logs: dict[str, _Log] = {}
        self._ended = deque[str]()
        self._size = 0
        self._stopping = False

    def open(self, run_id: str) -> None:
        self._logs[run_id] = _Log()

    def publish(self, run_id: str, frames: Sequence[Frame]) -> None:
        log = self._logs.get(run_id)
        if not frames or log is None or log.ended:
            return
        for frame in frames:
            self._size += log.frames.append(frame)
        while self._size > self._limits.event_bytes and self._ended:
            self._forget(self._ended.popleft())
        others = self._size - log.frames.size
        room = min(self._limits.event_bytes_per_run, self._limits.event_bytes - others)
        log.frames.trim(room, keep=ALWAYS_KEPT)
        self._size = others + log.frames.size
        log.wake()

    def end(self, run_id: str) -> None:
        log = self._logs.get(run_id)
        if log and not log.ended:
            log.ended = True
            log.wake()
            self._ended.append(run_id)
            asyncio.get_running_loop().call_later(self._limits.event_seconds, self._expire, run_id)

    def end_readers(self) -> None:
        self._stopping = True
        for log in self._logs.values():
            log.wake()

    def follow(self, run_id: str, after: int | None) -> AsyncGenerator[list[tuple[int, Frame]], None]:
        log = self._logs.get(run_id)
        end = log.frames.end if log else 0
        return self._read(log, end if after is None else min(after + 1, end))

    async def _read(self, log: _Log | None, position: int) -> AsyncGenerator[list[tuple[int, Frame]], None]:
        while log:
            batch = log.frames.read(position, _BATCH_BYTES)
            if not batch:
                if log.ended or self._stopping:
                    return
                with suppress(TimeoutError):
                    async with asyncio.timeout(QUIET_SECONDS):
                        await log.changed.wait()
                    continue
            position = batch[-1][0] + 1 if batch else position
            yield batch

    def _expire(self, run_id: str) -> None:
        """Drop a run's log, and those of the runs that ended before it."""
        while run_id in self._logs:
            self._forget(self._ended.popleft())

    def _forget(self, run_id: str) -> None:
        log = self._logs.pop(run_id)
        self._size -= log.frames.size
        log.frames.clear()  # A reader that has stalled must not keep them.
