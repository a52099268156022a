"""Locks, and writes that outlast a power cut."""

import fcntl
import os
import secrets
import time
from pathlib import Path
from typing import IO


def sync_paths(*paths: Path) -> None:
    for path in paths:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def replace_file(path: Path, data: bytes) -> None:
    """Readers see the old file or the new one, whole."""
    draft = path.with_name(f"tmp-{secrets.token_hex(8)}")
    try:
        draft.write_bytes(data)
        sync_paths(draft)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
    sync_paths(path.parent)


def try_lock(file: IO[bytes], kind: int, seconds: float = 0) -> bool:
    """The kernel holds the lock for this process, so a dead one leaves none behind."""
    deadline = time.monotonic() + seconds
    while True:
        try:
            fcntl.flock(file, kind | fcntl.LOCK_NB)
        except BlockingIOError:
            if time.monotonic() >= deadline:
                return False
            time.sleep(0.01)
        else:
            return True
