"""`ServerState` for one server: records in a folder, events and signals in memory."""

import asyncio
from collections.abc import AsyncGenerator, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

from deephost.frontends.server.settings import Limits
from deephost.frontends.server.state.base import ServerState
from deephost.frontends.server.state.logs import EventLogs
from deephost.frontends.server.state.records import Claim, Frame, Run, Signal
from deephost.frontends.server.state.sqlite import SqliteTables, empty_log, open_file, transaction
from deephost.frontends.server.state.tables import Tables

T = TypeVar("T")


class FolderState(ServerState):
    def __init__(self, folder: Path, limits: Limits) -> None:
        super().__init__()
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._db = open_file(folder, "Stop it, or give this one its own --state.")
        self._limits = limits
        self._thread = ThreadPoolExecutor(1, "deephost-server-state")
        self._logs = EventLogs(limits)
        tables = SqliteTables(self._db, limits)
        for run in tables.queued_runs():
            thread = tables.thread(run.thread_id)
            self._send(Signal("queued", run.thread_id, run.run_id, thread.owner if thread else ""))
        for thread_id in tables.abandoned_threads():
            self._send(Signal("abandoned", thread_id))

    async def write(self, work: Callable[[Tables], T]) -> T:
        tables = SqliteTables(self._db, self._limits)

        def run() -> T:
            with transaction(self._db):
                return work(tables)

        result = await asyncio.get_running_loop().run_in_executor(self._thread, run)
        for signal in tables.signals:
            self._send(signal)
        return result

    async def checkpoint(self) -> None:
        await asyncio.get_running_loop().run_in_executor(self._thread, empty_log, self._db)

    def _send(self, signal: Signal) -> None:
        if signal.kind == "queued" and signal.run_id:
            self._logs.open(signal.run_id)
            self.new_runs.wake(signal.thread_id)
        elif signal.kind == "ended":
            self._logs.end(signal.run_id)
        self._signals.put_nowait(signal)
        if signal.kind in ("ended", "interrupt", "rollback"):  # The run may have been waiting for its user.
            self._signals.put_nowait(Signal("queued", signal.thread_id))

    async def claim(self, thread_id: str) -> Claim | None:
        return await self.write(lambda tables: tables.claim(thread_id))

    async def release(self, run: Run) -> None:
        await self.write(lambda tables: tables.release(run))

    async def finish(self, run: Run, interrupt_id: str | None, frames: Sequence[Frame]) -> bool:
        finished = await self.write(lambda tables: tables.finish(run, interrupt_id))
        if finished:
            self._logs.publish(run.run_id, frames)
            self._logs.end(run.run_id)
        return finished

    async def release_thread(self, thread_id: str) -> None:
        """No-op: there is no other replica to take the thread."""

    def publish(self, run_id: str, frames: Sequence[Frame]) -> None:
        self._logs.publish(run_id, frames)

    def follow(self, run: Run, after: int | None) -> AsyncGenerator[list[tuple[int, Frame]], None]:
        return self._logs.follow(run.run_id, after)

    async def remote_values(self, run_id: str) -> bytes | None:
        return None

    def stop_claiming(self) -> None:
        """No-op: there is no other replica to tell."""

    def end_readers(self) -> None:
        self._logs.end_readers()
        self.new_runs.end()

    async def close(self) -> None:
        await asyncio.get_running_loop().run_in_executor(self._thread, self._db.close)
        self._thread.shutdown()
