"""Finds the times of a cron schedule."""

from datetime import UTC, datetime
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from cronsim import CronSim, CronSimError

from deephost.frontends.server.errors import invalid


def next_time(schedule: str, timezone: str | None, after: float) -> float:
    """Return a schedule's first time past `after`. It has five fields, or six with the seconds first.

    As in Debian's cron, a fixed time of day comes once on the days when clocks change.
    """
    fields = schedule.split()
    seconds = fields.pop(0) if len(fields) == 6 else "0"
    if len(fields) != 5:
        raise invalid("schedule takes five fields, such as '30 9 * * MON-FRI'.")
    try:
        # CronSim has that rule only for five fields, so the seconds are found apart.
        for minute in CronSim(" ".join(fields), datetime.fromtimestamp(after - 60, _zone(timezone))):
            start = datetime.fromtimestamp(max(after, minute.timestamp() - 1), UTC)
            found = next(CronSim(f"{seconds} * * * * *", start)).timestamp()
            if found < minute.timestamp() + 60:
                return found
    except (CronSimError, ValueError) as error:
        raise invalid(f"schedule cannot be read: {error}.") from None
    raise invalid("schedule names no time that will ever come.")


def _zone(name: str | None) -> ZoneInfo:
    try:
        return ZoneInfo(name or "UTC")
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise invalid(f"timezone takes an IANA name such as 'Europe/Paris', not {name!r:.80}.") from None
