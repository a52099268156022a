"""Decides which of a working copy's files are stored with their runtime."""

import os
import stat
from collections import Counter
from collections.abc import Collection, Iterable
from pathlib import Path, PurePosixPath

from deephost.types.layout import (
    BLOBS_FOLDER,
    KEPT_FOLDER,
    OFFLOAD_FOLDER,
    TURNS_FOLDER,
    WORKSPACE_FOLDER,
    turn_path,
)
from deephost.workspace import files, tree
from deephost.workspace.files import MODE, SIZE, Stamp
from deephost.workspace.git import Checkout, GitError

MAX_FILE_BYTES = 1 << 30
MAX_PATH_BYTES = 2000
"""What an index of Postgres's takes."""


def area_of(path: str) -> str:
    """Return the part of the folder that a path is scanned with. Each turn's folder is an area of its own."""
    depth = 2 if path.startswith(f"{TURNS_FOLDER}/") else 1
    return "/".join(path.split("/")[:depth])


def areas_in(folder: Path) -> set[str]:
    turns = os.listdir(folder / TURNS_FOLDER) if (folder / TURNS_FOLDER).is_dir() else []
    return {WORKSPACE_FOLDER, KEPT_FOLDER, OFFLOAD_FOLDER, BLOBS_FOLDER, *map(turn_path, turns)}


class Scanner:
    """Lists the files to store, one area at a time."""

    def __init__(self, folder: Path) -> None:
        self._root = str(folder)
        self._tracked: dict[Checkout, tuple[Stamp, set[str]]] = {}
        self._oversized: dict[str, Stamp] = {}
        """Folders that were left out to stay within `MAX_ENTRIES`. Each is tried again when its stamp changes."""
        self._uploaded_to: set[str] = set()

    def keep_uploads(self, paths: Iterable[str]) -> None:
        """Never skip the folders above these workspace paths, since no tool can rebuild an upload."""
        for path in paths:
            self._uploaded_to.update(map(str, PurePosixPath(WORKSPACE_FOLDER, path).parents))

    def scan(self, area: str, known: Collection[str]) -> tuple[dict[str, Stamp], dict[str, str]]:
        """Return the files to store, and the reason for each that cannot be.

        Workspace folders that tools rebuild are skipped, unless git tracks a file in one or a file in it is
        `known` to have been stored before.
        """
        top = files.stamp_of(self._root, area)
        if top is None or not stat.S_ISDIR(top[MODE]):
            return {}, {}
        while True:
            found = {area: top}
            left_behind = dict[str, str]()
            try:
                self._collect(area, known, found, left_behind)
            except tree.TooManyEntries:
                self._leave_out_fullest_folder(found)
            else:
                return found, left_behind

    def _collect(
        self, area: str, known: Collection[str], found: dict[str, Stamp], left_behind: dict[str, str]
    ) -> None:
        def holds_user_files(path: str) -> bool:
            if path in known and any(each.startswith(f"{path}/") for each in known):
                return True
            return path in self._uploaded_to or self._is_tracked(path)

        for folder in tree.walk(
            self._root, area, keeps=holds_user_files if area == WORKSPACE_FOLDER else None
        ):
            if folder.is_rebuildable or isinstance(folder.error, files.GONE):
                del found[folder.path[:-1]]
            elif folder.error:
                left_behind[folder.path[:-1]] = files.reason_of(folder.error)
            for name, stamp in folder.entries.items():
                path = folder.path + name
                reason = _too_large(path, stamp)
                if self._oversized.get(path) == stamp:
                    reason = f"with it, there are over {tree.MAX_ENTRIES:,} files"
                if reason:
                    left_behind[path] = reason
                    if stat.S_ISDIR(stamp[MODE]):
                        folder.subfolders.remove(name)
                elif files.is_recordable(stamp[MODE]):
                    found[path] = stamp

    def _leave_out_fullest_folder(self, found: dict[str, Stamp]) -> None:
        """Skip the workspace's top-level folder with the most files, so that the rest can be stored."""
        counts = Counter("/".join(path.split("/")[:2]) for path in found if path.count("/") > 1)
        if not counts:
            raise tree.TooManyEntries
        [(fullest, _)] = counts.most_common(1)
        self._oversized[fullest] = found[fullest]

    def _is_tracked(self, path: str) -> bool:
        """Whether git tracks anything in this folder. If git cannot say, it is safer to think so."""
        folder = Path(self._root, path)
        try:
            checkout = Checkout.around(folder.parent, ceiling=Path(self._root))
            if checkout is None:
                return False
            return folder.relative_to(checkout.top).as_posix() in self._tracked_by(checkout)
        except (GitError, PermissionError, ValueError):
            return True

    def _tracked_by(self, checkout: Checkout) -> set[str]:
        """The tracked paths, and the folders above them."""
        index = files.stamp_of(str(checkout.git_dir), "index")
        if index is None:
            return set()
        if checkout not in self._tracked or self._tracked[checkout][0] != index:
            paths: set[str] = set()
            for path in os.fsdecode(checkout.run("ls-files", "-z")).split("\0"):
                while path and path not in paths:
                    paths.add(path)
                    path = path.rpartition("/")[0]
            self._tracked[checkout] = index, paths
        return self._tracked[checkout][1]


def _too_large(path: str, stamp: Stamp) -> str | None:
    if stamp[SIZE] > MAX_FILE_BYTES:
        return f"it is over {MAX_FILE_BYTES >> 30} GiB"
    if len(path) > MAX_PATH_BYTES // 4 and len(os.fsencode(path)) > MAX_PATH_BYTES:
        return f"its path is over {MAX_PATH_BYTES:,} bytes"
    return None
