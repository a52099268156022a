"""With a store that many processes share, an idle runtime goes to whoever asks, and comes back when needed."""

import asyncio
from typing import Any

from deephost.runtime.jobs import Job, JobQueue
from deephost.runtime.session import Session
from deephost.runtime.storage.acquire import acquire_runtime
from deephost.store.open_request import OpenRequest
from deephost.system.blocking import finish_in_thread
from deephost.system.event_loop import background_loop, call_on
from deephost.types.errors import error_for

_IDLE_SECONDS = 1
"""Lest two that want it take it from each other before either has asked for a turn."""


class Handover:
    def __init__(self, session: Session, jobs: JobQueue, wait_seconds: float) -> None:
        self._session, self._jobs = session, jobs
        self._back = OpenRequest(resume=session.runtime_id, wait_seconds=wait_seconds)
        self._is_away = False
        self._take_requests()

    @property
    def is_in_hand(self) -> bool:
        """If not, what the session knows of the conversation may be out of date."""
        return not (self._is_away or self._session.stored.has_lapsed)

    def _take_requests(self) -> None:
        self._session.stored.hand_over_by(lambda: call_on(background_loop(), self._consider))

    def _consider(self) -> None:
        with self._jobs.lock:
            if not self._is_away and self._jobs.seconds_idle >= _IDLE_SECONDS:
                self._jobs.add(Job[None](self._hand_over, lambda _: None), urgent=True)

    async def _hand_over(self, job: Job[None]) -> None:
        if self.is_in_hand:
            self._is_away = True
            await self._session.rest()
            await finish_in_thread(self._session.stored.release)

    async def take_back(self, job: Job[Any]) -> None:
        """Before each job. Raises `runtime_locked`, `storage_failed`, or `cancelled` if the job is."""
        if self._is_away:
            owning = asyncio.create_task(acquire_runtime(self._session.plan, self._back))
            job.on_cancel = owning.cancel
            await asyncio.wait([owning])
            if owning.cancelled():
                raise error_for("cancelled", "It was cancelled before it began.", stage="invoke")
            await self._session.go_on_with(owning.result().runtime)
            self._is_away = False
            self._take_requests()
        elif self._session.stored.has_lapsed:
            await finish_in_thread(self._session.stored.regain)
