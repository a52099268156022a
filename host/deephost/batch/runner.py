"""Run a job: work out what its results file leaves to do, then run or regrade that."""

import asyncio
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import AsyncExitStack, aclosing
from dataclasses import replace
from itertools import takewhile

from deephost.batch.grading.outages import find_tool_outage
from deephost.batch.job import Job
from deephost.batch.limits import Limiter
from deephost.batch.results.file import ResultsFile, key_of
from deephost.batch.results.model import TaskResult, can_be_graded, ungraded
from deephost.batch.results.summary import Score, Tally
from deephost.batch.retry import CircuitBreaker, raise_if_no_task_can_run
from deephost.batch.scheduler import as_completed, run_task
from deephost.batch.tasks.fingerprints import METADATA, TASK, WORKSPACE
from deephost.batch.tasks.model import Task
from deephost.batch.worker.attempt import Assignment
from deephost.batch.worker.patches import stored_patch
from deephost.system.blocking import finish_in_thread

Sample = tuple[Task, int]


async def run_job(job: Job, tally: Tally, result_queue: asyncio.Queue[TaskResult | None]) -> None:
    """Run the job's pending samples. Put each result in `result_queue`, and wait until it is taken."""
    options = job.options
    breaker = CircuitBreaker()
    async with AsyncExitStack() as stack:
        file = None
        path = options.out
        if path:
            file = await finish_in_thread(lambda: ResultsFile(path), ResultsFile.close)
            stack.push_async_callback(asyncio.to_thread, file.close)
        if file and options.regrade:
            pending = await finish_in_thread(lambda: _samples_to_regrade(job, file, tally))
            assignments = _regrade_assignments(job, file, pending)
            limiter = Limiter(None, None, 0)
        else:
            pending = await finish_in_thread(lambda: _samples_to_run(job, file, tally))
            assignments = (job.assignment(*sample) for sample in pending)
            spent = sum(score.cost_usd or 0 for score in file.earlier.values()) if file else 0
            limiter = Limiter(options.requests_per_minute, options.max_cost_usd, spent)
        unfinished = len(pending)

        async def run(work: Assignment) -> TaskResult:
            fingerprints = await asyncio.to_thread(job.fingerprints.of, work.task)
            work = replace(work, labels={**work.labels, "task_fingerprints": fingerprints})
            result = await run_task(attempt, work, options.max_retries, job.plan.artifacts)
            error = result.error if result.reward is None else None
            if file and work.earlier and error and error.stage != "score":
                # The files or the sandbox of the first grading could not be restored.
                tally.warnings.append(_not_regraded_warning(f"Task {result.id!r:.80} is", error.message))
                result = file.read_earlier(key_of(result))
            elif file:
                file.append(result)
            tally.add(Score.of(result), job.origin(work.task))
            return result

        if pending and not limiter.stop:
            attempt = await stack.enter_async_context(job.open_engine(limiter, len(pending)))
            affordable = takewhile(lambda _: not limiter.stop, assignments)
            async with aclosing(as_completed(run, affordable, options.concurrency)) as results:
                async for result in results:
                    unfinished -= result.reward is not None
                    result_queue.put_nowait(result)
                    await result_queue.join()
                    if not limiter.stop:
                        breaker.record(result)
        if unfinished and limiter.stop:
            raise_if_no_task_can_run(limiter.stop, own_config=False)
            tally.warnings.append(f"{unfinished:,} are left to do. {limiter.stop.message}")


def _samples_to_run(job: Job, file: ResultsFile | None, tally: Tally) -> list[Sample]:
    """Return the samples that need a run, and count the stored results that still hold.

    The order is round by round, so that a batch which is stopped has sampled its tasks evenly.
    """
    pending = []
    changed = 0
    other_workspace = 0
    for sample in range(job.options.samples):
        for task in job.tasks:
            key = str(task.id), sample
            score = file.earlier.get(key) if file else None
            if not (file and score) or score.reward is None or (score.failure and job.options.retry_failed):
                pending.append((task, sample))
                continue
            changes = job.fingerprints.changes(task, file.stored_tasks[key])
            if not (job.scorer_name and score.scorer):  # Only a scorer reads it.
                changes.discard(METADATA)
            # The batch's workspace is part of its config, and often a folder that people work in.
            if changes and (task.workspace or changes != {WORKSPACE}):
                pending.append((task, sample))
                changed += 1
            else:
                tally.add(score, job.origin(task), skipped=True)
                other_workspace += bool(changes)
    if changed:
        tally.warnings.append(
            f"{changed:,} of the results were for tasks that have changed, and are replaced."
        )
    if other_workspace:
        tally.warnings.append(
            f"The workspace has changed since {other_workspace:,} of the results were made."
        )
    return pending


def _samples_to_regrade(job: Job, file: ResultsFile, tally: Tally) -> list[Sample]:
    """Return the stored samples that can be regraded, whatever the `samples` option is now."""
    tasks = {str(task.id): task for task in job.tasks}
    known = {key: score for key, score in file.earlier.items() if key[0] in tasks}
    tally.total = len(known)
    dropped = sorted({score.scorer for score in known.values()} - {""})
    if dropped and not job.scorer_name:
        tally.warnings.append(
            f"The results had been graded by the scorer {', '.join(dropped)}, and this regrade has none. "
            "To get its rewards back, regrade again with it."
        )
    pending = []
    kept = Counter[str]()
    changed = 0
    for key, score in known.items():
        task = tasks[key[0]]
        changes = job.fingerprints.changes(task, file.stored_tasks[key])
        if TASK in changes:
            changed += 1
            continue
        earlier = ungraded(file.read_earlier(key))
        if can_be_graded(earlier) and not find_tool_outage(earlier):
            obstacle = _why_not_regraded(task, earlier, changes)
            if not obstacle:
                pending.append((task, key[1]))
                continue
            kept[obstacle] += 1
        tally.add(score, job.origin(task), skipped=True)
    tally.warnings += [_not_regraded_warning(f"{count:,}", why) for why, count in kept.items()]
    if changed:
        tally.warnings.append(
            f"{changed:,} of the results are for tasks that have changed, and are not counted. "
            "Run the batch without regrading to replace them."
        )
    missing = len(tasks.keys() - {name for name, _ in known})
    if missing:
        tally.warnings.append(f"{missing:,} of the tasks have no result to regrade.")
    return pending


def _why_not_regraded(task: Task, earlier: TaskResult, changes: set[str]) -> str | None:
    """Return why a regrade would not see what the first grading saw, or None if it would."""
    if task.check and task.check.in_agent_sandbox:
        return "its check needs the agent's sandbox, which is gone"
    if WORKSPACE in changes:
        return "the files that its workspace starts with have changed"
    try:
        stored_patch(earlier)
    except ValueError as error:
        return str(error)
    return None


def _not_regraded_warning(what: str, why: str) -> str:
    return f"{what} not regraded, and left as before: {why.rstrip('.')}."


def _regrade_assignments(job: Job, file: ResultsFile, pending: Iterable[Sample]) -> Iterator[Assignment]:
    for task, sample in pending:
        earlier = ungraded(file.read_earlier((str(task.id), sample)))
        yield replace(job.assignment(task, sample), earlier=earlier, patch=stored_patch(earlier))
