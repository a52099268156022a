"""Builds a report's tables of scores, for both the terminal and the page."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from statistics import fmean

from deephost.batch.results.estimates import Interval, mean_interval
from deephost.batch.results.summary import BatchSummary, Score
from deephost.frontends.cli.errors import CommandError
from deephost.frontends.cli.results.progress import STANDARD_K, format_counts
from deephost.frontends.cli.results.reader import Results, Row, natural_key, summarize_rows

_MAX_GROUPS = 20
_NO_VALUE = "(none)"
OUTCOMES = ("passed", "failed", "unscored")


@dataclass(frozen=True)
class Estimate:
    """A value with its 95% interval, and the format in which to print them."""

    value: float
    interval: Interval | None
    form: str = ".3f"

    @property
    def figure(self) -> str:
        return f"{self.value:{self.form}}"

    @property
    def range(self) -> str:
        return f"{self.interval[0]:{self.form}} to {self.interval[1]:{self.form}}" if self.interval else ""

    def __str__(self) -> str:
        return f"{self.figure} ({self.range})" if self.interval else self.figure


Cell = str | Estimate


@dataclass(frozen=True)
class Table:
    title: str
    headings: list[str]
    rows: list[list[Cell]]


@dataclass
class Run:
    """One results file of a report, with its name and summary."""

    name: str
    results: Results
    summary: BatchSummary = field(init=False)

    def __post_init__(self) -> None:
        self.summary = summarize_rows(self.results.rows)

    @property
    def origins(self) -> list[str]:
        return sorted({str(row.score.origin) for row in self.results.rows})

    @property
    def warnings(self) -> list[str]:
        warnings = list(self.summary.warnings)
        if len(self.origins) > 1:
            warnings.append(f"The results come from {len(self.origins):,} different models or configs.")
        return warnings


def outcome_label(score: Score) -> str:
    if score.reward is None:
        return "unscored"
    return "failed" if score.failure else "passed"


def mean_reward(summary: BatchSummary) -> Cell:
    mean = summary.mean_reward
    return "" if mean is None else Estimate(mean, summary.mean_reward_interval)


def pass_at(summary: BatchSummary, k: int) -> Cell:
    if k not in summary.pass_at_k:
        return ""
    return Estimate(summary.pass_at_k[k], summary.pass_at_k_intervals[k], ".1%")


def task_means(rows: Sequence[Row], name: str | None = None) -> dict[str, float]:
    """Each task's mean reward, or mean of a named one, over its scored samples."""
    values = defaultdict[str, list[float]](list)
    for row in rows:
        value = row.score.reward if name is None else row.rewards.get(name)
        if value is not None:
            values[row.score.task].append(value)
    return {task: fmean(samples) for task, samples in values.items()}


def overview(runs: Sequence[Run]) -> Table:
    """Build the main table, with a column for each run."""
    largest = {len(run.summary.pass_at_k) for run in runs} - {0}
    ks = sorted(largest | {k for k in STANDARD_K if k <= max(largest, default=0)})
    named = sorted({name for run in runs for row in run.results.rows for name in row.rewards} - {"reward"})
    columns = [_column(run, ks, named) for run in runs]
    rows: list[list[Cell]] = [[name, *(column[name] for column in columns)] for name in columns[0]]
    return Table("Scores", ["", *(run.name for run in runs)], [row for row in rows if any(row[1:])])


def _column(run: Run, ks: Sequence[int], named: Sequence[str]) -> dict[str, Cell]:
    summary = run.summary
    rows = run.results.rows
    means = {name: list(task_means(rows, name).values()) for name in named}
    return {
        "model": ", ".join(run.origins[:3]) + (", …" if len(run.origins) > 3 else ""),
        "tasks": f"{len({row.score.task for row in rows}):,}",
        "passed": f"{summary.passed:,} of {summary.finished - summary.unscored:,} scored results",
        "failed": format_counts(Counter(summary.failures) - Counter(summary.unscored_causes)),
        "unscored": format_counts(summary.unscored_causes),
        "reward": mean_reward(summary),
        **{
            f"reward: {name}": Estimate(fmean(values), mean_interval(values)) if values else ""
            for name, values in means.items()
        },
        **{f"pass@{k}": pass_at(summary, k) for k in ks},
        "tokens": f"{summary.total_tokens:,}",
        "cost": "" if summary.cost_usd is None else f"${summary.cost_usd:,.4f}",
        "latency": ", ".join(f"{name} {seconds:.2f} s" for name, seconds in summary.latency_seconds.items()),
    }


def by_metadata(runs: Sequence[Run], keys: Sequence[str]) -> Iterator[Table]:
    """Yield a table of rewards for each metadata key. With no `keys`, use those that form a few groups."""
    rows = [row for run in runs for row in run.results.rows]
    known = sorted({key for row in rows for key in row.metadata})
    unknown = [key for key in keys if key not in known]
    if unknown:
        raise CommandError(
            f"No task has the metadata {unknown[0]!r}. They have: {', '.join(known) or 'none'}."
        )
    tasks = len({row.score.task for row in rows})
    for key in keys or known:
        groups = _groups(rows, key)
        if keys or 1 < len(groups) <= min(_MAX_GROUPS, tasks - 1):
            each = [_groups(run.results.rows, key) for run in runs]
            lines: list[list[Cell]] = [
                [
                    value,
                    f"{len({row.score.task for row in groups[value]}):,}",
                    *(mean_reward(summarize_rows(of_run.get(value, ()))) for of_run in each),
                ]
                for value in sorted(groups, key=natural_key)
            ]
            yield Table(f"Reward by {key}", [key, "tasks", *(run.name for run in runs)], lines)


def _groups(rows: Sequence[Row], key: str) -> dict[str, list[Row]]:
    """Group rows by a metadata key. A row whose value is a list, such as of tags, counts under each item."""
    groups = defaultdict[str, list[Row]](list)
    for row in rows:
        given = row.metadata.get(key)
        for value in set(map(_label, given if isinstance(given, list) and given else [given])):
            groups[value].append(row)
    return groups


def _label(value: object) -> str:
    if value is None or value in ([], ""):
        return _NO_VALUE
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
