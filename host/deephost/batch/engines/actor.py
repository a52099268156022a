"""A `Worker` as a long-lived Ray actor. Its process keeps one warm template for all its tasks."""

import asyncio
import inspect
import pickle
import sysconfig
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

import ray.cloudpickle

from deephost.batch.engines.gate import GateRequest, RemoteGate
from deephost.batch.worker.attempt import Assignment, Worker, WorkerSpec
from deephost.batch.worker.outcome import Outcome
from deephost.types.errors import error_for, root_cause
from deephost.types.results import ErrorInfo
from deephost.workspace.copies import Entry
from deephost_config.errors import FabricError


class BatchWorker:
    """The Ray actor. Its constructor takes nothing, so that Ray can restart it on any node."""

    def __init__(self) -> None:
        self._worker: Worker | None = None
        self._attempts: set[asyncio.Task[Any]] = set()
        self._closed = False
        self._gate = RemoteGate()

    async def prepare(self, spec: bytes) -> Exception | None:
        """Create the worker. Returns the error if no task can start on this node."""
        try:
            self._worker = self._worker or Worker(deserialize_spec(spec), self._gate)
        except (FabricError, OSError) as error:
            return error
        return None

    async def attempt(
        self, work: Assignment, original: list[Entry], check_files: list[Entry]
    ) -> Outcome | Exception | None:
        """Run one attempt, or return None if the actor was restarted and needs `prepare` again.

        Errors are returned, because Ray would wrap raised ones.
        """
        if self._worker is None or self._closed:
            return None
        running = asyncio.create_task(self._worker.attempt(work, original, check_files))
        self._attempts.add(running)
        running.add_done_callback(self._attempts.discard)
        try:
            return await running
        except Exception as error:
            return error

    async def gate_requests(self) -> list[GateRequest]:
        return await self._gate.gate_requests()

    async def answer(self, number: int, verdict: ErrorInfo | None) -> None:
        self._gate.answer(number, verdict)

    async def close(self) -> None:
        self._closed = True
        for running in self._attempts:
            running.cancel()
        await asyncio.gather(*self._attempts, return_exceptions=True)
        if self._worker:
            self._worker.close()


def serialize_spec(spec: WorkerSpec) -> bytes:
    """Pickle a spec for Ray's workers. The scorer's module is sent by value, unless it is installed."""
    module = inspect.getmodule(getattr(spec.scorer, "func", spec.scorer)) if spec.scorer else None
    file = getattr(module, "__file__", None)
    installed = (sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))
    spec = replace(spec, agent=spec.agent.packed())
    cloudpickle: Any = ray.cloudpickle  # It has no types.
    with ExitStack() as stack:
        if file and not any(Path(file).is_relative_to(folder) for folder in installed):
            cloudpickle.register_pickle_by_value(module)
            stack.callback(cloudpickle.unregister_pickle_by_value, module)
        try:
            return bytes(cloudpickle.dumps(spec))
        except Exception as error:
            message = f"scorer: it cannot be sent to Ray's workers ({root_cause(error)})."
            raise error_for("config_invalid", f"{message} Make its clients and locks inside it.") from None


def deserialize_spec(pickled: bytes) -> WorkerSpec:
    try:
        spec: WorkerSpec = pickle.loads(pickled)
    except ImportError as error:
        raise error_for(
            "dependency_missing", f"The scorer cannot be loaded: {error}. Install that."
        ) from None
    return spec
