"""The record of a cron."""

import time
from typing import Any

from pydantic import Field

from deephost.frontends.server.schedules import next_time
from deephost.frontends.server.state.owned import OwnedRecord
from deephost.frontends.server.state.records import Failure

CRONS = "crons"
"""The name of the job that fires them."""


class CronFailure(Failure):
    at: float = Field(default_factory=time.time)


class Cron(OwnedRecord):
    """A run that is queued on a schedule. `due_at` is `next_run_date`, but later during a try or before a retry."""

    kind = "cron"
    searchable = (
        "id",
        "assistant_id",
        "thread_id",
        "enabled",
        "metadata",
        "next_run_date",
        "end_time",
        "personal",
    )

    assistant_id: str = ""
    thread_id: str | None = None
    schedule: str = ""
    timezone: str | None = None
    end_time: float | None = None
    enabled: bool = True
    metadata: dict[str, Any] = Field(default_factory=dict)
    payload: dict[str, Any] = Field(default_factory=dict)
    """The rest of the body of a request for its run, redacted."""
    personal: bool = True
    """Whether its user had `env` or `context` when last seen."""
    next_run_date: float | None = None
    last_run: tuple[str, str] | None = None
    """The ids of the thread and the run."""
    last_error: CronFailure | None = None
    """Why it last could not fire, or why its run failed. The next firing clears it."""

    def advance(self, after: float) -> None:
        """Make it due at its first time past `after`, or never if it is off or has ended by then."""
        upcoming = next_time(self.schedule, self.timezone, after)
        is_on = self.enabled and (self.end_time is None or upcoming <= self.end_time)
        self.next_run_date = self.due_at = upcoming if is_on else None
