"""Renders the pages: a runtime's transcript, a task's results and a batch's report."""

from collections.abc import Sequence

from markupsafe import Markup

from deephost import RunUsage, TaskResult, Transcript
from deephost.batch.results.summary import Score
from deephost.frontends.cli.pages.environment import render
from deephost.frontends.cli.pages.histograms import histograms_by_run
from deephost.frontends.cli.results.comparison import Comparison
from deephost.frontends.cli.results.progress import failure_reason
from deephost.frontends.cli.results.scores import OUTCOMES, Run, Table, mean_reward, outcome_label, pass_at
from deephost.frontends.cli.results.task import as_turn, task_details, task_name
from deephost.frontends.cli.stored.outline import all_turns

# Limits on one run's failures, so that a browser can still open the page.
_MAX_FAILURES = 200
_MAX_FAILURE_CHARACTERS = 20_000_000


def render_transcript(transcript: Transcript) -> str:
    turns = transcript.turns
    return render(
        "transcript.html",
        info=transcript.info,
        turns=turns,
        all_turns=all_turns(transcript),
        total=RunUsage.total(turn.usage for turn in turns),
        total_seconds=sum(turn.seconds for turn in turns),
        max_tokens=max((turn.usage.total_tokens for turn in turns), default=0),
    )


def render_task(samples: Sequence[TaskResult]) -> str:
    cards = [_task_card(result, is_open=True) for result in samples]
    return render("task.html", task_id=samples[0].id, cards=cards)


def render_report(runs: Sequence[Run], tables: Sequence[Table], comparisons: Sequence[Comparison]) -> str:
    failures = [(run, _failure_cards(run)) for run in runs if run.summary.passed < run.summary.finished]
    return render(
        "report.html",
        title=" · ".join(run.name for run in runs),
        runs=runs,
        histograms=histograms_by_run(runs),
        outcomes=OUTCOMES,
        tables=tables,
        comparisons=comparisons,
        failures=failures,
        mean_reward=mean_reward,
        pass_at=pass_at,
    )


def _task_card(result: TaskResult, *, is_open: bool) -> Markup:
    return render(
        "task_card.html",
        result=result,
        name=task_name(result),
        outcome=outcome_label(Score.of(result)),
        failure="" if result.passed else failure_reason(result),
        about=task_details(result),
        turn=as_turn(result),
        is_open=is_open,
    )


def _failure_cards(run: Run) -> list[Markup]:
    """Render a run's failed results, up to the limits. Each task's first comes before any task's second."""
    failed = [row for row in run.results.rows if row.score.failure]
    first_sample = {row.score.task: row.sample for row in reversed(failed)}
    failed.sort(key=lambda row: row.sample != first_sample[row.score.task])
    cards = []
    remaining = _MAX_FAILURE_CHARACTERS
    for row in failed[:_MAX_FAILURES]:
        card = _task_card(run.results.read(row), is_open=False)
        if len(card) <= remaining:
            remaining -= len(card)
            cards.append(card)
    return cards
