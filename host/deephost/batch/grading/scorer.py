"""Load and call a scorer: the user's function that computes a task's reward."""

import importlib
import inspect
import sys
from collections.abc import Callable, Sequence
from operator import attrgetter
from pathlib import Path
from typing import Any

from deephost.batch.grading.rewards import Rewards, as_rewards
from deephost.batch.results.model import TaskResult
from deephost.batch.tasks.model import Task
from deephost.sdk import Redactor
from deephost.system.blocking import finish_in_thread
from deephost.types.errors import error_for, root_cause
from deephost.types.record import Record

Scorer = Callable[[Any, TaskResult, Path], Any]
"""Takes the task, its result and its final workspace. Gives a number or numbers by name, and may be async."""


def load_scorer(given: Scorer | str, folders: Sequence[Path]) -> Scorer:
    """Resolve a scorer and check its signature. A `module:name` is looked for in `folders` first."""
    scorer = _import(given, folders) if isinstance(given, str) else given
    try:
        inspect.signature(scorer).bind(None, None, None)
    except (TypeError, ValueError):
        message = "scorer: must be a function of three arguments: the task, the result and the workspace."
        raise error_for("config_invalid", message) from None
    return scorer


def _import(reference: str, folders: Sequence[Path]) -> Scorer:
    module, _, name = reference.partition(":")
    if not (module and name):
        raise error_for("config_invalid", f"scorer: {reference!r:.80} must be written as module:name.")
    before = sys.path[:]
    sys.path[:0] = map(str, folders)
    importlib.invalidate_caches()
    try:
        found: Scorer = attrgetter(name)(importlib.import_module(module))
    except Exception as error:
        raise error_for(
            "config_invalid", f"scorer: {reference} cannot be loaded: {root_cause(error)}"
        ) from None
    finally:
        sys.path[:] = before  # Hosts are set up like this process, and must not import from there.
    return found


async def run_scorer(
    scorer: Scorer, task: Task, result: TaskResult, workspace: Path, redactor: Redactor
) -> Rewards:
    """Call the scorer and return its rewards. Raises `scorer_failed`."""
    row = task.model_dump(mode="json", warnings=False)
    row["input"] = task.input[0] if len(task.input) == 1 else task.input

    def call() -> Any:
        try:
            return scorer(Record(**row), result, workspace)
        except (SystemExit, StopIteration) as error:  # Neither can pass through asyncio.
            raise RuntimeError(root_cause(error)) from None

    try:
        value = await finish_in_thread(call)
        if inspect.isawaitable(value):
            value = await value
    except (Exception, SystemExit) as error:
        cause = redactor.text(root_cause(error))
        raise error_for("scorer_failed", f"The scorer raised {cause:.2000}", stage="score") from None
    try:
        return as_rewards(value)
    except ValueError as error:
        raise error_for("scorer_failed", f"The scorer gave no reward: {error}.", stage="score") from None
