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

from deephost.batch.engines.gate import Question, RemoteGate
from deephost.batch.worker.attempt import Assignment, Worker, WorkerSpec
from deephost.batch.worker.outcome import Outcome
from deephost.types.errors import error_for, root_cause
from deephost.types.results import ErrorInfo
from deephost.workspace.copies import Entry
from deephost_config.errors import FabricError


class BatchWorker:
    """Takes nothing at birth, so that Ray can restart it anywhere with no state to restore."""

    def __init__(self) -> None:
        self._worker: Worker | None = None
        self._attempts: set[asyncio.Task[Any]] = set()
        self._closed = False
        self._gate = RemoteGate()

    async def prepare(self, spec: bytes) -> Exception | None:
        """The reason why no task can start here, if there is one."""
        try:
            self._worker = self._worker or Worker(unpack(spec), self._gate)
        except (FabricError, OSError) as error:
            return error
        return None

    async def attempt(
        self, work: Assignment, original: list[Entry], check_files: list[Entry]
    ) -> Outcome | Exception | None:
        """None if a restart has undone `prepare`. Errors are returned, as Ray would wrap raised ones."""
        if self._worker is None or self._closed:
            return None
        running = asyncio.create_task(self._worker.attempt(work, original, check_files))
        self._attempts.add(running)
        running.add_done_callback(self._attempts.discard)
        try:
            return await running
        except Exception as error:
            return error

    async def questions(self) -> list[Question]:
        return await self._gate.questions()

    async def answer(self, number: int, verdict: ErrorInfo | None) -> None:
        self._gate.answer(number, verdict)

    async def close(self) -> None:
        self._closed = True
        for running in self._attempts:
            running.cancel()
        await asyncio.gather(*self._attempts, return_exceptions=True)
        if self._worker:
            self._worker.close()


def portable(spec: WorkerSpec) -> bytes:
    """The scorer's own module travels as code, unless it is an installed one."""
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


def unpack(pickled: bytes) -> WorkerSpec:
    try:
        spec: WorkerSpec = pickle.loads(pickled)
    except ImportError as error:
        raise error_for(
            "dependency_missing", f"The scorer cannot be loaded: {error}. Install that."
        ) from None
    return spec
