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
    """Return the paths to leave out of every workspace copy. Each task's check is hidden from all tasks."""
    answer_paths = {task.check_folder for task in tasks if task.check_folder}
    named = {Path(task.workspace) if task.workspace else plan.workspace for task in tasks}
    workspaces = {workspace for workspace in named if workspace}
    for workspace in workspaces:
        for folder in answer_paths.intersection((workspace, *workspace.parents)):
            message = f"The workspace {workspace} lies in {folder}, which holds a check's files."
            raise error_for("config_invalid", f"{message} Give those a folder of their own.")
    if tasks_file and any(task.check or task.metadata for task in tasks):
        answer_paths.add(tasks_file)
    if results_file:
        answer_paths.add(results_file)
    _reject_exposed(plan, answer_paths)
    finder = _AnswerFinder(tasks)
    for workspace in workspaces:
        answer_paths.update(finder.files_in(workspace, plan.artifacts))
    histories = []
    for repository, paths in _by_repository({*answer_paths, plan.base_dir}, workspaces).items():
        known = [str(path.relative_to(repository.top)) for path in paths if path in answer_paths]
        if _history_has_answers(repository, known, finder):
            histories.append(repository.top / ".git")
    return frozenset(map(str, filter(None, [plan.artifacts, tasks_file, *answer_paths, *histories])))


def _reject_exposed(plan: RunPlan, answer_paths: Collection[Path]) -> None:
    """Raise if one of the sandbox's extra mounts would expose a file with answers."""
    for key in ("read_only_paths", "writable_paths"):
        for shown in (resolve(plan.base_dir, path) for path in plan.config.environment.settings.get(key, ())):
            for path in answer_paths:
                if path.is_relative_to(shown) or shown.is_relative_to(path):
                    message = (
                        f"environment.settings.{key} would show {path} to the agent, and so the answers."
                    )
                    raise error_for("config_invalid", f"{message} Move one of the two.")


class _AnswerFinder:
    """Recognizes files with answers by their first bytes.

    Those are any batch's results, reports and exports, and copies of this batch's tasks.
    """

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
                if stat.S_ISREG(stamp[MODE]) and self.has_answers(_read_head(here / name)):
                    yield here / name

    def blobs_have_answers(self, repository: Checkout) -> bool:
        """Whether any data file in the repository's history holds answers, under whatever name."""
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
            if any(map(self.has_answers, _heads_in(repository.run("cat-file", "--batch", input=names)))):
                return True
        return False

    def has_answers(self, head: bytes) -> bool:
        """Whether a file that starts with `head` holds answers."""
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


def _read_head(file: Path) -> bytes:
    with suppress(OSError), open(file, "rb") as opened:
        return opened.read(_HEAD_BYTES)
    return b""


def _heads_in(batch: bytes) -> Iterator[bytes]:
    """Yield the start of each object in the output of `git cat-file --batch`."""
    position = 0
    while position < len(batch):
        start = batch.index(b"\n", position) + 1
        size = batch[position:start].split()[-1]
        if size.isdigit():  # Else "missing", in a partial clone.
            yield batch[start : start + min(int(size), _HEAD_BYTES)]
            start += int(size) + 1
        position = start


def _by_repository(paths: Collection[Path], workspaces: Collection[Path]) -> dict[Checkout, list[Path]]:
    """Group `paths` by the repositories that a workspace copy would include."""
    found = defaultdict[Checkout, list[Path]](list)
    for path in paths:
        steps = (path, *path.parents)
        for index, top in enumerate(steps):
            is_copied = any(step in workspaces for step in steps[index:]) and os.path.isdir(top / ".git")
            repository = Checkout.at(top) if is_copied else None
            if repository:
                found[repository].append(path)
    return found


def _history_has_answers(repository: Checkout, paths: list[str], finder: _AnswerFinder) -> bool:
    """Whether `git show` could recover one of `paths`, or other answers. True also if git fails."""
    queries = (["ls-files"], ["rev-list", "--all", "--reflog", "--full-history", "--max-count=1"])
    try:
        for start in range(0, len(paths), _PATHS_AT_ONCE):
            chunk = paths[start : start + _PATHS_AT_ONCE]
            if any(repository.run("--literal-pathspecs", *query, "--", *chunk) for query in queries):
                return True
        return finder.blobs_have_answers(repository)
    except GitError:
        return True
