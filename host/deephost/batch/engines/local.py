"""`engine="local"`: one worker, in the caller's process."""

import asyncio
from collections.abc import AsyncIterator, Collection
from contextlib import asynccontextmanager

from deephost.batch.engines import Attempt
from deephost.batch.worker.attempt import Assignment, Worker, WorkerSpec
from deephost.batch.worker.outcome import Outcome
from deephost.system.blocking import finish_in_thread
from deephost.types.gate import ModelGate
from deephost.workspace.copies import list_folder


@asynccontextmanager
async def open_local(spec: WorkerSpec, leave_out: Collection[str], gate: ModelGate) -> AsyncIterator[Attempt]:
    worker = await finish_in_thread(lambda: Worker(spec, gate), Worker.close)

    async def attempt(work: Assignment) -> Outcome:
        workspace = work.workspace
        tests = work.task.check_folder
        original = await asyncio.to_thread(list_folder, workspace, leave_out) if workspace else []
        check_files = await asyncio.to_thread(list_folder, tests) if tests else []
        return await worker.attempt(work, original, check_files)

    try:
        yield attempt
    finally:
        worker.close()
