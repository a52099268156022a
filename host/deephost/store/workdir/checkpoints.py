"""Verify, copy and truncate the rows of `checkpoints.sqlite`.

A host writes it, through LangGraph's saver. New rows get ever higher ids, so the last row id of each table
marks a moment in the conversation. A cursor is those ids, joined by a comma.
"""

import sqlite3
import sys
from collections.abc import Iterable
from contextlib import closing
from pathlib import Path

from deephost.store.errors import unreadable
from deephost.system.files import sync_paths
from deephost.types.stored import Cursor

CHECKPOINTS_FILE = "checkpoints.sqlite"
_TABLES = ("checkpoints", "writes")
_FEW_PAGES = 512
ALL_ROWS: Cursor = f"{sys.maxsize},{sys.maxsize}"
LAST_ROWS_QUERY = "SELECT " + ", ".join(f"(SELECT coalesce(max(rowid), 0) FROM {table})" for table in _TABLES)


def cursor_at(last_rows: Iterable[int]) -> Cursor | None:
    marks = list(last_rows)
    return ",".join(map(str, marks)) if any(marks) else None


def verify_checkpoints(folder: Path, cursor: Cursor, *, quickly: bool = False) -> None:
    """Raise `state_unreadable` unless the file is intact and reaches `cursor`.

    `quickly` skips the integrity check of a large file. SQLite still refuses a damaged page later.
    """
    verdict = "ok"
    try:
        with closing(sqlite3.connect(read_only(folder), uri=True)) as connection:
            if not quickly or connection.execute("PRAGMA page_count").fetchone()[0] <= _FEW_PAGES:
                (verdict,) = connection.execute("PRAGMA quick_check(1)").fetchone()
            stored = connection.execute(LAST_ROWS_QUERY).fetchone()
        is_behind = any(has < needs for has, needs in zip(stored, marks_of(cursor), strict=True))
    except (sqlite3.Error, ValueError) as error:
        raise unreadable(folder, f"{CHECKPOINTS_FILE}: {error}") from None
    if verdict != "ok":
        raise unreadable(folder, f"{CHECKPOINTS_FILE} is damaged ({' '.join(verdict.split())})")
    if is_behind:
        raise unreadable(folder, f"{CHECKPOINTS_FILE} lacks turns that were recorded")


def copy_checkpoints(
    source: Path, target: Path, thread_id: str, cursor: Cursor | None, *, beyond: bool
) -> None:
    """Copy the rows up to `cursor`, or with `beyond` all, as they are at one instant. They keep their ids."""
    if cursor:
        verify_checkpoints(source, cursor)
    elif not (beyond and (source / CHECKPOINTS_FILE).exists()):
        return
    with closing(sqlite3.connect((target / CHECKPOINTS_FILE).as_uri(), uri=True)) as connection:
        copy_rows(connection, read_only(source), thread_id, None, ALL_ROWS if beyond else cursor, cursor)


def copy_rows(
    connection: sqlite3.Connection,
    source_uri: str,
    thread_id: str,
    after: Cursor | None,
    up_to: Cursor | None,
    cursor: Cursor | None = None,
) -> None:
    """Copy the rows between two cursors into `connection`, in one transaction. It then reaches `cursor`."""
    connection.execute("ATTACH ? AS source", [source_uri])
    connection.execute("BEGIN")
    present = dict(_tables(connection, "main", None))
    starts = dict(_tables(connection, "source", after))
    for table, end in _tables(connection, "source", up_to):
        if table not in present:
            query = "SELECT sql FROM source.sqlite_master WHERE name = ?"
            connection.execute(connection.execute(query, [table]).fetchone()[0])
        described = connection.execute(f"PRAGMA source.table_info({table})").fetchall()
        columns = ", ".join(
            f'"{row[1]}"' for row in described if row[1].isidentifier() and row[1] != "thread_id"
        )
        # A task that paused again replaced its earlier row there, and so it does here.
        connection.execute(
            f"INSERT OR REPLACE INTO main.{table} (rowid, thread_id, {columns}) "
            f"SELECT rowid, ?, {columns} FROM source.{table} WHERE rowid > ? AND rowid <= ? AND thread_id != ''",
            [thread_id, starts[table], end],
        )
    hold_last_write(connection, cursor)
    connection.commit()
    connection.execute("DETACH source")


def cut_checkpoints(folder: Path, cursor: Cursor | None) -> None:
    """Delete the rows past `cursor`. With nothing left of the undone turns, no branch can mix with them."""
    path = folder / CHECKPOINTS_FILE
    if not path.exists():
        return
    with closing(sqlite3.connect(path)) as connection:
        for table, mark in _tables(connection, "main", cursor):
            connection.execute(f"DELETE FROM {table} WHERE rowid > ?", [mark])
        hold_last_write(connection, cursor)
        connection.commit()
    sync_paths(path)


def hold_last_write(connection: sqlite3.Connection, cursor: Cursor | None) -> None:
    """Reserve the cursor's last row id with an empty row, as a task that pauses again replaces its earlier row."""
    mark = marks_of(cursor)[-1]
    if mark:
        connection.execute(
            "INSERT OR IGNORE INTO main.writes (rowid, thread_id, checkpoint_id, task_id, idx, channel) "
            "VALUES (:mark, '', '', '', :mark, '')",
            {"mark": mark},
        )


def _tables(connection: sqlite3.Connection, schema: str, cursor: Cursor | None) -> list[tuple[str, int]]:
    """List the tables that exist, each with its row id in `cursor`. A host that died starting may have made
    none.
    """
    present = {name for (name,) in connection.execute(f"SELECT name FROM {schema}.sqlite_master")}
    return [(table, mark) for table, mark in zip(_TABLES, marks_of(cursor), strict=True) if table in present]


def marks_of(cursor: Cursor | None) -> list[int]:
    """Split a cursor into one row id for each table."""
    return [int(mark) for mark in cursor.split(",")] if cursor else [0] * len(_TABLES)


def read_only(folder: Path) -> str:
    """Return a URI for reading the file. Opening a closed database the usual way would add files to the folder."""
    is_open = (folder / f"{CHECKPOINTS_FILE}-wal").exists()
    return (folder / CHECKPOINTS_FILE).as_uri() + ("?mode=ro" if is_open else "?mode=ro&immutable=1")
