"""Charges each model call to its user, and holds runs to the user's daily cap."""

import logging
import time
from collections import OrderedDict

from deephost import ErrorInfo, RunUsage
from deephost.frontends.server import metrics
from deephost.frontends.server.agents import Agent
from deephost.frontends.server.errors import ApiError
from deephost.frontends.server.loopback import TurnUser
from deephost.frontends.server.state.base import ServerState
from deephost.frontends.server.state.records import Failure
from deephost.frontends.server.state.spending import Spending, SpendingTable
from deephost.frontends.server.users import User
from deephost.types.events import StreamEvent, ToolEndEvent, UsageEvent

logger = logging.getLogger("deephost.server")

_RECHECK_SECONDS = 5
"""How long a cap is taken to be stored still. Another replica may have stored a different one."""


class Budgets:
    """One server's access to all users' spending."""

    def __init__(self, state: ServerState) -> None:
        self._state = state
        self._stored_caps = OrderedDict[str, tuple[float | None, float]]()
        """By user, the cap that was last stored and when, the oldest first."""
        self._unrecorded: dict[str, float] = {}
        """By user, what was spent while the records could not be written."""
        self.unpriced: set[tuple[str, str]] = set()
        """The agents whose own code has called a model without a price, each with the user it did so for."""

    async def note_cap(self, user: User) -> None:
        """Store the cap that `--auth` has just given."""
        if isinstance(user, TurnUser):
            return
        cap = user.max_cost_usd_per_day
        now = time.monotonic()
        while self._stored_caps and next(iter(self._stored_caps.values()))[1] < now - _RECHECK_SECONDS:
            self._stored_caps.popitem(last=False)
        if user.id in self._stored_caps and self._stored_caps[user.id][0] == cap:
            return
        await self._state.write(lambda tables: SpendingTable(tables).set_cap(user.id, cap))
        self._stored_caps[user.id] = cap, now
        self._stored_caps.move_to_end(user.id)

    async def spending(self, owner: str) -> Spending:
        charged = await self.charge(owner, 0) if owner in self._unrecorded else None
        return charged or await self._state.read(lambda tables: SpendingTable(tables).get(owner))

    async def charge(self, owner: str, usd: float) -> Spending | None:
        """Add to a user's spending. If that fails it returns None, and the user's next charge includes this."""
        owed = usd + self._unrecorded.pop(owner, 0)
        try:
            return await self._state.write(lambda tables: SpendingTable(tables).add(owner, owed))
        except ApiError as api_error:
            logger.error("A model call's cost is not recorded yet: %s", api_error.detail)
            self._unrecorded[owner] = owed + self._unrecorded.get(owner, 0)
            return None


class RunBudget:
    """One run's part of its user's cap.

    The host ends a turn that uses up its `allowance`. This stops one whose user's other runs used up the rest.
    """

    def __init__(self, budgets: Budgets, agent: Agent, owner: str) -> None:
        self._budgets = budgets
        self._agent = agent
        self._spending = Spending(owner=owner)
        self._owner = owner
        self._used = RunUsage()
        self.allowance: float | None = None
        """What was left of the cap when the run began."""

    async def admit(self) -> None:
        """Raise `ApiError` unless the run may call a model."""
        if not self._owner:
            return
        self._spending = await self._budgets.spending(self._owner)
        self.allowance = self._spending.usd_left
        if self.allowance is None:
            return
        if self.allowance == 0:
            raise self._spending.refusal()
        models = self._agent.config.models_in_use().values()
        is_known_unpriced = (self._agent.name, self._owner) in self._budgets.unpriced
        if is_known_unpriced or any(model.price is None for model in models):
            raise self._no_price()

    async def observe(self, event: StreamEvent) -> Failure | None:
        """Count an event of the turn. Returns why the run must stop now, if it must."""
        # A reply that passes the cap may be the last, so only what follows it shows that the turn goes on.
        was_over = self._spending.usd_left == 0
        if isinstance(event, UsageEvent):
            await self._count(event.usage)
            if self.allowance is not None and event.usage.cost_usd is None:
                self._budgets.unpriced.add((self._agent.name, self._owner))
                return _failure(self._no_price())
        host_would_go_on = isinstance(event, ToolEndEvent) and not self._is_allowance_used
        if was_over and (host_would_go_on or isinstance(event, UsageEvent)):
            return _failure(self._spending.refusal())
        return None

    async def settle(self, total: RunUsage) -> None:
        """Count what the turn used beyond the events that were seen."""
        if total.model_calls > self._used.model_calls:
            counts = ("input_tokens", "cached_input_tokens", "output_tokens", "model_calls")
            rest = {name: max(total[name] - self._used[name], 0) for name in counts}
            usd = max((total.cost_usd or 0) - (self._used.cost_usd or 0), 0)
            await self._count(RunUsage.from_mapping({**rest, "cost_usd": usd}))

    def explain(self, error: ErrorInfo) -> Failure:
        """Return a turn's failure, in terms of the daily cap if that is what ended it."""
        if error.code == "budget_exceeded" and self._is_allowance_used:
            return _failure(self._spending.refusal())
        return Failure(error=error.code, message=error.message)

    @property
    def _is_allowance_used(self) -> bool:
        return self.allowance is not None and (self._used.cost_usd or 0) >= self.allowance

    async def _count(self, usage: RunUsage) -> None:
        self._used = RunUsage.total([self._used, usage])
        metrics.count_usage(self._agent.name, usage)
        if self._owner and usage.cost_usd:
            self._spending = await self._budgets.charge(self._owner, usage.cost_usd) or self._spending

    def _no_price(self) -> ApiError:
        message = (
            f"Your daily cost limit cannot be kept, as a model of {self._agent.name!r} has no `price`. "
            "The server's config must give it one, which is 0 if the model is free."
        )
        return ApiError.of("config_invalid", message)


def _failure(error: ApiError) -> Failure:
    return Failure(error=error.code, message=error.detail)
