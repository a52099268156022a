"""File locks, atomic writes and syncing to disk.

Locks are the kernel's (`flock`), so a process that dies leaves none behind.
"""

import fcntl
import os
import secrets
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import IO

Lockable = IO[bytes] | int

_POLL_SECONDS = 0.01


def lock(file: Lockable, timeout: float | None = None) -> None:
    """Take an exclusive lock that lasts until the file is closed. Raises `TimeoutError` after `timeout`."""
    if timeout is None:
        fcntl.flock(file, fcntl.LOCK_EX)
    elif not try_lock(file, timeout):
        raise TimeoutError("another process holds the lock")


def try_lock(file: Lockable, timeout: float = 0, *, shared: bool = False) -> bool:
    """Take a lock that lasts until the file is closed. Returns False if it is not free within `timeout`."""
    kind = fcntl.LOCK_SH if shared else fcntl.LOCK_EX
    deadline = time.monotonic() + timeout
    while True:
        try:
            fcntl.flock(file, kind | fcntl.LOCK_NB)
        except BlockingIOError:
            if time.monotonic() >= deadline:
                return False
            time.sleep(_POLL_SECONDS)
        else:
            return True


@contextmanager
def hold_lock(path: str | Path, timeout: float | None = None, *, dir_fd: int | None = None) -> Iterator[None]:
    """Lock an existing file or folder for the length of a block. Raises `TimeoutError` after `timeout`."""
    descriptor = os.open(path, os.O_RDONLY, dir_fd=dir_fd)
    try:
        lock(descriptor, timeout)
        yield
    finally:
        # Closing is not enough: a child that was forked meanwhile would keep the lock.
        fcntl.flock(descriptor, fcntl.LOCK_UN)
        os.close(descriptor)


@contextmanager
def atomic_write(path: Path, *, mode: int | None = None, sync: bool = True) -> Iterator[IO[bytes]]:
    """Yield a new file that replaces `path` if the block succeeds. Readers never see it half written.

    With `sync`, its content is on disk before the rename. `mode` sets its permissions.
    """
    draft = path.with_name(f"tmp-{secrets.token_hex(8)}")
    try:
        with open(draft, "xb", opener=partial(os.open, mode=0o666 if mode is None else 0o600)) as file:
            if mode is not None:
                os.fchmod(file.fileno(), mode)
            yield file
            if sync:
                file.flush()
                os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def replace_file(path: Path, data: bytes, *, sync: bool = True) -> None:
    """Write a file atomically. With `sync`, the new file survives a power cut."""
    with atomic_write(path, sync=sync) as file:
        file.write(data)
    if sync:
        sync_paths(path.parent)


def sync_paths(*paths: Path) -> None:
    """Flush files or folders to disk."""
    for path in paths:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
