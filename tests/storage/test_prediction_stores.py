"""What real workers write, read back with plain xarray."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import blr_dask
from blr_dask import BlrError
from blr_dask.cli.flights import flights_frames
from blr_dask.jobs import steps
from tests.oracles import TERMS, close, store, table

pytestmark = pytest.mark.usefixtures("workers")
X = [{"kind": "linear", "columns": ["x"]}]


def written(job):
    model = steps.train(job, refit=True).model
    return model, xr.open_zarr(steps.predict(job, model).location).load()


@pytest.mark.parametrize("chunk_rows", [None, 5])
def test_columns_chunked_differently_and_copied_columns(job, tmp_path, chunk_rows):
    data = table(61).assign(
        id=2**60 + np.arange(61), when=pd.date_range("2020", periods=61, freq="7h"), ok=np.arange(61) % 2 == 0
    )
    data["wait"] = data.when - data.when[0]
    data.loc[8, "x"], data.loc[9, "when"] = np.nan, pd.NaT
    source = xr.Dataset.from_dataframe(data.astype({"g": object}).set_axis(10 * data.index))
    packed = {"dtype": "int16", "scale_factor": 0.01, "_FillValue": -9999}
    encoding = {name: {"chunks": 3 + place % 2} for place, name in enumerate(source)} | {"v": packed}
    source.to_zarr(tmp_path / "rows.zarr", encoding=encoding, consolidated=False)
    keep = ["id", "when", "wait", "ok", "g", "v"]
    job = job(
        features=TERMS, chunk_rows=chunk_rows, predict={"output": "out.zarr", "interval": 0.9, "keep": keep}
    )
    model, output = written(job)
    expected = blr_dask.fit(data, target="t", features=TERMS).predict(data, interval=0.9)
    for name in expected:
        assert output[name].dtype == np.float64 and "scale_factor" not in output[name].encoding
        close(output[name], expected[name], gaps=True)
    assert np.isnan(output.t_mean).values.nonzero()[0].tolist() == [8]
    original = xr.open_zarr(job.source, consolidated=False)
    for name in [*keep, "index"]:
        np.testing.assert_array_equal(output[name], original[name])
    assert output.attrs["model_version"] == model.version


@pytest.mark.parametrize("chunk_rows", [None, 7, 45])
def test_a_grid_comes_back_as_a_grid(job, tmp_path, chunk_rows):
    random, dims = np.random.default_rng(0), ("time", "lat", "lon")
    coordinates = {"time": pd.date_range("2020", periods=7), "lat": [10.0, 20, 35, 50], "lon": np.arange(5.0)}
    grid = xr.Dataset(
        {"x": (dims, random.normal(size=(7, 4, 5))), "h": (("lon", "lat"), random.normal(size=(5, 4)))},
        coordinates,
    )
    grid = grid.assign_coords(area=(("lat", "lon"), random.uniform(size=(4, 5))))
    grid["t"] = grid.x + 2 * grid.h + 0.1 * grid.lat + random.normal(0, 0.1, (7, 4, 5))
    grid.chunk(time=2, lat=3).to_zarr(tmp_path / "rows.zarr", consolidated=False)
    features = [{"kind": "linear", "columns": ["h", "lat", "time", "x"]}]
    model, output = written(
        job(features=features, chunk_rows=chunk_rows, predict={"output": "out.zarr", "keep": ["h"]})
    )
    flat = grid.to_dataframe(dims).reset_index()
    expected = blr_dask.fit(flat, target="t", features=features).predict(flat).t_mean.values.reshape(7, 4, 5)
    for result in (output, model.predict(grid).compute()):
        assert result.t_mean.dims == dims
        close(result.t_mean, expected)
        xr.testing.assert_equal(result.coords.to_dataset(), grid.coords.to_dataset())
    close(output.h[3], grid.h.T)
    by_place = blr_dask.fit(grid, target="t", features=[{"kind": "linear", "columns": ["lat"]}])
    assert by_place.predict(grid).t_mean.dims == dims
    assert by_place.predict(grid.drop_vars("t")).t_mean.dims == ("lat",)


def test_a_two_dimensional_variable_is_many_inputs(job, tmp_path):
    data = table()
    xr.Dataset({"X": (("row", "column"), data[["x", "z"]]), "t": ("row", data.t.values)}).to_zarr(
        tmp_path / "rows.zarr", consolidated=False
    )
    model, output = written(
        job(features=[{"kind": "linear", "columns": ["X"]}], predict={"output": "out.zarr"})
    )
    assert model.summary()["features"] == ["intercept", "X[0]", "X[1]"]
    plain = blr_dask.fit(data, target="t", features=[{"kind": "linear", "columns": ["x", "z"]}])
    close(output.t_mean, plain.predict(data).t_mean)


def test_files_of_uneven_lengths_keep_their_order(job, tmp_path):
    data = table(100)
    for name, rows in {"a": data[:31], "b": data[31:32], "c": data[32:32], "d": data[32:]}.items():
        rows.to_csv(tmp_path / f"{name}.csv", index=False)
    noise = {"kind": "blocks", "covariance": [[1, 0.3, 0, 0], [0.3, 2, 0, 0], [0, 0, 3, 1], [0, 0, 1, 4]]}
    _, output = written(job(source="*.csv", features=TERMS, noise=noise, predict={"output": "out.zarr"}))
    expected = blr_dask.fit(data, target="t", features=TERMS, noise=noise).predict(data)
    close(output.t_mean, expected.t_mean)
    close(output.t_variance, expected.t_variance)


def test_approximate_variances_are_named(job, tmp_path):
    store(table(), tmp_path / "rows.zarr")
    with pytest.warns(blr_dask.BlrWarning, match="approximate"):
        _, output = written(
            job(features=X, prior={"kind": "penalty", "strength": 1, "q": 1}, predict={"output": "o"})
        )
    assert output.attrs["variance"] == "approximate"


@pytest.mark.parametrize(
    "output", ["rows.zarr", "rows.zarr/x", "model", ".", "notes", "notes/a.txt", "other.zarr", "link"]
)
def test_an_output_that_would_destroy_something_is_refused(job, tmp_path, output):
    for name in ("rows.zarr", "other.zarr"):
        store(table(), tmp_path / name)
    (tmp_path / "notes").mkdir()
    (tmp_path / "notes" / "a.txt").write_text("mine")
    (tmp_path / "link").symlink_to("rows.zarr")
    model = steps.train(job(features=X), refit=True).model
    job = job(features=X, predict={"output": output})
    before = sorted(tmp_path.rglob("*"))
    with pytest.raises(BlrError, match="a path of its own"):
        steps.predict(job, model)
    assert sorted(tmp_path.rglob("*")) == before


def test_a_failed_prediction_leaves_the_earlier_store(job, tmp_path):
    store(table(), tmp_path / "rows.zarr")
    store(table().assign(x=[1.0] * 119 + [np.inf]), tmp_path / "bad.zarr")
    model, before = written(job(features=X, chunk_rows=50, predict={"output": "out.zarr"}))
    with pytest.raises(BlrError, match=r"'x' is inf in row 119 of .*bad.zarr"):
        steps.predict(job(features=X, predict={"source": "bad.zarr", "output": "out.zarr"}), model)
    xr.testing.assert_identical(xr.open_zarr(tmp_path / "out.zarr").load(), before)
    assert steps.predict(job(features=X, predict={"output": "out.zarr"}), model).rows == 120
    assert not list(tmp_path.glob(".*partial*"))


def test_dask_collections_give_the_same_model():
    import dask.dataframe as dd

    data = table(200)
    expected = blr_dask.fit(data, target="t", features=TERMS, holdout=0.1).predict(data).t_mean.values
    for source in (dd.from_pandas(data, 3), xr.Dataset.from_dataframe(data.astype({"g": object})).chunk(33)):
        close(blr_dask.fit(source, target="t", features=TERMS, holdout=0.1).predict(source).t_mean, expected)


def test_more_than_4096_features_are_planned_as_few_partitions(job, tmp_path):
    flights_frames()[0].to_parquet(tmp_path / "flights.parquet", row_group_size=20_000)
    features = [
        {"kind": "categorical", "columns": ["tailnum", "dest"]},
        {"kind": "spline", "columns": ["hour"]},
    ]
    checked = steps.check(job(source="flights.parquet", target="air_time", features=features))
    assert checked["features"] > 4000 and checked["partitions"] <= 2
    assert checked["memory_on_client"] < 8 * 8 * checked["features"] ** 2  # since `tailnum` is eliminated
