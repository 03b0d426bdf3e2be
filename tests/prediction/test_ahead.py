"""Forecasts `ahead`, against predictions of a table of future rows that pandas makes."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import blr_dask
from blr_dask import BlrError
from blr_dask.jobs import load_job, steps
from tests.oracles import close

pytestmark = pytest.mark.filterwarnings("ignore:.*far outside")
TERMS = [{"kind": "linear", "columns": ["at"]}, {"kind": "categorical", "columns": ["store"]}]


def panel(times, stores=(3, 5, 8)):
    frame = pd.MultiIndex.from_product([times, stores], names=["at", "store"]).to_frame(index=False)
    return frame.assign(t=np.random.default_rng(0).normal(frame.store + frame.index / 100))


@pytest.mark.parametrize(
    ("times", "ahead", "count"),
    [
        (pd.date_range("2024-01-01", periods=90), "14D", 14),
        (pd.date_range("2024-01-01", periods=95, tz="Europe/Paris"), "2W", 14),
        (pd.date_range("2024-01-01", periods=400, freq="10min"), "2h", 12),
        (pd.bdate_range("2024-01-01", periods=90), "14D", 10),
        (pd.date_range("2024-01-07", periods=30, freq="4W"), "8W", 2),
        (pd.date_range("2020-01-01", periods=40, freq="MS"), "1Y", 12),
        (pd.date_range("2020-01-01", periods=40, freq="QE"), "1Y", 4),
        (pd.date_range("1990-01-01", periods=30, freq="YS"), "3Y", 3),
        (pd.Index(np.arange(1950, 2020, 2)), 6, 3),
    ],
)
def test_a_row_for_each_step_and_series(times, ahead, count):
    holdout = {"by": "at", "last": ahead, "rejoin": True}
    model = blr_dask.fit(panel(times[:-count]), target="t", features=TERMS, holdout=holdout, chunk_rows=70)
    found = model.predict(ahead=ahead, interval=0.9).compute()
    expected = model.predict(panel(times[-count:]), interval=0.9, keep=["at", "store"]).compute()
    for name in ("at", "store"):
        assert list(found[name].values) == list(expected[name].values)
    close(found.t_upper, expected.t_upper)
    totals = model.total(ahead=ahead, by=["store"], interval=0.9)
    close(
        totals.t_upper,
        model.total(panel(times[-count:]).drop(columns="t"), by=["store"], interval=0.9).t_upper,
    )


DAYS = panel(pd.date_range("2024-01-01", periods=60))


def test_series_that_have_ended_are_left_out_and_their_attributes_come_along(tmp_path):
    data = DAYS[(DAYS.store != 5) | (DAYS.index < 120)].assign(
        region=lambda rows: np.where(rows.store > 4, "n", "s")
    )
    features = [*TERMS, {"kind": "categorical", "columns": ["region"]}]
    blr_dask.fit(data[:-1], target="t", features=features).save(tmp_path / "model")
    found = blr_dask.load(tmp_path / "model").predict(ahead="1D")
    assert list(zip(found.store.values, found.region.values, strict=True)) == [(3, "s"), (8, "n")]


def test_a_derived_clock_and_columns_derived_from_it():
    data = DAYS.assign(key=DAYS["at"].dt.strftime("%Y-%m-%d")).drop(columns="at")
    keys = {
        "derive": {"at": "key::DATE", "weekday": 'dayofweek("at")'},
        "holdout": {"by": "at", "last": "7D"},
    }
    model = blr_dask.fit(
        data, target="t", features=[*TERMS, {"kind": "categorical", "columns": ["weekday"]}], **keys
    )
    close(model.predict(ahead="1D").t_mean, model.predict(data[:3].assign(key="2024-03-01")).t_mean)


def test_uneven_times_are_forecast_by_the_days_derived_from_them():
    seconds = pd.to_timedelta(np.random.default_rng(0).integers(86_400, size=len(DAYS)), unit="s")
    data = DAYS.assign(sold=DAYS["at"] + seconds).drop(columns="at")
    keys = {"derive": {"at": "sold::DATE"}, "holdout": {"by": "at", "last": "7D"}}
    model = blr_dask.fit(data, target="t", features=TERMS, **keys)
    expected = model.predict(data[:3].assign(sold=pd.Timestamp("2024-03-01 09:30")))
    close(model.predict(ahead="1D").t_mean, expected.t_mean)


def test_a_total_is_refused_where_the_number_of_future_rows_is_unknown(tmp_path):
    blr_dask.fit(DAYS, target="t", features=TERMS[:1]).save(tmp_path / "model")
    model = blr_dask.load(tmp_path / "model")
    assert model.predict(ahead="2D").t_mean.size == 2
    with pytest.raises(BlrError, match="one row for each 'at', and the table has several"):
        model.total(ahead="2D")


def test_a_calendar_of_360_days():
    attributes = {"units": "days since 2000-01-01", "calendar": "360_day"}
    data = xr.Dataset(
        {"t": ("row", np.sin(np.arange(50.0))), "at": ("row", 15 + 30 * np.arange(50), attributes)}
    )
    found = blr_dask.fit(xr.decode_cf(data).load(), target="t", features=TERMS[:1]).predict(ahead="2M")
    assert [str(each)[:10] for each in xr.decode_cf(found)["at"].values] == ["2004-03-16", "2004-04-16"]


@pytest.mark.parametrize(
    ("values", "kind"),
    [
        (np.linspace(0, 1, 180), "linear"),
        (np.arange(180) % 7, "linear"),
        (np.arange(180) % 4 == 0, "categorical"),
    ],
)
def test_a_model_that_needs_other_inputs_names_them(values, kind):
    model = blr_dask.fit(
        DAYS.assign(deal=values), target="t", features=[*TERMS, {"kind": kind, "columns": ["deal"]}]
    )
    with pytest.raises(BlrError, match=r"also needs 'deal'\. "):
        model.predict(ahead="7D")


@pytest.mark.parametrize(
    ("features", "arguments", "message"),
    [
        (TERMS, {}, "either a source or `ahead`"),
        (TERMS, {"source": DAYS, "ahead": "1D"}, "either a source or `ahead`"),
        (TERMS, {"ahead": "1h"}, "does not reach"),
        (TERMS, {"ahead": "9000Y"}, "over the limit"),
        (TERMS[1:], {"ahead": "1D"}, "knows its table's clock"),
    ],
)
def test_what_cannot_be_forecast_is_refused(features, arguments, message):
    with pytest.raises(BlrError, match=message):
        blr_dask.fit(DAYS, target="t", features=features).predict(**arguments)


def test_a_jobs_forecast_moves_on_with_its_rows(job, tmp_path):
    job = job(
        source="rows/*.parquet",
        features=TERMS,
        predict={"ahead": "2D", "output": "forecast.parquet"},
        totals={"by": ["at"], "output": "totals.parquet"},
    )
    (tmp_path / "rows").mkdir()
    for night, rows in enumerate([DAYS[:-3], DAYS[-3:]]):
        rows.to_parquet(tmp_path / "rows" / f"{night}.parquet")
        model = steps.train(job, refit=False).model
        steps.predict(job, model)
        steps.totals(job, model)
        forecast = pd.read_parquet(tmp_path / "forecast.parquet")
        assert list(forecast["at"].unique()) == list(pd.date_range(rows["at"].max(), periods=3)[1:])
        close(pd.read_parquet(tmp_path / "totals.parquet").t_mean, forecast.groupby("at").t_mean.sum())


def test_setting_a_source_replaces_ahead(job, tmp_path):
    job(predict={"ahead": "2D", "output": "forecast.parquet"})
    predict = load_job(tmp_path / "job.yaml", ["predict.source=plan.csv", "predict.rows=new"]).predict
    assert (predict.source, predict.ahead) == (str(tmp_path / "plan.csv"), None)
    with pytest.raises(BlrError, match="made afresh by each version"):
        load_job(tmp_path / "job.yaml", ["predict.rows=new"])


def with_row_dated(day):
    return DAYS.assign(at=DAYS["at"].where(DAYS.index != 100, pd.Timestamp(day)))


def test_a_stray_date_never_moves_the_forecast(tmp_path):
    early = blr_dask.fit(with_row_dated("1970-01-01"), target="t", features=TERMS).predict(ahead="2D")
    future = panel(pd.date_range("2024-03-01", periods=2))
    assert list(early["at"].values) == list(future["at"]) and list(early.store.values) == list(future.store)
    blr_dask.fit(with_row_dated("2024-04-03"), target="t", features=TERMS).save(tmp_path / "model")
    with pytest.raises(BlrError, match=r"jumps from 2024-02-29.* to 2024-04-03"):
        blr_dask.load(tmp_path / "model").predict(ahead="2D")


def test_rows_that_resume_after_a_break_are_forecast_for_every_day():
    resumed = pd.concat([DAYS, panel([pd.Timestamp("2024-06-01")])], ignore_index=True)
    found = blr_dask.fit(resumed, target="t", features=TERMS).predict(ahead="7D")
    assert list(found["at"].values) == list(panel(pd.date_range("2024-06-02", periods=7))["at"])
