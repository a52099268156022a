"""Removes the runtimes of deleted threads, whoever deleted them and whatever crashed since."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager

from deephost import FabricError
from deephost.frontends.server.agents import Agent
from deephost.frontends.server.errors import ApiError, conflict
from deephost.frontends.server.state.base import ServerState
from deephost.frontends.server.state.deletions import Deletion
from deephost.frontends.server.state.records import Thread
from deephost.frontends.server.state.tables import Tables

logger = logging.getLogger("deephost.server")

_BATCH = 16
_RETRY_SECONDS = 60
"""Longer than a runtime takes to start, or to be freed by the end of its lease."""
_UNSERVED_SECONDS = 3600
_ADDING_SECONDS = 3600
"""Longer than a runtime takes to copy."""


class Deleter:
    """Finishes each `Deletion`. Doing one twice, or on two replicas at once, does no harm."""

    def __init__(
        self, state: ServerState, agents: Mapping[str, Agent], stop_worker: Callable[[Deletion], None]
    ) -> None:
        self._state = state
        self._agents = agents
        self._stop_worker = stop_worker

    @asynccontextmanager
    async def adding(self, thread: Thread) -> AsyncIterator[None]:
        """Store a thread once the block has made its runtime. After an error or a crash, that is removed."""
        assert thread.agent
        due_at = time.time() + _ADDING_SECONDS
        deletion = Deletion(
            owner="", id=thread.runtime_name, due_at=due_at, thread_id=thread.thread_id, agent=thread.agent
        )

        def add(tables: Tables) -> None:
            if not tables.records(Deletion).delete("", deletion.id) or time.time() >= due_at:
                raise conflict("The thread took too long to make.")
            tables.add_thread(thread)

        await self._state.write(lambda tables: tables.records(Deletion).add(deletion))
        try:
            yield
        except Exception:
            await self.finish(deletion)
            raise
        await self._state.write(add)

    async def begin(self, thread: Thread) -> Deletion | None:
        """Delete a thread's records. From here on, no crash can keep its runtime from following."""
        return await self._state.write(lambda tables: tables.delete_thread(thread.thread_id, thread.nonce))

    async def finish(self, deletion: Deletion) -> None:
        """Remove a deleted thread's runtime. If that fails, `finish_due` tries again."""
        self._stop_worker(deletion)
        # In Postgres, any agent's config reaches every runtime.
        sharing = (agent for agent in self._agents.values() if agent.database)
        agent = self._agents.get(deletion.agent) or next(sharing, None)
        try:
            if agent is None:
                await self._state.write(lambda tables: _postpone(tables, deletion, _UNSERVED_SECONDS))
            else:
                await agent.remove_runtime(deletion.id)
                await self._state.write(lambda tables: _settle(tables, deletion))
        except (ApiError, FabricError) as error:
            logger.error("The files of the deleted thread %s remain for now: %s", deletion.thread_id, error)

    async def finish_due(self) -> float | None:
        """The timer's job: finish a batch of the deletions that are due."""
        deletions = await self._state.write(_take_due)
        await asyncio.gather(*map(self.finish, deletions))
        return time.time() if len(deletions) == _BATCH else None


def _take_due(tables: Tables) -> list[Deletion]:
    deletions = tables.records(Deletion).due(time.time(), _BATCH)
    for deletion in deletions:
        _postpone(tables, deletion, _RETRY_SECONDS)
    return deletions


def _postpone(tables: Tables, deletion: Deletion, seconds: float) -> None:
    deletion.due_at = time.time() + seconds
    tables.records(Deletion).update(deletion)


def _settle(tables: Tables, deletion: Deletion) -> None:
    """Forget a deletion whose runtime is gone, unless that could still come back."""
    if deletion.check_again and time.time() < deletion.created_at + _RETRY_SECONDS:
        _postpone(tables, deletion, _RETRY_SECONDS)
    else:
        tables.records(Deletion).delete(deletion.owner, deletion.id)
