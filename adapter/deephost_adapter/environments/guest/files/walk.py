"""The files that a search covers, and an account of what it had to leave out."""

from __future__ import annotations

import os
import time
from collections.abc import Collection, Iterator
from typing import Any

from deephost_adapter.environments.guest.files.mounts import Mounts, resolve, tidy, within
from deephost_adapter.environments.guest.files.patterns import WILDCARD, Filter, split_list
from deephost_adapter.environments.guest.files.text import open_regular, shown_path

MAX_NAMED = 10
# These and dot folders come last, so that a search that is cut short has the project's own files.
_LATE = frozenset(
    {"node_modules", "venv", "site-packages", "__pycache__", "vendor", "target", "dist", "build"}
)
_NOT_FILES = ("/proc", "/sys", "/dev")


class OutOfTime(Exception):
    pass


class Walk:
    def __init__(
        self, mounts: Mounts, path: str, pattern: str | None, seconds: float, barred: Collection[str] = ()
    ) -> None:
        """`barred` files are passed over as if they were not there."""
        self._barred = frozenset(barred)
        self._mounts, self._seconds, self._deadline = mounts, seconds, time.monotonic() + seconds
        self._skipped: dict[str, str] = {}
        self.notes: list[str] = []
        self.cut: str | None = None
        """Why the answer is incomplete: `budget` or `unreadable`."""
        self._path = tidy(path)
        if not self._is_folder(self._path):
            open_regular(mounts.locate(path)).close()
        elif pattern and split_list(pattern) == [pattern] and not pattern.startswith("!"):
            pattern = self._start_deeper(pattern)
        self._filter = Filter.of(pattern)

    def _is_folder(self, path: str) -> bool:
        return bool(self._mounts.below(path)) or os.path.isdir(self._mounts.locate(path))

    def _start_deeper(self, pattern: str) -> str:
        """Start at the folder that the pattern spells out, be it absolute, above the path, or a link."""
        wildcard = WILDCARD.search(pattern)
        cut = pattern.rfind("/", 0, wildcard.start() if wildcard else None)
        if cut <= 0:
            return pattern
        # To Deep Agents a leading slash is the folder searched, and to a shell it is the root.
        nested, absolute = tidy(f"{self._path}/{pattern[:cut]}"), tidy(pattern[:cut])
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
            raise OutOfTime

    def ran_out(self) -> None:
        self.cut = "budget"
        self._skipped = {"the rest": f"the search stopped after {self._seconds:g} seconds", **self._skipped}

    def failed(self, path: str, error: Exception) -> None:
        # What was deleted during the search is not missing from it.
        if not isinstance(error, FileNotFoundError):
            self.cut = self.cut or "unreadable"
            self._skipped[path] = getattr(error, "strerror", None) or str(error)

    def answer(self, matches: list[Any]) -> dict[str, Any]:
        named = [f"{shown_path(path)} ({why})" for path, why in list(self._skipped.items())[:MAX_NAMED]]
        if len(self._skipped) > MAX_NAMED:
            named.append(f"and {len(self._skipped) - MAX_NAMED} more")
        skipped = f"Not searched: {', '.join(named)}." if named else None
        return {"matches": matches, "cut": self.cut, "skipped": skipped, "notes": self.notes}

    def files(self) -> Iterator[tuple[str, str]]:
        """Each file's path for the agent, and its real path. Raises `OutOfTime`."""
        return (file for file in self._files() if file[0] not in self._barred)

    def _files(self) -> Iterator[tuple[str, str]]:
        if not self._is_folder(self._path):
            if self._filter.takes(os.path.basename(self._path)):
                yield self._path, self._mounts.locate(self._path)
            return
        early = self._starts()
        late: list[tuple[str, str, Filter]] = []
        roots = [real for _, real, _ in early]
        mounted = {path for path, _, _ in early}
        while early or late:
            self.check_time()
            stack = early or late
            path, real, wanted = stack.pop()
            names, folders = self._listed(path, real, wanted, roots)
            path, real = path.rstrip("/"), real.rstrip("/")
            for name, target in names:
                yield shown_path(f"{path}/{name}"), target
            for name, inner in reversed(folders):
                if f"{path}/{name}" not in mounted:
                    later = name in _LATE or name[0] == "."
                    (late if later else stack).append((f"{path}/{name}", f"{real}/{name}", inner))

    def _starts(self) -> list[tuple[str, str, Filter]]:
        starts = []
        # A search of the whole workspace leaves out the skills and offloaded results mounted in it.
        for mount in self._mounts.below(self._path) if self._path != "/" else ():
            wanted: Filter | None = self._filter
            for name in mount.at[len(self._path) + 1 :].split("/"):
                wanted = wanted and wanted.enter(name)
            if wanted:
                starts.append((mount.at, mount.folder, wanted))
        return [*starts, (self._path, self._mounts.locate(self._path), self._filter)]

    def _listed(
        self, path: str, real: str, wanted: Filter, roots: list[str]
    ) -> tuple[list[tuple[str, str]], list[tuple[str, Filter]]]:
        """A folder's matching files with their real paths, and the folders to enter, both by name."""
        files, folders = [], []
        takes, allows = wanted.takes, self._mounts.mount_of(path).allows
        try:
            with os.scandir(real) as entries:
                for entry in entries:
                    name = entry.name
                    if entry.is_file(follow_symlinks=False):
                        if takes(name) and allows(entry.path):
                            files.append((name, entry.path))
                    elif entry.is_dir(follow_symlinks=False):
                        searched = name != ".git" and entry.path not in _NOT_FILES and allows(entry.path)
                        if searched and (inner := wanted.enter(name)):
                            folders.append((name, inner))
                    elif os.path.isfile(entry.path):
                        if takes(name) and allows(target := resolve(entry.path)):
                            files.append((name, target))
                    elif os.path.isdir(entry.path) and wanted.enter(name):
                        target = resolve(entry.path)
                        if not any(within(target, root) for root in roots):
                            self._skipped[tidy(f"{path}/{name}")] = "a link to a folder elsewhere"
        except OSError as error:
            self.failed(path, error)
        return sorted(files), sorted(folders, key=lambda folder: folder[0])
