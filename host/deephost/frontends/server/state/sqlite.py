"""The tables in one SQLite file, which one server uses at a time, and `deephost rm` beside it."""

import json
import sqlite3
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO, Any

from deephost.frontends.server.errors import ApiError, startup_error
from deephost.frontends.server.settings import Limits
from deephost.frontends.server.state.owned import RECORDS_SCHEMA
from deephost.frontends.server.state.records import Run, Thread, ThreadQuery, contains
from deephost.frontends.server.state.sql import Row
from deephost.frontends.server.state.tables import Tables
from deephost.system.descriptors import close_after_fork
from deephost.system.files import try_lock

FILE_NAME = "state.sqlite"
_LOCK_NAME = "server.lock"
_BUSY_SECONDS = 5

# Each entry takes the file from one version to the next.
_VERSIONS = [
    """
CREATE TABLE threads (
    thread_id TEXT PRIMARY KEY, owner TEXT, temporary INT, status TEXT, created_at REAL, updated_at REAL,
    metadata TEXT, record TEXT
);
CREATE INDEX threads_by_creation ON threads (owner, created_at);
CREATE INDEX threads_by_use ON threads (owner, updated_at);
CREATE TABLE runs (number INTEGER PRIMARY KEY, run_id TEXT UNIQUE, thread_id TEXT, status TEXT, record TEXT);
CREATE INDEX runs_by_thread ON runs (thread_id);
CREATE TABLE queue (number INTEGER PRIMARY KEY REFERENCES runs ON DELETE CASCADE, thread_id TEXT, what TEXT);
CREATE INDEX queue_by_thread ON queue (thread_id);
""",
    """
CREATE TABLE request_keys (
    request_key TEXT PRIMARY KEY, fingerprint TEXT, thread_id TEXT, run_id TEXT, created_at REAL
);
CREATE INDEX request_keys_by_age ON request_keys (created_at);
""",
    RECORDS_SCHEMA.replace("@", ""),
    "ALTER TABLE queue ADD COLUMN due_at REAL;",
    """
ALTER TABLE threads ADD COLUMN expires_at REAL;
CREATE INDEX threads_by_expiry ON threads (expires_at, updated_at);
""",
]


class _Connection(sqlite3.Connection):
    """A connection that holds the folder's lock, if it was given one, until it is closed."""

    lock: IO[bytes] | None = None

    def close(self) -> None:
        super().close()
        if self.lock:
            self.lock.close()


def open_file(folder: Path, if_busy: str = "Stop it.") -> sqlite3.Connection:
    """Open the folder's SQLite file, and keep other servers out. `if_busy` is the advice if one has it."""
    try:
        lock = close_after_fork((folder / _LOCK_NAME).open("ab", buffering=0))
    except OSError as error:
        raise startup_error(f"The server's state in {folder} cannot be used: {error.strerror}.") from None
    with ExitStack() as on_failure:
        on_failure.enter_context(lock)
        if not try_lock(lock):
            raise startup_error(f"Another server is using {folder}. {if_busy}")
        db = connect(folder, if_busy)
        db.lock = lock
        on_failure.pop_all()
    return db


def connect(folder: Path, if_busy: str = "Stop it.") -> _Connection:
    """Open and migrate the folder's SQLite file, which a server may be using."""
    path = folder / FILE_NAME
    try:
        db = sqlite3.connect(path, timeout=_BUSY_SECONDS, check_same_thread=False, factory=_Connection)
        for pragma in ("journal_mode=WAL", "synchronous=NORMAL", "foreign_keys=ON", "secure_delete=ON"):
            db.execute(f"PRAGMA {pragma}")
        version = db.execute("PRAGMA user_version").fetchone()[0]
        for number, statements in enumerate(_VERSIONS[version:], version + 1):
            db.executescript(f"BEGIN; {statements} PRAGMA user_version = {number}; COMMIT;")
    except sqlite3.Error as error:
        if error.sqlite_errorname == "SQLITE_BUSY":
            raise startup_error(f"Another server is using {folder}. {if_busy}") from None
        raise startup_error(f"The server's state in {folder} cannot be used: {error}.") from None
    if version > len(_VERSIONS):
        raise startup_error(f"{path} was written by a newer deephost. Upgrade this one.")
    return db


@contextmanager
def transaction(db: sqlite3.Connection) -> Iterator[None]:
    """Run a block in one transaction, which no other process's can overlap."""
    try:
        with db:
            db.execute("BEGIN IMMEDIATE")
            yield
    except sqlite3.Error as error:
        raise ApiError(503, "storage_failed", f"The server cannot use its records: {error}.") from None


def empty_log(db: sqlite3.Connection) -> None:
    """Move the write-ahead log into the file, where `secure_delete` has erased what was deleted."""
    with suppress(sqlite3.Error):  # Nothing is lost, and the next write reports the fault.
        db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()


class SqliteTables(Tables):
    def __init__(self, db: sqlite3.Connection, limits: Limits) -> None:
        super().__init__(limits)
        self._db = db

    def rows(self, sql: str, *values: Any) -> list[Row]:
        return self._db.execute(sql.replace("@", ""), values).fetchall()

    def _locked(self, thread_id: str) -> Thread | None:
        return self.thread(thread_id)

    def _matching(self, query: ThreadQuery) -> tuple[str, list[Any]]:
        sql = "owner = ?"
        values = [query.owner]
        if query.ids is not None:
            sql += " AND thread_id IN (SELECT value FROM json_each(?))"
            values.append(json.dumps(query.ids))
        return sql, values

    def contains(self, column: str, wanted: dict[str, Any]) -> tuple[str, list[Any]]:
        if not wanted:
            return "true", []
        self._db.create_function("wanted", 1, lambda text: contains(json.loads(text), wanted))
        return f"wanted({column})", []

    def json_field(self, column: str, name: str) -> str:
        return f"json_extract({column}, '$.{name}')"

    def queued_runs(self) -> list[Run]:
        return self._runs("WHERE number IN (SELECT number FROM queue)")

    def abandoned_threads(self) -> list[str]:
        sql = (
            "SELECT thread_id FROM threads WHERE temporary AND thread_id NOT IN (SELECT thread_id FROM queue)"
        )
        return [thread_id for (thread_id,) in self.rows(sql)]
