"""Passes an idle runtime to another process that asks for its lease, and takes it back when needed."""

import asyncio
from typing import Any

from deephost.runtime.jobs import Job, JobQueue
from deephost.runtime.session import Session
from deephost.runtime.storage.acquire import acquire_runtime
from deephost.store.open_request import OpenRequest
from deephost.store.protocol import Lease
from deephost.system.blocking import finish_in_thread
from deephost.system.event_loop import background_loop, call_on
from deephost.types.errors import error_for

_IDLE_SECONDS = 1
"""Minimum idle time before a handover, so that two processes do not pass a runtime back and forth."""


class Handover:
    """Manages a session's lease between jobs. A runtime in a folder store has no lease, and none of these."""

    def __init__(self, session: Session, jobs: JobQueue, wait_seconds: float) -> None:
        self._session = session
        self._jobs = jobs
        self._reopen = OpenRequest(resume=session.runtime_id, wait_seconds=wait_seconds)
        self._is_handed_over = False
        self._listen()

    @property
    def _lease(self) -> Lease:
        lease = self._session.stored.lease
        assert lease is not None
        return lease

    @property
    def is_owned(self) -> bool:
        """Whether the lease is in force. If not, the session's view of the conversation may be out of date."""
        return not (self._is_handed_over or self._lease.has_expired)

    async def ensure_owned(self, job: Job[Any]) -> None:
        """Get the lease back before a job runs. Raises `runtime_locked`, `storage_failed` or `cancelled`."""
        if self._is_handed_over:
            await self._take_back(job)
        elif self._lease.has_expired:
            await finish_in_thread(self._lease.reacquire)

    def _listen(self) -> None:
        self._lease.on_handover_request(lambda: call_on(background_loop(), self._hand_over_if_idle))

    def _hand_over_if_idle(self) -> None:
        with self._jobs.lock:
            if not self._is_handed_over and self._jobs.seconds_idle >= _IDLE_SECONDS:
                self._jobs.add(Job[None](self._hand_over, lambda _: None), urgent=True)

    async def _hand_over(self, job: Job[None]) -> None:
        if self.is_owned:
            self._is_handed_over = True
            await self._session.host.suspend()
            await finish_in_thread(self._session.stored.release)

    async def _take_back(self, job: Job[Any]) -> None:
        """Switch the session to the reacquired runtime. Raises if it was deleted and its name reused."""
        session = self._session
        acquiring = asyncio.create_task(acquire_runtime(session.plan, self._reopen))
        job.on_cancel = acquiring.cancel
        await asyncio.wait([acquiring])
        if acquiring.cancelled():
            raise error_for("cancelled", "It was cancelled before it began.", stage="invoke")
        stored = acquiring.result().runtime
        if stored.thread_id != session.thread_id:
            await finish_in_thread(stored.release)
            message = f"Runtime {session.runtime_id} was removed, and another has taken its name."
            raise error_for("runtime_not_found", message, stage="invoke")
        session.conversation.stored = stored
        session.host.forget()
        self._is_handed_over = False
        self._listen()
