"""Run tasks concurrently, and retry their failed attempts."""

import asyncio
import itertools
import time
from collections.abc import AsyncGenerator, Callable, Coroutine, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

from deephost.batch.engines import Attempt
from deephost.batch.results.model import TaskResult, failed_result, join_attempts, unscored
from deephost.batch.retry import error_info_of, raise_if_no_task_can_run, seconds_until_retry
from deephost.batch.worker.attempt import Assignment
from deephost.batch.worker.outcome import Outcome, read_attachments

T = TypeVar("T")


async def run_task(attempt: Attempt, work: Assignment, max_retries: int, artifacts: Path) -> TaskResult:
    """Attempt a task until no retry is due. Raises only errors that must end the batch."""
    started_at = time.monotonic()
    attempts: list[TaskResult] = []
    while True:
        try:
            if work.task.attachments and not (work.attachments or work.earlier):
                work = replace(work, attachments=await asyncio.to_thread(read_attachments, work.task))
            outcome = await attempt(work)
        except Exception as error:
            cause = error_info_of(error)
            failed = unscored(work.earlier, cause) if work.earlier else failed_result(work.config, cause)
            outcome = Outcome(failed.model_copy(update=work.labels))
        raise_if_no_task_can_run(outcome.result.error, bool(work.task.config))
        attempts.append(outcome.result)
        pause = seconds_until_retry(attempts, max_retries)
        if pause is None:
            outcome.save_files(artifacts)
            # A regrade leaves the usage, time and attempts as those of the turns.
            return outcome.result if work.earlier else join_attempts(attempts, time.monotonic() - started_at)
        await asyncio.sleep(pause)


async def as_completed(
    run: Callable[[T], Coroutine[Any, Any, TaskResult]], tasks: Iterator[T], concurrency: int
) -> AsyncGenerator[TaskResult, None]:
    """Run up to `concurrency` tasks at once, and yield their results as they finish.

    A new task starts only when an earlier result is taken, so results never pile up.
    """
    running: set[asyncio.Task[TaskResult]] = set()
    try:
        while True:
            running.update(
                asyncio.create_task(run(task)) for task in itertools.islice(tasks, concurrency - len(running))
            )
            if not running:
                return
            done, _ = await asyncio.wait(running, return_when=asyncio.FIRST_COMPLETED)
            # Results before errors, as an error ends the batch.
            for finished in sorted(done, key=lambda finished: finished.exception() is not None):
                running.remove(finished)
                yield finished.result()
    finally:
        for unfinished in running:
            cancel_once(unfinished)
        await asyncio.gather(*running, return_exceptions=True)


def cancel_once(task: asyncio.Task[Any]) -> None:
    """Cancel a task unless it is being cancelled, as a second cancel would interrupt its cleanup."""
    if not task.cancelling():
        task.cancel()
