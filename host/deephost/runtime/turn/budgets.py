"""What earlier turns have used of a turn's budgets."""

from itertools import takewhile

from deephost.runtime.turn.request import QueuedTurn
from deephost.store.journal import Journal
from deephost.types.reports import RunPlan
from deephost.types.results import RunUsage


def already_spent(plan: RunPlan, journal: Journal, turn: QueuedTurn) -> RunUsage:
    scope = plan.config.runtime.budget_scope
    if scope == "runtime":
        return journal.usage
    if scope == "turn" or turn.request.decisions is None:
        return RunUsage()
    paused = takewhile(lambda entry: entry.status == "awaiting_approval", reversed(journal.kept))
    return RunUsage.total(entry.usage for entry in paused)
