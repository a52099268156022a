"""Sorts a report's results into histograms of reward, cost and latency."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from typing import NamedTuple

from deephost.batch.results.summary import Score
from deephost.frontends.cli.output.formats import format_duration
from deephost.frontends.cli.results.scores import OUTCOMES, Run, outcome_label

_BINS = 20


class Bar(NamedTuple):
    counts: dict[str, int]
    """The number of results with each outcome that occurs in the bin."""
    tooltip: str


class Histogram(NamedTuple):
    title: str
    bars: list[Bar]
    tallest: int
    """The count at the top of the scale."""
    ticks: list[str]


class _Measure(NamedTuple):
    title: str
    value: Callable[[Score], float | None]
    format: Callable[[float], str]


_REWARD = _Measure("Reward", lambda score: score.reward, "{:.3g}".format)
_COST = _Measure("Cost", lambda score: score.cost_usd, "${:.3g}".format)
_TOKENS = _Measure("Tokens", lambda score: score.tokens, "{:,.0f}".format)
_LATENCY = _Measure("Latency", lambda score: score.seconds, format_duration)


def histograms_by_run(runs: Sequence[Run]) -> list[tuple[Histogram, ...]]:
    """Return three histograms for each run. Tokens replace the cost if no result has one."""
    has_cost = any(row.score.cost_usd for run in runs for row in run.results.rows)
    measures = (_REWARD, _COST if has_cost else _TOKENS, _LATENCY)
    by_measure = [_histograms(runs, measure) for measure in measures]
    return list(zip(*by_measure, strict=True))


def _histograms(runs: Sequence[Run], measure: _Measure) -> list[Histogram]:
    """Return one measure's histogram for each run, all on the same scale."""
    points_by_run = [_points(run, measure) for run in runs]
    values = [value for points in points_by_run for value, _ in points]
    low = -_round_up(-min([0, *values]))
    high = _round_up(max([0, *values])) or 1
    bars_by_run = [_bars(points, low, high, measure) for points in points_by_run]
    tallest = max(sum(bar.counts.values()) for bars in bars_by_run for bar in bars)
    ticks = [measure.format(tick) if tick else "0" for tick in (low, (low + high) / 2, high)]
    return [Histogram(measure.title, bars, tallest, ticks) for bars in bars_by_run]


def _points(run: Run, measure: _Measure) -> list[tuple[float, str]]:
    """Return the value and the outcome of each result that has a value."""
    points = []
    for row in run.results.rows:
        value = measure.value(row.score)
        if value is not None:
            points.append((value, outcome_label(row.score)))
    return points


def _bars(points: list[tuple[float, str]], low: float, high: float, measure: _Measure) -> list[Bar]:
    step = (high - low) / _BINS
    bins = [Counter[str]() for _ in range(_BINS)]
    for value, outcome in points:
        index = int((value - low) / step + 1e-9)  # Rounding must not move a value on an edge down a bin.
        bins[min(index, _BINS - 1)][outcome] += 1
    bars = []
    for index, found in enumerate(bins):
        counts = {outcome: found[outcome] for outcome in OUTCOMES if found[outcome]}
        start = measure.format(low + index * step)
        end = measure.format(low + (index + 1) * step)
        contents = ", ".join(f"{count:,} {outcome}" for outcome, count in counts.items())
        bars.append(Bar(counts, f"{start} to {end}: {contents or 'none'}"))
    return bars


def _round_up(value: float) -> float:
    """Round up to a number that reads well on an axis."""
    if value <= 0:
        return 0
    unit = 10.0 ** math.floor(math.log10(value))
    return next(unit * factor for factor in (1, 2, 3, 4, 5, 6, 8, 10, 20) if unit * factor >= value)
