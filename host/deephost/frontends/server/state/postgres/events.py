"""Writes runs' events to the database, and reads them for clients on any replica."""

import asyncio
from collections.abc import AsyncGenerator, Sequence
from contextlib import suppress
from functools import partial

from deephost.frontends.server.errors import ApiError
from deephost.frontends.server.settings import Limits
from deephost.frontends.server.state.logs import ALWAYS_KEPT, QUIET_SECONDS, size_of
from deephost.frontends.server.state.postgres import batches
from deephost.frontends.server.state.postgres.batches import Batch
from deephost.frontends.server.state.postgres.connection import ReplicaConnection, notify
from deephost.frontends.server.state.postgres.tables import PostgresTables
from deephost.frontends.server.state.records import Frame, Run
from deephost.frontends.server.state.watches import Watches
from deephost.sdk import BoundedBuffer

_GATHER_SECONDS = 0.05
_RETRY_SECONDS = 1


class _Unwritten:
    """The frames of a run that are not in the database yet."""

    def __init__(self, run: Run, first: int) -> None:
        self.run = run
        self.frames = BoundedBuffer(size_of, first)
        self.published_bytes = 0

    def batch(self, last: Sequence[Frame] = ()) -> Batch:
        return Batch(self.run.thread_id, self.run.run_id, self.frames.first, [*self.frames, *last])


class Writer:
    """Buffers the frames of this replica's runs, and writes them in batches."""

    def __init__(self, connection: ReplicaConnection, limits: Limits, readers: "Readers") -> None:
        self._connection = connection
        self._limits = limits
        self._readers = readers
        self._runs: dict[str, _Unwritten] = {}
        self._published = asyncio.Event()

    def open(self, run: Run, first: int) -> None:
        self._runs[run.run_id] = _Unwritten(run, first)

    def forget(self, thread_id: str) -> None:
        self._runs = {name: each for name, each in self._runs.items() if each.run.thread_id != thread_id}

    def publish(self, run_id: str, frames: Sequence[Frame]) -> None:
        unwritten = self._runs.get(run_id)
        if not frames or unwritten is None:
            return
        for frame in frames:
            unwritten.published_bytes += unwritten.frames.append(frame)
        room = min(self._limits.event_bytes_per_run, self._limits.event_bytes // len(self._runs))
        unwritten.frames.trim(room, keep=ALWAYS_KEPT)
        self._published.set()

    def take_rest(self, run: Run, last: Sequence[Frame]) -> Batch:
        """Remove and return a run's unwritten frames, to be stored with its end."""
        return (self._runs.pop(run.run_id, None) or _Unwritten(run, 0)).batch(last)

    async def write_loop(self) -> None:
        """Write all runs' frames together, at intervals. A quick turn is written only at its end."""
        while True:
            await self._published.wait()
            await asyncio.sleep(_GATHER_SECONDS)
            self._published.clear()
            taken = [(each, each.batch()) for each in self._runs.values() if each.frames]
            if not taken:
                continue
            try:
                await self._connection.run(partial(self._write, taken), atomic=True)
            except ApiError:
                await asyncio.sleep(_RETRY_SECONDS)
                self._published.set()
                continue
            for unwritten, batch in taken:
                unwritten.frames.drop_before(batch.first + len(batch.frames))
                self._readers.wake(batch.run_id)

    def _write(self, taken: list[tuple[_Unwritten, Batch]], tables: PostgresTables) -> None:
        tables.rows("SET LOCAL synchronous_commit = off")  # If a crash loses these, readers see a gap.
        batches.write(tables, [batch for _, batch in taken])
        for unwritten, batch in taken:
            if unwritten.published_bytes > self._limits.event_bytes_per_run:
                batches.trim(tables, batch.run_id, self._limits)
        notify(tables, [("events", batch.thread_id, batch.run_id) for _, batch in taken])


class Readers(Watches):
    """Follows runs for this replica's clients. Each reader holds only a position."""

    def __init__(self, connection: ReplicaConnection) -> None:
        super().__init__()
        self._connection = connection

    async def follow(self, run_id: str, after: int | None) -> AsyncGenerator[list[tuple[int, Frame]], None]:
        watch = self.watch(run_id)
        position = 0 if after == -1 else None
        while True:
            changed = watch.next
            stopping = self.ended
            batch: list[tuple[int, Frame]] = []
            active: bool | None = True
            with suppress(ApiError):  # The database is unavailable, so wait and try again.
                if position is None:
                    end = await self._connection.run(partial(batches.end_of, run_id=run_id))
                    position = end if after is None else min(after + 1, end)
                batch, active = await self._connection.run(
                    partial(batches.read, run_id=run_id, position=position)
                )
            if batch:
                position = batch[-1][0] + 1
                yield batch
            if active is None:
                continue
            if stopping or not active:
                return
            try:
                async with asyncio.timeout(QUIET_SECONDS):
                    await changed.wait()
            except TimeoutError:
                yield []
