"""`glob` and `grep` that never enter a hidden folder.

Deep Agents' own cannot be told to skip one, and filtering afterwards would let a runtime's state
use up the search's time and its count of matches.
"""

import os
import posixpath
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

from deepagents.backends.protocol import DEFAULT_GREP_TIMEOUT, FileInfo, GlobResult, GrepMatch, GrepResult
from deepagents.backends.utils import compile_grep_include_glob

from deephost_adapter.environments.files.mounts import Mounts

GLOB_SECONDS = 5
MAX_SEARCHED_BYTES = 10 << 20


def glob(mounts: Mounts, pattern: str, path: str) -> GlobResult:
    found: list[FileInfo] = []
    try:
        for file, _ in _files(mounts, path, pattern, GLOB_SECONDS):
            found.append({"path": file, "is_dir": False})
    except TimeoutError:
        return GlobResult(matches=found, truncated=True, truncation_reason="budget")
    return GlobResult(matches=found)


def grep(mounts: Mounts, text: str, path: str, pattern: str | None, max_count: int | None) -> GrepResult:
    found: list[GrepMatch] = []
    try:
        for file, real in _files(mounts, path, pattern, DEFAULT_GREP_TIMEOUT):
            for number, line in _lines_holding(text, real):
                if len(found) == max_count:
                    return GrepResult(matches=found, truncated=True)
                found.append({"path": file, "line": number, "text": line})
    except TimeoutError:
        return GrepResult(matches=found, truncated=True)
    return GrepResult(matches=found)


def _lines_holding(text: str, file: Path) -> Iterator[tuple[int, str]]:
    with suppress(OSError):
        data = file.read_bytes() if file.stat().st_size <= MAX_SEARCHED_BYTES else b""
        if text.encode(errors="replace") in data and b"\0" not in data:
            for number, raw in enumerate(data.splitlines(), 1):
                if text in (line := raw.decode(errors="replace")):
                    yield number, line


def _files(mounts: Mounts, path: str, pattern: str | None, seconds: float) -> Iterator[tuple[str, Path]]:
    """The files at or below `path` that match `pattern`. Raises `TimeoutError` when time is up."""
    deadline = time.monotonic() + seconds
    matches = compile_grep_include_glob(pattern) if pattern else lambda _: True
    path = str(PurePosixPath("/", path))
    start = mounts.locate(path)
    if start.is_file():
        yield path, start
        return
    # A search of the whole workspace leaves out the skills and offloaded results mounted in it.
    folders = [path, *(str(mount.at) for mount in mounts.below(path) if path != "/")]
    seen = set()
    while folders:
        folder = folders.pop()
        try:
            real_folder, entries = mounts.locate(folder), list(mounts.children(folder))
        except OSError:
            continue
        if folder in seen:
            continue
        seen.add(folder)
        for child, real in entries:
            if time.monotonic() > deadline:
                raise TimeoutError
            name = posixpath.basename(child)
            if os.path.isfile(real):
                if matches(child[len(path) :].lstrip("/")):
                    yield child, real
            elif name != ".git" and real == real_folder / name:
                folders.append(child)
