"""Record when agents could write where, and which files the user trusts, in the user's state folder.

The kernel stamps a file with the time of its last change (ctime), which no sandboxed program can set. A file
whose stamp falls within a period of an agent that could write it counts as that agent's work.
"""

import errno
import os
import sqlite3
import sys
import time
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from deephost.resolve.protection.rules import Protection

STATE_VARIABLE = "XDG_STATE_HOME"
FILE_NAME = "trust.sqlite"
SECOND = 10**9
_CLOCK_REALTIME_COARSE = 5
_PLACES_CHECKED = 20
_TABLES = """
PRAGMA synchronous = OFF;
CREATE TABLE IF NOT EXISTS scopes (id INTEGER PRIMARY KEY AUTOINCREMENT, protection TEXT);
CREATE TABLE IF NOT EXISTS places (path BLOB, scope INTEGER, PRIMARY KEY (path, scope));
CREATE TABLE IF NOT EXISTS periods (
    id INTEGER PRIMARY KEY AUTOINCREMENT, scope INTEGER, began INTEGER, ended INTEGER, swept INTEGER
);
CREATE INDEX IF NOT EXISTS periods_of_scope ON periods (scope, ended);
CREATE INDEX IF NOT EXISTS unswept_periods ON periods (scope) WHERE NOT swept;
CREATE TABLE IF NOT EXISTS trusted (path BLOB PRIMARY KEY, digest TEXT, since INTEGER);
"""


def state_folder() -> Path:
    """Return deephost's state folder. It comes from the caller's own variables, so no config can move it."""
    state = os.environ.get(STATE_VARIABLE, "")
    return Path(state if os.path.isabs(state) else os.path.expanduser("~/.local/state"), "deephost")


def file_clock() -> int:
    """Return the earliest ctime that a file changed from now on can get.

    On Linux it lags a few milliseconds.
    """
    return time.clock_gettime_ns(_CLOCK_REALTIME_COARSE) if sys.platform == "linux" else time.time_ns()


@dataclass(frozen=True)
class Period:
    """A time during which an agent could write, in nanoseconds."""

    began: int
    ended: int
    protection: Protection

    def could_have_changed(self, path: str, stamp: int) -> bool:
        # Some file systems round stamps down to a second or two.
        rounding = 0 if stamp % SECOND else 2 * SECOND
        return self.began - rounding <= stamp <= self.ended and not self.protection.spares(path)


class ActivityLog:
    """The SQLite log of agents' write periods and of trusted files.

    If the folder cannot be used, `fault` says why, and the log is kept in memory.
    """

    def __init__(self, folder: Path | None) -> None:
        self.fault: str | None = None
        try:
            if folder:
                folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._database = _connect(folder / FILE_NAME if folder else ":memory:")
        except (OSError, sqlite3.Error) as error:
            self.fault = getattr(error, "strerror", None) or str(error)
            self._database = _connect(":memory:")

    def close(self) -> None:
        self._database.close()

    def add_scope(self, protection: Protection) -> int:
        """Record what an agent can write to, and return the id for its periods."""
        query = "SELECT scope FROM places JOIN scopes ON id = scope WHERE path = ? AND protection = ?"
        same = self._database.execute(query, [os.fsencode(protection.places[0]), protection.to_json()])
        for (scope,) in same.fetchall():
            return int(scope)
        self._forget_removed_places()
        with self._database as database:
            row = database.execute("INSERT INTO scopes (protection) VALUES (?)", [protection.to_json()])
            places = [(os.fsencode(place), row.lastrowid) for place in protection.places]
            database.executemany("INSERT OR IGNORE INTO places VALUES (?, ?)", places)
        return row.lastrowid or 0

    def begin_period(self, scope: int, until: int, *, needs_sweep: bool) -> int:
        with self._database as database:
            row = database.execute(
                "INSERT INTO periods (scope, began, ended, swept) VALUES (?, ?, ?, ?)",
                [scope, file_clock(), until, not needs_sweep],
            )
        return row.lastrowid or 0

    def end_period(self, period: int, at: int, *, swept: bool) -> None:
        """Set a period's end. `at` may lie ahead, so that the period of a killed host ends by itself."""
        with self._database as database:
            database.execute("UPDATE periods SET ended = ?, swept = ? WHERE id = ?", [at, swept, period])

    def unswept(self, place: str) -> dict[int, Period]:
        """Return, by id, the periods in `place` that are still running or whose host was killed."""
        rows = self._database.execute(
            "SELECT periods.id, began, ended, protection FROM places JOIN periods USING (scope)"
            " JOIN scopes ON scopes.id = scope WHERE path = ? AND NOT swept",
            [os.fsencode(place)],
        )
        return {id: Period(began, ended, _protection(text)) for id, began, ended, text in rows}

    def periods(self, path: Path, after: int, before: int | None = None) -> Iterator[Period]:
        """Yield the periods in this time range of agents that could write `path` or a parent folder."""
        for place in (path, *path.parents):
            rows = self._database.execute(
                "SELECT began, ended, protection FROM places JOIN periods USING (scope)"
                " JOIN scopes ON scopes.id = scope WHERE path = ? AND ended >= ? AND began <= ?",
                [os.fsencode(place), after, before or sys.maxsize],
            )
            yield from (Period(began, ended, _protection(text)) for began, ended, text in rows.fetchall())

    def written_by_agent(self, path: Path) -> bool:
        """Whether an agent made the last change to this file or symlink."""
        try:
            stamp = os.lstat(path).st_ctime_ns
        except OSError:
            return False
        periods = self.periods(path, stamp, stamp + 2 * SECOND)
        return any(period.could_have_changed(str(path), stamp) for period in periods)

    def trusted(self, path: Path) -> tuple[str | None, int]:
        """Return the digest with which a path was last trusted, and when."""
        query = "SELECT digest, since FROM trusted WHERE path = ?"
        return self._database.execute(query, [os.fsencode(path)]).fetchone() or (None, 0)

    def trust(self, path: Path, digest: str, since: int) -> None:
        with self._database as database:
            database.execute("REPLACE INTO trusted VALUES (?, ?, ?)", [os.fsencode(path), digest, since])

    def _forget_removed_places(self) -> None:
        """Prune a few folders that no longer exist, enough to keep up with batches' temporary workspaces."""
        query = "SELECT path, scope FROM places ORDER BY random() LIMIT ?"
        with self._database as database:
            for path, scope in database.execute(query, [_PLACES_CHECKED]).fetchall():
                if os.path.lexists(path):
                    continue
                database.execute("DELETE FROM places WHERE path = ? AND scope = ?", [path, scope])
                if not database.execute("SELECT 1 FROM places WHERE scope = ?", [scope]).fetchone():
                    database.execute("DELETE FROM periods WHERE scope = ?", [scope])
                    database.execute("DELETE FROM scopes WHERE id = ?", [scope])


def _connect(file: Path | str) -> sqlite3.Connection:
    database = sqlite3.connect(file, timeout=30, check_same_thread=False)
    database.executescript(_TABLES)
    if file != ":memory:" and not (os.access(file, os.W_OK) and os.access(os.path.dirname(file), os.W_OK)):
        database.close()
        raise PermissionError(errno.EACCES, "it is read-only")
    return database


_protection = lru_cache(maxsize=64)(Protection.from_json)
