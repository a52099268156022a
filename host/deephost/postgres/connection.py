"""Open one connection to Postgres, and say why that failed without giving the password away."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict

from deephost.postgres.pooler import refuse_transaction_pooling
from deephost.system.descriptors import close_after_fork
from deephost.types.errors import StorageError

ANSWER_SECONDS = 30
_DEFAULTS = {"connect_timeout": "5", "fallback_application_name": "deephost"}
_SETTINGS = {
    # A process that is paused in a transaction must not keep its locks for longer than its leases.
    "idle_in_transaction_session_timeout": "10s",
    "default_transaction_isolation": "read committed",
    # The server then frees the connections of a machine that is lost within a minute.
    "tcp_keepalives_idle": "30",
    "tcp_keepalives_interval": "10",
    "tcp_keepalives_count": "3",
}
_CONFLICT_STATES = ("23503", "40001", "40P01")
"""A row that was referred to is gone, a snapshot is out of date, or there was a deadlock."""


class TransactionConflict(StorageError):
    """The transaction conflicted with another and was rolled back. A retry may succeed."""


class Connection(psycopg.Connection[tuple[Any, ...]]):
    """A psycopg connection on which every query has a timeout."""

    answer_seconds: float = ANSWER_SECONDS
    fork_detacher: "_ForkDetacher"

    def wait(self, gen: Any, *args: Any, **options: Any) -> Any:
        """Wait for the server, with a timeout. No setting of libpq's or of the server's notices a frozen
        server.
        """
        if len(args) > 1 or options.get("timeout") is not None:
            return super().wait(gen, *args, **options)
        try:
            return super().wait(gen, *args, **{**options, "timeout": self.answer_seconds})
        except psycopg.Error:
            if self.info.transaction_status == psycopg.pq.TransactionStatus.ACTIVE:
                self.close()
                raise psycopg.OperationalError(f"it gave no answer in {self.answer_seconds:g} s") from None
            raise


class _ForkDetacher:
    """Detaches a forked child from a connection. Closing it there would end the parent's session too."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection.pgconn

    def close(self) -> None:
        with suppress(psycopg.Error), open(os.devnull) as nothing:
            os.dup2(nothing.fileno(), self._connection.socket, inheritable=False)


class Address:
    """A database URL, and a description of it that holds no password."""

    def __init__(self, url: str) -> None:
        """Raises `ValueError`, which never quotes the URL."""
        try:
            self._given = conninfo_to_dict(url)
        except (psycopg.Error, UnicodeError):
            raise ValueError("The URL cannot be read.") from None
        host, port, name = (self._given.get(key) for key in ("host", "port", "dbname"))
        self.where = f"Postgres at {host or 'localhost'}{f':{port}' if port else ''}/{name or ''}"
        self.reached = threading.Event()
        """Set by each new connection, for whoever waits to redial."""
        self._keeps_sessions = False

    def connect(self) -> Connection:
        connection = self._dial()
        try:
            connection.fork_detacher = close_after_fork(_ForkDetacher(connection))
            if not self._keeps_sessions:
                refuse_transaction_pooling(connection, self._dial, self.where)
                self._keeps_sessions = True
            connection.execute(
                "SELECT set_config(name, value, false) FROM unnest(%s::text[], %s::text[]) AS _(name, value)",
                [list(_SETTINGS), list(_SETTINGS.values())],
            )
        except BaseException:
            connection.close()
            raise
        self.reached.set()
        return connection

    def _dial(self) -> Connection:
        options: dict[str, Any] = {**_DEFAULTS, **self._given, "client_encoding": "UTF8"}
        return Connection.connect(autocommit=True, **options)

    @contextmanager
    def translate_errors(self) -> Iterator[None]:
        """Turn the driver's errors into a `StorageError`."""
        try:
            yield
        except psycopg.Error as error:
            cause = error.diag.message_primary or str(error).partition("\n")[0]
            kind = TransactionConflict if error.sqlstate in _CONFLICT_STATES else StorageError
            raise kind(f"{self.where} cannot be used: {cause.strip().removesuffix('.')}.") from None
