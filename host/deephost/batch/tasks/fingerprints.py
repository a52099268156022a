"""Hash tasks, to detect that one has changed since its result was stored."""

import hashlib
import json
import os
import stat
import threading
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any, NamedTuple, Self

from deephost.batch.results.model import TaskResult
from deephost.batch.tasks.model import Task
from deephost.batch.worker.patches import is_cache
from deephost.workspace.copies import list_folder

TASK = "task"
WORKSPACE = "workspace"
CHECK = "check"
METADATA = "metadata"
"""The keys of `TaskResult.task_fingerprints`."""


def _hash(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


def _hash_file(path: str) -> str:
    try:
        with open(path, "rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError:  # The task's attempt will name the cause.
        return ""


class StoredTask(NamedTuple):
    """What a stored result records about its task."""

    fingerprints: Mapping[str, str]
    first_input: str | None
    """A hash, for a result of 0.1 or 0.2, which has no fingerprints. None if it is unknown."""

    @classmethod
    def of(cls, result: TaskResult) -> Self:
        inputs = [message["content"] for message in result.output.messages if message["role"] == "human"]
        if result.task_fingerprints or not inputs:
            return cls(result.task_fingerprints, None)
        is_as_given = isinstance(inputs[0], str) and "[redacted]" not in inputs[0]
        return cls({}, _hash(inputs[0].strip()) if is_as_given else None)


class Fingerprints:
    """Computes the fingerprints of the current tasks. It reads each folder once, and its methods block."""

    def __init__(self, workspace: Path | None, leave_out: Collection[str]) -> None:
        self._workspace = workspace
        self._leave_out = leave_out
        self._folders: dict[Path, str] = {}
        self._lock = threading.Lock()

    def of(self, task: Task) -> dict[str, str]:
        """Hash each part of a task. Only contents count, not paths, so a data set can be moved."""
        given = task.model_dump(
            mode="json", include={"input", "files", "setup", "config"}, exclude_defaults=True
        )
        attachments = [(os.path.basename(path), _hash_file(path)) for path in task.attachments]
        check = task.check.model_dump(exclude_defaults=True) if task.check else {}
        if task.check_folder:
            check["files"] = self._folder(task.check_folder, ())
        workspace = Path(task.workspace) if task.workspace else self._workspace
        return {
            TASK: _hash([given, attachments, bool(task.workspace)]),
            WORKSPACE: self._folder(workspace, self._leave_out) if workspace else "",
            CHECK: _hash(check),
            METADATA: _hash(task.metadata),
        }

    def changes(self, task: Task, stored: StoredTask) -> set[str]:
        """Return the parts of `task` that differ from what a stored result recorded."""
        if stored.first_input and stored.first_input not in [_hash(text.strip()) for text in task.input]:
            return {TASK}
        current = self.of(task) if stored.fingerprints else {}
        return {part for part, now in current.items() if stored.fingerprints.get(part, now) != now}

    def _folder(self, folder: Path, leave_out: Collection[str]) -> str:
        with self._lock:
            if folder not in self._folders:
                self._folders[folder] = _hash_folder(folder, leave_out)
            return self._folders[folder]


def _hash_folder(folder: Path, leave_out: Collection[str]) -> str:
    """Hash a folder's files and symlinks. Caches and `.git` are skipped, as mere use changes them."""
    try:
        entries = list_folder(folder, leave_out)
    except OSError:  # The task's attempt will name the cause.
        return ""
    found = []
    for entry in entries:
        if stat.S_ISDIR(entry.mode) or is_cache(entry.path) or ".git" in entry.path.split("/"):
            continue
        content = _hash_file(entry.content) if isinstance(entry.content, str) else entry.content.hex()
        found.append((entry.path, bool(entry.mode & stat.S_IXUSR), content))
    return _hash(sorted(found))
