"""Prints a task's results on the terminal: the transcript, the changes and the check."""

from collections.abc import Sequence

from deephost import StoredTurn, TaskResult
from deephost.batch.results.summary import Score
from deephost.frontends.cli.output.formats import format_usage, one_line
from deephost.frontends.cli.output.terminal import stdout, styled
from deephost.frontends.cli.results.scores import outcome_label
from deephost.frontends.cli.stored.tree import print_turn

_COLOURS = {"passed": "green", "failed": "red", "unscored": "yellow"}


def print_tasks(results: Sequence[TaskResult]) -> None:
    for number, result in enumerate(results):
        if number:
            stdout.print()
        outcome = outcome_label(Score.of(result))
        label = styled(
            (f"Task {task_name(result)} ", "bold"),
            (outcome, _COLOURS[outcome]),
            (f" · {task_details(result)}", "dim"),
        )
        print_turn(as_turn(result), label)
        if result.check:
            stdout.print(styled((f"The check exited with {result.check.exit_code}", "bold")))
            stdout.print(styled(result.check.output.rstrip()), soft_wrap=True)


def task_name(result: TaskResult) -> str:
    return one_line(str(result.id)) + (f" (sample {result.sample})" if result.sample else "")


def task_details(result: TaskResult) -> str:
    """Return one line with a result's rewards, model and usage."""
    rewards = (f"{name} {value:g}" for name, value in result.rewards.items())
    return " · ".join(filter(None, [*rewards, result.model, format_usage(result.usage, result.seconds)]))


def as_turn(result: TaskResult) -> StoredTurn:
    """Join all of a task's turns into one, numbered 0, so that it can be shown like a stored turn."""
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
