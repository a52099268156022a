"""What each user has spent today, and their cap. It is kept apart from threads, so that it outlasts them."""

from datetime import UTC, datetime

from deephost.frontends.server.errors import ApiError
from deephost.frontends.server.state.owned import OwnedRecord, RecordTable
from deephost.frontends.server.state.sql import Transaction

CAP_REACHED = "daily_cost_exceeded"
_ID = "daily"


def today() -> str:
    return datetime.now(UTC).date().isoformat()


class Spending(OwnedRecord):
    kind = "spending"

    cap_usd: float | None = None
    """What `--auth` last gave as `max_cost_usd_per_day`. An unattended run has no request to ask."""
    day: str = ""
    usd: float = 0
    """Spent on that day."""

    @property
    def usd_today(self) -> float:
        return self.usd if self.day == today() else 0

    @property
    def usd_left(self) -> float | None:
        """What may still be spent today, or None if there is no cap."""
        return None if self.cap_usd is None else max(self.cap_usd - self.usd_today, 0)

    def refusal(self) -> ApiError:
        message = f"You have reached your daily limit of ${self.cap_usd:g}. It starts again at 00:00 UTC."
        return ApiError.of(CAP_REACHED, message)


class SpendingTable:
    def __init__(self, transaction: Transaction) -> None:
        self._records = RecordTable(transaction, Spending)

    def get(self, owner: str) -> Spending:
        return self._records.get(owner, _ID) or Spending(owner=owner, id=_ID)

    def set_cap(self, owner: str, cap_usd: float | None) -> None:
        if self.get(owner).cap_usd != cap_usd:
            spending = self._locked(owner)
            spending.cap_usd = cap_usd
            self._records.update(spending)

    def add(self, owner: str, usd: float) -> Spending:
        spending = self._locked(owner)
        spending.usd = spending.usd_today + usd
        spending.day = today()
        self._records.update(spending)
        return spending

    def _locked(self, owner: str) -> Spending:
        new = Spending(owner=owner, id=_ID)
        self._records.add(new)
        return self._records.get(owner, _ID, lock=True) or new
