"""A report's plots, made of plain elements so that they follow the page's width and colours."""

import math
from collections import Counter
from collections.abc import Callable, Sequence

from deephost.batch.results.summary import Score
from deephost.frontends.cli.output.formats import format_duration
from deephost.frontends.cli.results.reader import Row
from deephost.frontends.cli.results.scores import Estimate, Run
from deephost.frontends.cli.stored.elements import Markup, tag

_BINS = 20
_OUTCOMES = ("passed", "failed", "unscored")


def outcome_label(score: Score) -> str:
    return "unscored" if score.reward is None else "failed" if score.failure else "passed"


def interval_bar(estimate: Estimate) -> Markup:
    """On a scale from 0 to 1."""
    start, end = estimate.interval or (estimate.value, estimate.value)
    band = tag("i", style=f"left:{start:.1%};width:{end - start:.1%}")
    return tag("div", band, tag("b", style=f"left:{estimate.value:.1%}"), class_="interval")


def distributions(runs: Sequence[Run]) -> Markup:
    """A row of histograms for each run. Those of one measure share their scale."""
    rows = [row for run in runs for row in run.results.rows]
    priced = any(row.score.cost_usd for row in rows)
    measures: list[tuple[str, Callable[[Row], float | None], Callable[[float], str]]] = [
        ("Reward", lambda row: row.score.reward, "{:.3g}".format),
        ("Cost", lambda row: row.score.cost_usd, "${:.3g}".format)
        if priced
        else ("Tokens", lambda row: row.score.tokens, "{:,.0f}".format),
        ("Latency", lambda row: row.score.seconds, format_duration),
    ]
    columns = [_histograms(runs, *measure) for measure in measures]
    parts = []
    for run, plots in zip(runs, zip(*columns, strict=True), strict=True):
        parts += [*[tag("h3", run.name)] * (len(runs) > 1), tag("div", *plots, class_="plots")]
    legend = (tag("span", tag("i", class_=outcome), outcome) for outcome in _OUTCOMES)
    return tag("div", *parts, tag("p", *legend, class_="legend"))


def _histograms(
    runs: Sequence[Run], title: str, measure: Callable[[Row], float | None], form: Callable[[float], str]
) -> list[Markup]:
    points = [
        [(value, outcome_label(row.score)) for row in run.results.rows if (value := measure(row)) is not None]
        for run in runs
    ]
    values = [value for of_run in points for value, _ in of_run]
    low, high = -_rounded_up(-min([0, *values])), _rounded_up(max([0, *values])) or 1
    step = (high - low) / _BINS
    counts = [
        Counter((min(int((value - low) / step + 1e-9), _BINS - 1), outcome) for value, outcome in of_run)
        for of_run in points
    ]
    tallest = max(
        sum(count[index, outcome] for outcome in _OUTCOMES) for count in counts for index in range(_BINS)
    )

    def bar(count: Counter[tuple[int, str]], index: int) -> Markup:
        parts = {outcome: count[index, outcome] for outcome in _OUTCOMES if count[index, outcome]}
        told = ", ".join(f"{number:,} {outcome}" for outcome, number in parts.items()) or "none"
        return tag(
            "div",
            *(
                tag("i", class_=name, style=f"height:{100 * number / tallest:.1f}%")
                for name, number in parts.items()
            ),
            title=f"{form(low + index * step)} to {form(low + (index + 1) * step)}: {told}",
        )

    axis = tag(
        "div", *(tag("span", form(at) if at else "0") for at in (low, (low + high) / 2, high)), class_="axis"
    )
    return [
        tag(
            "figure",
            tag("figcaption", title),
            tag(
                "div",
                *(bar(count, index) for index in range(_BINS)),
                class_="bars",
                **{"data-top": f"{tallest:,}"},
            ),
            axis,
        )
        for count in counts
    ]


def _rounded_up(value: float) -> float:
    """To a number that reads well on an axis."""
    if value <= 0:
        return 0
    unit = 10.0 ** math.floor(math.log10(value))
    return next(unit * factor for factor in (1, 2, 3, 4, 5, 6, 8, 10, 20) if unit * factor >= value)
