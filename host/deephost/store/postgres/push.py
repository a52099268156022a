"""Find the files of a working copy that the database lacks, and send their bytes."""

import hashlib
import stat
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from deephost.postgres.database import Database
from deephost.store.postgres.files import BATCH_BYTES, PIECE_BYTES, File, Piece, put_contents
from deephost.store.postgres.scanner import Scanner, area_of
from deephost.workspace import files
from deephost.workspace.files import CHANGED_NS, MODE, MODIFIED_NS, Stamp

_CLOCK_TICK_NS = 20_000_000
"""A file that changed this recently can change again and keep its stamp."""
_MAX_BATCH_PIECES = 2000


@dataclass
class Changes:
    """How a working copy's files differ from the stored ones."""

    files: dict[str, File | None] = field(default_factory=dict)
    """None for one that is gone."""
    stamps: dict[str, Stamp | None] = field(default_factory=dict)
    left_behind: dict[str, str] = field(default_factory=dict)


class Pusher:
    """Compares a working copy with what is stored, and uploads new contents."""

    def __init__(self, database: Database, folder: Path, scanner: Scanner) -> None:
        self._database = database
        self._root = str(folder)
        self._scanner = scanner
        self._stored = defaultdict[str, dict[str, File | None]](dict)
        """By area. None if a write that failed may have changed it."""
        self._stamps: dict[str, Stamp | None] = {}
        self._contents: dict[bytes, bytes] = {}
        self._waiting_bytes = 0

    def send_contents(self, areas: Iterable[str]) -> Changes:
        """Upload the changed files' bytes. The files count as unsent until `mark_stored` is called."""
        changes = Changes()
        self._contents = {}
        self._waiting_bytes = 0
        for area in areas:
            self._compare(area, changes)
        self._flush()
        for path in changes.files:
            self._stored[area_of(path)][path] = self._stamps[path] = None
        return changes

    def mark_stored(self, stored: Mapping[str, File | None], stamps: Mapping[str, Stamp | None]) -> None:
        self._stamps.update(stamps)
        for path, file in stored.items():
            if file:
                self._stored[area_of(path)][path] = file
            else:
                del self._stored[area_of(path)][path], self._stamps[path]

    def stored_in(self, area: str) -> list[str]:
        return list(self._stored[area])

    def _compare(self, area: str, changes: Changes) -> None:
        stored = self._stored[area]
        settled_before = time.time_ns() - _CLOCK_TICK_NS
        found, left_behind = self._scanner.scan(area, stored)
        for path, stamp in list(found.items()):
            if stamp == self._stamps.get(path):
                continue
            try:
                file = self._read(path, stamp)
            except files.GONE:
                del found[path]
            except OSError as error:
                left_behind[path] = files.reason_of(error)
            else:
                changes.stamps[path] = stamp if stamp[CHANGED_NS] < settled_before else None
                if file != stored.get(path):
                    changes.files[path] = file
        # What cannot be looked at keeps the last version that could.
        unseen = tuple(f"{path}/" for path in left_behind)
        gone = (path for path in stored.keys() - found.keys() if not f"{path}/".startswith(unseen))
        changes.files.update(dict.fromkeys(gone))
        changes.left_behind.update(left_behind)

    def _read(self, path: str, stamp: Stamp) -> File:
        known = self._stored[area_of(path)].get(path)
        pieces = []
        for data in self._pieces_of(path, stamp[MODE]):
            piece = Piece(len(data), hashlib.sha256(data).digest())
            pieces.append(piece)
            if not (known and piece in known.pieces):
                self._contents[piece.digest] = data
                self._waiting_bytes += piece.size
            if self._waiting_bytes >= BATCH_BYTES or len(self._contents) >= _MAX_BATCH_PIECES:
                self._flush()
        return File(stamp[MODE], stamp[MODIFIED_NS] if stat.S_ISREG(stamp[MODE]) else 0, tuple(pieces))

    def _pieces_of(self, path: str, mode: int) -> Iterator[bytes]:
        if stat.S_ISLNK(mode):
            yield files.read(self._root, path, mode)
        elif stat.S_ISREG(mode):
            with files.open_file(self._root, path) as (file, size):
                # No further than its size, as a running command may write to it without end.
                while data := file.read(min(PIECE_BYTES, size - file.tell())):
                    yield data

    def _flush(self) -> None:
        if self._contents:
            with self._database.connection() as connection:
                put_contents(connection, self._contents)
        self._contents = {}
        self._waiting_bytes = 0
