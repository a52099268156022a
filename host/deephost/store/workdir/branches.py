"""The checkpoints of undone turns, kept so that their branch can come back.

LangGraph reads a thread as one line of checkpoints, so `checkpoints.sqlite` holds only the current branch.
Before a rewind, each turn that leaves gets a copy of its rows in its own folder. They keep their row ids, so
the journal's cursors hold again once the rows are back.
"""

import sqlite3
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

from deephost.store.errors import unreadable
from deephost.store.journal import Entry, Route
from deephost.store.workdir.checkpoints import (
    ALL_ROWS,
    CHECKPOINTS_FILE,
    copy_rows,
    cut_checkpoints,
    read_only,
    verify_checkpoints,
)
from deephost.system.files import replace_file, sync_paths
from deephost.types.errors import error_for
from deephost.types.layout import TURNS_FOLDER, turn_path
from deephost.types.stored import Cursor


def saved_path(entry: Entry) -> str:
    """Where a turn's rows are saved, relative to the runtime's folder."""
    suffix = f"-{entry.revision}" if entry.revision else ""
    return f"{turn_path(entry.number)}/checkpoints{suffix}.sqlite"


def prepare_switch(folder: Path, route: Route) -> list[str]:
    """Check that a rewind can be carried out, and save the rows that it will remove. Returns the saved paths.

    The last shared turn is saved too, as it may get a new revision while the old branch is away.
    """
    require_saved(folder, route)
    current = [*route.shared, *route.leaving]
    if current and current[-1].cursor:
        verify_checkpoints(folder, current[-1].cursor)  # It goes back to rows that no start has checked.
    spans = list(_spans(current, None))[max(len(route.shared) - 1, 0) :]
    for entry, after, up_to in spans:
        with closing(sqlite3.connect(":memory:", uri=True)) as connection:
            connection.execute("PRAGMA user_version = 1")  # An empty database cannot be serialized.
            if (folder / CHECKPOINTS_FILE).exists():
                copy_rows(connection, read_only(folder), "saved", after, up_to)
            path = folder / saved_path(entry)
            path.parent.mkdir(parents=True, exist_ok=True)
            replace_file(path, connection.serialize())
    if spans:
        sync_paths(folder / TURNS_FOLDER, folder)
    return [saved_path(entry) for entry, _, _ in spans]


def require_saved(folder: Path, route: Route) -> None:
    """Raise unless the rows of every turn that comes back are there, and whole."""
    for entry in route.entering:
        path = folder / saved_path(entry)
        if not path.exists():
            message = (
                f"Turn {entry.number} cannot be brought back, as its checkpoints are gone. "
                "deephost 0.2.0 deleted those of the turns that it undid."
            )
            raise error_for("config_invalid", message, turn=entry.number)
        try:
            with closing(sqlite3.connect(_uri(path), uri=True)) as connection:
                (verdict,) = connection.execute("PRAGMA quick_check(1)").fetchone()
                (version,) = connection.execute("PRAGMA user_version").fetchone()
        except sqlite3.Error as error:
            raise unreadable(folder, f"{saved_path(entry)}: {error}") from None
        if (verdict, version) != ("ok", 1):
            raise unreadable(folder, f"{saved_path(entry)} is damaged")


def switch_branch(folder: Path, route: Route, thread_id: str) -> None:
    """Make `checkpoints.sqlite` hold the route's new branch. This can be repeated after a crash."""
    cut_checkpoints(folder, route.shared_cursor)
    add_saved(folder, folder, route, thread_id)


def add_saved(source: Path, target: Path, route: Route, thread_id: str) -> None:
    """Add the saved rows of the turns that come back to the `checkpoints.sqlite` in `target`."""
    for entry, after, up_to in _spans(route.entering, route.shared_cursor):
        with closing(sqlite3.connect((target / CHECKPOINTS_FILE).as_uri(), uri=True)) as connection:
            copy_rows(connection, _uri(source / saved_path(entry)), thread_id, after, up_to, entry.cursor)


def _spans(
    entries: list[Entry], start: Cursor | None
) -> Iterator[tuple[Entry, Cursor | None, Cursor | None]]:
    """Each turn with the cursors that its rows lie between.

    The last has all later rows too: a host that died could not tell how far its turn had come.
    """
    for entry in entries:
        yield entry, start, ALL_ROWS if entry is entries[-1] else entry.cursor
        start = entry.cursor


def _uri(path: Path) -> str:
    return f"{path.as_uri()}?mode=ro&immutable=1"
