"""A process's connections to one Postgres database, which all of its runtimes and front ends share."""

import os
import selectors
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import LiteralString, TypeVar

from deephost.postgres.connection import ANSWER_SECONDS, Address, Connection, TransactionConflict
from deephost.postgres.heartbeat import Heartbeat
from deephost.postgres.schema import migrate
from deephost.types.errors import StorageError

T = TypeVar("T")

POOL_SIZE = 8
_TRIES = 5

_databases: dict[tuple[int, str], "Database"] = {}


def database_at(url: str) -> "Database":
    """Return this process's pool for a URL, without connecting. A forked child gets one of its own."""
    key = os.getpid(), url
    return _databases.get(key) or _databases.setdefault(key, Database(Address(url)))


class Database:
    """A connection pool. Every method blocks, and raises `StorageError`. Never take a connection while holding
    one.

    psycopg's own pool is not used: it answers a wrong password with a bare timeout, and after an outage it
    goes on backing off for up to minutes.
    """

    def __init__(self, address: Address) -> None:
        self._address = address
        self.where = address.where
        self.heartbeat = Heartbeat(address)
        self._slots = threading.BoundedSemaphore(POOL_SIZE)
        self._idle: list[Connection] = []
        self._migrated: set[str] = set()

    @contextmanager
    def connection(self) -> Iterator[Connection]:
        """Borrow a connection in autocommit mode."""
        if not self._slots.acquire(timeout=ANSWER_SECONDS):
            raise StorageError(f"{self.where} is too slow: all {POOL_SIZE} connections stayed busy.")
        try:
            with self._address.translate_errors():
                connection = self._reusable() or self._address.connect()
                try:
                    yield connection
                finally:
                    self._idle.append(connection)
        finally:
            self._slots.release()

    @contextmanager
    def transaction(self) -> Iterator[Connection]:
        with self.connection() as connection, connection.transaction():
            yield connection

    @contextmanager
    def snapshot(self) -> Iterator[Connection]:
        """A transaction that sees the database as it was at one instant."""
        with self.transaction() as connection:
            connection.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")
            yield connection

    def retry_on_conflict(self, work: Callable[[], T]) -> T:
        for _ in range(_TRIES - 1):
            with suppress(TransactionConflict):
                return work()
        return work()

    def require_schema(self, part: str, versions: Sequence[LiteralString]) -> None:
        """Make or upgrade one part's tables. `versions` holds the SQL that leads to each, from 1 on."""
        if part not in self._migrated:
            with self.connection() as connection:
                migrate(connection, self.where, part, versions)
            self._migrated.add(part)

    def _reusable(self) -> Connection | None:
        while True:
            try:
                connection = self._idle.pop()
            except IndexError:
                return None
            if _is_reusable(connection):
                return connection
            connection.close()


def _is_reusable(connection: Connection) -> bool:
    """Whether an idle connection can be reused. A server writes to an idle connection only to close it."""
    if connection.closed or connection.info.transaction_status.name != "IDLE":
        return False
    with selectors.PollSelector() as selector:
        selector.register(connection, selectors.EVENT_READ)
        return not selector.select(0)
