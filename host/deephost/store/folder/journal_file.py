"""`turns.jsonl`: the journal, one JSON object a line. And `snapshot`, a cache of what its lines add up to."""

import os
import zlib
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial
from itertools import islice
from pathlib import Path

from pydantic import ValidationError
from pydantic_core import from_json, to_json

from deephost.store.journal import Journal, Line, Snapshot, decode_line, encode_line
from deephost.store.workdir.runtime_folder import RuntimeFolder

JOURNAL_FILE = "turns.jsonl"
_SNAPSHOT_FILE = "snapshot"
_LINES_WORTH_A_SNAPSHOT = 100


class JournalFile:
    """Reads and appends to a journal file, and keeps its `Journal` up to date."""

    def __init__(self) -> None:
        self.journal = Journal()
        self._size = 0
        self._line_count = 0
        self._checksum = 0
        self._snapshot_line_count = 0

    def skip_to_snapshot(self, folder: Path) -> None:
        """Start from the snapshot, if it and the lines that it covers are intact. Call this before reading."""
        try:
            with (folder / _SNAPSHOT_FILE).open("rb") as file:
                of_all = int(file.readline(100))
                extent, fields, *messages = body = file.readlines()
            size, line_count = map(int, extent.split())
            checksum = _checksum_of(_start_of(folder / JOURNAL_FILE, size))
            if _checksum_of(body, checksum) != of_all:
                return
            snapshot = Snapshot(**from_json(fields))
        except (OSError, ValueError):
            return
        self.journal = Journal.from_snapshot(snapshot, messages, partial(_first_lines, folder, line_count))
        self._size = size
        self._checksum = checksum
        self._line_count = self._snapshot_line_count = line_count

    def renew_snapshot(self, folder: Path) -> None:
        """Write a snapshot if enough lines were added. It is not synced, as its checksum reveals a torn write."""
        is_due = self._line_count - self._snapshot_line_count >= _LINES_WORTH_A_SNAPSHOT
        snapshot = self.journal.snapshot() if is_due else None
        if snapshot:
            fields = snapshot.model_dump_json(exclude={"history"}, exclude_defaults=True).encode()
            messages = (to_json(message, inf_nan_mode="null") for message in snapshot.history)
            body = b"\n".join([b"%d %d" % (self._size, self._line_count), fields, *messages])
            (folder / _SNAPSHOT_FILE).write_bytes(b"%d\n%b" % (zlib.crc32(body, self._checksum), body))

    def read_new_lines(self, folder: Path) -> list[Line]:
        """Apply the lines that are new since the last call. Raises `ValueError` if the file is damaged."""
        lines = []
        with (folder / JOURNAL_FILE).open("rb") as file:
            file.seek(self._size)
            for data in file:
                if not data.endswith(b"\n") and data.startswith(b"{"):
                    break  # A write that was cut short, and so never acknowledged.
                where = f"line {self._line_count + 1} of {JOURNAL_FILE}"
                try:
                    line = decode_line(data)
                except ValidationError:
                    raise ValueError(f"{where} is not a turn") from None
                if not self.journal.can_follow(line):
                    raise ValueError(f"lines are missing before {where}")
                self._apply(line, data)
                lines.append(line)
        return lines

    def append(self, folder: Path, line: Line, *, sync: bool) -> None:
        """Write all of the line or, raising `OSError`, none of it."""
        data = encode_line(line) + b"\n"
        try:
            with (folder / JOURNAL_FILE).open("r+b") as file:
                file.seek(self._size)
                file.write(data)
                file.truncate()
                if sync:
                    os.fsync(file.fileno())
        except OSError:
            with suppress(OSError):
                os.truncate(folder / JOURNAL_FILE, self._size)
            raise
        self._apply(line, data)

    def _apply(self, line: Line, data: bytes) -> None:
        self.journal.apply(line)
        self._size += len(data)
        self._checksum = zlib.crc32(data, self._checksum)
        self._line_count += 1


def _start_of(path: Path, size: int) -> Iterator[bytes]:
    with path.open("rb") as file:
        while piece := file.read(min(size - file.tell(), 1 << 16)):
            yield piece


def _checksum_of(pieces: Iterable[bytes], checksum: int = 0) -> int:
    for piece in pieces:
        checksum = zlib.crc32(piece, checksum)
    return checksum


def _first_lines(folder: Path, count: int) -> Iterator[Line]:
    with RuntimeFolder(folder).reading(), (folder / JOURNAL_FILE).open("rb") as file:
        yield from map(decode_line, islice(file, count))
