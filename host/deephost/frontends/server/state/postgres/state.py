"""`ServerState` for replicas. One of them owns a thread, from a claim until its host ends there."""

import asyncio
import logging
import time
from collections.abc import AsyncGenerator, Awaitable, Callable, Container, Sequence
from contextlib import suppress
from typing import TypeVar

from deephost.frontends.server.errors import ApiError
from deephost.frontends.server.settings import Limits
from deephost.frontends.server.state.base import ServerState
from deephost.frontends.server.state.postgres import batches
from deephost.frontends.server.state.postgres.connection import (
    Notice,
    ReplicaConnection,
    notify,
    retry_while_unavailable,
)
from deephost.frontends.server.state.postgres.events import Readers, Writer
from deephost.frontends.server.state.postgres.placement import Placement, QueueHead
from deephost.frontends.server.state.postgres.tables import PostgresTables
from deephost.frontends.server.state.records import Claim, Frame, Run, Signal, Submission
from deephost.postgres.backoff import redial_delays
from deephost.postgres.database import Database

logger = logging.getLogger("deephost.server")

T = TypeVar("T")

_POLL_SECONDS = 0.5
_HEAD_START_SECONDS = 0.25
"""How long a run is left for the replica that received it. If that is full, another then takes it."""
_SWEEP_SECONDS = 10
_ABANDONED_SECONDS = 60
_STALE_POLL_SECONDS = 5
_LEASE_GRACE_SECONDS = 3
"""After an outage every lease may have lapsed, so the other replicas get this long to renew theirs."""
_SWEEP_LOCK = int.from_bytes(b"dh-sweep")
"""The key of an advisory lock."""


async def _restart_on_error(job: Callable[[], Awaitable[None]]) -> None:
    """Keep a background job running.

    The lease is renewed elsewhere, so a replica without its jobs would keep its threads and stall them.
    """
    while True:
        try:
            await job()
        except Exception:
            logger.exception("A chore of this replica failed, and starts again")
        await asyncio.sleep(_POLL_SECONDS)


class PostgresState(ServerState):
    def __init__(self, database: Database, limits: Limits, agents: list[str], users: Container[str]) -> None:
        super().__init__()
        self._limits = limits
        self._users = users
        self._connection = ReplicaConnection(database, limits, agents, self._on_notice)
        logger.info("This is replica %s, on %s.", self._connection.replica, database.where)
        self._readers = Readers(self._connection)
        self._writer = Writer(self._connection, limits, self._readers)
        self._held: dict[str, object] = {}
        """The threads that this replica owns. Each has a token, to tell one period of ownership from the next."""
        self._personal: dict[str, str] = {}
        """By run id, the thread of each run whose user the scheduler keeps until it gets `ended`."""
        self._poll_now = asyncio.Event()
        self._polled_at = time.monotonic()
        self._unavailable = False
        self._grace_until = 0.0
        self._closed = False
        jobs = (self._poll_loop, self._sweep_loop, self._writer.write_loop)
        self._tasks = [asyncio.create_task(_restart_on_error(job)) for job in jobs]

    @property
    def is_available(self) -> bool:
        """Whether the last poll was answered, and not long ago: a frozen database gives no error."""
        return not self._unavailable and time.monotonic() <= self._polled_at + _STALE_POLL_SECONDS

    async def read(self, work: Callable[[PostgresTables], T]) -> T:
        return await self._connection.run(work)

    async def write(self, work: Callable[[PostgresTables], T]) -> T:
        def transaction(tables: PostgresTables) -> tuple[T, PostgresTables]:
            result = work(tables)
            notify(tables, tables.signals)
            return result, tables

        result, tables = await self._connection.run(transaction, atomic=True)
        for signal in tables.signals:
            is_unclaimed = signal.kind == "queued" and tables.worker is None
            if is_unclaimed or (signal.kind == "lost" and signal.thread_id in self._held):
                self._signals.put_nowait(signal)
                self.new_runs.wake(signal.thread_id)
            else:
                self._on_notice(signal[:3])
        return result

    def _on_notice(self, notice: Notice | None) -> None:
        """Handle a notice from any replica. Notices only save time, as a poll finds the same changes."""
        match notice:
            case ("events", _, str(run_id)):
                self._readers.wake(run_id)
            case ("ended", str(thread_id), str(run_id)):
                self._readers.wake(run_id)
                self._personal.pop(run_id, None)
                self._signals.put_nowait(Signal("ended", thread_id, run_id))
            case ("queued" | "interrupt" | "rollback", str(thread_id), _):
                self.new_runs.wake(thread_id)
                if thread_id in self._held:
                    self._signals.put_nowait(Signal._make([*notice, ""]))
            case ("due", str(job), *_):
                self._signals.put_nowait(Signal("due", job))
            case None:
                self.new_runs.wake_all()
                self._readers.wake_all()
                self._poll_now.set()
            case _:
                self._poll_now.set()

    def _placement(self, tables: PostgresTables) -> Placement:
        now = time.monotonic()
        in_grace_period = now < self._grace_until or now > self._polled_at + _STALE_POLL_SECONDS
        return Placement(tables.replica, tables.replicas(include_expired=in_grace_period), self._users)

    async def _poll_loop(self) -> None:
        delays = redial_delays()
        while True:
            self._poll_now.clear()
            try:
                await self._poll()
            except ApiError as api_error:
                if not self._unavailable:
                    logger.error("%s", api_error.detail)
                self._unavailable = True
            else:
                if self._unavailable or time.monotonic() > self._polled_at + _STALE_POLL_SECONDS:
                    logger.info("The database answers again.")
                    self._grace_until = time.monotonic() + _LEASE_GRACE_SECONDS
                    self._readers.wake_all()
                self._unavailable = False
                delays = redial_delays()
                self._polled_at = time.monotonic()
            await asyncio.sleep(_POLL_SECONDS / 20)  # However many notices ask for one.
            with suppress(TimeoutError):
                async with asyncio.timeout(next(delays) if self._unavailable else _POLL_SECONDS):
                    await self._poll_now.wait()

    async def _poll(self) -> None:
        """Signal lost threads, ended and cancelled runs, and the runs that this replica may claim."""
        held = dict(self._held)
        personal = dict(self._personal)
        followed = self._readers.ids

        def look(tables: PostgresTables) -> tuple[set[str], set[str], list[QueueHead]]:
            heads = tables.heads()
            if heads:
                # Keep this replica's own threads too: a claim is what releases one that must move.
                placement = self._placement(tables)
                heads = [head for head in heads if head.worker == placement.me or placement.may_claim(head)]
            return tables.held_among(list(held)), tables.active_among([*personal, *followed]), heads

        still_held, active, heads = await self._connection.run(look)
        for thread_id, token in held.items():
            if thread_id not in still_held and self._held.get(thread_id) is token:
                self._signals.put_nowait(Signal("lost", thread_id))
        for run_id in {*personal, *followed} - active:
            self._on_notice(("ended", personal.get(run_id, ""), run_id))
        for head in heads:
            is_mine = self._connection.replica in (head.worker, head.known_to)
            if head.status == "running" and head.thread_id in self._held:
                if head.cancel:
                    self._signals.put_nowait(Signal(head.cancel, head.thread_id, head.run_id))
            elif is_mine or head.waited > _HEAD_START_SECONDS:
                self._signals.put_nowait(Signal("queued", head.thread_id, owner=head.owner))

    async def _sweep_loop(self) -> None:
        while True:
            with suppress(ApiError):
                for thread_id in await self._connection.run(self._sweep, atomic=True):
                    self._signals.put_nowait(Signal("abandoned", thread_id))
            await asyncio.sleep(min(_SWEEP_SECONDS, self._limits.event_seconds))

    def _sweep(self, tables: PostgresTables) -> list[str]:
        """Delete expired events and replicas, and return abandoned threads. One replica sweeps at a time."""
        if not tables.rows("SELECT pg_try_advisory_xact_lock(?)", _SWEEP_LOCK)[0][0]:
            return []
        batches.expire(tables, self._limits)
        tables.rows("DELETE FROM @replicas WHERE lease_until < clock_timestamp() - interval '1 day'")
        return tables.abandoned_threads(time.time() - _ABANDONED_SECONDS)

    async def add_runs(self, submissions: Sequence[Submission]) -> None:
        await super().add_runs(submissions)
        for run, run_input, _ in submissions:
            if run_input.personal:
                self._personal[run.run_id] = run.thread_id

    async def claim(self, thread_id: str) -> Claim | None:
        was_held = thread_id in self._held

        def claim(tables: PostgresTables) -> tuple[Claim, int] | None:
            if not tables.has_work(thread_id):  # A lock would be a write.
                return None
            found = tables.claim_for(self._placement(tables), thread_id, was_held=was_held)
            return (found, batches.end_of(tables, found.run.run_id)) if found else None

        claimed = await self.write(claim)
        if claimed is None:
            return None
        self._held.setdefault(thread_id, object())
        self._writer.open(claimed[0].run, claimed[1])
        return claimed[0]

    async def release(self, run: Run) -> None:
        self._personal[run.run_id] = run.thread_id
        await self.write(lambda tables: tables.release(run))

    async def finish(self, run: Run, interrupt_id: str | None, frames: Sequence[Frame]) -> bool:
        rest = self._writer.take_rest(run, frames)

        def finish(tables: PostgresTables) -> bool:
            finished = tables.finish(run, interrupt_id)
            if finished:
                batches.write(tables, [rest])
            return finished

        return await retry_while_unavailable(lambda: self.write(finish), lambda: self._closed)

    async def release_thread(self, thread_id: str) -> None:
        self._held.pop(thread_id, None)
        self._writer.forget(thread_id)
        with suppress(ApiError):  # The end of this replica's lease then frees it.
            await retry_while_unavailable(
                lambda: self.write(lambda tables: tables.release_thread(thread_id)),
                lambda: self._connection.stopping,
            )

    def publish(self, run_id: str, frames: Sequence[Frame]) -> None:
        self._writer.publish(run_id, frames)

    def follow(self, run: Run, after: int | None) -> AsyncGenerator[list[tuple[int, Frame]], None]:
        return self._readers.follow(run.run_id, after)

    async def remote_values(self, run_id: str) -> bytes | None:
        return await self.read(lambda tables: batches.newest_values(tables, run_id))

    def stop_claiming(self) -> None:
        self._connection.stopping = True

    def end_readers(self) -> None:
        self._readers.end()
        self.new_runs.end()

    async def close(self) -> None:
        if self._closed:
            return
        self._closed = True
        self._connection.stopping = True
        for task in self._tasks:
            task.cancel()
        await self._connection.close()
