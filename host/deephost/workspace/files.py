"""Look at a folder that someone else may be changing, without ever following a symlink out of it."""

import os
import stat
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from operator import attrgetter
from typing import IO

MAX_FILE_BYTES = 16 << 20
CHUNK_BYTES = 1 << 20

Stamp = tuple[int, int, int, int, int]
"""Mode, size, times of modification and of change, and inode. Writing to a file gives it a new stamp."""
MODE, SIZE, MODIFIED_NS, CHANGED_NS, INODE = range(5)
_stamp = attrgetter("st_mode", "st_size", "st_mtime_ns", "st_ctime_ns", "st_ino")

_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
GONE = (FileNotFoundError, NotADirectoryError)


class TooLarge(OSError):
    def __init__(self) -> None:
        super().__init__(f"it is over {MAX_FILE_BYTES >> 20} MiB")


def reason_of(error: OSError) -> str:
    """Why a file is left out, in words that name no path of this machine."""
    return error.strerror or str(error)


def printable(path: str) -> str:
    """A path with its non-UTF-8 bytes escaped, so that it can go into JSON."""
    return os.fsencode(path).decode(errors="backslashreplace")


@contextmanager
def open_folder(root: str, path: str) -> Iterator[int]:
    """A descriptor of `path` in `root`. A symlink on the way raises `NotADirectoryError`."""
    descriptor = os.open(root, _FOLDER)
    try:
        for name in filter(None, path.split("/")):
            outer, descriptor = descriptor, os.open(name, _FOLDER, dir_fd=descriptor)
            os.close(outer)
        yield descriptor
    finally:
        os.close(descriptor)


@contextmanager
def open_parent(root: str, path: str) -> Iterator[tuple[int, str]]:
    """The folder that holds `path`, and the name that it has there."""
    folder, _, name = path.rpartition("/")
    with open_folder(root, folder) as descriptor:
        yield descriptor, name


def list_folder(root: str, path: str) -> dict[str, Stamp]:
    with open_folder(root, path) as descriptor, os.scandir(descriptor) as entries:
        stamps = {}
        for entry in entries:
            try:  # noqa: SIM105 (this loop is the cost of a turn, and `suppress` would add a third to it)
                stamps[entry.name] = _stamp(entry.stat(follow_symlinks=False))
            except FileNotFoundError:
                pass
        return stamps


def restamp(root: str, path: str, stamp: Stamp, names: Iterable[str]) -> dict[str, Stamp] | None:
    """Stamp a folder's known entries, which is quicker than listing it. None if it no longer has `stamp`."""
    with suppress(FileNotFoundError), open_folder(root, path) as folder:
        if _stamp(os.fstat(folder)) == stamp:
            return {name: _stamp(os.lstat(name, dir_fd=folder)) for name in names}
    return None


def stamp_of(root: str, path: str) -> Stamp | None:
    with suppress(*GONE), open_parent(root, path) as (folder, name):
        stamp: Stamp = _stamp(os.lstat(name, dir_fd=folder))
        return stamp
    return None


@contextmanager
def open_file(root: str, path: str) -> Iterator[tuple[IO[bytes], int]]:
    """Open a regular file, and give its size too. A running command may have put a link or a pipe in its place."""

    def opener(name: str, flags: int) -> int:
        return os.open(name, flags | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder)

    with open_parent(root, path) as (folder, name), open(name, "rb", opener=opener) as file:
        info = os.fstat(file.fileno())
        if not stat.S_ISREG(info.st_mode):
            raise OSError("it is not a regular file")
        yield file, info.st_size


def read(root: str, path: str, mode: int) -> bytes:
    """A file's bytes or a link's target; nothing for a folder."""
    if stat.S_ISDIR(mode):
        return b""
    if stat.S_ISLNK(mode):
        with open_parent(root, path) as (folder, name):
            return os.fsencode(os.readlink(name, dir_fd=folder))
    with open_file(root, path) as (file, size):
        if size > MAX_FILE_BYTES:
            raise TooLarge
        return file.read(size)


def read_quickly(folder: int, name: str, size: int) -> bytes:
    """Up to `size` bytes of a file in an open folder, or nothing if it cannot be read. For loops over all files."""
    try:
        descriptor = os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder)
    except OSError:
        return b""
    try:
        return os.read(descriptor, size)
    finally:
        os.close(descriptor)


def chunks(root: str, path: str, mode: int) -> Iterator[bytes]:
    """A file's bytes, however many, or a link's target."""
    if not stat.S_ISREG(mode):
        yield read(root, path, mode)
        return
    with open_file(root, path) as (file, size):
        # No further than its size, as a running command may write to it without end.
        while chunk := file.read(min(CHUNK_BYTES, size - file.tell())):
            yield chunk


def link(root: str, path: str, target: str) -> None:
    """Make `target` a hard link to `path`."""
    with open_parent(root, path) as (folder, name):
        os.link(name, target, src_dir_fd=folder, follow_symlinks=False)


def is_recordable(mode: int) -> bool:
    """Whether it is a file, folder or symlink, and not a socket, pipe or device."""
    return stat.S_ISREG(mode) or stat.S_ISDIR(mode) or stat.S_ISLNK(mode)
