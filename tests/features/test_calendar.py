"""The `calendar` and `holidays` terms, against indicators made by hand."""

import numpy as np
import pandas as pd
import pytest
import yaml
from pandas.tseries.holiday import USThanksgivingDay

import blr_dask
from blr_dask import BlrError
from blr_dask.features.holidays import public_holidays
from blr_dask.jobs import steps
from blr_dask.jobs.starter import starter_job
from tests.oracles import close

DAYS = pd.date_range("2021-01-01", "2024-12-31")
NOISE = np.random.default_rng(0).normal(size=len(DAYS))
THANKSGIVING = DAYS.isin(USThanksgivingDay.dates(DAYS[0], DAYS[-1]))
TRUTH = 20.0 * np.roll(THANKSGIVING, 1) - 30 * THANKSGIVING - 25 * (DAYS.strftime("%m-%d") == "12-25")
ROWS = pd.DataFrame({"day": DAYS, "t": TRUTH + NOISE})
HOLIDAYS = {"kind": "holidays", "columns": ["day"], "country": "US", "window": [-1, 1]}


@pytest.mark.parametrize("zone", [None, "Pacific/Auckland", "+09:00"])
def test_calendar_days_are_those_of_the_column_s_clock(zone):
    term = {"kind": "calendar", "columns": ["day"], "days": [-1, 30, 1], "dates": ["01-01", "02-29"]}
    model = blr_dask.fit(ROWS.assign(day=DAYS.tz_localize(zone)), target="t", features=[term], prior="flat")
    new_year, leap = (DAYS.strftime("%m-%d") == date for date in term["dates"])
    last = DAYS.is_month_end
    design = [
        DAYS.day > 0,
        new_year,
        leap,
        last & ~leap,
        (DAYS.day == 30) & ~last,
        (DAYS.day == 1) & ~new_year,
    ]
    close(model.posterior.weight_mean[0], np.linalg.lstsq(np.array(design, float).T, ROWS.t)[0])
    assert model.summary()["features"][2:4] == ["calendar(day)[02-29]", "calendar(day)[day -1]"]


def test_holidays_that_move_and_the_days_around_them_are_forecast():
    known = DAYS.year < 2024
    model = blr_dask.fit(ROWS[known], target="t", features=[HOLIDAYS])
    assert np.abs(model.predict(ROWS[~known]).t_mean.values - TRUTH[~known]).max() < 2.5
    weights = model.posterior.weight_mean[0]
    assert weights.sel(feature="holidays(day)[Thanksgiving Day +1]") == pytest.approx(20, abs=2)
    effect = model.effects()["holidays(day)"].effect_mean[0]
    assert effect.sizes["day"] == np.count_nonzero(known)
    assert effect.sel(day="2022-11-24").item() == pytest.approx(-30, abs=2)


def test_holidays_on_the_same_day_add_up():
    keys = {"prior": {"kind": "normal", "precision": 1e12, "mean": 1}, "intercept": False}
    model = blr_dask.fit(ROWS, target="t", features=[HOLIDAYS], **keys)
    # Christmas 2022 was a Sunday, and was observed on the Monday.
    found = model.predict(pd.DataFrame({"day": pd.date_range("2022-12-23", "2022-12-28")})).t_mean
    close(found, [0, 1, 2, 2, 1, 0], 1e-6)


def test_a_stored_model_keeps_its_dates_and_updates_with_them(job, tmp_path, monkeypatch):
    settings = job(source="*.parquet", features=[HOLIDAYS])
    ROWS[:1400].to_parquet(tmp_path / "1.parquet")
    steps.train(settings, refit=False)
    expected = blr_dask.fit(ROWS, target="t", features=[HOLIDAYS]).predict(ROWS).t_mean
    monkeypatch.setattr("holidays.country_holidays", None)
    ROWS[1400:].to_parquet(tmp_path / "2.parquet")
    assert steps.train(settings, refit=False).rows_read == len(ROWS) - 1400
    close(blr_dask.load(tmp_path / "model").predict(ROWS).t_mean, expected, 1e-5)


def test_names_are_english_and_the_same_in_every_year(monkeypatch):
    monkeypatch.setenv("LANGUAGE", "tr")
    assert [name for name in public_holidays("TR", None) if "Fitr" in name] == ["Eid al-Fitr"]
    assert "Epiphany" in set(public_holidays("DE", "BY")) - set(public_holidays("DE", None))


@pytest.mark.parametrize(
    ("term", "message"),
    [
        (HOLIDAYS | {"country": "us"}, "Did you mean 'US'"),
        (HOLIDAYS | {"subdivision": "ZZZ"}, "US has no subdivision 'ZZZ'"),
        (HOLIDAYS | {"window": [1, 2]}, r"such as \[-1, 2\]"),
        (HOLIDAYS | {"columns": ["x"]}, "needs dates, but column 'x'"),
        ({"kind": "calendar", "columns": ["day"]}, "give `days`"),
        ({"kind": "calendar", "columns": ["day"], "days": 0}, "from 1 to 31"),
        ({"kind": "calendar", "columns": ["day"], "dates": "02-30"}, "such as 12-25"),
    ],
)
def test_bad_keys_are_refused(term, message):
    with pytest.raises(BlrError, match=message):
        blr_dask.fit(ROWS.assign(x=1.0), target="t", features=[term])


def test_a_starter_job_offers_the_term_for_daily_rows(tmp_path):
    ROWS.to_parquet(tmp_path / "daily.parquet")
    ROWS[::30].to_parquet(tmp_path / "monthly.parquet")
    (offer,) = [
        line for line in starter_job(tmp_path / "daily.parquet", "t").splitlines() if "country:" in line
    ]
    assert yaml.safe_load(offer.removeprefix("# ")) == HOLIDAYS
    assert "holidays" not in starter_job(tmp_path / "monthly.parquet", "t")


def test_one_holiday_with_a_window_is_no_rival_of_itself():
    rows = ROWS[ROWS.day.between("2021-06-25", "2021-08-25")].assign(
        t=lambda rows: rows.t - 30 * (rows.day == "2021-07-04")
    )
    rows = rows.assign(day=rows.day + pd.DateOffset(years=2))  # when the Fourth of July is a weekday
    model = blr_dask.fit(rows, target="t", features=[HOLIDAYS])
    assert "holidays(day) shared" in model.summary()["targets"]["t"]["why_undefined"]
    assert not model.summary()["warnings"]
    close(model.predict(rows[rows.day == "2023-07-04"]).t_mean, rows.t.min(), 0.1)
