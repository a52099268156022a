"""Reads a results file, which a batch may still be writing."""

import json
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from deephost import TaskResult
from deephost.batch.results.file import Key, is_cut_short, key_of, parse_result
from deephost.batch.results.summary import BatchSummary, Score, Tally
from deephost.frontends.cli.errors import CommandError
from deephost.frontends.cli.output.terminal import warn


class Row(NamedTuple):
    """The part of a result that is kept in memory, and its offset in the file."""

    score: Score
    sample: int
    metadata: dict[str, Any]
    rewards: dict[str, float]
    offset: int


def summarize_rows(rows: Iterable[Row]) -> BatchSummary:
    scores = [row.score for row in rows]
    tally = Tally(len(scores))
    for score in scores:
        tally.add(score)
    return tally.summary()


def is_results_file(path: Path) -> bool:
    """Check whether a path holds a batch's results, and not a config."""
    if path.suffix.lower() == ".jsonl":
        return True
    if path.is_file():
        with suppress(ValueError, RecursionError), path.open("rb") as file:
            first = json.loads(file.readline())
            return isinstance(first, dict) and {"id", "passed"} <= first.keys()
    return False


class Results:
    """An index of an open results file. If a task's sample has two lines, the later one counts."""

    def __init__(self, path: Path, file: BinaryIO) -> None:
        self.path, self._file = path, file
        rows: dict[Key, Row] = {}
        for number, line in enumerate(file, 1):
            try:
                result = parse_result(line)
            except (ValueError, RecursionError) as error:
                if is_cut_short(line):
                    warn(f"The last line of {path} is not finished, and was left out.")
                    break
                fix = (
                    "Save the file as UTF-8"
                    if isinstance(error, UnicodeError)
                    else "Name a file that a batch wrote"
                )
                raise CommandError(f"Line {number} of {path} is not a task's result. {fix}.") from None
            if result:
                offset = file.tell() - len(line)
                rows[key_of(result)] = Row(
                    Score.of(result), result.sample, result.task_metadata, result.rewards, offset
                )
        if not rows:
            raise CommandError(f"{path} holds no result.")
        self.rows = sorted(rows.values(), key=lambda row: (natural_key(row.score.task), row.sample))

    def read(self, row: Row) -> TaskResult:
        """Read a row's whole result from the file."""
        self._file.seek(row.offset)
        result = parse_result(self._file.readline())
        assert result is not None
        return result

    def rows_of(self, task: str, sample: int | None = None) -> list[Row]:
        """Return the rows of one task, or of one of its samples. Raise an error if there are none."""
        rows = [row for row in self.rows if row.score.task == task and sample in (None, row.sample)]
        if rows:
            return rows
        which = "task" if sample is None else f"sample {sample} of a task"
        raise CommandError(
            f"{self.path} has no {which} {task!r:.80}. Its first is {self.rows[0].score.task!r:.80}."
        )


@contextmanager
def open_results(path: Path) -> Iterator[Results]:
    if not path.is_file():
        raise CommandError(f"There is no results file at {path}. `deephost batch --out FILE` writes one.")
    with path.open("rb") as file:  # Held open, as a batch that ends may replace the file.
        yield Results(path, file)


def natural_key(text: str) -> tuple[str, int, str]:
    """A sort key that puts `task/2` before `task/10`."""
    stem = text.rstrip("0123456789")
    return stem, len(text), text
