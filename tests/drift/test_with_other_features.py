"""A drift beside updates, backtests, transforms, noise, families and the report; and what it refuses."""

import dask
import numpy as np
import pandas as pd
import pytest

import blr_dask
from blr_dask import BlrError
from blr_dask.fitting.structures import by_cell
from blr_dask.jobs import steps
from blr_dask.solvers.drift import common
from tests.drift.oracle import START, dense_process, stores
from tests.drift.test_exactness import ALL, EACH, LINE
from tests.oracles import close

KEYS = {"target": "t", "features": [LINE, ALL, EACH]}


def split(frame, days):
    is_past = frame.day < START + pd.Timedelta(days=days)
    return frame[is_past], frame[~is_past]


def test_an_update_reads_only_new_rows_and_equals_a_fit_also_when_old_rows_leave(job, tmp_path):
    frame = stores(days=65).assign(region=lambda rows: np.where(rows.store < "s2", "north", "south"))
    frame = frame[(frame.store != "s3") | (frame.day >= START + pd.Timedelta(days=52))]
    past, future = split(frame, 60)
    is_late = (past.store == "s0") & (past.day == START + pd.Timedelta(days=30))
    parts = [rows for _, rows in past[~is_late].groupby((past.day - START).dt.days // 10)]
    keys = {"target": "t", "features": [LINE, ALL, EACH | {"by": ["region", "store"]}]}
    for number, rows in enumerate(parts[:5]):
        rows.to_parquet(tmp_path / f"{number}.parquet")
    nightly = job(source="*.parquet", **keys)
    steps.train(nightly, refit=False)
    new = pd.concat([parts[5], past[is_late]])
    new.to_parquet(tmp_path / "5.parquet")
    (tmp_path / "0.parquet").unlink()
    updated = steps.train(nightly, refit=False)
    assert updated.rows_read == len(new)
    expected = blr_dask.fit(split(past, 10)[1], **keys).predict(future)
    found = updated.model.predict(future)
    close(found.t_mean.values, expected.t_mean.values, 1e-3)
    close(found.t_variance.values, expected.t_variance.values, 1e-2)
    assert updated.model.effects()["drift(day) by region, store"].sizes["region, store"] == 4


def test_cells_that_cannot_fit_in_memory_are_refused_before_they_are_summed(monkeypatch):
    monkeypatch.setattr(by_cell, "_CELL_BYTES", 10**10)
    with pytest.raises(BlrError, match="coarser `step`"):
        blr_dask.fit(stores(), **KEYS)


def test_a_backtest_scores_each_fold_as_a_fit_of_the_rows_before_it_would():
    frame = stores(days=50)
    result = blr_dask.backtest(frame, by="day", horizon="5D", folds=2, **KEYS)
    past, future = split(frame, 45)
    expected = blr_dask.fit(past, **KEYS).evaluate(future)["targets"]["t"]
    close(result["folds"][1]["targets"]["t"]["rmse"], expected["rmse"], 0.02)


def test_a_transform_drifts_on_the_log_scale():
    past, future = split(stores().assign(t=lambda rows: rows.t / 10), 35)
    plain = blr_dask.fit(past, **KEYS).predict(future)
    model = blr_dask.fit(past.assign(t=np.exp(past.t)), transform="log", **KEYS)
    found = model.predict(future)
    close(found.t_mean.values, np.exp(plain.t_mean + plain.t_variance / 2).values, 1e-3)
    logs = model.predictive_covariance(future).values[0] + np.diag(
        (plain.t_variance - plain.t_model_variance).values
    )
    exact = found.t_mean.values @ np.expm1(logs) @ found.t_mean.values
    close(float(model.total(future.drop(columns="t")).t_variance), exact, 0.03)


def test_learned_noise_is_told_from_the_levels():
    frame = stores(count=12, days=200, rows=1, walk=0.2)
    deviation = np.exp(0.5 * frame.x)
    frame["t"] = frame.level + deviation * (frame.t - frame.level)
    past, future = split(frame, 195)
    found = blr_dask.fit(past, noise={"kind": "learned", "features": [LINE]}, **KEYS).predict(future)
    assert np.sqrt(found.t_variance - found.t_model_variance).values == pytest.approx(
        deviation[future.index], rel=0.2
    )


@pytest.mark.filterwarnings("ignore:The target varies")  # as it does without the drift
@pytest.mark.parametrize("family", ["poisson", "binomial"])
def test_a_family_drifts_on_the_scale_of_its_link(family):
    frame = stores(count=5, days=60, rows=12, luck=0.0)
    linear = (frame.level - frame.level.mean()) / 5
    random = np.random.default_rng(0)
    frame["mean"] = 3 * np.exp(linear) if family == "poisson" else 1 / (1 + np.exp(-linear))
    frame["t"] = random.poisson(frame["mean"]) if family == "poisson" else random.binomial(1, frame["mean"])
    past, future = split(frame, 59)
    still = {"target": "t", "features": [LINE, {"kind": "categorical", "columns": ["store"]}]}
    errors = [
        np.mean(
            (blr_dask.fit(past, family=family, **keys).predict(future).t_mean.values - future["mean"]) ** 2
        )
        for keys in (KEYS, still)
    ]
    assert errors[0] < 0.4 * errors[1]


def test_pooling_old_periods_of_the_common_level_barely_changes_a_forecast(monkeypatch):
    monkeypatch.setattr(common, "MOST_KNOTS", 80)
    monkeypatch.setattr(common, "_POOLS", 20)
    past, future = split(stores(count=3, days=125, luck=0.3), 120)
    model = blr_dask.fit(past, prior="flat", **KEYS)
    assert model.terms().features["drift(day)"] == 80
    figures = model.summary()["targets"]["t"]
    mean, covariance, _ = dense_process(figures["drift"], figures["noise_variance"], past, future)
    found = model.predict(future)
    assert np.abs((found.t_mean.values - mean) / np.sqrt(np.diag(covariance))).max() < 0.1
    close(found.t_model_variance.values, np.diag(covariance), 0.02)


def test_effects_show_each_level_with_a_band_that_holds_it(tmp_path):
    frame = stores(count=1, days=300, rows=3)
    model = blr_dask.fit(frame, target="t", features=[LINE, ALL])
    effect = model.effects()["drift(day)"].sel(target="t")
    true = (frame.level - 2 * frame.x).groupby(frame.day).mean()
    assert (effect.day.values == true.index.to_numpy()).all()
    assert (
        0.85
        < np.mean(np.abs(effect.effect_mean - (true - true.mean()).to_numpy()) < 1.645 * effect.effect_std)
        < 0.95
    )
    both = blr_dask.fit(frame := stores(), **KEYS)
    assert both.effects()["drift(day) by store"].effect_mean.dims == ("target", "store", "day")
    both.report(tmp_path / "report.html", frame)
    assert "drift(day) by store" in (tmp_path / "report.html").read_text()


@pytest.mark.filterwarnings("ignore::blr_dask.BlrWarning")
@pytest.mark.parametrize("case", ["one period", "constant", "exact", "no intercept", "two targets"])
def test_degenerate_tables_give_sound_forecasts(case):
    past, future = split(stores(rows=4), 1 if case == "one period" else 35)
    past = past.assign(t={"constant": 50.0, "exact": past.level}.get(case, past.t), u=-past.t)
    keys = KEYS | {"no intercept": {"intercept": False}, "two targets": {"target": ["t", "u"]}}.get(case, {})
    future = future[future.day == future.day.min()]
    found = blr_dask.fit(past, **keys).predict(future)
    assert np.abs(found.t_mean.values - (50 if case == "constant" else future.level)).max() < 5


@pytest.mark.parametrize(
    ("keys", "reason"),
    [
        ({"per": ["store"], "features": [ALL]}, "with `per`"),
        ({"noise": "ar1"}, "correlated noise"),
        ({"solver": "qr"}, "square-root form"),
        ({"prior": {"kind": "penalty", "strength": "cv"}}, "cross-validation"),
        ({"features": [ALL, ALL | {"step": "1W"}]}, "one drift for all rows"),
        ({"features": [ALL, EACH | {"columns": ["x"]}]}, "different columns"),
        ({"features": [{"kind": "product", "of": [LINE, ALL]}]}, "cannot be a part"),
        ({"noise": {"kind": "learned", "features": [ALL]}}, "of the mean"),
        ({"features": [{"kind": "drift", "columns": ["x"], "step": "1D"}]}, "holds no dates"),
        ({"features": [{"kind": "drift", "columns": ["x"], "step": 1e-15}]}, "too fine"),
    ],
)
def test_what_cannot_work_is_refused_with_the_reason(keys, reason):
    with pytest.raises(BlrError, match=reason):
        blr_dask.fit(stores(), **KEYS | keys)


def test_workers_give_the_bits_of_one_process(workers):
    past, future = split(stores(), 35)
    found = blr_dask.fit(past, chunk_rows=50, **KEYS).predict(future).compute()
    with dask.config.set(scheduler="synchronous"):
        assert blr_dask.fit(past, chunk_rows=50, **KEYS).predict(future).compute().equals(found)
