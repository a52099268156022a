"""The times of cron schedules."""

from datetime import datetime

import pytest

from deephost.frontends.server.errors import ApiError
from deephost.frontends.server.schedules import next_time


@pytest.mark.parametrize(
    ("schedule", "moments"),
    [
        # New York's clocks skip 02:00 to 03:00 on 14 March 2027, and repeat 01:00 to 02:00 on 7 November.
        ("0 9 * * *", ["03-13T09:00-05:00", "03-14T09:00-04:00"]),
        ("30 2 * * *", ["03-13T02:30-05:00", "03-14T03:00-04:00", "03-15T02:30-04:00"]),
        ("30 1 * * *", ["11-06T01:30-04:00", "11-07T01:30-04:00", "11-08T01:30-05:00"]),
        ("30 1 * * *", ["11-07T01:10-05:00", "11-08T01:30-05:00"]),
        ("15 30 1 * * *", ["11-07T01:30-04:00", "11-07T01:30:15-04:00", "11-08T01:30:15-05:00"]),
        ("30 * * * *", ["11-07T01:30-04:00", "11-07T01:30-05:00", "11-07T02:30-05:00"]),
        ("*/40 * * * * *", ["01-01T00:00:39.5-05:00", "01-01T00:00:40-05:00", "01-01T00:01-05:00"]),
    ],
)
def test_a_schedule_follows_the_clocks_of_its_zone(schedule, moments):
    times = [datetime.fromisoformat(f"2027-{moment}").timestamp() for moment in moments]
    assert [next_time(schedule, "America/New_York", after) for after in times[:-1]] == times[1:]


@pytest.mark.parametrize(
    ("schedule", "zone", "field"),
    [
        *(
            (text, None, "schedule")
            for text in ("", "daily", "61 * * * *", "0 0 30 2 *", "x * * * * *", "² * * * *")
        ),
        *(("* * * * *", zone, "timezone") for zone in ("Mars/Olympus", "../UTC", "America", "a\0b")),
    ],
)
def test_a_bad_schedule_is_refused_by_name(schedule, zone, field):
    with pytest.raises(ApiError, match=f"422: {field}"):
        next_time(schedule, zone, 1.8e9)
