"""A report as one HTML page, with no script and nothing to fetch."""

from collections.abc import Iterator, Sequence

from deephost.frontends.cli.output.formats import pluralize
from deephost.frontends.cli.pages.histograms import distributions, interval_bar
from deephost.frontends.cli.pages.transcript import document
from deephost.frontends.cli.results.comparison import Comparison
from deephost.frontends.cli.results.scores import Cell, Estimate, Run, Table, mean_reward, pass_at
from deephost.frontends.cli.results.task import STYLE, task_card
from deephost.frontends.cli.stored.elements import Markup, tag

_MOST_FAILURES = 200
_MOST_CHARACTERS = 20_000_000
"""Of one run's failures, so that a browser can still open the page."""


def render_report(runs: Sequence[Run], tables: Sequence[Table], comparisons: Sequence[Comparison]) -> str:
    title = " · ".join(run.name for run in runs)
    about = "Ranges are 95% intervals over tasks. Unscored results are in no mean."
    scores, *groups = (tag("section", tag("h2", table.title), _table(table)) for table in tables)
    parts = [
        tag("header", tag("h1", title), tag("p", about, class_="about")),
        *(tag("p", tag("b", run.name), f" {text}", class_="note") for run in runs for text in run.warnings),
        tag("div", *map(_tile, runs), class_="tiles"),
        tag("section", tag("h2", "Results by reward, cost and latency"), distributions(runs)),
        scores,
        *groups,
        *map(_comparison, comparisons),
        *(_failures(run) for run in runs if run.summary.passed < run.summary.finished),
    ]
    return document(f"Report: {title}", parts, STYLE)


def _tile(run: Run) -> Markup:
    summary = run.summary
    figures = [
        tag("div", tag("small", name), tag("strong", cell.figure), tag("small", cell.range))
        for name, cell in (("pass@1", pass_at(summary, 1)), ("mean reward", mean_reward(summary)))
        if isinstance(cell, Estimate)
    ]
    scored = tag("strong", f"{summary.finished - summary.unscored:,}")
    count = tag(
        "div", tag("small", "scored"), scored, tag("small", f"of {pluralize(summary.finished, 'result')}")
    )
    return tag("section", tag("h2", run.name), tag("div", *figures, count, class_="figures"))


def _table(table: Table, classes: str = "") -> Markup:
    def cell(value: Cell) -> Markup:
        if not isinstance(value, Estimate):
            return tag("td", value)
        told = tag("span", tag("b", value.figure), " ", tag("small", value.range))
        fits = all(0 <= end <= 1 for end in (value.value, *(value.interval or ())))
        return tag("td", tag("div", told, *[interval_bar(value)] * fits, class_="estimate"))

    head = tag("thead", tag("tr", *(tag("th", heading) for heading in table.headings)))
    body = tag("tbody", *(tag("tr", *map(cell, row)) for row in table.rows))
    return tag("div", tag("table", head, body), class_=f"scores {classes}")


def _comparison(comparison: Comparison) -> Markup:
    changed = [_table(comparison.changed, "changed")] if comparison.changed.rows else []
    return tag("section", tag("h2", comparison.title), tag("p", " ".join(comparison.findings)), *changed)


def _failures(run: Run) -> Markup:
    total = run.summary.finished - run.summary.passed
    cards = list(_failure_cards(run))
    rest = f" Here are {len(cards):,}. For another: deephost show {run.results.path} ID" * (
        len(cards) < total
    )
    about = tag("p", f"{pluralize(total, 'result')} did not pass.{rest}", class_="about")
    return tag("section", tag("h2", f"Failures in {run.name}"), about, *cards)


def _failure_cards(run: Run) -> Iterator[Markup]:
    """Every task's first failed sample comes before any task's second."""
    failed = [row for row in run.results.rows if row.score.failure]
    first = {row.score.task: row.sample for row in reversed(failed)}
    failed.sort(key=lambda row: row.sample != first[row.score.task])
    room = _MOST_CHARACTERS
    for row in failed[:_MOST_FAILURES]:
        card = task_card(run.results.read(row))
        if len(card) <= room:
            room -= len(card)
            yield card
