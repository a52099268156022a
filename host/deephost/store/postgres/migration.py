"""Copy the runtimes of a folder store into Postgres. The folder is left as it is."""

import sqlite3
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

from deephost.postgres.connection import Connection
from deephost.postgres.database import Database
from deephost.postgres.imports import note_import, require_imports, was_imported
from deephost.store.errors import describe_left_behind, storage_errors
from deephost.store.folder.journal_file import JournalFile
from deephost.store.postgres import checkpoints, files, rows, tables
from deephost.store.postgres.push import Pusher
from deephost.store.postgres.scanner import Scanner, areas_in
from deephost.store.record import FORMAT_VERSION, RUNTIME_ID
from deephost.store.workdir.checkpoints import marks_of, verify_checkpoints
from deephost.store.workdir.runtime_folder import RuntimeFolder
from deephost.types.errors import error_for
from deephost_config.errors import FabricError

Outcome = Literal["copied", "present"] | FabricError


def import_runtimes(database: Database, artifacts: Path) -> Iterator[tuple[str, Outcome, list[str]]]:
    """Copy each runtime atomically, and yield its id, outcome and warnings.

    A repeat brings back no runtime that was removed from the database, unless it has gone on in the folder.
    """
    database.require_schema(tables.PART, tables.VERSIONS)
    require_imports(database)
    with storage_errors(f"{artifacts} cannot be read"):
        paths = sorted(path for path in artifacts.iterdir() if RUNTIME_ID.fullmatch(path.name))
    for folder in map(RuntimeFolder, paths):
        left_behind: dict[str, str] = {}
        outcome: Outcome
        try:
            folder.read_record()  # Before a lock file is added to what may be no runtime.
            with storage_errors(f"{folder.path} cannot be read", sqlite3.Error), folder.lock():
                outcome = _import(database, folder, left_behind)
        except FabricError as error:
            outcome = error
        yield folder.runtime_id, outcome, [describe_left_behind(left_behind)] if left_behind else []


def _import(database: Database, folder: RuntimeFolder, left_behind: dict[str, str]) -> Outcome:
    record = folder.read_record().model_copy(update={"format_version": FORMAT_VERSION})
    file = JournalFile()
    with folder.reading():
        lines = file.read_new_lines(folder.path)
    identity = ["runtime", folder.runtime_id, record.thread_id, len(lines)]
    with database.connection() as connection:
        if was_imported(connection, identity):
            return "present"
        if _is_present(connection, folder.runtime_id, record.thread_id, list(map(rows.text_of, lines))):
            note_import(connection, identity)
            return "present"
    if file.journal.settled_cursor:
        verify_checkpoints(folder.path, file.journal.settled_cursor)

    def copy() -> None:
        pusher = Pusher(database, folder.path, Scanner(folder.path))
        changes = pusher.send_contents(areas_in(folder.path))
        with database.transaction() as connection:
            key = rows.insert_runtime(connection, folder.runtime_id, record, lines).key
            checkpoints.send_rows(connection, key, folder.path, marks_of(None))
            files.put_files(connection, key, 0, changes.files)
            note_import(connection, identity)
        left_behind.update(changes.left_behind)

    database.retry_on_conflict(copy)
    return "copied"


def _is_present(connection: Connection, runtime_id: str, thread_id: str, texts: list[str]) -> bool:
    """Whether the database has this runtime with all its lines. Raises if it has a conflicting one."""
    query = f"SELECT {rows.COLUMNS} FROM deephost_runtimes WHERE runtime_id = %s"
    found = connection.execute(query, [runtime_id]).fetchone()
    if found is None:
        return False
    row = rows.Row(*found)
    stored = rows.read_lines(connection, row.key)
    if row.read_record().thread_id != thread_id:
        cause = "has another runtime of that name"
    elif stored[: len(texts)] == texts:
        return True
    elif texts[: len(stored)] == stored:
        cause = "has an earlier copy of it, which lacks the folder's last turns"
    else:
        message = (
            "It has gone on both in the folder and in the database, and each has turns that the other lacks."
        )
        raise error_for("config_invalid", f"{message} Fork the database's before you remove and replace it.")
    raise error_for("config_invalid", f"The database {cause}. To replace that, remove it with: deephost rm")
