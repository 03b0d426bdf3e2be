"""Spans on the calendar, against pandas and cftime."""

import cftime
import pandas as pd
import pytest

from blr_dask.rows.timeline import Timeline
from blr_dask.times import point


@pytest.mark.parametrize("zone", [None, "Europe/London", "America/Chicago", "Australia/Sydney"])
@pytest.mark.parametrize(
    ("span", "offset"),
    [
        ("30D", pd.DateOffset(days=30)),
        (30.0, pd.DateOffset(days=30)),
        ("2W", pd.DateOffset(weeks=2)),
        ("3M", pd.DateOffset(months=3)),
        ("1 year", pd.DateOffset(years=1)),
        ("720h", pd.Timedelta(hours=720)),
    ],
)
def test_days_and_longer_follow_the_local_calendar(zone, span, offset):
    timeline = Timeline("holdout", "at", "date", None, zone)
    for moment in pd.date_range("2023-01-05", periods=60, freq="11D", tz=zone):
        if not moment.is_month_end:
            assert timeline.shifted(point(moment), span, -1) == pytest.approx(
                point(moment - offset), abs=1e-9
            )


def test_the_end_of_a_month_stays_the_end():
    timeline = Timeline("holdout", "at", "date", None, None)
    shifted = [timeline.shown(timeline.shifted(point("2024-04-30"), "1M", count)) for count in (-3, -2, 1)]
    assert shifted == ["2024-01-31T00:00:00", "2024-02-29T00:00:00", "2024-05-31T00:00:00"]


@pytest.mark.parametrize("calendar", ["360_day", "noleap", "all_leap", "julian"])
@pytest.mark.parametrize("year", [850, 2080])
def test_other_calendars_count_their_own_months(calendar, year):
    timeline = Timeline("holdout", "at", "date", calendar, None)
    start = cftime.date2num(cftime.datetime(year, 3, 16, 12, calendar=calendar), "days since 1970-01-01")
    assert timeline.shown(timeline.shifted(start, "13M", -1)) == f"{year - 1:04d}-02-16T12:00:00"
