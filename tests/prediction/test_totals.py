"""Totals against the dense covariance of their rows."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import signal, stats
from scipy.linalg import block_diag

import blr_dask
from blr_dask import BlrError, BlrWarning
from blr_dask.model import fitted_of
from blr_dask.prediction.settings import TotalSettings
from blr_dask.prediction.totals.check import excesses
from tests.oracles import TERMS, ar1, close, design, function_space, table

BLOCK = (
    np.array([[1.0, 0.5, 0.2, 0.1], [0.5, 2.0, -0.3, 0.0], [0.2, -0.3, 0.7, 0.2], [0.1, 0.0, 0.2, 1.0]]) / 4
)
NOISES = {
    "constant": ({"kind": "constant", "variance": 0.3}, lambda rows: 0.3 * np.eye(len(rows))),
    "per row": ({"kind": "per_row", "variance": "v"}, lambda rows: np.diag(rows.v)),
    "ar1": ({"kind": "ar1", "rho": -0.7, "variance": 0.3}, lambda rows: ar1(-0.7, 0.3, np.zeros(len(rows)))),
    "series": (
        {"kind": "ar1", "rho": 0.8, "variance": 0.3, "series": "s"},
        lambda rows: ar1(0.8, 0.3, rows.s.to_numpy()),
    ),
    "blocks": ({"kind": "blocks", "covariance": BLOCK}, lambda rows: block_diag(*[BLOCK] * (len(rows) // 4))),
}
PRIOR = {"kind": "normal", "precision": 2.0}


def new_rows(rows=60):
    frame = table(rows, seed=5).drop(columns="t")
    return frame.assign(z=frame.z.clip(-1, 3), c=np.resize([1.0, -2.0, 0.0, 0.5, 3.0], rows))


def indicators(rows, column):
    return pd.get_dummies(rows[column]).to_numpy(float).T


@pytest.mark.parametrize("name", NOISES)
def test_totals_equal_the_dense_covariance_across_chunks_and_files(name, tmp_path):
    (noise, dense), train, rows = NOISES[name], table(), new_rows()
    model = blr_dask.fit(train, target="t", features=TERMS, noise=noise, prior=PRIOR, chunk_rows=11)
    for number, part in enumerate([rows[:25], rows[25:26], rows[26:]]):
        part.to_parquet(tmp_path / f"{number}.parquet", index=False)
    oracle = function_space(design(train), train.t.to_numpy(), dense(train), np.eye(11) / 2, new=design(rows))
    weights = indicators(rows, "g") * rows.c.to_numpy()
    found = model.total(tmp_path, by="g", weight="c", interval=0.8)
    variance = np.diag(weights @ (oracle["joint"] + dense(rows)) @ weights.T)
    assert found.g.values.tolist() == ["a", "b", "c"] and found.rows.sum() == 60
    close(found.t_mean, weights @ oracle["prediction"])
    close(found.t_model_variance, np.diag(weights @ oracle["joint"] @ weights.T))
    close(found.t_variance, variance)
    close(found.t_upper, stats.norm.ppf(0.9, found.t_mean, np.sqrt(variance)))


def test_rows_of_an_unseen_level_share_one_draw_under_learned_noise_and_kept_gaps():
    train, rows = table(300), new_rows()
    train.loc[::9, "x"] = np.nan
    noise = {"kind": "learned", "features": [{"kind": "linear", "columns": ["x"]}]}
    model = blr_dask.fit(
        train.assign(u=train.t * train.v),
        target=["t", "u"],
        features=TERMS,
        noise=noise,
        missing="keep",
        chunk_rows=50,
    )
    rows.loc[::4, "g"], rows.loc[1::9, "g"], rows.loc[::7, "x"], rows.loc[::11, "z"] = (
        "y",
        "z",
        np.nan,
        np.nan,
    )
    each, joint = model.predict(rows).compute(), model.predictive_covariance(rows)
    weights = indicators(rows, "s") / indicators(rows, "s").sum(axis=1, keepdims=True)
    found = model.total(rows, by="s", average=True)
    for name in "tu":
        close(np.diag(joint.sel(target=name)), each[f"{name}_model_variance"])
        noise = np.diag(each[f"{name}_variance"] - each[f"{name}_model_variance"])
        assert np.isfinite(noise).all()
        close(found[f"{name}_mean"], weights @ each[f"{name}_mean"].values)
        close(
            found[f"{name}_variance"], np.diag(weights @ (joint.sel(target=name).values + noise) @ weights.T)
        )


@pytest.mark.parametrize("name", ["constant", "series", "blocks"])
@pytest.mark.parametrize("transform", ["log", "log1p"])
def test_totals_of_a_transformed_target_match_two_moments(name, transform):
    (noise, dense), train, rows = NOISES[name], table(400), new_rows()
    rows.loc[::3, "g"] = "new"
    offset = transform == "log1p"
    model = blr_dask.fit(
        train.assign(t=np.exp(train.t) - offset), target="t", features=TERMS, noise=noise, transform=transform
    )
    each = model.predict(rows, interval=0.9).compute()
    means = each.t_mean.values + offset
    covariance = np.outer(means, means) * np.expm1(model.predictive_covariance(rows).values[0] + dense(rows))
    weights, found = indicators(rows, "s"), model.total(rows, by="s", interval=0.9)
    close(found.t_mean, weights @ each.t_mean.values)
    tolerance = 0.01 if name == "constant" else 0.05  # correlated neighbours with and without a new level
    np.testing.assert_allclose(found.t_variance, np.diag(weights @ covariance @ weights.T), rtol=tolerance)
    assert found.attrs["variance"] == "approximate"
    alone = model.total(rows.assign(n=range(60)), by="n", interval=0.9)
    for variable in each.data_vars:
        close(alone[variable], each[variable])


def test_a_grid_is_totalled_along_its_dimensions_with_or_without_coordinates():
    random, times = np.random.default_rng(0), pd.date_range("2024-01-01", periods=6)
    grid = xr.Dataset(
        {"x": (("time", "lat", "lon"), random.normal(size=(6, 4, 3))), "area": ("lat", [1.0, 2, 2, 1])},
        {"time": times, "lat": [30.0, 10, -10, -30]},
    )
    known = grid.assign(t=(grid.x + random.normal(size=grid.x.shape)).assign_attrs(units="K"))
    model = blr_dask.fit(known, target="t", features=[{"kind": "linear", "columns": ["x"]}], chunk_rows=10)
    means = model.predict(grid).t_mean.compute()
    found = model.total(grid, by=["lon", "time"], weight="area", average=True)
    xr.testing.assert_allclose(found.t_mean, means.weighted(grid.area).mean("lat").T)
    xr.testing.assert_allclose(model.total(grid, by="lat").t_mean, means.sum(["time", "lon"]))
    assert (found.t_mean.units, found.t_variance.units) == ("K", "K^2")
    close(model.total(grid).t_mean, means.sum())


def test_no_row_leaves_a_total_in_silence():
    model = blr_dask.fit(table(), target="t", features=TERMS)
    rows = new_rows(6).assign(
        day=pd.to_datetime(["2024-01-02", "2024-01-01", None] * 2), shop=[*"aabb", None, None], c=1.0
    )
    rows.loc[0, "x"] = np.nan
    with pytest.warns(BlrWarning, match="1 of 6 totals are NaN.*1 rows lack an input"):
        found = model.total(rows, by=["day", "shop"])
    assert found.shop.values.tolist() == ["(missing)", "a", "b"]
    assert found.rows.values.tolist() == [[1, 1, 0], [0, 1, 1], [1, 0, 1]]
    assert np.isfinite(found.t_mean).values.tolist() == [[1, 1, 0], [0, 0, 1], [1, 0, 1]]
    rows.loc[0, "c"] = 0.0
    close(model.total(rows, weight="c").t_variance, model.total(rows[1:]).t_variance)
    with pytest.warns(BlrWarning, match="add up to 0"):
        model.total(rows[1:3].assign(c=[1, -1]), weight="c", average=True)


def test_too_many_groups_and_unknown_columns_are_refused():
    model, rows = blr_dask.fit(table(), target="t"), table(1500)
    with pytest.raises(BlrError, match=r"2,250,000 groups.*limit is 2,000,000"):
        model.total(rows, by=["x", "z"])
    with pytest.raises(BlrError, match="shop"):
        model.total(rows, by="shop")


def test_known_totals_show_noise_that_is_more_correlated_than_the_model_says():
    random = np.random.default_rng(0)
    rows = pd.DataFrame({"x": random.uniform(size=4800), "day": np.arange(4800) // 24})
    rows["t"] = rows.x + signal.lfilter([1], [1, -0.9], random.normal(size=4800))
    keys = {
        "target": "t",
        "features": [{"kind": "linear", "columns": ["x"]}],
        "holdout": 0.3,
        "chunk_rows": 1000,
    }
    plain, serial = blr_dask.fit(rows, **keys), blr_dask.fit(rows, noise="ar1", **keys)
    actual = rows.groupby("day").t.sum().to_numpy()
    for source in (rows, rows.drop(columns="t")):
        with pytest.warns(BlrWarning, match="more correlated than the model says.*ar1"):
            found = plain.total(source, by="day", interval=0.9)
        if "t" in source:
            assert 0.85 < ((found.t_lower < actual) & (actual < found.t_upper)).mean() < 0.95
    found = serial.total(rows, by="day", interval=0.9)
    assert 0.85 < ((found.t_lower < actual) & (actual < found.t_upper)).mean() < 0.95
    assert not excesses(fitted_of(serial), rows, TotalSettings(by="day"))
