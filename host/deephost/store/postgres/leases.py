"""Leases on runtimes' rows: take, renew, check in each write, and release."""

import weakref
from collections.abc import Callable
from contextlib import suppress
from functools import cache

from deephost.postgres.connection import Connection
from deephost.postgres.database import Database
from deephost.postgres.heartbeat import IS_HELD, LEASE_END, LEASE_SECONDS, Subscriber
from deephost.store.errors import locked
from deephost.store.postgres.rows import summary_values
from deephost.store.transcripts import Summary
from deephost.system.clock import lease_clock
from deephost.types.errors import StorageError

_REQUESTS = "deephost_runtime_wanted"
_RENEW = f"holder = %s, seen_at = clock_timestamp(), lease_until = {LEASE_END}"
_FREE = "UPDATE deephost_runtimes SET holder = NULL WHERE key = %s AND generation = %s"


def request_handover(connection: Connection, runtime_id: str) -> None:
    connection.execute("SELECT pg_notify(%s, %s)", [_REQUESTS, runtime_id])


class RowLease:
    """A lease on one row. Each new owner raises the row's `generation`, which every write then checks."""

    def __init__(self, database: Database, runtime_id: str) -> None:
        self._database = database
        self._renewer = _renewer_of(database)
        self.runtime_id = runtime_id
        self.key = self.generation = self.version = 0
        self.on_request: Callable[[], None] = lambda: None
        self.expires_at = 0.0
        """By this machine's clock, and never later than by the database's, which decides."""
        self._has_ended = False
        database.heartbeat.join(self._renewer.subscriber)

    def take(self, connection: Connection, key: int) -> None:
        """Take the lease, or raise `runtime_locked`. Call `start_renewing` once that is committed."""
        sent_at = lease_clock()
        taken = connection.execute(
            f"UPDATE deephost_runtimes SET generation = generation + 1, {_RENEW} "
            f"WHERE key = %s AND NOT {IS_HELD} RETURNING generation, version",
            [self._database.heartbeat.holder, key],
        ).fetchone()
        if taken is None:
            raise locked(self.runtime_id)
        self.key = key
        self.generation, self.version = taken
        self.expires_at = sent_at + LEASE_SECONDS

    def start_renewing(self) -> None:
        self._renewer.add(self)

    @property
    def has_expired(self) -> bool:
        return lease_clock() >= self.expires_at

    def confirm(self) -> None:
        if self._has_ended:
            raise StorageError(f"Runtime {self.runtime_id} is no longer open here.")
        if self.has_expired:
            raise StorageError(
                f"This process lost its lease on {self.runtime_id}: it was paused, or did not reach "
                f"{self._database.where}, for too long."
            )

    def fence(self, connection: Connection, summary: Summary | None) -> None:
        """Check the lease and lock the row. Call this first in a transaction."""
        sent_at = lease_clock()
        # A database that is behind its owner has lost commits, and later ones would leave a gap.
        passed = connection.execute(
            f"UPDATE deephost_runtimes SET version = greatest(version, %s + 1), lease_until = {LEASE_END}, "
            "summary = coalesce(%s, summary), last_used_at = coalesce(%s, last_used_at) "
            "WHERE key = %s AND generation = %s AND version >= %s AND lease_until > clock_timestamp()",
            [
                self.version,
                *(summary_values(summary) if summary else [None, None]),
                self.key,
                self.generation,
                self.version,
            ],
        ).rowcount
        self.expires_at = sent_at + LEASE_SECONDS if passed else 0
        self.confirm()

    def extend_past_commit(self, connection: Connection) -> None:
        """Extend the lease at the end of a long fenced transaction, whose row lock has blocked renewals."""
        sent_at = lease_clock()
        if sent_at > self.expires_at - LEASE_SECONDS / 2:
            connection.execute(
                f"UPDATE deephost_runtimes SET lease_until = {LEASE_END} WHERE key = %s", [self.key]
            )
            self.expires_at = sent_at + LEASE_SECONDS

    def reacquire(self) -> None:
        """Renew an expired lease between turns. It fails if there has been another owner since."""
        self._database.heartbeat.join(self._renewer.subscriber)
        sent_at = lease_clock()
        with self._database.connection() as connection:
            regained = connection.execute(
                f"UPDATE deephost_runtimes SET {_RENEW} WHERE key = %s AND generation = %s AND version >= %s",
                [self._database.heartbeat.holder, self.key, self.generation, self.version],
            ).rowcount
        if not regained:
            raise StorageError(
                f"Runtime {self.runtime_id} was taken over, removed or restored while this process was away. "
                "Stop it here, and open it again with start_runtime(resume=...)."
            )
        self.expires_at = sent_at + LEASE_SECONDS

    def end(self) -> None:
        """Release the lease. If the database is unreachable, that is retried until the lease expires."""
        self._has_ended = True
        self._renewer.pending_release[self.key, self.generation] = lease_clock() + LEASE_SECONDS
        self._renewer.leases.discard(self)
        with suppress(StorageError), self._database.connection() as connection:
            self._renewer.free(connection, (self.key, self.generation))


class _Renewer:
    """Renews all of this process's leases in one statement."""

    def __init__(self, database: Database) -> None:
        self._heartbeat = database.heartbeat
        self.subscriber = Subscriber(_REQUESTS, self._forward_request, self._renew, self._is_needed)
        self.leases = _WeakLeaseSet()
        self.pending_release: dict[tuple[int, int], float] = {}
        """The key and generation of each ended lease that the database still has, and when it runs out."""

    def add(self, lease: RowLease) -> None:
        self.leases.add(lease)
        with suppress(StorageError):  # The lease then lapses, and `reacquire` joins again.
            self._heartbeat.join(self.subscriber)

    def free(self, connection: Connection, ended: tuple[int, int]) -> None:
        connection.execute(_FREE, ended)
        self.pending_release.pop(ended, None)

    def _is_needed(self) -> bool:
        return bool(self.leases.all()) or any(
            lease_clock() < end for end in self.pending_release.copy().values()
        )

    def _forward_request(self, runtime_id: str | None) -> None:
        for lease in self.leases.all():
            if lease.runtime_id == runtime_id:
                lease.on_request()

    def _renew(self, connection: Connection) -> None:
        for ended in self.pending_release.copy():
            self.free(connection, ended)
        # A lease that has expired here answers no handover request, so it must expire in the database too.
        leases = {
            (lease.key, lease.generation): lease for lease in self.leases.all() if not lease.has_expired
        }
        if not leases:
            return
        sent_at = lease_clock()
        # A locked row is being written, which renews it.
        renewed = connection.execute(
            f"UPDATE deephost_runtimes SET {_RENEW} WHERE key IN ("
            "  SELECT key FROM deephost_runtimes JOIN unnest(%s::bigint[], %s::bigint[]) AS _(key, generation)"
            "  USING (key, generation) WHERE lease_until > clock_timestamp() AND holder IS NOT NULL"
            "  FOR NO KEY UPDATE OF deephost_runtimes SKIP LOCKED"
            ") RETURNING key, generation",
            [self._heartbeat.holder, *map(list, zip(*leases, strict=True))],
        )
        for key, generation in renewed:
            lease = leases[key, generation]
            if not lease.has_expired:
                lease.expires_at = sent_at + LEASE_SECONDS


class _WeakLeaseSet:
    """A thread-safe weak set, so that a runtime which is dropped without a stop is eventually freed."""

    def __init__(self) -> None:
        self._references: set[weakref.ref[RowLease]] = set()

    def add(self, lease: RowLease) -> None:
        self._references.add(weakref.ref(lease, self._references.discard))

    def discard(self, lease: RowLease) -> None:
        self._references.discard(weakref.ref(lease))

    def all(self) -> list[RowLease]:
        return [lease for reference in self._references.copy() if (lease := reference())]


@cache
def _renewer_of(database: Database) -> _Renewer:
    return _Renewer(database)
