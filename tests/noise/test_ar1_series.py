"""AR(1) noise whose series are interleaved in a table, against the dense formulas."""

import numpy as np
import pandas as pd
import pytest

import blr_dask
from blr_dask import BlrError
from blr_dask.execution.memory import Limits
from blr_dask.jobs import steps
from blr_dask.noise import Ar1Noise
from blr_dask.noise.base import Shape
from tests.oracles import ar1, close, function_space, indicators, splines

TERMS = [
    {"kind": "linear", "columns": ["x"]},
    {"kind": "spline", "columns": ["u"], "size": 5, "range": [0, 1]},
    {"kind": "categorical", "columns": ["shop"]},
]
NOISE = {"kind": "ar1", "rho": 0.7, "variance": 0.3, "series": "shop"}
KEYS = {"target": "t", "features": TERMS, "prior": {"kind": "normal", "precision": 2.0}, "noise": NOISE}


def panel(rows=90, seed=0):
    """The shops come in any order, and the one that sorts first opens late. Some targets are missing."""
    random = np.random.default_rng(seed)
    shops = np.append(random.choice([*"bcd"], rows // 2), random.choice([*"abcd"], rows - rows // 2))
    frame = pd.DataFrame({"shop": shops, "x": random.uniform(-1, 1, rows), "u": random.random(rows)})
    frame["day"] = np.arange(rows) // 9
    frame["t"] = np.where(random.random(rows) < 0.2, np.nan, 2 + frame.x + random.normal(size=rows))
    return frame


def design(rows):
    return np.column_stack([rows.x, splines(rows.u.to_numpy(), 5, 0, 1), indicators(rows.shop, [*"abcd"])])


def oracle(rows, new=None):
    kept = rows.t.notna().to_numpy()
    noise = ar1(0.7, 0.3, rows.shop.to_numpy())[np.ix_(kept, kept)]
    return function_space(design(rows)[kept], rows.t.to_numpy()[kept], noise, np.eye(10) / 2, new=new)


@pytest.mark.parametrize(("chunk_rows", "solver"), [(2, "gram"), (13, "qr"), (1000, "gram")])
def test_a_fit_and_its_totals_equal_the_dense_ones_at_any_chunking(chunk_rows, solver):
    rows = panel()
    new = panel(40, seed=1).drop(columns="t")
    model = blr_dask.fit(rows, **KEYS, chunk_rows=chunk_rows, solver=solver)
    expected = oracle(rows, design(new))
    close(model.posterior.weight_mean[0], expected["mean"])
    close(model.posterior.weight_covariance[0], expected["covariance"])
    close(model.summary()["targets"]["t"]["log_evidence"], expected["log_evidence"])
    members = pd.get_dummies(new.day).to_numpy(float).T
    variance = members @ (expected["joint"] + ar1(0.7, 0.3, new.shop.to_numpy())) @ members.T
    close(model.total(new, by="day").t_variance, np.diag(variance))


@pytest.mark.parametrize("per", [[], ["half"]])
def test_rho_does_not_depend_on_how_the_series_are_interleaved(per):
    rows = panel(300).assign(half=np.arange(300) % 2)
    keys = KEYS | {"noise": NOISE | {"rho": None}, "per": per, "chunk_rows": 70}
    mixed = blr_dask.fit(rows, **keys)
    in_order = blr_dask.fit(rows.sort_values(["half", "shop"] if per else "shop", kind="stable"), **keys)
    close(mixed.posterior.weight_mean, in_order.posterior.weight_mean, 1e-6)


def test_series_continue_through_updates_that_bring_a_new_one(job, tmp_path):
    rows = panel()
    settings = job(source="*.parquet", **KEYS)
    for start, stop in [(0, 20), (20, 45), (45, 90)]:
        rows[start:stop].to_parquet(tmp_path / f"{start:02}.parquet")
        found = steps.train(settings, refit=False)
    assert found.rows_read == 45
    close(found.model.posterior.weight_mean[0], oracle(rows)["mean"])


def test_saved_rows_gain_the_indicator_of_a_first_missing_value(job, tmp_path):
    rows = panel()
    rows.loc[60:70, "x"] = np.nan
    settings = job(source="*.parquet", **KEYS, missing="keep")
    for start in (0, 45):
        rows[start : start + 45].to_parquet(tmp_path / f"{start:02}.parquet")
        found = steps.train(settings, refit=False)
    assert found.rows_read == 45
    fitted = found.model.posterior.weight_mean[0]
    middle = found.model.predict(rows[60:61]).t_mean - found.model.predict(rows[60:61].assign(x=0.0)).t_mean
    middle = (float(middle[0]) - float(fitted.sel(feature="x[missing]"))) / float(fitted.sel(feature="x"))
    by_hand = rows.assign(x=rows.x.fillna(middle), gap=rows.x.isna())
    terms = [{"kind": "linear", "columns": ["x", "gap"]}, *TERMS[1:]]
    close(fitted, blr_dask.fit(by_hand, **KEYS | {"features": terms}).posterior.weight_mean[0])


def test_a_rho_that_was_estimated_for_other_series_is_not_kept():
    shape = Shape({"row": 100})
    noise = Ar1Noise(series="shop")
    assert noise.suits(noise.state(0.5, shape), shape)
    assert not noise.suits({"figures": {"rho": 0.5}}, shape)


def test_more_series_than_a_worker_can_hold_are_refused(monkeypatch):
    monkeypatch.setattr("blr_dask.fitting.accumulate._BOUNDARY_COPIES", Limits.here().worker)
    with pytest.raises(BlrError, match="at least 4 series at once"):
        blr_dask.fit(panel(), **KEYS)
