"""Walks the files that a search covers, and records what it had to skip."""

from __future__ import annotations

import os
import time
from collections.abc import Collection, Iterator
from typing import Any

from deephost_adapter.environments.guest.files.mounts import Mounts, resolve, tidy, within
from deephost_adapter.environments.guest.files.patterns import WILDCARD, GlobFilter, split_list
from deephost_adapter.environments.guest.files.text import open_regular, shown_path

MAX_NAMED = 10
# These and dot folders come last, so that a search that is cut short has the project's own files.
_SEARCHED_LAST = frozenset(
    {"node_modules", "venv", "site-packages", "__pycache__", "vendor", "target", "dist", "build"}
)
_KERNEL_FOLDERS = ("/proc", "/sys", "/dev")


class SearchTimeout(Exception):
    pass


class Walk:
    """One search's walk over the files under a path that match a glob pattern, with a deadline."""

    def __init__(
        self, mounts: Mounts, path: str, pattern: str | None, seconds: float, excluded: Collection[str] = ()
    ) -> None:
        """The `excluded` files are skipped as if they did not exist."""
        self._excluded = frozenset(excluded)
        self._mounts = mounts
        self._seconds = seconds
        self._deadline = time.monotonic() + seconds
        self._skipped: dict[str, str] = {}
        self.notes: list[str] = []
        self.truncation: str | None = None
        """Why the answer is incomplete: `budget` or `unreadable`."""
        self._path = tidy(path)
        if not self._is_folder(self._path):
            open_regular(mounts.locate(path)).close()
        elif pattern and split_list(pattern) == [pattern] and not pattern.startswith("!"):
            pattern = self._start_deeper(pattern)
        self._filter = GlobFilter.parse(pattern)

    def _is_folder(self, path: str) -> bool:
        return bool(self._mounts.below(path)) or os.path.isdir(self._mounts.locate(path))

    def _start_deeper(self, pattern: str) -> str:
        """Move the start to the folder that the pattern names literally, and return the rest of the pattern."""
        wildcard = WILDCARD.search(pattern)
        cut = pattern.rfind("/", 0, wildcard.start() if wildcard else None)
        if cut <= 0:
            return pattern
        # To Deep Agents a leading slash is the folder searched, and to a shell it is the root.
        nested = tidy(f"{self._path}/{pattern[:cut]}")
        absolute = tidy(pattern[:cut])
        choices = [nested]
        if pattern.startswith("/"):
            choices = [absolute] if within(absolute, self._path) else [nested, absolute]
        for folder in choices:
            if self._is_folder(folder):
                self._path = os.path.normpath(folder)
                return pattern[cut:]
        self.notes.append(f"There is no folder {choices[-1]}.")
        return pattern

    def check_time(self) -> None:
        if time.monotonic() > self._deadline:
            raise SearchTimeout

    def note_timeout(self) -> None:
        self.truncation = "budget"
        self._skipped = {"the rest": f"the search stopped after {self._seconds:g} seconds", **self._skipped}

    def note_error(self, path: str, error: Exception) -> None:
        # What was deleted during the search is not missing from it.
        if not isinstance(error, FileNotFoundError):
            self.truncation = self.truncation or "unreadable"
            self._skipped[path] = getattr(error, "strerror", None) or str(error)

    def answer(self, matches: list[Any]) -> dict[str, Any]:
        """Build the tool's answer from the matches and what was skipped."""
        named = [f"{shown_path(path)} ({why})" for path, why in list(self._skipped.items())[:MAX_NAMED]]
        if len(self._skipped) > MAX_NAMED:
            named.append(f"and {len(self._skipped) - MAX_NAMED} more")
        skipped = f"Not searched: {', '.join(named)}." if named else None
        return {"matches": matches, "cut": self.truncation, "skipped": skipped, "notes": self.notes}

    def files(self) -> Iterator[tuple[str, str]]:
        """Each file's path for the agent, and its real path. Raises `SearchTimeout`."""
        return (file for file in self._files() if file[0] not in self._excluded)

    def _files(self) -> Iterator[tuple[str, str]]:
        if not self._is_folder(self._path):
            if self._filter.matches(os.path.basename(self._path)):
                yield self._path, self._mounts.locate(self._path)
            return
        early = self._start_folders()
        late: list[tuple[str, str, GlobFilter]] = []
        roots = [real for _, real, _ in early]
        mounted = {path for path, _, _ in early}
        while early or late:
            self.check_time()
            stack = early or late
            path, real, wanted = stack.pop()
            names, folders = self._list_folder(path, real, wanted, roots)
            path = path.rstrip("/")
            real = real.rstrip("/")
            for name, target in names:
                yield shown_path(f"{path}/{name}"), target
            for name, inner in reversed(folders):
                if f"{path}/{name}" not in mounted:
                    later = name in _SEARCHED_LAST or name[0] == "."
                    queue = late if later else stack
                    queue.append((f"{path}/{name}", f"{real}/{name}", inner))

    def _start_folders(self) -> list[tuple[str, str, GlobFilter]]:
        """Return the path, real path and filter of the start folder and of each mount inside it."""
        starts = []
        # A search of the whole workspace leaves out the skills and offloaded results mounted in it.
        mounts = self._mounts.below(self._path) if self._path != "/" else []
        for mount in mounts:
            wanted: GlobFilter | None = self._filter
            for name in mount.at[len(self._path) + 1 :].split("/"):
                wanted = wanted and wanted.enter(name)
            if wanted:
                starts.append((mount.at, mount.folder, wanted))
        return [*starts, (self._path, self._mounts.locate(self._path), self._filter)]

    def _list_folder(
        self, path: str, real: str, wanted: GlobFilter, roots: list[str]
    ) -> tuple[list[tuple[str, str]], list[tuple[str, GlobFilter]]]:
        """A folder's matching files with their real paths, and the folders to enter, both by name."""
        files = []
        folders = []
        matches = wanted.matches
        allows = self._mounts.mount_of(path).allows
        try:
            with os.scandir(real) as entries:
                for entry in entries:
                    name = entry.name
                    if entry.is_file(follow_symlinks=False):
                        if matches(name) and allows(entry.path):
                            files.append((name, entry.path))
                    elif entry.is_dir(follow_symlinks=False):
                        searched = name != ".git" and entry.path not in _KERNEL_FOLDERS and allows(entry.path)
                        inner = wanted.enter(name) if searched else None
                        if inner:
                            folders.append((name, inner))
                    elif os.path.isfile(entry.path):
                        if matches(name):
                            target = resolve(entry.path)
                            if allows(target):
                                files.append((name, target))
                    elif os.path.isdir(entry.path) and wanted.enter(name):
                        target = resolve(entry.path)
                        if not any(within(target, root) for root in roots):
                            self._skipped[tidy(f"{path}/{name}")] = "a link to a folder elsewhere"
        except OSError as error:
            self.note_error(path, error)
        return sorted(files), sorted(folders, key=lambda folder: folder[0])
