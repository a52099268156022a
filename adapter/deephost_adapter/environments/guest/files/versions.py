"""Tells whether a file still holds what the agent last saw in it."""

from __future__ import annotations

import errno
import os
import zlib
from typing import BinaryIO

from deephost_adapter.environments.guest.files.mounts import Mounts, within
from deephost_adapter.environments.guest.files.text import open_regular

NO_FILE = ""
# A larger file is judged by its size and time, so that reading five lines of it stays cheap.
MAX_SUMMED_BYTES = 4 << 20


def version_of(file: BinaryIO) -> str:
    """A short text that changes when the file's content does, and is the same for a copy."""
    info = os.fstat(file.fileno())
    if info.st_size > MAX_SUMMED_BYTES:
        return f"{info.st_size}@{info.st_mtime_ns}"
    checksum = zlib.crc32(os.pread(file.fileno(), info.st_size, 0))
    return f"{info.st_size}:{checksum:08x}"


def version_at(real: str) -> str:
    try:
        with open_regular(real) as file:
            return version_of(file)
    except OSError:
        return NO_FILE


def current_versions(mounts: Mounts, paths: list[str]) -> dict[str, str]:
    """Each file's version, by its path without symlinks. Paths out of reach are left out."""
    found = {}
    for path in paths:
        try:
            real = mounts.locate(path)
        except (OSError, ValueError):
            continue
        found[mounts.canonical(path, real)] = version_at(real)
    return found


class ExpectedVersion:
    """The version that the agent last saw at one path. It is None if the agent never read the file."""

    def __init__(self, version: str | None) -> None:
        self._version = version

    def is_met_by(self, file: BinaryIO | None) -> bool:
        if self._version is None:
            return True
        return self._version == (version_of(file) if file else NO_FILE)

    def check(self, file: BinaryIO | None) -> None:
        if not self.is_met_by(file):
            raise _stale("it")


def check_unchanged_below(mounts: Mounts, top: str, seen: dict[str, str]) -> list[str]:
    """Return the seen files at or below `top`. Raises if one has changed since the agent saw it."""
    below = [path for path in seen if within(path, top)]
    for path, version in current_versions(mounts, below).items():
        if path in seen and version not in (NO_FILE, seen[path]):
            raise _stale("it" if path == top else path)
    return below


def _stale(subject: str) -> OSError:
    return OSError(
        errno.EAGAIN,
        f"{subject} has changed since it was read, and that change would be lost. Read it again first.",
    )
