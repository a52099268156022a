"""`Batch`: the results of a job as they come, and their summary."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import AsyncExitStack, aclosing
from typing import Self

from deephost.batch.failures import Breaker
from deephost.batch.job import Job
from deephost.batch.outfile import ResultsFile
from deephost.batch.results import TaskResult
from deephost.batch.schedule import as_finished, run_task
from deephost.batch.summary import BatchSummary, Score, Tally
from deephost.batch.tasks import Task
from deephost.client.blocking import finish_in_thread


class Batch:
    """`async for result in batch`. Nothing runs until then; `aclose()` or `async with` ends it early."""

    def __init__(self, job: Job) -> None:
        self._tally = Tally(len(job.tasks))
        # The generator does not refer back to this object, so asyncio closes it as soon as this is dropped.
        self._results = _run(job, self._tally)

    @property
    def summary(self) -> BatchSummary:
        """The figures so far."""
        return self._tally.summary()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> TaskResult:
        return await anext(self._results)

    async def aclose(self) -> None:
        """Stop the running tasks, which leave no result."""
        await self._results.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.aclose()


async def _run(job: Job, tally: Tally) -> AsyncGenerator[TaskResult, None]:
    options, breaker = job.options, Breaker()
    async with AsyncExitStack() as stack:
        file = None
        if path := options.out:
            file = await finish_in_thread(lambda: ResultsFile(path), ResultsFile.close)
            stack.push_async_callback(asyncio.to_thread, file.close)
        waiting = []
        for task in job.tasks:
            score = file.earlier.get(str(task.id)) if file else None
            if score is None or (score.failure and options.retry_failed):
                waiting.append(task)
            else:
                tally.add(score, skipped=True)
        if not waiting:
            return
        attempt = await stack.enter_async_context(job.open_engine())

        async def run(task: Task) -> TaskResult:
            result = await run_task(job.agent.plan, attempt, task, options.max_retries)
            if file:
                file.append(result)
            tally.add(Score.of(result))
            return result

        async with aclosing(as_finished(run, iter(waiting), options.concurrency)) as results:
            async for result in results:
                yield result
                breaker.note(result)
