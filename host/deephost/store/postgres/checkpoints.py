"""The rows of a working copy's `checkpoints.sqlite`, to and from Postgres.

They keep their row ids, so a cursor means here what it does in the folder store, and a runtime can be copied
from there as it is. They leave their thread id behind, so a fork is a plain copy.
"""

import sqlite3
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple

from deephost.postgres.connection import Connection
from deephost.postgres.database import Database
from deephost.store.workdir.checkpoints import (
    CHECKPOINTS_FILE,
    LAST_ROWS_QUERY,
    hold_last_write,
    marks_of,
    read_only,
)
from deephost.types.stored import Cursor

Marks = list[int]
"""The last row id of each table."""
_BATCH_ROWS = 500
_ALL_ROWS = 2**62


class _Table(NamedTuple):
    name: str
    columns: dict[str, str]
    """With their types in Postgres. A test holds them to what LangGraph's saver makes."""
    primary_key: str

    @property
    def names(self) -> str:
        return ", ".join(self.columns)

    @property
    def in_sqlite(self) -> str:
        types = {"text": "TEXT", "bytea": "BLOB", "bigint": "INTEGER"}
        columns = ", ".join(f"{name} {types[kind]}" for name, kind in self.columns.items())
        key = f"PRIMARY KEY (thread_id, checkpoint_ns, checkpoint_id{self.primary_key})"
        return f"CREATE TABLE IF NOT EXISTS {self.name} (thread_id TEXT, {columns}, {key})"


_SHARED = {"checkpoint_ns": "text", "checkpoint_id": "text", "type": "text"}
TABLES = (
    _Table(
        "checkpoints",
        {**_SHARED, "parent_checkpoint_id": "text", "checkpoint": "bytea", "metadata": "bytea"},
        "",
    ),
    _Table(
        "writes",
        {
            **_SHARED,
            "task_id": "text",
            "task_path": "text",
            "idx": "bigint",
            "channel": "text",
            "value": "bytea",
        },
        ", task_id, idx",
    ),
)


def send_rows(connection: Connection, key: int, folder: Path, sent: Marks) -> Marks:
    """Copy the rows past `sent` to Postgres, from one snapshot of the file. Returns the new marks."""
    marks = list(sent)
    for index, rows in _rows_past(folder, sent):
        table = TABLES[index]
        arrays = ", ".join(f"%b::{kind}[]" for kind in ("bigint", *table.columns.values()))
        connection.execute(
            f"INSERT INTO deephost_{table.name} (runtime, row_id, {table.names}) "
            f"SELECT %s, * FROM unnest({arrays}) ON CONFLICT DO NOTHING",
            [key, *map(list, zip(*rows, strict=True))],
        )
        marks[index] = rows[-1][0]
    return marks


def _rows_past(folder: Path, sent: Marks) -> Iterator[tuple[int, list[Any]]]:
    if not (folder / CHECKPOINTS_FILE).exists():
        return
    with closing(sqlite3.connect(read_only(folder), uri=True)) as file:
        file.execute("BEGIN")
        # A host that died as it started may not have made them.
        present = {name for (name,) in file.execute("SELECT name FROM sqlite_master")}
        for index, (table, mark) in enumerate(zip(TABLES, sent, strict=True)):
            if table.name in present:
                wanted = "rowid > ? AND thread_id != ''"  # Not the rows that only hold an id.
                query = f"SELECT rowid, {table.names} FROM {table.name} WHERE {wanted} ORDER BY rowid"
                found = file.execute(query, [mark])
                while rows := found.fetchmany(_BATCH_ROWS):
                    yield index, rows


def fetch_rows(database: Database, key: int, folder: Path, thread_id: str, cursor: Cursor | None) -> Marks:
    """Add the rows that the folder's file lacks. It must hold none but the database's."""
    with closing(sqlite3.connect(folder / CHECKPOINTS_FILE)) as file:
        for table in TABLES:
            file.execute(table.in_sqlite)
        for table, mark in zip(TABLES, file.execute(LAST_ROWS_QUERY).fetchone(), strict=True):
            while rows := _page(database, key, table, mark):
                # A task that paused again replaced its earlier row there, and so it does here.
                file.executemany(
                    f"INSERT OR REPLACE INTO {table.name} (thread_id, rowid, {table.names}) "
                    f"VALUES (?, ?{', ?' * len(table.columns)})",
                    [(thread_id, *row) for row in rows],
                )
                mark = rows[-1][0]
        hold_last_write(file, cursor)
        file.commit()
        return list(file.execute(LAST_ROWS_QUERY).fetchone())


def _page(database: Database, key: int, table: _Table, after: int) -> list[Any]:
    query = (
        f"SELECT row_id, {table.names} FROM deephost_{table.name} "
        "WHERE runtime = %s AND row_id > %s ORDER BY row_id LIMIT %s"
    )
    with database.connection() as connection:
        return connection.execute(query, [key, after, _BATCH_ROWS], binary=True).fetchall()


def copy_rows(
    connection: Connection, source: int, target: int, cursor: Cursor | None, *, beyond: bool
) -> None:
    for table, mark in zip(TABLES, marks_of(cursor), strict=True):
        connection.execute(
            f"INSERT INTO deephost_{table.name} (runtime, row_id, {table.names}) "
            f"SELECT %s, row_id, {table.names} FROM deephost_{table.name} WHERE runtime = %s AND row_id <= %s",
            [target, source, _ALL_ROWS if beyond else mark],
        )


def cut_rows(connection: Connection, key: int, cursor: Cursor | None) -> None:
    for table, mark in zip(TABLES, marks_of(cursor), strict=True):
        connection.execute(
            f"DELETE FROM deephost_{table.name} WHERE runtime = %s AND row_id > %s", [key, mark]
        )
