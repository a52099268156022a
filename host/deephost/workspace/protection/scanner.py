"""Find the repositories and the runtimes' state in a tree, listing only the folders that changed."""

import os
import time
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

from deephost.workspace.hidden import DEFAULT_ARTIFACTS
from deephost.workspace.protection.git_commands import is_git_folder

# A folder that changed more recently may change again without getting a new stamp.
_SETTLED_NANOSECONDS = 2 * 10**9


@dataclass
class ScanResult:
    """The repositories and the runtimes' state folders in a tree."""

    repositories: list[str] = field(default_factory=list)
    """Each git folder, and each `.git` that is a file or a symlink."""
    state_folders: list[str] = field(default_factory=list)


class _Listing(NamedTuple):
    """A folder's cached listing. `version` is None if the folder changed too recently to trust its ctime."""

    version: tuple[int, int] | None
    folders: list[str]
    repositories: list[str]


class Scanner:
    """Scans folder trees, and caches the listings. Ignore rules do not apply, as an agent can write those too."""

    def __init__(self, skipped: Collection[str] = ()) -> None:
        self._skipped = set(skipped)
        self._listings: dict[str, _Listing] = {}
        self._is_first = True

    def scan(self, places: Iterable[str], *, unlock: bool = False) -> ScanResult:
        """Scan `places`. With `unlock`, a folder that can be entered but not listed is made readable again."""
        found = ScanResult()
        listings = {}
        settled = time.time_ns() - _SETTLED_NANOSECONDS
        waiting = list(places)
        while waiting:
            folder = waiting.pop()
            if folder in listings:
                continue
            if folder.endswith(f"/{DEFAULT_ARTIFACTS}"):
                found.state_folders.append(folder)
                # One that appears later may be the agent's own, and so is searched.
                if self._is_first:
                    self._skipped.add(folder)
            if folder in self._skipped:
                continue
            try:
                listing = self._list(folder, settled, unlock)
            except OSError:
                continue
            listings[folder] = listing
            waiting += listing.folders
            found.repositories += listing.repositories
        self._listings = listings
        self._is_first = False
        return found

    def _list(self, folder: str, settled: int, unlock: bool) -> _Listing:
        info = os.lstat(folder)
        version = (info.st_ino, info.st_ctime_ns)
        known = self._listings.get(folder)
        if known and known.version == version:
            return known
        if unlock and info.st_mode & 0o500 == 0o100:
            with suppress(OSError, NotImplementedError):
                os.chmod(folder, info.st_mode | 0o400, follow_symlinks=False)
        with os.scandir(folder) as entries:
            is_folder = {entry.name: entry.is_dir(follow_symlinks=False) for entry in entries}
        repositories = [folder] if is_git_folder(is_folder) or folder.endswith("/.git") else []
        if is_folder.get(".git") is False:
            repositories.append(f"{folder}/.git")
        folders = [f"{folder}/{name}" for name in is_folder if is_folder[name]]
        return _Listing(version if info.st_ctime_ns < settled else None, folders, repositories)
