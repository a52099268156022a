"""Detects a connection pooler in transaction mode, behind which advisory locks and LISTEN belong to no client."""

from collections.abc import Callable
from typing import Any

import psycopg

from deephost_config.errors import FabricConfigError

USE_SESSIONS = "Connect to Postgres directly, or to a pool in session mode (PgBouncer's pool_mode = session)."
_ROUNDS = 16

_Connection = psycopg.Connection[tuple[Any, ...]]


class TransactionPooling(FabricConfigError):
    """The URL leads to a pooler that shares the server's processes between its clients."""


def refuse_transaction_pooling(connection: _Connection, dial: Callable[[], _Connection], where: str) -> None:
    """Raise unless `connection` has a server process to itself. It leaves no state in a shared one.

    A pooler that reuses its last connection gives two clients one process, and one that rotates gives one
    client two. Further rounds are for a busy pool, whose other clients can hide both for a moment.
    """
    own = _process_of(connection)
    if own == connection.info.backend_pid:  # A pooler makes up the id that it announces.
        return
    with dial() as other:
        for _ in range(_ROUNDS):
            if _process_of(connection) != own or _process_of(other) == own:
                message = f"{where} is behind a pooler in transaction mode, which cannot hold leases."
                raise TransactionPooling(f"{message} {USE_SESSIONS}", stage="config", code="config_invalid")


def _process_of(connection: _Connection) -> int:
    [(pid,)] = connection.execute("SELECT pg_backend_pid()", prepare=False)
    return int(pid)
