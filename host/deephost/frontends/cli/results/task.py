"""One task's result: its transcript, its changes and its check, on the terminal or on a page."""

from collections.abc import Sequence
from pathlib import Path

from deephost import StoredTurn, TaskResult
from deephost.batch.results.summary import Score
from deephost.frontends.cli.output.formats import format_duration, format_usage, one_line
from deephost.frontends.cli.output.terminal import stdout, styled
from deephost.frontends.cli.pages.histograms import outcome_label
from deephost.frontends.cli.pages.transcript import document, turn_parts
from deephost.frontends.cli.results.progress import failure_reason
from deephost.frontends.cli.stored.elements import Markup, tag
from deephost.frontends.cli.stored.tree import print_turn

STYLE = Path(__file__).with_name("page.css")
_COLOURS = {"passed": "green", "failed": "red", "unscored": "yellow"}


def print_tasks(results: Sequence[TaskResult]) -> None:
    for number, result in enumerate(results):
        if number:
            stdout.print()
        outcome = outcome_label(Score.of(result))
        label = styled(
            (f"Task {_name(result)} ", "bold"), (outcome, _COLOURS[outcome]), (f" · {_about(result)}", "dim")
        )
        print_turn(_as_turn(result), label)
        if result.check:
            stdout.print(styled((f"The check exited with {result.check.exit_code}", "bold")))
            stdout.print(styled(result.check.output.rstrip()), soft_wrap=True)


def render_tasks(results: Sequence[TaskResult]) -> str:
    title = f"Task {results[0].id}"
    cards = (task_card(result, is_open=True) for result in results)
    return document(title, [tag("header", tag("h1", title)), tag("section", *cards)], STYLE)


def task_card(result: TaskResult, *, is_open: bool = False) -> Markup:
    outcome = outcome_label(Score.of(result))
    summary = tag(
        "summary",
        tag("span", outcome, class_=f"badge {outcome}"),
        tag(
            "span",
            tag("b", _name(result)),
            "" if result.passed else f" {failure_reason(result)}",
            class_="label",
        ),
        tag("span", format_duration(result.seconds), class_="took"),
    )
    parts = [tag("p", _about(result), class_="about"), *turn_parts(_as_turn(result))]
    if result.check:
        output = tag("pre", result.check.output.rstrip() or "(no output)", class_="check")
        parts.insert(1, tag("div", tag("small", f"The check exited with {result.check.exit_code}"), output))
    return tag("details", summary, tag("div", *parts), class_="task", **({"open": ""} if is_open else {}))


def _name(result: TaskResult) -> str:
    return one_line(str(result.id)) + (f" (sample {result.sample})" if result.sample else "")


def _about(result: TaskResult) -> str:
    rewards = (f"{name} {value:g}" for name, value in result.rewards.items())
    return " · ".join(filter(None, [*rewards, result.model, format_usage(result.usage, result.seconds)]))


def _as_turn(result: TaskResult) -> StoredTurn:
    """All of the task's turns as one, which has no number."""
    shared = {
        name: result[name]
        for name in ("invocation_id", "request_id", "status", "error", "approvals", "warnings")
    }
    return StoredTurn(
        **shared,
        number=0,
        started_at=0,
        messages=result.output.messages,
        calls=result.output.calls,
        artifacts=result.artifacts.artifacts,
    )
