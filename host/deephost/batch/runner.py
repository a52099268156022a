"""One run of a job: what its results file leaves to do, done."""

import asyncio
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import AsyncExitStack, aclosing
from dataclasses import replace
from itertools import takewhile

from deephost.batch.grading.outages import tool_outage
from deephost.batch.job import Job
from deephost.batch.limits import Limiter
from deephost.batch.results.file import ResultsFile, key_of
from deephost.batch.results.model import TaskResult, can_be_graded, ungraded
from deephost.batch.results.summary import Score, Tally
from deephost.batch.retry import Breaker, raise_if_no_task_can_run
from deephost.batch.scheduler import as_finished, run_task
from deephost.batch.tasks.fingerprints import METADATA, TASK, WORKSPACE
from deephost.batch.tasks.model import Task
from deephost.batch.worker.attempt import Assignment
from deephost.batch.worker.patches import stored_patch
from deephost.system.blocking import finish_in_thread

Sample = tuple[Task, int]


async def run_job(job: Job, tally: Tally, handover: asyncio.Queue[TaskResult | None]) -> None:
    """Puts each result in `handover`, and waits until it is taken."""
    options, breaker = job.options, Breaker()
    async with AsyncExitStack() as stack:
        file = None
        if path := options.out:
            file = await finish_in_thread(lambda: ResultsFile(path), ResultsFile.close)
            stack.push_async_callback(asyncio.to_thread, file.close)
        if file and options.regrade:
            waiting = await finish_in_thread(lambda: _to_regrade(job, file, tally))
            assignments = _regrading(job, file, waiting)
            limiter = Limiter(None, None, 0)
        else:
            waiting = await finish_in_thread(lambda: _to_run(job, file, tally))
            assignments = (job.assignment(*sample) for sample in waiting)
            spent = sum(score.cost_usd or 0 for score in file.earlier.values()) if file else 0
            limiter = Limiter(options.requests_per_minute, options.max_cost_usd, spent)
        unfinished = len(waiting)

        async def run(work: Assignment) -> TaskResult:
            fingerprints = await asyncio.to_thread(job.fingerprints.of, work.task)
            work = replace(work, labels={**work.labels, "task_fingerprints": fingerprints})
            result = await run_task(attempt, work, options.max_retries, job.plan.artifacts)
            if (
                file
                and work.earlier
                and result.reward is None
                and result.error
                and result.error.stage != "score"
            ):
                # The files or the sandbox of the first grading could not be brought back.
                tally.warnings.append(_left_as_before(f"Task {result.id!r:.80} is", result.error.message))
                result = file.read_earlier(key_of(result))
            elif file:
                file.append(result)
            tally.add(Score.of(result), job.origin(work.task))
            return result

        if waiting and not limiter.stop:
            attempt = await stack.enter_async_context(job.open_engine(limiter, len(waiting)))
            affordable = takewhile(lambda _: not limiter.stop, assignments)
            async with aclosing(as_finished(run, affordable, options.concurrency)) as results:
                async for result in results:
                    unfinished -= result.reward is not None
                    handover.put_nowait(result)
                    await handover.join()
                    if not limiter.stop:
                        breaker.note(result)
        if unfinished and limiter.stop:
            raise_if_no_task_can_run(limiter.stop, own_config=False)
            tally.warnings.append(f"{unfinished:,} are left to do. {limiter.stop.message}")


def _to_run(job: Job, file: ResultsFile | None, tally: Tally) -> list[Sample]:
    """Round by round, so that a batch which is stopped has sampled its tasks evenly."""
    waiting, changed, other_workspace = [], 0, 0
    for sample in range(job.options.samples):
        for task in job.tasks:
            key = str(task.id), sample
            score = file.earlier.get(key) if file else None
            if not (file and score) or score.reward is None or (score.failure and job.options.retry_failed):
                waiting.append((task, sample))
                continue
            changes = job.fingerprints.changes(task, file.stored_tasks[key])
            if not (job.scorer_name and score.scorer):  # Only a scorer reads it.
                changes.discard(METADATA)
            # The batch's workspace is part of its config, and often a folder that people work in.
            if changes and (task.workspace or changes != {WORKSPACE}):
                waiting.append((task, sample))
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
    return waiting


def _to_regrade(job: Job, file: ResultsFile, tally: Tally) -> list[Sample]:
    """Every sample in the file, whatever `samples` is today."""
    tasks = {str(task.id): task for task in job.tasks}
    known = {key: score for key, score in file.earlier.items() if key[0] in tasks}
    tally.total = len(known)
    if not job.scorer_name and (dropped := sorted({score.scorer for score in known.values()} - {""})):
        tally.warnings.append(
            f"The results had been graded by the scorer {', '.join(dropped)}, and this regrade has none. "
            "To get its rewards back, regrade again with it."
        )
    waiting, kept, changed = [], Counter[str](), 0
    for key, score in known.items():
        task = tasks[key[0]]
        changes = job.fingerprints.changes(task, file.stored_tasks[key])
        if TASK in changes:
            changed += 1
            continue
        earlier = ungraded(file.read_earlier(key))
        if can_be_graded(earlier) and not tool_outage(earlier):
            obstacle = _why_not_regraded(task, earlier, changes)
            if not obstacle:
                waiting.append((task, key[1]))
                continue
            kept[obstacle] += 1
        tally.add(score, job.origin(task), skipped=True)
    tally.warnings += [_left_as_before(f"{count:,}", why) for why, count in kept.items()]
    if changed:
        tally.warnings.append(
            f"{changed:,} of the results are for tasks that have changed, and are not counted. "
            "Run the batch without regrading to replace them."
        )
    if missing := len(tasks.keys() - {name for name, _ in known}):
        tally.warnings.append(f"{missing:,} of the tasks have no result to regrade.")
    return waiting


def _why_not_regraded(task: Task, earlier: TaskResult, changes: set[str]) -> str | None:
    """Why a regrade would not see what the first grading saw."""
    if task.check and task.check.in_agent_sandbox:
        return "its check needs the agent's sandbox, which is gone"
    if WORKSPACE in changes:
        return "the files that its workspace starts with have changed"
    try:
        stored_patch(earlier)
    except ValueError as error:
        return str(error)
    return None


def _left_as_before(what: str, why: str) -> str:
    return f"{what} not regraded, and left as before: {why.rstrip('.')}."


def _regrading(job: Job, file: ResultsFile, waiting: Iterable[Sample]) -> Iterator[Assignment]:
    for task, sample in waiting:
        earlier = ungraded(file.read_earlier((str(task.id), sample)))
        yield replace(job.assignment(task, sample), earlier=earlier, patch=stored_patch(earlier))
