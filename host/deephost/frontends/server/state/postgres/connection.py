"""A replica's access to the database: its lease, its transactions, and the notices between replicas."""

import asyncio
import json
import time
import uuid
from collections.abc import Awaitable, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Final, TypeVar

from deephost.frontends.server.errors import ApiError
from deephost.frontends.server.settings import Limits
from deephost.frontends.server.state.postgres.schema import require_tables
from deephost.frontends.server.state.postgres.tables import PostgresTables
from deephost.postgres.backoff import redial_delays
from deephost.postgres.connection import Connection
from deephost.postgres.database import POOL_SIZE, Database
from deephost.postgres.heartbeat import LEASE_END, Subscriber
from deephost.types.errors import StorageError

T = TypeVar("T")
Notice = Sequence[str]
"""A signal's first three fields. Its kind may also be `events`."""

_CHANNEL = "deephost_server"
_MAX_QUEUE_SECONDS = 10
_RENEW: Final = f"""
INSERT INTO deephost_replicas VALUES (%s, %s, %s, %s, {LEASE_END}, clock_timestamp())
ON CONFLICT (replica) DO UPDATE SET (stopping, holder, lease_until, seen_at) =
    (excluded.stopping, excluded.holder, excluded.lease_until, excluded.seen_at)
"""


def notify(tables: PostgresTables, notices: Sequence[Notice]) -> None:
    """Send notices to the other replicas when the transaction commits."""
    payloads = [json.dumps([tables.replica, *notice[:3]]) for notice in notices]
    if payloads:
        tables.rows("SELECT pg_notify(?, payload) FROM unnest(?::text[]) AS payload", _CHANNEL, payloads)


class ReplicaConnection:
    def __init__(
        self,
        database: Database,
        limits: Limits,
        agents: list[str],
        on_notice: Callable[[Notice | None], None],
    ) -> None:
        """Migrate the tables and register this replica. It blocks.

        `on_notice` gets None when notices may have been missed.
        """
        self.replica = uuid.uuid4().hex
        self.stopping = False
        self._database = database
        self._limits = limits
        self._agents = agents
        self._on_notice = on_notice
        self._loop = asyncio.get_running_loop()
        # Fewer than the pool has connections, so that requests cannot starve the turns.
        self._threads = ThreadPoolExecutor(POOL_SIZE - 2, "deephost-server-state")
        require_tables(database)
        self._is_open = True
        database.heartbeat.join(Subscriber(_CHANNEL, self._receive, self._renew, lambda: self._is_open))
        try:
            with database.connection() as connection:
                self._renew(connection)
        except StorageError:
            self._is_open = False
            raise

    def _renew(self, connection: Connection) -> None:
        holder = self._database.heartbeat.holder
        connection.execute(_RENEW, [self.replica, json.dumps(self._agents), self.stopping, holder])

    def _receive(self, payload: str | None) -> None:
        sender, *notice = json.loads(payload) if payload else [""]
        if sender != self.replica:
            with suppress(RuntimeError):  # The loop has closed.
                self._loop.call_soon_threadsafe(self._on_notice, [str(part) for part in notice] or None)

    async def run(self, work: Callable[[PostgresTables], T], *, atomic: bool = False) -> T:
        """Run `work` on a pooled connection, off the event loop. With `atomic`, in one transaction."""
        asked_at = time.monotonic()

        def connected() -> T:
            try:
                if time.monotonic() - asked_at > _MAX_QUEUE_SECONDS:
                    raise StorageError(f"{self._database.where} is too slow.")
                with self._database.transaction() if atomic else self._database.connection() as connection:
                    return work(PostgresTables(connection, self._limits, self.replica))
            except StorageError as error:
                raise ApiError(503, "storage_failed", error.message) from None

        return await self._loop.run_in_executor(self._threads, connected)

    async def close(self) -> None:
        self._is_open = False
        with suppress(ApiError):
            await self.run(
                lambda tables: tables.rows("DELETE FROM @replicas WHERE replica = ?", self.replica)
            )
        self._threads.shutdown(wait=False, cancel_futures=True)


async def retry_while_unavailable(attempt: Callable[[], Awaitable[T]], give_up: Callable[[], bool]) -> T:
    """Repeat `attempt` while the database is unavailable, until `give_up` returns true."""
    delays = redial_delays()
    while True:
        try:
            return await attempt()
        except ApiError as api_error:
            if api_error.code != "storage_failed" or give_up():
                raise
        await asyncio.sleep(next(delays))
