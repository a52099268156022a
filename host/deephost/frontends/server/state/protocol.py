"""All that routes and workers share. They meet nowhere else, so they need not be in one process."""

from collections.abc import AsyncGenerator, Mapping, Sequence
from typing import Any, Literal, Protocol

from deephost.frontends.server.state.records import (
    CancelAction,
    Claim,
    Frame,
    Run,
    RunInput,
    RunStatus,
    Signal,
    Thread,
    ThreadQuery,
)

SortKey = Literal["thread_id", "status", "created_at", "updated_at"]


class NotThreadOwner(Exception):
    """The thread's next run is for another replica, so the worker here must let the thread go."""


class DuplicateRequest(Exception):
    """A run has been added with the same `RequestKey`. That run and its thread may be gone by now."""

    def __init__(self, fingerprint: str, thread_id: str, run_id: str) -> None:
        self.fingerprint, self.thread_id, self.run_id = fingerprint, thread_id, run_id


class ServerState(Protocol):
    """Each call is one transaction, which outlasts the process. Any may raise a `ApiError`."""

    async def add_thread(self, thread: Thread) -> Thread:
        """Returns the stored one, which is an older one if the id was taken."""

    async def thread(self, thread_id: str) -> Thread | None: ...

    async def update_thread(self, thread_id: str, metadata: Mapping[str, Any]) -> Thread: ...

    async def search_threads(
        self, query: ThreadQuery, sort_by: SortKey, descending: bool, limit: int, offset: int
    ) -> list[Thread]:
        """Leaves out temporary threads."""

    async def count_threads(self, query: ThreadQuery) -> int: ...

    async def delete_thread(self, thread_id: str) -> None:
        """With its runs. Signals `lost`."""

    async def add_run(self, run: Run, run_input: RunInput) -> None:
        """Applies the run's strategy and the limits, binds the thread to the agent, and signals `queued`.

        Raises `DuplicateRequest`, and changes nothing, if the order's key must be new and is not.
        """

    async def run(self, thread_id: str, run_id: str) -> Run | None: ...

    async def runs(self, thread_id: str, status: RunStatus | None, limit: int, offset: int) -> list[Run]:
        """The newest first."""

    async def cancel_run(self, thread_id: str, run_id: str, action: CancelAction) -> None:
        """Ends a pending run and signals `ended`, or flags a running one and signals `action`."""

    async def delete_run(self, thread_id: str, run_id: str) -> None:
        """One that has ended."""

    async def signal(self) -> Signal:
        """Wait for the next. At first there is a `queued` for each thread that has work left.

        There is also an `abandoned` for each temporary thread that has none, which a crash left behind.
        """

    async def claim(self, thread_id: str) -> Claim | None:
        """Mark the thread's oldest unfinished run as running, or raise `NotThreadOwner`.

        A thread has one worker in a server, which calls this, and holds the thread from then on.
        """

    async def release_thread(self, thread_id: str) -> None:
        """The worker has closed the thread's runtime, and ends. Never raises."""

    async def release(self, run: Run) -> None:
        """Put a claimed run back."""

    async def finish(self, run: Run, interrupt_id: str | None, frames: Sequence[Frame]) -> bool:
        """Store how a run ended, or delete it if it was rolled back. Readers get `frames` only after that.

        False if that is no longer up to this claim.
        """

    def publish(self, run_id: str, frames: Sequence[Frame]) -> None:
        """Never waits, whatever the readers do."""

    def follow(self, run: Run, after: int | None) -> AsyncGenerator[list[tuple[int, Frame]], None]:
        """Batches of numbered frames, past `after` or else from now on, until the run or this server ends.

        Numbers count from 0, and skip frames that are no longer kept. Quiet times give empty batches.
        """

    async def remote_values(self, run_id: str) -> bytes | None:
        """The newest `values` frame of a run that another replica is running."""

    def stop_claiming(self) -> None:
        """The server has begun to drain."""

    def end_readers(self) -> None:
        """The server is stopping."""

    async def close(self) -> None: ...
