"""Compares two runs task by task. Pairing removes the differences between tasks, which are most of the noise."""

import math
from dataclasses import dataclass
from statistics import fmean

from deephost.batch.results.estimates import normal_interval, sign_test
from deephost.frontends.cli.output.formats import pluralize
from deephost.frontends.cli.results.scores import Cell, Estimate, Run, Table, task_means


@dataclass(frozen=True)
class Comparison:
    title: str
    findings: list[str]
    changed: Table
    """The largest losses first."""


def compare(base: Run, other: Run) -> Comparison:
    before = task_means(base.results.rows)
    after = task_means(other.results.rows)
    changes = {
        task: 0 if math.isclose(after[task], before[task]) else after[task] - before[task]
        for task in before
        if task in after
    }
    findings = _findings(list(changes.values())) if changes else ["No task is scored in both."]
    all_tasks = {row.score.task for run in (base, other) for row in run.results.rows}
    unpaired = len(all_tasks) - len(changes)
    if unpaired:
        findings.append(f"Left out, as missing or unscored in one of the two: {pluralize(unpaired, 'task')}.")
    rows: list[list[Cell]] = [
        [task, f"{before[task]:.3f}", f"{after[task]:.3f}", f"{changes[task]:+.3f}"]
        for task in sorted(changes, key=changes.__getitem__)
        if changes[task]
    ]
    changed = Table("Tasks that changed", ["task", base.name, other.name, "change"], rows)
    return Comparison(f"{other.name} against {base.name}", findings, changed)


def _findings(changes: list[float]) -> list[str]:
    """Describe the changes in reward, and whether chance could explain them."""
    better = sum(change > 0 for change in changes)
    worse = sum(change < 0 for change in changes)
    # Changes that are all alike give an interval of no width, which would claim certainty.
    mean = Estimate(fmean(changes), normal_interval(changes) if len(set(changes)) > 1 else None, "+.3f")
    chance = sign_test(better, worse)
    verdict = "That is unlikely to be chance" if chance < 0.05 else "Chance could explain that"
    findings = [
        f"The reward changes by {mean} over {pluralize(len(changes), 'task')}.",
        f"{better:,} better, {worse:,} worse, {len(changes) - better - worse:,} the same.",
    ]
    if better or worse:
        findings.append(f"{verdict} (sign test, p = {chance:.2g}).")
    return findings
