"""Compute a batch's summary without keeping its results in memory."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from statistics import fmean
from typing import NamedTuple, Self

from pydantic import Field

from deephost.batch.grading.rewards import lacks_main
from deephost.batch.results.estimates import Interval, mean_interval, pass_at_k
from deephost.batch.results.model import CheckResult, TaskResult
from deephost.types.record import Record

_NOT_STARTED = (126, 127)  # From the shell: not executable, and not found.
_PYTHON_NOT_STARTED = re.compile(r"\S*python[\d.]*: (No module named|can't open file)")


class BatchSummary(Record):
    """The totals and statistics of a batch.

    Covers the results that earlier runs left in the same file, too. Each sample of a task counts as one.
    """

    total: int
    finished: int
    skipped: int
    """Finished by an earlier run."""
    passed: int
    failures: dict[str, int]
    """How many did not pass, by error code, `check_failed`, `low_reward` or `awaiting_approval`."""
    total_tokens: int
    cost_usd: float | None
    latency_seconds: dict[str, float]
    """`p50`, `p90`, `p99` and `max`. Empty until a task has finished."""
    unscored: int = 0
    """How many failed for a reason other than the agent. They are left out of every mean."""
    unscored_causes: dict[str, int] = Field(default_factory=dict)
    """The part of `failures` that is unscored."""
    mean_reward: float | None = None
    """Each task weighs the same, however many of its samples are scored."""
    mean_reward_interval: Interval | None = None
    pass_at_k: dict[int, float] = Field(default_factory=dict)
    pass_at_k_intervals: dict[int, Interval] = Field(default_factory=dict)
    warnings: list[str] = Field(default_factory=list)
    """Reasons not to take the figures at face value."""


class Origin(NamedTuple):
    """The model and config that produced a result. Results of the first release have no fingerprint."""

    model: str = ""
    fingerprint: str = ""

    def differs_from(self, current: "Origin") -> bool:
        return any(then and then != now for then, now in zip(self, current, strict=True))

    def __str__(self) -> str:
        return f"{self.model} (config {self.fingerprint or 'unknown'})"


class Score(NamedTuple):
    """The fields of a result that the summary needs."""

    failure: str | None
    seconds: float
    tokens: int
    cost_usd: float | None
    task: str = ""
    reward: float | None = None
    origin: Origin = Origin()
    failed_check_started: bool | None = None
    """None unless a check failed."""
    scorer: str = ""
    is_averaged: bool = False
    """Its reward is the mean of several numbers, as 0.2 made it."""

    @classmethod
    def of(cls, result: TaskResult) -> Self:
        failed_check = result.check if result.check and not result.check.passed else None
        cause = "check_failed" if failed_check else "low_reward"
        if result.status != "succeeded":
            cause = result.error.code if result.error else result.status
        return cls(
            None if result.passed else cause,
            result.seconds,
            result.usage.total_tokens,
            result.usage.cost_usd,
            str(result.id),
            result.reward,
            Origin(result.model, result.fingerprint),
            _check_started(failed_check) if failed_check else None,
            result.scorer,
            result.reward is not None and lacks_main(result.rewards),
        )


def _check_started(check: CheckResult) -> bool:
    """Whether the check's command was found and could be executed."""
    return check.exit_code not in _NOT_STARTED and not _PYTHON_NOT_STARTED.match(check.output)


class Tally:
    """Collects scores, and summarizes them."""

    def __init__(self, total: int) -> None:
        self.total = total
        self._scores: list[Score] = []
        self._skipped = 0
        self._outdated: list[tuple[Origin, Origin]] = []
        self.warnings: list[str] = []

    def add(self, score: Score, current: Origin | None = None, *, skipped: bool = False) -> None:
        """Count a score. `current` is the origin that the task's result would have now."""
        self._scores.append(score)
        self._skipped += skipped
        if current and score.origin.differs_from(current):
            self._outdated.append((score.origin, current))

    def summary(self) -> BatchSummary:
        scores = self._scores[:]  # A progress bar may ask from its own thread.
        failures = Counter(score.failure for score in scores if score.failure)
        unscored = Counter(score.failure for score in scores if score.failure and score.reward is None)
        costs = [score.cost_usd for score in scores if score.cost_usd is not None]
        seconds = sorted(score.seconds for score in scores)
        ranks = {"p50": 50, "p90": 90, "p99": 99, "max": 100} if seconds else {}
        rewards = defaultdict[str, list[float]](list)
        passes = Counter[str]()
        for score in scores:
            if score.reward is not None:
                rewards[score.task].append(score.reward)
                passes[score.task] += score.failure is None
        means = list(map(fmean, rewards.values()))
        at_k = pass_at_k((len(samples), passes[task]) for task, samples in rewards.items())
        return BatchSummary(
            total=self.total,
            finished=len(scores),
            skipped=self._skipped,
            passed=len(scores) - failures.total(),
            failures=dict(failures.most_common()),
            total_tokens=sum(score.tokens for score in scores),
            cost_usd=sum(costs) if costs else None,
            latency_seconds={
                name: seconds[math.ceil(len(seconds) * rank / 100) - 1] for name, rank in ranks.items()
            },
            unscored=unscored.total(),
            unscored_causes=dict(unscored.most_common()),
            mean_reward=fmean(means) if means else None,
            mean_reward_interval=mean_interval(means) if means else None,
            pass_at_k={k: mean for k, (mean, _) in at_k.items()},
            pass_at_k_intervals={k: interval for k, (_, interval) in at_k.items()},
            warnings=[*self._reliability_warnings(scores), *self.warnings],
        )

    def _reliability_warnings(self, scores: Sequence[Score]) -> Iterator[str]:
        """Yield warnings about results that make the figures unreliable."""
        outdated = self._outdated[:]
        if outdated:
            then, now = (_abbreviate(sorted(set(map(str, side)))) for side in zip(*outdated, strict=True))
            mixed = "The results mix configs. " if len(outdated) < len(scores) or ", " in then else ""
            yield (
                f"{mixed}{len(outdated):,} of {len(scores):,} results were made with another model or config "
                f"than today's: by {then}, and not by {now}. To measure today's, name a new results file."
            )
        scorers = {score.scorer or "none" for score in scores if score.reward is not None}
        if len(scorers) > 1:
            yield f"The results mix scorers: {_abbreviate(sorted(scorers))}. Regrade them with the one that you mean."
        averaged = sum(score.is_averaged for score in scores)
        if averaged:
            yield f"{averaged:,} rewards are the mean of several numbers. Name one of those 'reward', and regrade."
        started = [score.failed_check_started for score in scores if score.failed_check_started is not None]
        if started and not any(started):
            yield (
                f"Every failed check ({len(started):,}) could not even start: its command or file was not found "
                "or not executable. See `check.output` in the results, mend the check, and regrade."
            )


def _abbreviate(names: list[str]) -> str:
    """Join the first three names, and count the rest."""
    return ", ".join(names[:3]) + (f" and {len(names) - 3:,} more" if len(names) > 3 else "")
