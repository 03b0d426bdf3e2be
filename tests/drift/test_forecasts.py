"""The drift that `auto` finds, and how well its forecasts and their intervals hold."""

import numpy as np
import pandas as pd
import pytest

import blr_dask
from blr_dask.jobs import steps
from tests.drift.oracle import START, stores
from tests.drift.test_exactness import ALL, EACH, LINE
from tests.drift.test_with_other_features import split

STARTER = {
    "features": "auto",
    "holdout": {"by": "day", "last": "14D", "rejoin": True},
    "intervals": "calibrated",
}


def drifts(model):
    return [term for term in model.summary()["chosen"] if term["kind"] == "drift"]


def test_auto_finds_the_series_among_other_factors_and_nears_the_error_of_knowing_each_level():
    frame = stores(count=20, days=121, rows=3, walk=0.1, luck=0.0)
    frame["colour"] = np.random.default_rng(1).choice(list("abcd"), len(frame))
    past, future = split(frame, 120)
    model = blr_dask.fit(past.drop(columns="level"), target="t", **STARTER)
    assert drifts(model) == [ALL, EACH]
    assert model.summary()["transform"] is None
    assert np.mean((model.predict(future).t_mean.values - future.level) ** 2) < 0.12


def test_a_job_that_is_only_updated_follows_stores_that_began_to_wander_after_its_fit(job, tmp_path):
    random = np.random.default_rng(0)
    day, store, _ = np.indices((161, 12, 4)).reshape(3, -1)
    moves = random.normal(0, 0.15, (161, 12)) * (np.arange(161) > 40)[:, None]
    level = (random.normal(0, 3, 12) + np.cumsum(moves, axis=0))[day, store]
    frame = pd.DataFrame(
        {"day": START + pd.to_timedelta(day, "D"), "store": np.char.add("s", store.astype(str))}
    )
    frame["t"] = random.normal(level)
    nightly = job(source="*.parquet", **STARTER | {"holdout": STARTER["holdout"] | {"last": "4D"}})
    for first, stop in [(0, 40), (40, 159), (159, 160)]:
        frame[(first <= day) & (day < stop)].to_parquet(tmp_path / f"{stop}.parquet")
        night = steps.train(nightly, refit=False)
    assert night.rows_read <= 3 * 12 * 4
    errors = night.model.predict(frame[day == 160]).t_mean.values - level[day == 160]
    assert np.sqrt(1 + np.mean(errors**2)) < 1.12


@pytest.mark.parametrize("term", [{"kind": "calendar", "days": [1]}, {"kind": "holidays", "country": "US"}])
def test_special_days_are_no_reason_to_read_the_past_again(job, tmp_path, term):
    nightly = job(source="*.parquet", features=[EACH, term | {"columns": ["day"]}])
    for place, rows in enumerate(split(stores(count=3, days=60, rows=1), 40)):
        rows.to_parquet(tmp_path / f"{place}.parquet")
        night = steps.train(nightly, refit=False)
    assert night.rows_read == len(rows)


def test_a_long_holdout_leaves_tomorrows_interval_as_wide_as_the_noise():
    rise = np.random.default_rng(2).normal(0.3 * np.arange(1095), 3)
    frame = pd.DataFrame({"day": pd.date_range(START, periods=1095), "t": rise})
    keys = {"features": [ALL], "holdout": STARTER["holdout"] | {"last": "219D"}}
    found = blr_dask.fit(frame, target="t", **STARTER | keys).predict(ahead="1D", interval=0.9)
    assert (found.t_upper - found.t_lower).values[0] > 0.95 * 2 * 1.645 * 3


def test_a_row_dated_1970_costs_auto_neither_the_series_nor_their_accuracy():
    past, future = split(stores(count=6, days=101, rows=1, walk=0.7, luck=0.0), 100)
    errors = []
    for days in (past.day, past.day.where(past.index != past.index[300], pd.Timestamp(0))):
        model = blr_dask.fit(past.drop(columns="level").assign(day=days), target="t", **STARTER)
        assert drifts(model) == [ALL, EACH]
        errors.append(np.mean((model.predict(future).t_mean.values - future.level) ** 2))
    assert errors[1] == pytest.approx(errors[0], rel=0.1)


def test_auto_finds_the_luck_that_a_days_rows_share():
    random = np.random.default_rng(0)
    day, shop = np.indices((301, 30)).reshape(2, -1)
    frame = pd.DataFrame(
        {"day": START + pd.to_timedelta(day, "D"), "shop": np.char.add("s", shop.astype(str))}
    )
    frame["t"] = shop - 15 + random.normal(0, 5, 301)[day] + random.normal(0, 3, len(day))
    past, future = split(frame, 300)
    total = blr_dask.fit(past, target="t", **STARTER).total(future.drop(columns="t"))
    assert np.sqrt(float(total.t_variance)) == pytest.approx(np.hypot(30 * 5, 3 * 30**0.5), rel=0.15)


def test_auto_carries_a_rise_forward_without_a_holdout():
    rise = 0.3 * np.arange(1185)
    frame = pd.DataFrame(
        {"day": pd.date_range(START, periods=1185), "t": np.random.default_rng(0).normal(rise, 3)}
    )
    past, future = split(frame, 1095)
    figures = blr_dask.fit(past, target="t", features="auto").evaluate(future)["targets"]["t"]
    assert figures["rmse"] < 3.6
    assert 0.82 < figures["coverage"] < 0.98


def test_auto_adds_no_drift_where_nothing_moves_and_no_future_is_held_out():
    frame = stores(days=100).assign(t=lambda rows: rows.t - rows.level + rows.x).drop(columns="level")
    assert not drifts(blr_dask.fit(frame, target="t", features="auto"))


def test_auto_can_be_kept_from_adding_a_drift_and_still_reads_the_clock():
    frame = stores(days=100).drop(columns="level")
    model = blr_dask.fit(frame, target="t", features=blr_dask.Auto(drift=False), holdout=STARTER["holdout"])
    assert not drifts(model)
    assert any("day" in term for term in model.terms().index)


def test_auto_takes_the_log_of_series_that_move_in_proportion():
    frame = stores(count=8, days=100, rows=1).assign(t=lambda rows: np.exp(rows.t / 8)).drop(columns="level")
    model = blr_dask.fit(frame, target="t", **STARTER)
    assert model.summary()["transform"] == "log"
    assert drifts(model) == [ALL, EACH]


def test_calibration_widens_the_steps_ahead_of_a_level_that_the_model_takes_for_steadier_than_it_is():
    """A walk that has lately become three times as fast. The evidence pools the whole past, and the origins do not."""
    random = np.random.default_rng(0)
    day, store = np.indices((410, 40)).reshape(2, -1)
    steps = random.normal(0, np.where(np.arange(410) < 280, 0.3, 0.9)[:, None], (410, 40))
    frame = pd.DataFrame({"day": START + pd.to_timedelta(day, "D"), "store": store.astype(str)})
    frame["t"] = np.cumsum(steps, axis=0).ravel() + random.normal(0, 0.5, len(day))
    past, future = split(frame, 400)
    keys = {"target": "t", "features": [EACH], "holdout": {"by": "day", "last": "4D", "rejoin": True}}
    true = 0.81 * np.arange(1, 11)
    plain, calibrated = (
        blr_dask.fit(past, intervals=intervals, **keys).predict(future).t_model_variance.values[::40]
        for intervals in ("normal", "calibrated")
    )
    assert (plain[2:] < 0.6 * true[2:]).all()
    assert calibrated == pytest.approx(true, rel=0.3)
    assert (np.diff(calibrated) > 0).all()


def test_calibration_gives_steady_and_restless_series_their_own_intervals(tmp_path):
    frame = stores(count=120, days=110, rows=1, walk=0.3, luck=0.0)
    own = frame.t - 2 * frame.x - (frame.t - 2 * frame.x).groupby(frame.day).transform("mean")
    is_steady = frame.store < "s5"
    past, future = split(frame.assign(t=own * np.where(is_steady, 0.25, 1.0)), 100)
    blr_dask.fit(past, target="t", **STARTER | {"features": [EACH]}).save(tmp_path / "model")
    found = blr_dask.load(tmp_path / "model").predict(future, interval=0.9)
    is_covered = (found.t_lower.values < future.t) & (future.t < found.t_upper.values)
    assert is_covered.groupby(is_steady).mean().between(0.82, 0.97).all()
    widths = pd.Series((found.t_upper - found.t_lower).values, future.index).groupby(is_steady).mean()
    assert widths[True] / widths[False] == pytest.approx(0.25, rel=0.2)


def test_rows_and_daily_totals_are_covered_over_many_futures():
    rows = []
    totals = []
    for seed in range(8):
        past, future = split(stores(count=6, days=87, rows=2, seed=seed, walk=0.3), 80)
        model = blr_dask.fit(past, target="t", **STARTER | {"features": [LINE, ALL, EACH]})
        found = model.predict(future, interval=0.9)
        rows.append(np.mean((found.t_lower.values < future.t) & (future.t < found.t_upper.values)))
        found = model.total(future.drop(columns="t"), by=["day"], interval=0.9)
        actual = future.groupby("day").t.sum()
        totals.append(np.mean((found.t_lower.values < actual) & (actual < found.t_upper.values)))
    assert 0.86 < np.mean(rows) < 0.95
    assert 0.8 < np.mean(totals) < 0.99


def test_series_that_grow_apart_keep_their_drift_under_a_long_holdout():
    random = np.random.default_rng(0)
    day, store = np.divmod(np.arange(300 * 8), 8)
    levels = random.normal(0, 0.25, (300, 8)).cumsum(axis=0)[day, store]
    data = pd.DataFrame({"day": day, "store": store.astype(str), "t": levels + random.normal(0, 1, len(day))})
    model = blr_dask.fit(
        data, target="t", features="auto", noise="constant", holdout={"by": "day", "last": 90}
    )
    assert {"kind": "drift", "columns": ["day"], "by": ["store"]} in model.summary()["chosen"]
