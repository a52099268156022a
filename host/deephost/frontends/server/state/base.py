"""The part of `ServerState` that is the same wherever the tables are."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from deephost.frontends.server.state.protocol import SortKey
from deephost.frontends.server.state.records import (
    CancelAction,
    Run,
    RunInput,
    RunStatus,
    Signal,
    Thread,
    ThreadQuery,
)
from deephost.frontends.server.state.tables import Tables

T = TypeVar("T")


class StateInTables(ABC):
    def __init__(self) -> None:
        self._signals = asyncio.Queue[Signal]()

    @abstractmethod
    async def _change(self, work: Callable[[Tables], T]) -> T:
        """In one transaction, after which its signals are sent."""

    async def _read(self, work: Callable[[Tables], T]) -> T:
        return await self._change(work)

    async def add_thread(self, thread: Thread) -> Thread:
        return await self._change(lambda tables: tables.add_thread(thread))

    async def thread(self, thread_id: str) -> Thread | None:
        return await self._read(lambda tables: tables.thread(thread_id))

    async def update_thread(self, thread_id: str, metadata: Mapping[str, Any]) -> Thread:
        return await self._change(lambda tables: tables.update_thread(thread_id, metadata))

    async def search_threads(
        self, query: ThreadQuery, sort_by: SortKey, descending: bool, limit: int, offset: int
    ) -> list[Thread]:
        return await self._read(
            lambda tables: tables.search_threads(query, sort_by, descending, limit, offset)
        )

    async def count_threads(self, query: ThreadQuery) -> int:
        return await self._read(lambda tables: tables.count_threads(query))

    async def delete_thread(self, thread_id: str) -> None:
        await self._change(lambda tables: tables.delete_thread(thread_id))

    async def add_run(self, run: Run, run_input: RunInput) -> None:
        await self._change(lambda tables: tables.add_run(run, run_input))

    async def run(self, thread_id: str, run_id: str) -> Run | None:
        return await self._read(lambda tables: tables.run(thread_id, run_id))

    async def runs(self, thread_id: str, status: RunStatus | None, limit: int, offset: int) -> list[Run]:
        return await self._read(lambda tables: tables.runs(thread_id, status, limit, offset))

    async def cancel_run(self, thread_id: str, run_id: str, action: CancelAction) -> None:
        await self._change(lambda tables: tables.cancel_run(thread_id, run_id, action))

    async def delete_run(self, thread_id: str, run_id: str) -> None:
        await self._change(lambda tables: tables.delete_run(run_id))

    async def signal(self) -> Signal:
        return await self._signals.get()
