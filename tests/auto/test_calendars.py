"""The cycles and the special days that the search finds in a column of dates."""

import numpy as np
import pandas as pd
import pytest

import blr_dask
from blr_dask.jobs import steps
from tests.auto.test_columns import error_of, fit, notes


def noisy(times, truth, deviation):
    return pd.DataFrame({"at": times, "y": truth + np.random.default_rng(0).normal(0, deviation, len(times))})


def calendars(model):
    return [term for term in model.summary()["chosen"] if term["kind"] == "calendar"]


def test_the_ends_of_months_and_a_fixed_date_are_forecast():
    days = pd.date_range("2021-01-01", "2024-12-31")
    truth = 300.0 * (days.is_month_start | days.is_month_end) + 40 * (days.day_of_week == 5)
    truth -= 200 * (days.strftime("%m-%d") == "12-25")
    rows = noisy(days, truth, 10)
    known = days.year < 2024
    model = fit(rows[known])
    assert [(sorted(term.get("days", [])), term.get("dates")) for term in calendars(model)] == [
        ([-1, 1], None),
        ([], ["12-25"]),
    ]
    assert error_of(model, rows[~known], truth[~known]) < 3


def test_one_odd_day_is_no_fixed_date():
    days = pd.date_range("2021-01-01", "2023-12-31")
    assert not calendars(fit(noisy(days, 300.0 * (days == "2022-03-08"), 10)))


@pytest.mark.parametrize(
    ("zone", "keys"), [("America/Chicago", {}), ("UTC", {"timezone": "America/Chicago"})]
)
def test_a_daily_cycle_follows_the_column_s_clock_unless_the_job_names_one(zone, keys):
    times = pd.date_range("2023-02-01", "2023-04-30", freq="h", tz="America/Chicago")
    truth = 50.0 * times.hour.isin(range(9, 17))
    rows = noisy(times.tz_convert(zone), truth, 2)
    assert error_of(fit(rows[:-200], **keys), rows[-200:], truth[-200:]) < 0.6


@pytest.mark.parametrize("step", ["MS", "30D"])
def test_rows_a_month_apart_get_no_weekly_cycle(step):
    times = pd.date_range("2000-01-01", periods=240, freq=step)
    assert "week" not in notes(fit(noisy(times, 5.0 * (times.day_of_week < 3), 1)))


SPELLINGS = {
    "parts": lambda days: {"year": days.year, "month": days.month, "day": days.day},
    "number": lambda days: {"sold": days.strftime("%Y%m%d").astype(int)},
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_dates_that_a_table_only_spells_get_their_weekly_cycle_and_update(spelling, job, tmp_path):
    days = pd.date_range("2022-01-01", periods=420)
    truth = 30.0 * (days.day_of_week >= 5)
    rows = noisy(days, truth, 2).drop(columns="at").assign(**SPELLINGS[spelling](days))
    holdout = {"share": 0.2, "rejoin": True}
    settings = job(source="*.parquet", target="y", features="auto", noise="constant", holdout=holdout)
    for start, stop in [(0, 390), (390, 400)]:
        rows[start:stop].to_parquet(tmp_path / f"{start}.parquet")
        found = steps.train(settings, refit=False)
    assert found.rows_read == 10 and "derived the column date" in notes(found.model)
    assert error_of(found.model, rows[400:], truth[400:]) < 1
    assert error_of(blr_dask.fit(rows[:400], **found.model.summary()["pinned"]), rows[400:], truth[400:]) < 1
