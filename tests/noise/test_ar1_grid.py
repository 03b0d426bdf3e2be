"""AR(1) noise along a dimension of a grid, against the dense formulas."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import blr_dask
from blr_dask import BlrError, BlrWarning
from blr_dask.jobs import steps as pipeline
from tests.oracles import close, function_space, splines

TERMS = [
    {"kind": "linear", "columns": ["x"]},
    {"kind": "spline", "columns": ["u"], "size": 5, "range": [0, 1]},
]
KEYS = {"target": "t", "features": TERMS, "prior": {"kind": "normal", "precision": 2.0}}
NOISE = {"kind": "ar1", "rho": 0.7, "variance": 0.3}


def grid(steps=14, seed=0):
    random, dims = np.random.default_rng(seed), ("time", "lat", "lon")
    x, noise = random.normal(size=(2, steps, 3, 2))
    for step in range(1, steps):
        noise[step] += 0.7 * noise[step - 1]
    t = np.where(random.random(x.shape) < 0.2, np.nan, 2 + x + noise)
    t[:, 1, 1] = t[3:5] = np.nan
    variables = {"t": (dims, t), "x": (dims, x), "u": (dims, random.random(x.shape))}
    return xr.Dataset(variables, {"time": pd.date_range("2001", periods=steps), "lat": [1.5, 2.5, 3.5]})


def covariance(rows, rho=0.7, variance=0.3):
    steps, cells = (rows.time - rows.time.min()).dt.days.to_numpy(), (10 * rows.lat + rows.lon).to_numpy()
    return variance * rho ** np.abs(np.subtract.outer(steps, steps)) * np.equal.outer(cells, cells)


def design(rows):
    return np.column_stack([rows.x, splines(rows.u.to_numpy(), 5, 0, 1)])


def oracle(data, new=None, rho=0.7):
    rows = data.to_dataframe().reset_index().dropna()
    return function_space(design(rows), rows.t.to_numpy(), covariance(rows, rho), np.eye(6) / 2, new=new)


@pytest.mark.parametrize("dims", [("time", "lat", "lon"), ("lat", "time", "lon"), ("lat", "lon", "time")])
@pytest.mark.parametrize(("chunk_rows", "solver"), [(5, "gram"), (29, "qr")])
def test_a_fit_and_its_totals_equal_the_dense_ones_wherever_time_lies(dims, chunk_rows, solver):
    data, new = grid().transpose(*dims), grid(6, seed=1).drop_vars("t").transpose(*dims[::-1])
    model = blr_dask.fit(data, **KEYS, noise=NOISE | {"along": "time"}, chunk_rows=chunk_rows, solver=solver)
    rows = new.to_dataframe().reset_index()
    expected = oracle(data, design(rows))
    close(model.posterior.weight_mean[0], expected["mean"])
    close(model.posterior.weight_covariance[0], expected["covariance"])
    close(model.summary()["targets"]["t"]["log_evidence"], expected["log_evidence"])
    for by in ("lat", "time"):
        members = pd.get_dummies(rows[by]).to_numpy(float).T
        variance = members @ (expected["joint"] + covariance(rows)) @ members.T
        close(model.total(new, by=by).t_variance, np.diag(variance))


def test_rho_is_estimated_along_the_only_dimension_of_time():
    data = grid().rename(time="day")
    noise = blr_dask.fit(data, **KEYS, noise=NOISE | {"rho": None}, chunk_rows=20).summary()["noise"]
    assert noise["along"] == "day"
    evidences = [oracle(grid(), rho=noise["rho"] + step)["log_evidence"] for step in (-1e-4, 0, 1e-4)]
    assert np.argmax(evidences) == 1


def test_series_continue_through_files_and_updates(job, tmp_path):
    data, settings = grid(), job(source="*.nc", **KEYS, noise=NOISE)
    for start, stop in [(0, 3), (3, 5), (5, 13), (13, 14)]:
        data.isel(time=slice(start, stop)).to_netcdf(tmp_path / f"{start}.nc", engine="h5netcdf")
        if stop > 5:
            found = pipeline.train(settings, refit=False)
    assert found.rows_read == 6
    close(found.model.posterior.weight_mean[0], oracle(data)["mean"])


def test_the_user_is_told_when_the_series_are_not_known():
    data = grid().drop_vars("time").rename(time="step")
    with pytest.warns(BlrWarning, match="runs along lon.*noise.along"):
        blr_dask.fit(data, **KEYS, noise=NOISE)
    with pytest.raises(BlrError, match="dimensions are step, lat, lon"):
        blr_dask.fit(data, **KEYS, noise=NOISE | {"along": "time"})
    rows = grid().to_dataframe().reset_index()
    with pytest.raises(BlrError, match="is a table"):
        blr_dask.fit(rows, **KEYS, noise=NOISE | {"along": "time"})
    with pytest.raises(BlrError, match="which rows form a series"):
        blr_dask.fit(grid(), **KEYS, noise=NOISE).total(rows)
