"""The results file: one line for each sample of a task, appended as it finishes, and read back to resume."""

import json
import math
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from deephost.batch.results.model import TaskResult
from deephost.batch.results.summary import Score
from deephost.batch.tasks.fingerprints import StoredTask
from deephost.system.descriptors import close_after_fork
from deephost.system.files import atomic_write, try_lock
from deephost.types.errors import error_for

_LINE_START = b'{"id": '

Key = tuple[str, int]
"""A task's id and a sample's number."""


def key_of(result: TaskResult) -> Key:
    return str(result.id), result.sample


def parse_result(line: bytes) -> TaskResult | None:
    """Parse one line of a results file. Returns None if it is blank, and raises `ValueError` if invalid."""
    text = line.decode("utf-8-sig").strip()
    if not text:
        return None
    row = json.loads(text)
    if not isinstance(row, dict) or "id" not in row:
        raise ValueError("no id")
    result = TaskResult.from_mapping(row)
    if not math.isfinite(result.usage.cost_usd or 0):
        raise ValueError("its cost is no number")
    return result


def is_cut_short(line: bytes) -> bool:
    """Whether `line` is a result that was only partly written when its process was killed."""
    with suppress(ValueError, RecursionError):
        json.loads(line)
        return False
    return not line.endswith(b"\n") and _LINE_START.startswith(line[: len(_LINE_START)])


class ResultsFile:
    """A locked, append-only results file. Of two lines with one key, `close` keeps only the later."""

    def __init__(self, path: Path) -> None:
        self.earlier: dict[Key, Score] = {}
        """What the file held."""
        self.stored_tasks: dict[Key, StoredTask] = {}
        self._offsets: dict[Key, int] = {}
        self._path = Path(os.path.realpath(path))
        self._line_of: dict[Key, int] = {}
        self._superseded: set[int] = set()
        self._lines = 0
        if path.exists() and not path.is_file():
            raise error_for("config_invalid", f"The results cannot go to {path}, which is no regular file.")
        with self._failing_as("config_invalid"):
            self._path.parent.mkdir(parents=True, exist_ok=True)
            self._file = close_after_fork(self._path.open("ab", buffering=0))
            try:
                self._lock()
                self._read()
            except BaseException:
                self._file.close()
                raise

    def _lock(self) -> None:
        if not try_lock(self._file):
            message = f"Another batch is writing to {self._path}. Wait for it, or name another file."
            raise error_for("runtime_locked", message)

    def _read(self) -> None:
        line = b"\n"
        with self._path.open("rb") as file:
            for line in file:
                try:
                    self._load_line(line, file.tell() - len(line))
                except (ValueError, RecursionError):
                    if is_cut_short(line):
                        self._file.truncate(file.tell() - len(line))
                        return
                    message = f"Line {self._lines + 1} of {self._path} is not a task's result"
                    fix = "Name another file for the results, or delete that line."
                    raise error_for("config_invalid", f"{message}; nothing was changed. {fix}") from None
        if not line.endswith(b"\n"):
            self._file.write(b"\n")

    def _load_line(self, line: bytes, offset: int) -> None:
        result = parse_result(line)
        if result:
            self.earlier[key_of(result)] = Score.of(result)
            self._offsets[key_of(result)] = offset
            self.stored_tasks[key_of(result)] = StoredTask.of(result)
            self._index_line(result)
        self._lines += 1

    def read_earlier(self, key: Key) -> TaskResult:
        with self._failing_as("storage_failed"), self._path.open("rb") as file:
            file.seek(self._offsets[key])
            result = parse_result(file.readline())
        assert result is not None
        return result

    def _index_line(self, result: TaskResult) -> None:
        key = key_of(result)
        if key in self._line_of:
            self._superseded.add(self._line_of[key])
        self._line_of[key] = self._lines

    def append(self, result: TaskResult) -> None:
        """Write all of the line or none of it."""
        # ASCII only, so that no reader splits a line at U+2028 and no terminal acts on one.
        first = {name: result[name] for name in ("id", "sample", "passed", "reward")}
        rest = json.dumps({**first, **result.to_mapping()}).encode() + b"\n"
        with self._failing_as("storage_failed"):
            size = os.fstat(self._file.fileno()).st_size
            try:
                while rest:
                    rest = rest[self._file.write(rest) :]
            except OSError:
                self._file.truncate(size)
                raise
        self._index_line(result)
        self._lines += 1

    def close(self) -> None:
        with self._file, self._failing_as("storage_failed"):
            os.fsync(self._file.fileno())
            if self._superseded:
                self._drop_superseded()

    def _drop_superseded(self) -> None:
        mode = stat.S_IMODE(self._path.stat().st_mode)
        with atomic_write(self._path, mode=mode) as new, self._path.open("rb") as old:
            new.writelines(line for number, line in enumerate(old) if number not in self._superseded)

    @contextmanager
    def _failing_as(self, code: str) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            message = f"The results cannot be written to {self._path}: {error.strerror}."
            raise error_for(
                code, f"{message} Those in it are safe, and the batch can be run again."
            ) from None
