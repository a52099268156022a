"""`summary.json`: what a listing shows of the journal. It is a cache, remade if it is missing or stale."""

import os
from contextlib import suppress
from pathlib import Path
from typing import Any

from pydantic_core import from_json, to_json

from deephost.store.folder.journal_file import JOURNAL_FILE
from deephost.store.transcripts import Summary

_SUMMARY_FILE = "summary.json"

Stamp = tuple[int, int]


def journal_stamp(folder: str | Path) -> Stamp:
    """Return a value that changes whenever the journal does."""
    status = os.stat(f"{folder}/{JOURNAL_FILE}")
    return status.st_size, status.st_mtime_ns


def write_summary(folder: Path, summary: Summary, stamp: Stamp) -> None:
    data = to_json({"journal": stamp, "summary": summary}, exclude_none=True)
    with suppress(OSError):
        # In place: on ext4, emptying or replacing a file forces it to disk, which a turn would wait for.
        descriptor = os.open(folder / _SUMMARY_FILE, os.O_WRONLY | os.O_CREAT, 0o600)
        try:
            os.ftruncate(descriptor, os.write(descriptor, data))
        finally:
            os.close(descriptor)


def read_summary(folder: str) -> dict[str, Any] | None:
    """Read the cached summary, or None if it is stale. It stays plain JSON, as a listing reads thousands."""
    try:
        cached = read_json(f"{folder}/{_SUMMARY_FILE}")
        summary: dict[str, Any] = cached["summary"]
        is_fresh = tuple(cached["journal"]) == journal_stamp(folder) and isinstance(
            summary["last_used_at"], float
        )
    except (OSError, ValueError, LookupError, TypeError):
        return None
    return summary if is_fresh else None


def read_json(path: str) -> Any:
    with open(path, "rb", buffering=0) as file:
        return from_json(file.read())
