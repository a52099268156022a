"""The timer that calls the server's background jobs."""

import asyncio
import time

from deephost.frontends.server.errors import ApiError
from deephost.frontends.server.timer import Job, Timer


async def test_a_job_is_called_when_due_or_woken_while_others_fail_and_hang(caplog):
    calls = asyncio.Queue()
    due_times = [time.time(), None, None]
    failures = asyncio.Queue()
    hanging = []

    async def work():
        calls.put_nowait(None)
        return due_times.pop(0)

    async def fail():
        failures.put_nowait(None)
        raise ApiError(503, "storage_failed", "The database is away.")

    async def hang():
        hanging.append(asyncio.current_task())
        await asyncio.Event().wait()

    timer = Timer([Job("hang", hang, 3600), Job("fail", fail, 3600), Job("work", work, 3600)])
    async with asyncio.timeout(30):
        for queue in (calls, calls, failures, failures):
            await queue.get()
        assert calls.empty()
        timer.wake("work")
        await calls.get()
        await timer.stop()
    assert [task.cancelled() for task in hanging] == [True]
    assert caplog.text.count("The database is away.") == 1
