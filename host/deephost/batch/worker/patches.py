"""Track what a task's patch cannot hold, and apply a stored patch for a regrade."""

import os
import stat
from pathlib import Path
from typing import NamedTuple, Self

from deephost.batch.results.model import TaskResult
from deephost.types.errors import error_for
from deephost.workspace import tree
from deephost.workspace.files import CHANGED_NS, MODE, Stamp
from deephost.workspace.git import run_git

ARTIFACT = "workspace_patch"
NONE_MADE = f"No {ARTIFACT} was made"
LEFT_OUT = "patch_left_out"
"""The key in a result's `metadata` for the changed files that its patch lacks, each with the reason."""
# Running a test makes these, and their absence changes no result.
_CACHES = frozenset({"__pycache__", ".pytest_cache", ".mypy_cache", ".ruff_cache"})


def is_cache(path: str) -> bool:
    return not _CACHES.isdisjoint(path.split("/"))


class UnpatchableState(NamedTuple):
    """The parts of a workspace that no patch can hold or name."""

    folders: set[str]
    empty_folders: set[str]
    stamps: dict[str, dict[str, tuple[int, ...]]]
    """Of the files in each `.git`, and in each folder of dependencies."""

    @classmethod
    def of(cls, workspace: Path) -> Self:
        """Scan a workspace. Blocks."""
        state = cls(set(), set(), {})
        for folder in tree.walk(str(workspace)):
            folder.subfolders[:] = [name for name in folder.subfolders if name not in _CACHES]
            # A mere `git status` rewrites the index.
            is_git = folder.path.endswith(".git/")
            stamps = {
                folder.path + name: _without_change_time(stamp)
                for name, stamp in folder.entries.items()
                if not stat.S_ISDIR(stamp[MODE]) and not (is_git and name == "index")
            }
            top = _unwatched_top(folder.path)
            if top:
                state.stamps.setdefault(top, {}).update(stamps)
            elif folder.path:
                state.folders.add(folder.path)
                if not stamps and not folder.subfolders:
                    state.empty_folders.add(folder.path)
        return state

    def changes_since(self, before: Self) -> dict[str, str]:
        """Return each path that changed, with the reason why a patch lacks it."""
        emptied = self.empty_folders - before.empty_folders
        removed = before.empty_folders - self.folders
        changes = {path.rstrip("/"): "it is an empty folder" for path in sorted(emptied | removed)}
        for top in sorted(self.stamps.keys() | before.stamps.keys()):
            if self.stamps.get(top) != before.stamps.get(top):
                changes[top] = "it is git's own" if top.endswith(".git") else "tools rebuild it"
        return changes


def _without_change_time(stamp: Stamp) -> tuple[int, ...]:
    """Drop a stamp's ctime, which changes when a snapshot makes a hard link to git's objects."""
    return stamp[:CHANGED_NS] + stamp[CHANGED_NS + 1 :]


def _unwatched_top(path: str) -> str | None:
    """Return the `.git` or dependency folder that `path` lies in, if any."""
    names = path.split("/")
    for depth, name in enumerate(names, 1):
        if name == ".git" or tree.has_rebuildable_name(name):
            return "/".join(names[:depth])
    return None


def stored_patch(result: TaskResult) -> bytes:
    """Read a result's patch, which may be empty. Raises `ValueError` if it is incomplete or unreadable."""
    lacks_files = not all(map(is_cache, result.metadata.get(LEFT_OUT, {})))
    if lacks_files or any(warning.startswith(NONE_MADE) for warning in result.warnings):
        raise ValueError(f"its patch lacks some of the agent's changes (see metadata.{LEFT_OUT})")
    try:
        return b"".join(ref.path.read_bytes() for ref in result.artifacts.artifacts if ref.name == ARTIFACT)
    except OSError as error:
        raise ValueError(f"its patch cannot be read ({error.strerror})") from None


def apply_patch(patch: bytes, workspace: Path) -> None:
    """Apply a patch outside any repository, so that git reads no config or hook. Blocks."""
    if not patch:
        return
    try:
        run_git("apply", "--whitespace=nowarn", input=patch, cwd=workspace, variables={"GIT_DIR": os.devnull})
    except OSError as error:
        message = f"The stored patch does not apply to the task's workspace as it is today: {error}"
        raise error_for("workspace_conflict", message, stage="setup") from None
