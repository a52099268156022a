"""What `deephost batch` shows: a bar while it runs, and a summary at the end."""

import time
from collections import Counter
from collections.abc import Mapping
from typing import Self

from rich.console import RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from deephost import Batch, TaskResult
from deephost.batch.grading.checks import NO_REWARD
from deephost.batch.results.summary import BatchSummary
from deephost.frontends.cli.output.terminal import escape_controls, print_message, stderr

_LOG_SECONDS = 10
_FAILURES_SHOWN = 20
STANDARD_K = (1, 5, 10, 100)


class BatchProgress:
    """A batch's progress bar and failures.

    Without a terminal, it prints a line at intervals instead of the bar.
    """

    def __init__(self, batch: Batch) -> None:
        self._batch = batch
        self._started_at = time.monotonic()
        self._logged_at = self._started_at
        self._failures = 0
        self._live = Live(console=stderr, get_renderable=self._bar, transient=True)

    def __enter__(self) -> Self:
        if stderr.is_interactive:
            self._live.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._live.stop()

    def show(self, result: TaskResult) -> None:
        if not result.passed:
            self._failures += 1
            if self._failures <= _FAILURES_SHOWN:
                label = ("unscored: ", "bold yellow") if result.reward is None else ("failed: ", "bold red")
                sample = f" (sample {result.sample})" if result.sample else ""
                print_message(label, f"{result.id!r:.80}{sample}: {failure_reason(result)}")
            elif self._failures == _FAILURES_SHOWN + 1:
                print_message("Further failures are in the results file only.")
        if not stderr.is_interactive and time.monotonic() - self._logged_at > _LOG_SECONDS:
            self._logged_at = time.monotonic()
            print_message(self._status_line(self._batch.summary))

    def _bar(self) -> RenderableType:
        summary = self._batch.summary
        row = Table.grid(padding=(0, 1))
        row.add_row(ProgressBar(summary.total, summary.finished, width=16), Text(self._status_line(summary)))
        return row

    def _status_line(self, summary: BatchSummary) -> str:
        rate = (summary.finished - summary.skipped) / max(time.monotonic() - self._started_at, 0.001)
        speed = f"{rate:.1f}/s" if rate >= 1 else f"{rate * 60:.1f}/min"
        failed = summary.finished - summary.passed - summary.unscored
        unscored = f", {summary.unscored:,} unscored" if summary.unscored else ""
        return f"{summary.finished:,}/{summary.total:,}  {speed}  {failed:,} failed{unscored}  {_format_usage(summary)}"


def describe(summary: BatchSummary) -> str:
    """Format a batch's summary as aligned lines."""
    earlier = f", {summary.skipped:,} by earlier runs" if summary.skipped else ""
    scored = summary.finished - summary.unscored
    at_k = summary.pass_at_k
    failed = Counter(summary.failures) - Counter(summary.unscored_causes)
    rows = {
        "finished": f"{summary.finished:,} of {summary.total:,}{earlier}",
        "passed": f"{summary.passed:,} ({summary.passed / scored:.1%})" if scored else "",
        "failed": format_counts(failed),
        "unscored": format_counts(summary.unscored_causes),
        "reward": _estimate(summary.mean_reward, summary.mean_reward_interval, ".3f"),
        **{
            f"pass@{k}": _estimate(at_k[k], summary.pass_at_k_intervals[k], ".1%")
            for k in at_k
            if k in STANDARD_K or k == len(at_k)
        },
        "usage": _format_usage(summary),
        "latency": ", ".join(f"{name} {seconds:.2f} s" for name, seconds in summary.latency_seconds.items()),
    }
    lines = [*rows.items(), *(("warning", warning) for warning in summary.warnings)]
    return escape_controls("\n".join(f"{name:<8} {text}" for name, text in lines if text))


def format_counts(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{count:,} {cause}" for cause, count in counts.items())


def _estimate(value: float | None, interval: tuple[float, float] | None, form: str) -> str:
    within = f" (95% interval {interval[0]:{form}} to {interval[1]:{form}})" if interval else ""
    return "" if value is None else f"{value:{form}}{within}"


def _format_usage(summary: BatchSummary) -> str:
    cost = "" if summary.cost_usd is None else f", ${summary.cost_usd:,.4f}"
    return f"{summary.total_tokens:,} tokens{cost}"


def failure_reason(result: TaskResult) -> str:
    """Say in one line why a task did not pass."""
    if result.error:
        first_line = result.error.message.partition("\n")[0]
        return f"{result.error.code}: {first_line:.200}"
    if result.status != "succeeded":
        return result.status
    output, no_reward, _ = (result.check.output if result.check else "").partition(NO_REWARD)
    if not result.check or (result.check.passed and not no_reward):
        return f"its reward is {result.reward:g}"
    if result.check.passed:
        return "its check exited with 0, but gave no reward"
    last_line = output.strip().rpartition("\n")[2]
    return f"its check exited with {result.check.exit_code}" + (f": {last_line:.200}" if last_line else "")
