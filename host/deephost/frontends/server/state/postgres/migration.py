"""Copies a stopped server's threads, runs and records from its folder into the database."""

import json
import sqlite3
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

from deephost.frontends.server.settings import Limits
from deephost.frontends.server.state.postgres.placement import NOBODY
from deephost.frontends.server.state.postgres.schema import require_tables
from deephost.frontends.server.state.postgres.tables import PostgresTables
from deephost.frontends.server.state.records import Run, RunInput, Thread
from deephost.frontends.server.state.sqlite import FILE_NAME, open_file
from deephost.postgres.connection import Connection
from deephost.postgres.database import Database
from deephost.postgres.imports import note_import, require_imports

_RUNS = """SELECT record, what FROM runs LEFT JOIN queue USING (number) WHERE runs.thread_id = ?
    ORDER BY number"""


class Copied(NamedTuple):
    threads: int = 0
    runs: int = 0
    skipped: int = 0
    """Threads that were copied before, or whose ids the database has."""


def copy_server_state(folder: Path, database: Database) -> Copied:
    """Copy a folder's state. Each thread is copied whole and once, so this can be repeated. It blocks.

    Copy the runtimes first, as replicas take up queued runs at once. A folder without a server's state gives
    zeros. Raises `FabricError`, also if a server is using the folder.
    """
    if not (folder / FILE_NAME).is_file():
        return Copied()
    threads = 0
    runs = 0
    skipped = 0
    with closing(open_file(folder)) as source:
        require_tables(database)
        require_imports(database)
        _copy_owned_records(source, database)
        for (record,) in source.execute("SELECT record FROM threads"):
            thread = Thread.model_validate_json(record)
            with database.transaction() as connection:
                tables = PostgresTables(connection, Limits(), NOBODY)
                if not _note_thread(connection, thread, tables.thread(thread.thread_id)):
                    skipped += 1
                    continue
                tables.add_thread(thread)
                for run, what in source.execute(_RUNS, [thread.thread_id]):
                    run_input = RunInput.model_validate_json(what) if what else None
                    tables.insert_run(thread, Run.model_validate_json(run), run_input)
                    runs += 1
            threads += 1
    return Copied(threads, runs, skipped)


def _note_thread(connection: Connection, thread: Thread, stored: Thread | None) -> bool:
    """List a thread as imported, and return whether it has yet to be copied.

    As with its runtime, one that has gone on in the folder may replace one that was removed.
    """
    if stored and (stored.nonce != thread.nonce or stored.updated_at < thread.updated_at):
        return False  # The database has another thread of this id, or an earlier copy.
    is_new = note_import(connection, ["thread", thread.runtime_name, thread.last_turn])
    return is_new and stored is None


def _copy_owned_records(source: sqlite3.Connection, database: Database) -> None:
    """Copy the records of every kind, except those that were copied before or that the database has."""
    cursor = source.execute("SELECT * FROM records")
    names = [column[0] for column in cursor.description]
    with database.transaction() as connection:
        tables = PostgresTables(connection, Limits(), NOBODY)
        for row in cursor:
            columns = dict(zip(names, row, strict=True))
            columns["searchable"] = tables.searchable(json.loads(columns["searchable"]))
            if note_import(connection, [columns[name] for name in ("kind", "owner", "id", "created_at")]):
                tables.insert("records", columns, "ON CONFLICT DO NOTHING")
