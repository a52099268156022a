"""All that routes and workers share. They meet nowhere else, so they need not be in one process."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Callable, Sequence
from typing import TypeVar

from deephost.frontends.server.state.records import (
    CancelAction,
    Claim,
    Frame,
    Run,
    RunStatus,
    Signal,
    SortKey,
    Submission,
    Thread,
    ThreadQuery,
)
from deephost.frontends.server.state.tables import Tables
from deephost.frontends.server.state.watches import Watches

T = TypeVar("T")


class ServerState(ABC):
    """The server's records, queue and events. Each call is one durable transaction, and may raise `ApiError`.

    `read` and `write` run any function of `Tables`, so a new operation needs no method here.
    """

    def __init__(self) -> None:
        self._signals = asyncio.Queue[Signal]()
        self.new_runs = Watches()
        """By thread, woken when a run is queued."""

    @property
    def is_available(self) -> bool:
        """Whether the database answers, as far as is known. It asks nothing, so anyone may call it often."""
        return True

    @abstractmethod
    async def write(self, work: Callable[[Tables], T]) -> T:
        """Run `work` off the event loop in one transaction, and then send its signals."""

    async def read(self, work: Callable[[Tables], T]) -> T:
        """Run `work`, which changes nothing, off the event loop."""
        return await self.write(work)

    async def add_thread(self, thread: Thread) -> Thread:
        """Add a thread, and return the stored one. That is an older one if the id was taken."""
        return await self.write(lambda tables: tables.add_thread(thread))

    async def thread(self, thread_id: str) -> Thread | None:
        return await self.read(lambda tables: tables.thread(thread_id))

    async def search_threads(
        self, query: ThreadQuery, sort_by: SortKey, descending: bool, limit: int, offset: int
    ) -> list[Thread]:
        """Return a page of threads. Temporary ones are left out."""
        return await self.read(
            lambda tables: tables.search_threads(query, sort_by, descending, limit, offset)
        )

    async def count_threads(self, query: ThreadQuery) -> int:
        return await self.read(lambda tables: tables.count_threads(query))

    async def delete_thread(self, thread_id: str) -> None:
        """Delete a thread with its runs, and signal `lost`."""
        await self.write(lambda tables: tables.delete_thread(thread_id))

    async def add_runs(self, submissions: Sequence[Submission]) -> None:
        """Queue each run under its strategy and the limits, bind its thread to the agent, and signal `queued`.

        If one is refused, nothing changes. Raises `DuplicateRequest` if a request's key must be new and is not.
        """
        await self.write(lambda tables: tables.add_runs(submissions))

    async def run(self, thread_id: str, run_id: str) -> Run | None:
        return await self.read(lambda tables: tables.run(thread_id, run_id))

    async def runs(self, thread_id: str, status: RunStatus | None, limit: int, offset: int) -> list[Run]:
        """Return a page of a thread's runs, the newest first."""
        return await self.read(lambda tables: tables.runs(thread_id, status, limit, offset))

    async def cancel_run(self, thread_id: str, run_id: str, action: CancelAction) -> None:
        """End a pending run and signal `ended`, or flag a running one and signal `action`."""
        await self.write(lambda tables: tables.cancel_run(thread_id, run_id, action))

    async def delete_run(self, thread_id: str, run_id: str) -> None:
        """Delete a run that has ended."""
        await self.write(lambda tables: tables.delete_run(run_id))

    async def checkpoint(self) -> None:  # noqa: B027
        """Empty the write-ahead log, which still holds deleted records. A database server sees to its own."""

    async def signal(self) -> Signal:
        """Wait for the next signal.

        After a start there is a `queued` for each thread that has work left, and an `abandoned` for each
        temporary thread that a crash left without any.
        """
        return await self._signals.get()

    @abstractmethod
    async def claim(self, thread_id: str) -> Claim | None:
        """Mark the thread's oldest unfinished run as running, or raise `NotThreadOwner`.

        A thread has one worker in a server, which calls this and owns the thread from then on.
        """

    @abstractmethod
    async def release_thread(self, thread_id: str) -> None:
        """Give up a thread whose worker has closed its runtime. Never raises."""

    @abstractmethod
    async def release(self, run: Run) -> None:
        """Put a claimed run back in the queue."""

    @abstractmethod
    async def finish(self, run: Run, interrupt_id: str | None, frames: Sequence[Frame]) -> bool:
        """Store how a run ended, or delete it if it was rolled back. Readers get `frames` only after that.

        Returns False, and stores nothing, if the claim is no longer valid.
        """

    @abstractmethod
    def publish(self, run_id: str, frames: Sequence[Frame]) -> None:
        """Send frames to the run's readers, without waiting for them."""

    @abstractmethod
    def follow(self, run: Run, after: int | None) -> AsyncGenerator[list[tuple[int, Frame]], None]:
        """Yield batches of numbered frames, past `after` or else from now on, until the run or server ends.

        Numbers count from 0, and skip frames that are no longer kept. An empty batch is a heartbeat.
        """

    @abstractmethod
    async def remote_values(self, run_id: str) -> bytes | None:
        """Return the newest `values` frame of a run that another replica is running."""

    @abstractmethod
    def stop_claiming(self) -> None:
        """Tell other replicas that this server is draining."""

    @abstractmethod
    def end_readers(self) -> None:
        """End every `follow`, as the server is stopping."""

    @abstractmethod
    async def close(self) -> None: ...
