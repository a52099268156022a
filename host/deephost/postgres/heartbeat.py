"""The one connection by which a process shows that it lives, renews its leases, and hears notices.

A lease is three columns of the row that it protects:

- `lease_until`, by the database's clock. A process that is paused or cut off loses the row then.
- `holder`, the key of an advisory lock that this connection holds. A process that dies loses the row at once.
- `seen_at`, when this connection last vouched for the row. A restart of Postgres frees every advisory lock,
  so a free lock proves nothing about a row that has not been vouched for since.
"""

import logging
import secrets
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Final

from psycopg import sql

from deephost.postgres.backoff import redial_delays
from deephost.postgres.connection import Address, Connection
from deephost.types.errors import StorageError

logger = logging.getLogger(__name__)

LEASE_SECONDS: Final = 15
LEASE_END: Final = f"clock_timestamp() + interval '{LEASE_SECONDS} seconds'"
IS_HELD: Final = """(
    CASE WHEN holder IS NULL OR lease_until <= clock_timestamp() THEN false
    ELSE seen_at < pg_postmaster_start_time() OR NOT pg_try_advisory_xact_lock_shared(holder) END
)"""
"""SQL that is true of a row whose lease is in force. Not for the heartbeat's own connection."""

_RENEW_SECONDS = 3
_TICK_SECONDS = 0.25
_LINGER_SECONDS = 10


@dataclass(frozen=True, eq=False)
class Subscriber:
    """A user of the heartbeat. Its callbacks run on the heartbeat's thread, and must be quick."""

    channel: str
    on_notice: Callable[[str | None], None]
    """Gets a NOTIFY's payload, or None when notices may have been missed."""
    renew: Callable[[Connection], None]
    """Called every few seconds, and as soon as a lost connection is back."""
    is_needed: Callable[[], bool]
    """Asked whether the database is there or not. A subscriber that says no is dropped until it joins again."""


class Heartbeat:
    """A thread and a connection that hold the advisory lock, renew leases and deliver notifications."""

    def __init__(self, address: Address) -> None:
        self._address = address
        self.holder = 0
        """For the column of that name. It changes with each new connection, so renewals set it too."""
        self._subscribers: set[Subscriber] = set()
        self._connection: Connection | None = None
        self._thread: threading.Thread | None = None
        self._needed_at = 0.0
        self._lock = threading.RLock()

    def join(self, subscriber: Subscriber) -> None:
        """Add a subscriber, and block until `holder` may be put in a lease. Raises `StorageError`. It may be
        repeated.
        """
        with self._lock, self._address.translate_errors():
            self._connected()
            self._subscribers.add(subscriber)
            self._needed_at = time.monotonic()
            if self._thread is None:
                self._thread = threading.Thread(target=self._serve, name="deephost-heartbeat", daemon=True)
                self._thread.start()

    def _connected(self) -> Connection:
        with self._lock:
            if self._connection is None or self._connection.closed:
                # A new key, as the server may not have noticed yet that the last connection is gone.
                connection = self._address.connect()
                holder = secrets.randbits(63)
                connection.answer_seconds = LEASE_SECONDS / 3
                connection.execute("SELECT pg_advisory_lock(%s)", [holder])
                self._connection = connection
                self.holder = holder
            return self._connection

    def _serve(self) -> None:
        listener = None
        delays = redial_delays()
        while True:
            with self._lock:
                self._subscribers = {subscriber for subscriber in self._subscribers if subscriber.is_needed()}
                subscribers = list(self._subscribers)
                if subscribers:
                    self._needed_at = time.monotonic()
                elif not self._is_worth_keeping():
                    return self._end()
            try:
                with self._address.translate_errors():
                    if listener is None or listener.connection is not self._connected():
                        listener = _Listener(self._connected())
                    listener.serve(subscribers)
                delays = redial_delays()
            except Exception as error:
                if not isinstance(error, StorageError):
                    logger.exception("Leases could not be renewed")
                # Once the pool is back, its writes name `holder`, whose lock must then be taken at once.
                self._address.reached.clear()
                self._address.reached.wait(next(delays))

    def _is_worth_keeping(self) -> bool:
        """Whether to keep an open connection a little longer, for the next subscriber."""
        is_open = self._connection is not None and not self._connection.closed
        return is_open and time.monotonic() - self._needed_at <= _LINGER_SECONDS

    def _end(self) -> None:
        connection = self._connection
        self._connection = None
        self._thread = None
        if connection:
            with suppress(Exception):
                connection.close()


class _Listener:
    """The LISTEN state of one connection."""

    def __init__(self, connection: Connection) -> None:
        self.connection = connection
        self._known: set[Subscriber] = set()
        self._renew_at = 0.0

    def serve(self, subscribers: list[Subscriber]) -> None:
        """Renew the leases if that is due, and deliver notifications for one tick."""
        for subscriber in subscribers:
            if subscriber not in self._known:
                self.connection.execute(sql.SQL("LISTEN {}").format(sql.Identifier(subscriber.channel)))
                subscriber.on_notice(None)
        self._known = set(subscribers)
        if time.monotonic() >= self._renew_at:
            for subscriber in subscribers:
                subscriber.renew(self.connection)
            self._renew_at = time.monotonic() + _RENEW_SECONDS
        for notice in self.connection.notifies(timeout=_TICK_SECONDS):
            for subscriber in subscribers:
                if subscriber.channel == notice.channel:
                    subscriber.on_notice(notice.payload)
