"""The items in one SQLite file of the artifacts folder, which any number of processes may use at once."""

import sqlite3
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from deephost.store.errors import storage_errors
from deephost.store.items.table import ADD_EXPIRY, ADD_SIZE_INDEX, ItemStore, Sql
from deephost.types.errors import StorageError
from deephost.workspace.artifacts import make_artifacts_folder

ITEMS_FILE = "memory.sqlite"
_BUSY_SECONDS = 30
_CREATING = threading.Lock()
_TABLE = """
CREATE TABLE deephost_items (
    owner TEXT, id TEXT, user_name TEXT, namespace TEXT, key TEXT, writer TEXT,
    created_at REAL, updated_at REAL, value TEXT,
    PRIMARY KEY (owner, id)
)
"""
_VERSIONS = [[_TABLE], ADD_EXPIRY, ADD_SIZE_INDEX]


class SqliteItems(ItemStore):
    """The first write makes the file."""

    def __init__(self, artifacts: Path) -> None:
        self._path = artifacts / ITEMS_FILE

    @contextmanager
    def reading(self) -> Iterator[Sql]:
        with storage_errors(f"{self._path} cannot be read", sqlite3.Error):
            if self._path.exists():
                with self._transaction("BEGIN") as sql:
                    if self._version(sql) == len(_VERSIONS):
                        yield sql
                        return
                with self.writing("") as sql:  # It brings the table up to date.
                    yield sql
                    return
        yield lambda statement, values: []

    @contextmanager
    def writing(self, owner: str) -> Iterator[Sql]:
        with storage_errors(f"{self._path} cannot be written", sqlite3.Error):
            # Closing any descriptor of the file drops this process's locks on it, so no thread may hold one yet.
            with _CREATING:
                if not self._path.exists():
                    make_artifacts_folder(self._path.parent)
                    self._path.touch(mode=0o600)
            with self._transaction("BEGIN IMMEDIATE") as sql:
                for version in range(self._version(sql), len(_VERSIONS)):
                    for statement in _VERSIONS[version]:
                        sql(statement, [])
                    sql(f"PRAGMA user_version = {version + 1}", [])
                yield sql

    @contextmanager
    def _transaction(self, begin: str) -> Iterator[Sql]:
        with closing(sqlite3.connect(self._path, timeout=_BUSY_SECONDS, isolation_level=None)) as db:
            db.execute("PRAGMA secure_delete = ON")
            db.execute(begin)
            yield lambda statement, values: db.execute(statement, values).fetchall()
            db.execute("COMMIT")

    def _version(self, sql: Sql) -> int:
        [(version,)] = sql("PRAGMA user_version", [])
        if version > len(_VERSIONS):
            raise StorageError(f"{self._path} was written by a newer deephost. Upgrade this one.")
        return int(version)
