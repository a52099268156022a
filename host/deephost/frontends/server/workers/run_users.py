"""Finds the user that a queued run is to run as. `env` and `context` are in memory only."""

from deephost.frontends.server.errors import ApiError
from deephost.frontends.server.state.records import Claim
from deephost.frontends.server.users import ANONYMOUS, RecentUsers, User
from deephost.frontends.server.workers.budgets import Budgets


class RunUsers:
    def __init__(self, recent: RecentUsers, budgets: Budgets) -> None:
        self.recent = recent
        self._budgets = budgets
        self._by_run: dict[str, User] = {}
        self._parked: dict[str, dict[str, str]] = {}
        """By owner, the thread of each run that was queued before a restart, and needs that user's `env`."""

    def remember(self, run_id: str, user: User) -> None:
        self._by_run[run_id] = user

    def forget(self, run_id: str) -> None:
        self._by_run.pop(run_id, None)
        for owner, runs in list(self._parked.items()):
            if runs.pop(run_id, None) and not runs:
                del self._parked[owner]

    def park(self, claim: Claim) -> None:
        """Note that a run waits for its user's next request."""
        self._parked.setdefault(claim.thread.owner, {})[claim.run.run_id] = claim.thread.thread_id

    def unpark(self, user: User) -> list[str]:
        """Give a user to the runs that waited for them, and return those runs' threads."""
        parked = self._parked.pop(user.id, {})
        self._by_run |= dict.fromkeys(parked, user)
        return list(parked.values())

    async def user_of(self, claim: Claim) -> User | None:
        """Return the user to run as, or None if the run must wait for them. May raise `ApiError`."""
        thread, run, run_input = claim
        user = self._by_run.get(run.run_id)
        needs_more = bool(thread.owner) and run_input.personal
        if run.not_before or run.cron_id or (needs_more and user is None):
            user = await self.find(thread.owner, needs_more) or user
        return user if user or needs_more else ANONYMOUS.model_copy(update={"id": thread.owner})

    async def find(self, user_id: str, is_personal: bool) -> User | None:
        """Return the newest that is known of a user who has sent no request for this work. May raise `ApiError`."""
        user = await self.recent.find(user_id)
        if not (user and user_id and self.recent.lookup):
            return user
        # A lookup that says less than `--auth` must not bring in the server's keys, or lift a cap.
        if is_personal and not user.is_personal:
            message = "--auth gave the run's user `env` or `context`, and --auth-lookup gives neither."
            raise ApiError(401, "unauthorized", message)
        if "max_cost_usd_per_day" in user.model_fields_set:
            await self._budgets.note_cap(user)
        return user
