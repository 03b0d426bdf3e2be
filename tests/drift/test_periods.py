"""The periods into which a drift cuts its column."""

import numpy as np
import pandas as pd
import pytest

from blr_dask.features.periods import PeriodGrid


def days(moments):
    moments = pd.DatetimeIndex(moments)
    moments = moments.tz_convert(None) if moments.tz else moments
    return ((moments - pd.Timestamp(0)) / pd.Timedelta(days=1)).to_numpy()


@pytest.mark.parametrize(
    ("frequency", "zone", "step"),
    [
        ("5min", None, "5min"),
        ("h", "Europe/London", "1h"),
        ("D", "Europe/London", "1D"),
        ("W-WED", None, "7D"),
        ("30D", None, "30D"),
        ("MS", "Europe/London", "1M"),
        ("ME", None, "1M"),
        ("QS", None, "3M"),
        ("YE", None, "12M"),
    ],
)
def test_evenly_spaced_dates_get_a_period_each_and_gaps_keep_their_length(frequency, zone, step):
    values = days(pd.date_range("2001-01-01", periods=200, freq=frequency, tz=zone))
    grid = PeriodGrid.suited_to(np.delete(values[:150], np.s_[40:55]), is_date=True, timezone=None)
    assert grid.step == step
    assert (np.diff(grid.periods(values)) == 1).all()
    assert (grid.periods(grid.middles(grid.periods(values))) == grid.periods(values)).all()


def test_numbers_that_were_rounded_still_get_a_period_each():
    years = np.round(1990 + np.arange(400) / 12, 3)
    assert (np.diff(PeriodGrid.suited_to(years[:300], False, None).periods(years)) == 1).all()


def test_events_timed_to_the_second_get_a_coarser_step():
    seconds = np.random.default_rng(0).integers(0, 700 * 86_400, 20_000)
    assert PeriodGrid.suited_to(19_000 + seconds / 86_400, True, None).step == "1D"


@pytest.mark.parametrize("kind", ["working days", "one day in ten", "a stray date"])
def test_days_with_many_gaps_are_still_days(kind):
    values = {
        "working days": days(pd.bdate_range("2010-01-01", periods=3000)),
        "one day in ten": 19_000.0 + np.random.default_rng(0).choice(3000, 300, replace=False),
        "a stray date": np.append(19_000.0 + np.arange(300), 400_000),
    }[kind]
    assert PeriodGrid.suited_to(values, True, None).step == "1D"


def test_a_given_step_follows_the_calendar_of_the_zone():
    moments = pd.date_range("2024-02-20", "2024-04-20", freq="h", tz="America/Chicago")
    local = moments.tz_localize(None)
    for step, frequency in [("1D", "D"), ("1W", "W-SUN"), ("1M", "M")]:
        periods = PeriodGrid.of_step(step, "America/Chicago").periods(days(moments))
        assert (np.diff(periods) == np.diff(local.to_period(frequency).asi8)).all()
