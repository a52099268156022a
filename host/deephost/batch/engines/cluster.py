"""`engine="ray"`: Ray places the workers and restarts the lost ones; tasks go to those that are up."""

import asyncio
import logging
import math
from collections.abc import AsyncIterator, Collection
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any

import ray
from ray.exceptions import RayError

from deephost.batch.engines import Attempt
from deephost.batch.engines.actor import BatchWorker, serialize_spec
from deephost.batch.engines.connection import connected
from deephost.batch.engines.gate import serve_gate
from deephost.batch.worker.attempt import Assignment, WorkerSpec
from deephost.batch.worker.outcome import Outcome
from deephost.types.errors import error_for
from deephost.types.gate import ModelGate
from deephost.workspace.copies import list_folder, packed
from deephost_config.errors import FabricError

logger = logging.getLogger(__name__)

_CLOSE_SECONDS = 10
_WARN_AFTER_SECONDS = 30
_CACHED_FOLDERS = 8
_CALLS_AT_ONCE = 1000
"""How many concurrent calls an actor allows for the gate, on top of its attempts."""


@dataclass
class _Remote:
    """One actor, and the caller's state for it."""

    actor: Any
    preparing: asyncio.Task[None] = field(init=False)
    gate_server: asyncio.Task[None] | None = None
    busy: int = 0

    @property
    def is_up(self) -> bool:
        return self.preparing.done()


class _Pool:
    """Sends each attempt to the least busy actor that is up.

    Ray's own retries are not used: they hold a lost worker's tasks until it has a CPU again, which may be
    never.
    """

    def __init__(self, spec: bytes, leave_out: Collection[str], gate: ModelGate, concurrency: int) -> None:
        count = min(concurrency, max(1, int(ray.cluster_resources().get("CPU", 0))))
        self._attempts_per_actor = math.ceil(concurrency / count)
        self._spec = ray.put(spec)
        self._gate = gate
        self._leave_out = leave_out
        self._upload = lru_cache(_CACHED_FOLDERS)(self._upload_uncached)
        self._upload_lock = asyncio.Lock()
        self._changed = asyncio.Event()
        self._warned = False
        actor: Any = ray.remote(BatchWorker)
        options = {
            "num_cpus": 1,
            "max_restarts": -1,
            "max_concurrency": self._attempts_per_actor + _CALLS_AT_ONCE,
        }
        self._remotes = [
            _Remote(actor.options(**options, scheduling_strategy="SPREAD").remote()) for _ in range(count)
        ]
        for remote in self._remotes:
            self._prepare(remote)

    def _prepare(self, remote: _Remote) -> None:
        async def prepare() -> None:
            try:
                fault = await remote.actor.prepare.options(max_task_retries=-1).remote(self._spec)
            except RayError as error:
                message = (
                    f"A Ray worker could not start. Is the same deephost installed on every node? {error}"
                )
                raise error_for("host_start_failed", message, retryable=False) from None
            if fault:
                raise error_for(getattr(fault, "code", "storage_failed"), f"On a Ray worker: {fault}")
            remote.gate_server = asyncio.create_task(serve_gate(remote.actor, self._gate))

        if remote.gate_server:
            remote.gate_server.cancel()
        remote.preparing = asyncio.create_task(prepare())
        remote.preparing.add_done_callback(lambda _: self._changed.set())

    def _upload_uncached(self, folder: Path | None, is_workspace: bool) -> Any:
        """Put a folder's contents in Ray's object store."""
        return ray.put(packed(list_folder(folder, self._leave_out if is_workspace else ()))) if folder else []

    async def attempt(self, work: Assignment) -> Outcome:
        async with self._upload_lock:  # Or each of the first tasks would send the same workspace.
            original = await asyncio.to_thread(self._upload, work.workspace, True)
            check_files = await asyncio.to_thread(self._upload, work.task.check_folder, False)
        remote = await self._free_remote()
        preparing = remote.preparing
        remote.busy += 1
        try:
            answer = await remote.actor.attempt.remote(work, original, check_files)
            cause = "it was restarted"
        except RayError as error:
            answer = None
            cause = type(error).__name__
        finally:
            remote.busy -= 1
            self._changed.set()
        if isinstance(answer, Outcome):
            return answer
        if answer is not None:
            raise answer
        if remote.preparing is preparing:  # Once, though all its tasks see the loss.
            self._prepare(remote)
        raise error_for("worker_lost", f"The task's Ray worker was lost ({cause}).", retryable=True)

    async def _free_remote(self) -> _Remote:
        """Wait for an actor that is up and has room for another attempt."""
        while True:
            up = [remote for remote in self._remotes if remote.is_up]
            for remote in up:
                fault = remote.preparing.exception()
                if isinstance(fault, FabricError):
                    fault.stage = "config"  # No task's fault, so it stops the batch.
                    raise fault
            free = [remote for remote in up if remote.busy < self._attempts_per_actor]
            if free:
                return min(free, key=lambda remote: remote.busy)
            self._changed.clear()
            try:
                await asyncio.wait_for(self._changed.wait(), _WARN_AFTER_SECONDS)
            except TimeoutError:
                if not up and not self._warned:
                    self._warned = True
                    logger.warning("No worker is up: the batch waits for a free CPU in the Ray cluster.")

    async def close(self) -> None:
        closing = [remote.actor.close.remote() for remote in self._remotes if remote.is_up]
        for remote in self._remotes:
            remote.preparing.cancel()
        try:
            with suppress(TimeoutError):
                endings = [*closing, *(remote.preparing for remote in self._remotes)]
                await asyncio.wait_for(asyncio.gather(*endings, return_exceptions=True), _CLOSE_SECONDS)
        finally:
            for remote in self._remotes:
                if remote.gate_server:
                    remote.gate_server.cancel()
                ray.kill(remote.actor)


@asynccontextmanager
async def open_cluster(
    spec: WorkerSpec, leave_out: Collection[str], gate: ModelGate, concurrency: int, address: str | None
) -> AsyncIterator[Attempt]:
    pickled = await asyncio.to_thread(serialize_spec, spec)
    async with connected(address):
        pool = _Pool(pickled, leave_out, gate, concurrency)
        try:
            yield pool.attempt
        finally:
            await pool.close()
