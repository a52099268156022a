"""Ask Linux whether anything in a large workspace has changed, which can spare a walk before a tool call.

It never replaces the walk after one, since inotify does not see every write, such as one through a memory map.
"""

import ctypes
import os
import sys
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import psutil

_MAX_FOLDERS = 20_000
"""A user's programs share one allowance of watches."""
_LOCAL_FILE_SYSTEMS = frozenset({"ext2", "ext3", "ext4", "xfs", "btrfs", "zfs", "f2fs", "tmpfs", "overlay"})
"""On others, such as NFS, another machine's writes bring no event."""
_CHANGES = 0xFCE  # Writes, attributes, moves, creations and deletions.
_ONLY_REAL_FOLDERS = 0x03000000


class Watcher:
    """Where inotify cannot be relied on, it always says that something may have changed."""

    def __init__(self, root: str) -> None:
        self._root = root
        self._watches: set[int] = set()
        self._has_gap = True
        self._events = -1
        if sys.platform == "linux" and _is_local(root):
            self._libc = ctypes.CDLL(None)
            self._events = self._libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC)

    @property
    def is_working(self) -> bool:
        return self._events >= 0

    def is_quiet(self) -> bool:
        """Whether nothing has changed since the last walk began."""
        self._has_gap = self._has_gap or self._drain()
        return self.is_working and not self._has_gap

    def begin_walk(self) -> None:
        self._drain()
        self._has_gap = False

    def watch(self, folders: Iterable[str]) -> None:
        """Watch the folders that a walk found new or changed."""
        for folder in folders if self.is_working else ():
            path = os.fsencode(os.path.join(self._root, folder))
            watch = self._libc.inotify_add_watch(self._events, path, _CHANGES | _ONLY_REAL_FOLDERS)
            if watch < 0 or len(self._watches) > _MAX_FOLDERS:
                self.close()
                return
            if watch not in self._watches:  # It may have changed between the walk and now.
                self._watches.add(watch)
                self._has_gap = True

    def close(self) -> None:
        if self.is_working:
            os.close(self._events)
        self._events = -1

    def _drain(self) -> bool:
        """Read all events, and return whether there was any."""
        found = False
        with suppress(BlockingIOError):
            while self.is_working and os.read(self._events, 1 << 16):
                found = True
        return found


def _is_local(root: str) -> bool:
    mounts = {Path(mount.mountpoint): mount.fstype for mount in psutil.disk_partitions(all=True)}
    around = next((mounts[folder] for folder in Path(root).parents if folder in mounts), "")
    inside = [kind for folder, kind in mounts.items() if folder.is_relative_to(root)]
    return _LOCAL_FILE_SYSTEMS.issuperset([around, *inside])
