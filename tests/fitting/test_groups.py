"""`per`: each group against a fit of its rows alone, and against least squares."""

from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import blr_dask
from blr_dask import BlrError, BlrWarning
from blr_dask.fitting.groups import layout
from blr_dask.fitting.structures import by_group
from blr_dask.jobs import steps as pipeline
from tests.oracles import close

LINE = [{"kind": "linear", "columns": ["x"]}]
CURVE = [
    {"kind": "polynomial", "columns": ["x"], "degree": 2},
    {"kind": "fourier", "columns": ["z"], "period": 1, "order": 1},
]
PRIORS = {"flat": "flat", "normal": {"kind": "normal", "precision": 2.0, "mean": 0.3}, "evidence": "evidence"}
NOISES = {
    "constant": "constant",
    "variances": {"kind": "per_row", "variance": "v"},
    "weights": {"kind": "per_row", "weight": "v"},
    "given rho": {"kind": "ar1", "rho": -0.6, "series": "s"},
    "ar1": "ar1",
}


def panel(rows=150, seed=0):
    """Three stores, interleaved, each with its own curve, noise and gaps."""
    random = np.random.default_rng(seed)
    store, noise = random.integers(0, 3, rows), random.normal(size=rows)
    for own in (np.flatnonzero(store == each) for each in range(3)):
        for before, row in pairwise(own):
            noise[row] += 0.3 * store[row] * noise[before]
    x, z = random.normal(store, 1), random.random(rows)
    t = 5 * store + (store - 1) * x + 0.3 * x**2 + np.sin(2 * np.pi * z) + 0.2 * (1 + store) * noise
    frame = pd.DataFrame({"store": np.array([10, 9, 100])[store], "x": x, "z": z, "t": t})
    frame["v"], frame["s"] = random.uniform(0.1, 2, rows), np.arange(rows) // 40 % 2
    frame.loc[random.random(rows) < 0.15, "t"] = np.nan
    return frame


def grid(steps=24, seed=0):
    random, dims = np.random.default_rng(seed), ("time", "lat", "lon")
    noise = random.normal(size=(steps, 2, 3))
    for step in range(1, steps):
        noise[step] += 0.5 * noise[step - 1]
    t = 280 + random.normal(size=(2, 3)) * np.arange(steps)[:, None, None] + noise
    t[random.random(t.shape) < 0.15] = np.nan
    coordinates = {"time": pd.date_range("2001", periods=steps), "lat": [5.5, -0.1], "lon": [0, 120, 240]}
    return xr.Dataset({"t": (dims, t, {"units": "K"})}, coordinates)


TREND = {"target": "t", "features": [{"kind": "linear", "columns": ["time"]}], "prior": "flat"}


def same_fit(own, alone, tolerance=1e-8):
    close(own.weight_mean, alone.posterior.weight_mean, tolerance)
    close(own.weight_std, alone.posterior.weight_std, tolerance)
    summary = alone.summary()
    close(own.noise_variance, [each["noise_variance"] for each in summary["targets"].values()], tolerance)
    close(own.r_squared, [each["r_squared"] for each in summary["targets"].values()], tolerance)
    assert own.rows[0] == summary["rows"]
    assert own.rho[0] == pytest.approx(summary["noise"].get("rho", 0), abs=1.1e-5)


@pytest.mark.parametrize("noise", NOISES)
@pytest.mark.parametrize("prior", PRIORS)
def test_each_group_equals_a_fit_of_its_rows_alone(prior, noise):
    rows, keys = panel(), {"target": "t", "features": CURVE, "prior": PRIORS[prior], "noise": NOISES[noise]}
    models = [blr_dask.fit(rows, **keys, per="store", chunk_rows=56, solver=each) for each in ("gram", "qr")]
    assert models[0].posterior.store.values.tolist() == [9, 10, 100]
    predicted, tolerance = models[0].predict(rows).compute(), 1e-4 if noise == "ar1" else 1e-7
    for store, own in rows.groupby("store"):
        alone = blr_dask.fit(own, **keys)
        for model in models:
            same_fit(model.posterior.sel(store=store), alone, tolerance)
        for name, expected in alone.predict(own).compute().items():
            close(predicted[name][own.index], expected, tolerance)


@pytest.mark.parametrize("prior", ["flat", "evidence"])
@pytest.mark.filterwarnings("ignore:.*(dependent|not estimable)")
def test_several_targets_and_columns_with_splines_levels_and_missing_inputs(prior):
    rows = panel(400).assign(u=lambda frame: np.exp(frame.x / 4), kind=np.resize([*"abc"], 400))
    rows = rows.assign(x=rows.x.where(np.arange(400) % 7 > 0), s=rows.s.map({0: "old", 1: "new"}))
    features = [*LINE, {"kind": "spline", "columns": ["z"], "size": 5, "range": [0, 1]}]
    keys = {"target": ["t", "u"], "features": [*features, {"kind": "categorical", "columns": ["kind"]}]}
    keys |= {"prior": prior, "missing": "keep"}
    model = blr_dask.fit(rows, **keys, per=["s", "store"], chunk_rows=150)
    for place, ((s, store), own) in enumerate(rows.groupby(["s", "store"])):
        found = model.posterior.isel(group=place)
        assert (found.s, found.store) == (s, store)
        if place < 2:
            alone = blr_dask.fit(own, **keys)
            close(model.predict(own).t_variance, alone.predict(own).t_variance, 1e-6)
            close(model.predict(own).t_mean, alone.predict(own).t_mean, 1e-6)
            shared = [name for name in found.feature.values if name != "x[missing]"]  # whose origin differs
            for name in ("weight_mean", "weight_std"):
                close(found[name].sel(feature=shared), alone.posterior[name].sel(feature=shared), 1e-5)


@pytest.mark.parametrize("dims", [("time", "lat", "lon"), ("lon", "time", "lat"), ("lat", "lon", "time")])
def test_cells_of_a_grid_in_any_order_and_in_shards(dims, monkeypatch):
    monkeypatch.setattr(layout, "_SHARD_CELLS", 4)
    data = grid(60)
    data.t[10:30, 0, 0] = data.t[:, 1, 0] = data.t[2:, 1, 1] = np.nan
    with pytest.warns(BlrWarning, match="2 of 6 groups do not have enough rows") as caught:
        model = blr_dask.fit(data.transpose(*dims), **TREND, per=["lat", "lon"], noise="ar1", chunk_rows=47)
    assert len(caught) == 1
    found = model.posterior
    assert found.weight_mean.dims == ("target", "lat", "lon", "feature")
    close(found.rows[0], data.t.count("time"))
    assert np.isnan(found.weight_mean[0, 1, :2]).all()
    for lat, lon in [(5.5, 0), (-0.1, 240)]:
        alone = blr_dask.fit(data.sel(lat=lat, lon=lon), **TREND, noise="ar1")
        same_fit(found.sel(lat=lat, lon=lon), alone, 1e-4)


def test_a_group_may_hold_several_series_and_a_dimension_needs_no_coordinate():
    data, noise = grid().drop_vars("lat"), {"kind": "ar1", "rho": 0.5}
    model = blr_dask.fit(data, **TREND, per="lat", noise=noise, chunk_rows=25)
    alone = blr_dask.fit(data.isel(lat=1), **TREND, noise=noise)
    same_fit(model.posterior.isel(lat=1), alone)
    close(model.predict(data).t_mean[:, 1], alone.predict(data.isel(lat=1)).t_mean)


def test_new_rows_find_their_cells_by_coordinate_and_an_unknown_one_is_counted():
    data = grid()
    model = blr_dask.fit(data, **TREND, per=["lat", "lon"])
    expected = xr.polyval(data.time, data.t.polyfit("time", 1).polyfit_coefficients)
    new = xr.Dataset(coords={"time": data.time[:2], "lat": [-0.1], "lon": [240, 7, 0]})
    with pytest.warns(BlrWarning, match="2 of 6 rows are in a group that the fit never saw"):
        found = model.predict(new).t_mean.compute()
    close(found, expected.reindex_like(found), gaps=True)
    rows = data.to_dataframe().reset_index().dropna()
    with pytest.warns(BlrWarning, match="never saw"):
        figures = model.evaluate(rows.assign(lon=rows.lon.replace(120, 7)))
    assert figures["rows_unpredicted"] == (rows.lon == 120).sum()
    close(model.evaluate(rows)["targets"]["t"]["squared_loss"], ((expected - data.t) ** 2).mean())


def test_groups_far_from_the_others_keep_their_digits():
    rows = panel().dropna()
    rows = rows.assign(x=rows.x + 1e7 * (rows.store == 9), t=rows.t + 1e8 * (rows.store == 100))
    model = blr_dask.fit(rows, target="t", features=LINE, prior="flat", per="store")
    assert model.summary()["solver"] == "qr"
    for store, own in rows.groupby("store"):
        slope = np.polyfit(own.x - own.x.mean(), own.t - own.t.mean(), 1)[0]
        close(model.posterior.weight_mean.sel(store=store)[0, 1], slope, 1e-6)


def test_a_level_that_a_group_lacks_is_not_estimable_there_and_an_exact_group_is_told():
    rows = panel().query("not (store == 9 and s == 1)")
    rows.loc[rows.store == 100, "t"] = 3.0
    keys = {"target": "t", "features": [{"kind": "categorical", "columns": ["s"]}], "prior": "flat"}
    with pytest.warns(BlrWarning, match="dependent"), pytest.warns(BlrWarning, match="1 of 3 .* exactly"):
        model = blr_dask.fit(rows, **keys, per="store")
    with pytest.warns(BlrWarning, match="1 rows are not estimable"):
        found = model.predict(pd.DataFrame({"store": [9, 9, 100], "s": [0, 1, 1]})).compute()
    close(found.t_mean, [rows.t[rows.store == 9].mean(), np.nan, 3], gaps=True)


def test_an_appended_step_is_all_that_an_update_reads(job, tmp_path):
    data, keys = grid(), {**TREND, "per": ["lat", "lon"], "noise": "ar1"}
    settings = job(**keys, chunk_rows=6)
    data.isel(time=slice(23)).to_zarr(
        settings.source, encoding={"t": {"chunks": (1, 2, 3)}}, consolidated=False
    )
    pipeline.train(settings, refit=False)
    data.isel(time=[23]).to_zarr(settings.source, append_dim="time", consolidated=False)
    assert pipeline.train(settings, refit=False).rows_read == 6
    loaded = blr_dask.load(settings.model)
    xr.testing.assert_allclose(loaded.posterior, blr_dask.fit(data, **keys).posterior, rtol=1e-4)
    assert loaded.summary()["per"] == {"columns": ["lat", "lon"], "groups": 6, "fitted": 6}


@pytest.mark.parametrize("noise", ["constant", "ar1"])
def test_cells_that_are_read_in_sweeps_give_the_same_bits_and_updates(noise, job, monkeypatch, caplog):
    monkeypatch.setattr(layout, "_SHARD_CELLS", 2)
    data, keys = grid(), {**TREND, "per": ["lat", "lon"], "noise": noise, "chunk_rows": 30}
    at_once = blr_dask.fit(data, **keys)
    monkeypatch.setattr(by_group.ByGroup, "sweeps", lambda self, *_: self.layout.sweeps(1))
    with caplog.at_level("INFO", "blr_dask"):
        swept = blr_dask.fit(data, **keys)
    assert "Reading the rows 3 times" in caplog.text
    xr.testing.assert_equal(swept.posterior, at_once.posterior)
    assert swept.summary()["rows"] == data.t.count()

    settings = job(**keys | {"chunk_rows": 6})
    data.isel(time=slice(23)).to_zarr(
        settings.source, encoding={"t": {"chunks": (1, 2, 3)}}, consolidated=False
    )
    pipeline.train(settings, refit=False)
    data.isel(time=[23]).to_zarr(settings.source, append_dim="time", consolidated=False)
    assert pipeline.train(settings, refit=False).rows_read == 6
    xr.testing.assert_allclose(blr_dask.load(settings.model).posterior, at_once.posterior, rtol=1e-4)


def test_a_nightly_table_with_new_groups_a_holdout_calibration_and_a_gate(job, tmp_path):
    rows = panel(3000).assign(t=lambda frame: np.exp(frame.t / 10), day=np.arange(3000))
    rows["store"] = np.where(rows.day % 2 * (rows.day >= 2000), "new", rows.store.astype(str))
    features = [*CURVE, {"kind": "categorical", "columns": ["s"]}]
    keys = {"features": features, "per": "shop", "derive": {"shop": "upper(store)"}, "transform": "log"}
    keys |= {"where": "store != '9'", "holdout": 0.4, "intervals": "calibrated"}
    settings = job(source="*.parquet", **keys, gate={"max_rmse": 1.0})
    for number, part in enumerate([rows[:2000], rows[2000:]]):
        part.to_parquet(tmp_path / f"{number}.parquet", index=False)
        found = pipeline.train(settings, refit=False)
    assert found.rows_read == 1000
    loaded, whole = blr_dask.load(settings.model), blr_dask.fit(settings.source, target="t", **keys)
    assert loaded.posterior.shop.values.tolist() == ["10", "100", "NEW"]
    xr.testing.assert_allclose(loaded.posterior, whole.posterior, rtol=1e-6)
    assert whole.evaluate()["intervals"] == "calibrated"
    assert 0.85 < whole.evaluate()["targets"]["t"]["coverage"] < 0.95


def test_a_grid_that_is_mostly_masked_warns_once_and_passes_its_gate(job):
    data = grid(150)
    data.t[:, :, :2] = np.nan
    settings = job(**TREND, per=["lat", "lon"], holdout={"by": "time", "last": 24}, gate={"max_rmse": 5})
    data.to_zarr(settings.source, consolidated=False)
    with pytest.warns(BlrWarning, match="4 of 6 groups have no rows") as caught:
        model = pipeline.train(settings, refit=False).model
    assert len(caught) == 1
    assert model.evaluate(data)["rows_dropped"] == data.t[:, :, 2].isnull().sum()


def test_auto_leaves_out_the_columns_of_per():
    chosen = blr_dask.fit(panel(), target="t", features="auto", per="store").summary()["chosen"]
    assert "'x'" in str(chosen)
    assert "store" not in str(chosen)


def test_a_backtest_scores_each_span_by_the_groups_own_models():
    data = grid()
    result = blr_dask.backtest(data, by="time", horizon="2D", folds=2, **TREND, per=["lat", "lon"])
    line = xr.polyval(data.time[-2:], data.t[:-2].polyfit("time", 1).polyfit_coefficients)
    close(result["folds"][-1]["targets"]["t"]["squared_loss"], ((line - data.t) ** 2).mean())


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"prior": {"kind": "penalty", "strength": 1}}, "`penalty` prior"),
        ({"noise": {"kind": "learned", "features": TREND["features"]}}, "spans the groups"),
        ({"holdout": {"by": "lat", "share": 0.5}}, "no model to evaluate"),
        ({"per": "t"}, "both a target"),
        ({"per": "latt"}, "Did you mean 'lat'"),
        ({"per": ["time", "lat", "lon"]}, "None of the 144 groups"),
        ({"per": "time", "noise": "ar1"}, "only the grid's other dimensions"),
        ({"features": [{"kind": "spline", "columns": ["time"], "size": 400}]}, "the limit is 300"),
    ],
)
def test_what_cannot_be_fitted_by_group_is_refused(keys, message):
    with pytest.raises(BlrError, match=message):
        blr_dask.fit(grid(), **TREND | {"per": "lat"} | keys)


def test_what_needs_one_posterior_is_refused():
    model = blr_dask.fit(data := grid(), **TREND, per="lat")
    on_rows = [model.explain, model.sample, model.predictive_covariance]
    for ask in [
        model.effects,
        model.terms,
        lambda: model.statistics,
        *(lambda f=f: f(data) for f in on_rows),
    ]:
        with pytest.raises(BlrError, match="cannot be computed with `per`"):
            ask()
