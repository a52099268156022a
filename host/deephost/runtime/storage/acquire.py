"""The first half of a start: run the checks, and take ownership of the stored runtime."""

import asyncio
import time
from dataclasses import replace
from functools import partial

from deephost.resolve.checks.preflight import run_checks
from deephost.resolve.redaction.sources import redactor_for
from deephost.runtime.storage.files import check_seed, seed_workspace
from deephost.store import store_for
from deephost.store.open_request import OpenedRuntime, OpenRequest, open_runtime
from deephost.store.protocol import Store
from deephost.system.blocking import finish_in_thread
from deephost.types.errors import StorageError, error_for
from deephost.types.reports import RunPlan, raise_failures
from deephost_config.errors import FabricError

_FIRST_PAUSE_SECONDS = 0.05
_LONGEST_PAUSE_SECONDS = 0.2


async def acquire_runtime(plan: RunPlan, request: OpenRequest) -> OpenedRuntime:
    """Create or open a runtime, retrying for `wait_seconds` while it is locked."""
    deadline = time.monotonic() + request.wait_seconds
    pause = _FIRST_PAUSE_SECONDS
    try:
        request, store = await finish_in_thread(lambda: (_prepare(plan, request), store_for(plan)))
        while True:
            try:
                return await finish_in_thread(lambda: _open(plan, store, request), OpenedRuntime.undo)
            except FabricError as error:
                if error.code != "runtime_locked" or time.monotonic() >= deadline:
                    raise
                if store.request_handover:
                    await finish_in_thread(partial(store.request_handover, error.details["runtime_id"]))
            await asyncio.sleep(pause)
            pause = min(pause * 1.2, _LONGEST_PAUSE_SECONDS)
    except StorageError as error:
        if plan.config.runtime.store:
            raise error_for("storage_failed", error.message) from None
        raise error_for(
            "host_start_failed", f"{error.message} Check runtime.artifacts.", retryable=False
        ) from None


def _open(plan: RunPlan, store: Store, request: OpenRequest) -> OpenedRuntime:
    opened = open_runtime(store, request, plan.agent_name)
    try:
        if request.seed:
            seed_workspace(plan, opened.runtime.folder, request.seed, request.seed_exclude)
    except BaseException:
        opened.undo()
        raise
    return opened


def _prepare(plan: RunPlan, request: OpenRequest) -> OpenRequest:
    """Run the checks, and return the request with its history redacted."""
    raise_failures(run_checks(plan))
    if request.seed:
        check_seed(plan, request.seed)
    if not request.history:
        return request
    return replace(request, history=redactor_for(plan).conversation(request.history))
