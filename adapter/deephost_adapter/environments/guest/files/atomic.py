"""Atomic file writes, with a lock that admits one writer at a time."""

from __future__ import annotations

import errno
import fcntl
import os
import stat
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import BinaryIO

from deephost_adapter.environments.guest.files.text import open_regular

LOCK_SECONDS = 30
# The folder is not writable, or the file is another user's or is mounted by itself.
_CANNOT_REPLACE = (errno.EACCES, errno.EPERM, errno.EINVAL, errno.EROFS, errno.EBUSY)


def write(real: str, data: bytes) -> None:
    """Create or replace the file with exactly these bytes."""
    if not os.path.lexists(real):
        return create(real, data)
    with locked(real) as file:
        return replace(real, file, lambda: [data])


@contextmanager
def locked(real: str) -> Iterator[BinaryIO]:
    """Open a file under an exclusive `flock`, which other processes honour too."""
    deadline = time.monotonic() + LOCK_SECONDS
    while time.monotonic() < deadline:
        with open_regular(real, os.O_RDWR) as file:
            # The writer before us may have put a new file in its place.
            if _lock(file) and os.path.samestat(os.fstat(file.fileno()), os.stat(real)):
                yield file
                return
        time.sleep(0.005)
    raise OSError(errno.EBUSY, "another program keeps it locked")


def _lock(file: BinaryIO) -> bool:
    """Try to lock the file. Returns False only if another writer holds the lock."""
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        # On a file system without locks, `replace` still notices another writer.
        return not isinstance(error, BlockingIOError)
    return True


def replace(real: str, old: BinaryIO, content: Callable[[], Iterable[bytes]]) -> None:
    """Replace the content of the locked file `old`. Its other hard links keep the old content.

    `content` may read from `old`, and may be called twice.
    """
    before = os.fstat(old.fileno())
    try:
        with _staged(real, 0o600) as new:
            new.writelines(content())
            new.flush()
            _copy_attributes(old.fileno(), new.fileno(), before)
            os.fsync(new.fileno())
            _check_unchanged(real, before)
    except OSError as error:
        if error.errno not in _CANNOT_REPLACE:
            raise
        if before.st_nlink > 1:
            raise OSError(
                error.errno,
                f"no new file can take its place ({error.strerror}), and its hard links would change with it",
            ) from None
        _overwrite(old, content())


def create(real: str, data: bytes) -> None:
    """Create a file and its missing folders. On failure, the new folders are removed again."""
    missing = []
    parent = os.path.dirname(real)
    while not os.path.lexists(parent):
        missing.append(parent)
        parent = os.path.dirname(parent)
    try:
        if missing:
            os.makedirs(missing[0], exist_ok=True)
        with _staged(real, 0o666) as new:
            new.write(data)
    except OSError:
        for folder in missing:
            with suppress(OSError):
                os.rmdir(folder)
        raise


@contextmanager
def _staged(real: str, mode: int) -> Iterator[BinaryIO]:
    """Yield a temporary file that is renamed to `real` if the block succeeds."""
    partial = os.path.join(os.path.dirname(real), f".writing-{os.urandom(8).hex()}")
    try:
        with open(os.open(partial, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as file:
            yield file
        os.replace(partial, real)
    except BaseException:
        with suppress(OSError):
            os.unlink(partial)
        raise


def _copy_attributes(old: int, new: int, before: os.stat_result) -> None:
    """Give the new file the old one's owner, mode and extended attributes."""
    made = os.fstat(new)
    if (made.st_uid, made.st_gid) != (before.st_uid, before.st_gid):
        try:
            os.fchown(new, before.st_uid, before.st_gid)
        except OSError:
            # Writing in place keeps the owner, but would change the file's other hard links too.
            if before.st_nlink == 1:
                raise
    os.fchmod(new, stat.S_IMODE(before.st_mode))
    if sys.platform == "linux":
        with suppress(OSError):
            for name in os.listxattr(old):
                with suppress(OSError):
                    os.setxattr(new, name, os.getxattr(old, name))


def _check_unchanged(real: str, before: os.stat_result) -> None:
    """Raise if the file changed during the write. Commands and editors take no lock."""
    now = os.stat(real)
    if (now.st_ino, now.st_size, now.st_mtime_ns) != (before.st_ino, before.st_size, before.st_mtime_ns):
        raise OSError(errno.EAGAIN, "another program changed it meanwhile; read it and try again")


def _overwrite(file: BinaryIO, content: Iterable[bytes]) -> None:
    """Write in place, for a file that cannot be renamed over. A failure restores the old bytes."""
    import tempfile

    with tempfile.TemporaryFile() as new, tempfile.TemporaryFile() as backup:
        new.writelines(content)
        new.flush()
        _copy(file.fileno(), backup.fileno())
        try:
            _copy(new.fileno(), file.fileno())
            os.fsync(file.fileno())
        except BaseException:
            _copy(backup.fileno(), file.fileno())
            raise


def _copy(source: int, target: int) -> None:
    position = 0
    while data := os.pread(source, 1 << 20, position):
        position += os.pwrite(target, data, position)
    os.ftruncate(target, position)
