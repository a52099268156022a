"""Keep checks, answers and other results out of what the agent can see."""

import json
import os
import re
import stat
import zlib
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from deephost.batch.tasks.model import Task
from deephost.types.errors import error_for
from deephost.types.reports import RunPlan, resolve
from deephost.workspace import tree
from deephost.workspace.files import MODE
from deephost.workspace.git import Checkout, GitError
from deephost_config.text import decode_text

_PATHS_AT_ONCE = 500
_BLOBS_AT_ONCE = 50
_HEAD_BYTES = 1 << 16
_STARTS_A_ROW = re.compile(r"\s*\[?\s*(?=\{)")
_DATA_FILES = ("*.jsonl*", "*.ndjson*", "*tasks*.json*", "*results*.json*", "*report*.html")
# The head of each page that `report` and `show` write.
_PAGE = re.compile(
    rb'<!doctype html>\s*<html lang="en"><head>.*"no-referrer">'
    rb"""<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">"""
)
# The keys near the start of a result, and of its export.
_RESULT_KEYS = (("adapter_id", "runtime_id", "invocation_id"), ("sample", "status", "passed", "rewards"))


def hidden_paths(
    plan: RunPlan, tasks: Sequence[Task], tasks_file: Path | None, results_file: Path | None
) -> frozenset[str]:
    """What no copy of a workspace may hold. Every task's check is hidden from every task."""
    telling = {task.check_folder for task in tasks if task.check_folder}
    named = {Path(task.workspace) if task.workspace else plan.workspace for task in tasks}
    workspaces = {workspace for workspace in named if workspace}
    for workspace in workspaces:
        for folder in telling.intersection((workspace, *workspace.parents)):
            message = f"The workspace {workspace} lies in {folder}, which holds a check's files."
            raise error_for("config_invalid", f"{message} Give those a folder of their own.")
    if tasks_file and any(task.check or task.metadata for task in tasks):
        telling.add(tasks_file)
    if results_file:
        telling.add(results_file)
    _refuse_shown(plan, telling)
    finder = _AnswerFinder(tasks)
    for workspace in workspaces:
        telling.update(finder.files_in(workspace, plan.artifacts))
    histories = []
    for repository, paths in _by_repository({*telling, plan.base_dir}, workspaces).items():
        known = [str(path.relative_to(repository.top)) for path in paths if path in telling]
        if _history_tells(repository, known, finder):
            histories.append(repository.top / ".git")
    return frozenset(map(str, filter(None, [plan.artifacts, tasks_file, *telling, *histories])))


def _refuse_shown(plan: RunPlan, telling: Collection[Path]) -> None:
    for key in ("read_only_paths", "writable_paths"):
        for shown in (resolve(plan.base_dir, path) for path in plan.config.environment.settings.get(key, ())):
            for path in telling:
                if path.is_relative_to(shown) or shown.is_relative_to(path):
                    message = (
                        f"environment.settings.{key} would show {path} to the agent, and so the answers."
                    )
                    raise error_for("config_invalid", f"{message} Move one of the two.")


class _AnswerFinder:
    """Knows, by how they start, any batch's results, their pages and exports, and copies of this batch's tasks."""

    def __init__(self, tasks: Sequence[Task]) -> None:
        self._first_inputs = {str(task.id): task.input[0] for task in tasks}

    def files_in(self, workspace: Path, artifacts: Path) -> Iterator[Path]:
        for folder in tree.walk(str(workspace)):
            here = workspace / folder.path
            folder.subfolders[:] = [
                name
                for name in folder.subfolders
                if name != ".git" and not tree.has_rebuildable_name(name) and here / name != artifacts
            ]
            for name, stamp in folder.entries.items():
                if stat.S_ISREG(stamp[MODE]) and self.tells(_head_of(here / name)):
                    yield here / name

    def blobs_tell(self, repository: Checkout) -> bool:
        """Whether any data file that the repository has ever held does, under whatever name."""
        log = (
            "log",
            "--all",
            "--reflog",
            "--full-history",
            "--format=",
            "--raw",
            "--no-abbrev",
            "--no-renames",
        )
        changes = repository.run(*log, "--diff-filter=AM", "--", *_DATA_FILES)
        blobs = sorted({line.split()[3] for line in changes.splitlines() if line.startswith(b":")})
        for start in range(0, len(blobs), _BLOBS_AT_ONCE):
            names = b"\n".join(blobs[start : start + _BLOBS_AT_ONCE]) + b"\n"
            if any(map(self.tells, _heads_in(repository.run("cat-file", "--batch", input=names)))):
                return True
        return False

    def tells(self, head: bytes) -> bool:
        with suppress(zlib.error):
            head = zlib.decompressobj(wbits=31).decompress(head, _HEAD_BYTES) or head  # If it is gzipped.
        if _PAGE.match(head):
            return True
        if b"{" not in head[:64]:
            return False
        text = decode_text(head, errors="replace")
        start = _STARTS_A_ROW.match(text)
        if not start:
            return False
        if any(all(f'"{key}":' in text for key in keys) for keys in _RESULT_KEYS):
            return True
        try:
            row = json.JSONDecoder().raw_decode(text, start.end())[0]
        except (ValueError, RecursionError):
            return False
        given = row.get("input")
        first_input = given[0] if isinstance(given, list) and given else given
        is_ours = given is not None and self._first_inputs.get(str(row.get("id"))) == first_input
        return is_ours and bool(row.get("check") or row.get("metadata"))


def _head_of(file: Path) -> bytes:
    with suppress(OSError), open(file, "rb") as opened:
        return opened.read(_HEAD_BYTES)
    return b""


def _heads_in(batch: bytes) -> Iterator[bytes]:
    """The start of each object in the output of `git cat-file --batch`."""
    position = 0
    while position < len(batch):
        start = batch.index(b"\n", position) + 1
        size = batch[position:start].split()[-1]
        if size.isdigit():  # Else "missing", in a partial clone.
            yield batch[start : start + min(int(size), _HEAD_BYTES)]
            start += int(size) + 1
        position = start


def _by_repository(paths: Collection[Path], workspaces: Collection[Path]) -> dict[Checkout, list[Path]]:
    """The repositories that a copy of a workspace would bring along, each with those of `paths` that lie in it."""
    found = defaultdict[Checkout, list[Path]](list)
    for path in paths:
        steps = (path, *path.parents)
        for index, top in enumerate(steps):
            is_copied = any(step in workspaces for step in steps[index:]) and os.path.isdir(top / ".git")
            repository = Checkout.at(top) if is_copied else None
            if repository:
                found[repository].append(path)
    return found


def _history_tells(repository: Checkout, paths: list[str], finder: _AnswerFinder) -> bool:
    """Whether `git show` could bring back one of `paths`, or other answers. True also if git cannot tell."""
    queries = (["ls-files"], ["rev-list", "--all", "--reflog", "--full-history", "--max-count=1"])
    try:
        for start in range(0, len(paths), _PATHS_AT_ONCE):
            some = paths[start : start + _PATHS_AT_ONCE]
            if any(repository.run("--literal-pathspecs", *query, "--", *some) for query in queries):
                return True
        return finder.blobs_tell(repository)
    except GitError:
        return True
