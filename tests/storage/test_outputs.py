"""Outputs as other programs read them, under any names, and beside files that are not ours."""

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow.parquet as pq
import pytest
import xarray as xr

import blr_dask
from blr_dask import BlrError
from blr_dask.jobs import steps
from blr_dask.storage import files
from blr_dask.storage.outputs import (
    OutputLayout,
    OutputSegment,
    RowVariable,
    locked_output,
    published_at,
    staging,
    write_dataset,
)
from tests.oracles import close, table

X = [{"kind": "linear", "columns": ["x"]}]
FORMATS = pytest.mark.parametrize("name", ["out.zarr", "out.parquet"])
TOTALS = xr.Dataset(
    {
        "t_mean": (("shop", "day"), [[1.0, 2.0], [3.0, np.nan]], {"units": "kg"}),
        "t_quantile": (("quantile", "shop", "day"), np.arange(8.0).reshape(2, 2, 2)),
    },
    {"shop": np.array(["a", "é"], object), "day": pd.date_range("2020", periods=2), "quantile": [0.1, 0.5]},
    {"model_version": "1"},
)


@pytest.fixture(scope="module")
def model():
    return blr_dask.fit(table(), target="t", features=X)


def test_quantiles_and_thresholds_lead_in_zarr_and_are_suffixes_in_parquet(job, tmp_path, model):
    table(30).to_parquet(tmp_path / "rows.parquet")
    keys = {"quantiles": [0.1, 0.5], "exceed": [-1.5, 1000], "keep": ["g"]}
    lazy = model.predict(table(30), **keys).compute()
    for output in ("out.zarr", "out.parquet"):
        steps.predict(job(source="rows.parquet", chunk_rows=7, predict={"output": output, **keys}), model)
    stored = xr.open_zarr(tmp_path / "out.zarr").load()
    for name in ("t_mean", "t_quantile", "t_exceedance"):
        assert stored[name].dims[:-1] == lazy[name].dims[:-1]
        close(stored[name], lazy[name])
    folder = tmp_path / "out.parquet"
    globbed = duckdb.read_parquet(f"{folder}/*.parquet").df()
    for frame in (pd.read_parquet(folder), pl.read_parquet(folder).to_pandas(), globbed):
        close(frame["t_quantile_0.1"], lazy.t_quantile.sel(quantile=0.1))
        close(frame[["t_exceedance_-1.5", "t_exceedance_1000"]].T, lazy.t_exceedance)
        assert frame.g.tolist() == table(30).g.tolist()


@pytest.mark.parametrize(
    "dataset", [TOTALS, TOTALS.isel(shop=0, day=0, drop=True)], ids=["by two", "by none"]
)
def test_a_dataset_in_memory_is_written_in_either_format(tmp_path, dataset):
    stored = xr.open_zarr(write_dataset(dataset, str(tmp_path / "out.zarr")), chunks=None)
    for name in dataset.variables:
        np.testing.assert_array_equal(stored[name], dataset[name])
        assert (stored[name].dims, stored[name].attrs) == (dataset[name].dims, dataset[name].attrs)
    frame = pd.read_parquet(output := write_dataset(dataset, str(tmp_path / "out.parquet")))
    assert list(frame) == [*dataset.t_mean.dims, "t_mean", "t_quantile_0.1", "t_quantile_0.5"]
    np.testing.assert_array_equal(frame["t_quantile_0.5"], dataset.t_quantile[1].values.ravel())
    assert published_at(output).attributes == {"model_version": "1"}


@pytest.mark.parametrize(
    "name", ["a\\b", "a/b", "..", "zarr.json", "ZARR.JSON", "é" * 200, "a::b", ".progress"]
)
def test_a_name_that_zarr_cannot_hold_is_refused_and_parquet_holds_it(tmp_path, name):
    dataset = xr.Dataset({name: ("row", [1.0, 2.0])})
    with pytest.raises(BlrError, match="Zarr cannot hold"):
        write_dataset(dataset, str(tmp_path / "out.zarr"))
    assert not (tmp_path / "out.zarr").exists()
    assert pq.read_table(write_dataset(dataset, str(tmp_path / "out.parquet")))[0].to_pylist() == [1, 2]


def test_awkward_names_are_stored_and_removed(tmp_path):
    names = ["X[0]", "*", "a b ", "c", "C", "__x", "n" * 255]
    dataset = xr.Dataset({name: ("row", [place]) for place, name in enumerate(names)})
    output = str(tmp_path / "out.zarr")
    try:
        xr.testing.assert_equal(xr.open_zarr(write_dataset(dataset, output)).load(), dataset)
    except BlrError as error:  # as on macOS
        assert "cannot tell" in str(error) and (tmp_path / ".OUT.zarr.lock").exists()
    write_dataset(dataset[["c"]], output)
    assert [path for path in files.walk(str(tmp_path)) if "/c/" not in path] == [
        ".out.zarr.lock",
        "out.zarr/zarr.json",
    ]


def test_a_flipped_byte_in_a_chunk_is_an_error_for_any_reader(tmp_path):
    write_dataset(TOTALS, output := str(tmp_path / "out.zarr"))
    data = bytearray((chunk := tmp_path / "out.zarr/t_mean/c/0/0").read_bytes())
    data[-9] ^= 1
    chunk.write_bytes(data)
    with pytest.raises(ValueError, match="checksum"):
        xr.open_zarr(output).load()


def begin(place, value):
    layout = OutputLayout({"row": 1}, {"a": RowVariable(np.dtype(float))}, {}, {"value": value})
    writer = place.begin(layout, [OutputSegment(range(1))])
    return writer, writer.write(range(1), [{"a": np.array([value], float)}])


@FORMATS
def test_an_output_that_lacks_a_file_is_not_published(tmp_path, name):
    with locked_output(str(tmp_path / name)) as place:
        writer, receipt = begin(place, 1)
        files.remove(f"{writer.location}/{'a/c/0' if name == 'out.zarr' else writer.parts[0].name}")
        with pytest.raises(BlrError, match="was written but is not there"):
            place.publish(writer, [receipt], {})
    assert not (tmp_path / name).exists()


@FORMATS
def test_work_is_resumed_only_if_it_is_sound(tmp_path, name):
    with locked_output(str(tmp_path / name)) as place:
        writer, receipt = begin(place, 1)
        writer.mark(0, "key", receipt, {})
        assert writer.resume(0, "key")
        files.write(f"{writer.location}/{'a/c/0' if name == 'out.zarr' else writer.parts[0].name}", b"torn")
        assert writer.resume(0, "key") is None


@pytest.mark.parametrize("can_swap", [True, False])
def test_files_of_the_user_s_stay_where_they_were_put(tmp_path, monkeypatch, can_swap):
    if not can_swap:
        monkeypatch.setattr(staging, "_exchange", lambda first, second: False)
    write_dataset(TOTALS, output := str(tmp_path / "out.zarr"))
    with locked_output(output) as place:
        abandoned = begin(place, 1)[0].location
    theirs = [
        f"{output}/t_mean/c/notes.txt",
        f"{abandoned}/a/notes.txt",
        f"{tmp_path}/.out.zarr.partial-0/a/c/0",
    ]
    for location in theirs:
        files.write(location, b"mine")
    write_dataset(TOTALS + 1, output)
    left = {f"{tmp_path}/{path}" for path in files.walk(str(tmp_path))}
    assert set(theirs) <= left
    assert {path for path in left if "/.out" in path} == {*theirs[1:], f"{tmp_path}/.out.zarr.lock"}
    assert xr.open_zarr(output).t_mean[0, 0] == 2
    assert len(list(tmp_path.iterdir())) == 4 and not (tmp_path / "out.zarr/.progress").exists()


def test_a_frame_that_changes_after_predict_does_not_change_the_predictions(model):
    frame = table(5)
    expected = model.predict(frame, keep=["z"]).compute()
    lazy = model.predict(frame, keep=["z"])
    frame.loc[:, ["x", "z"]] = 9.0
    xr.testing.assert_equal(lazy.compute(), expected)


def test_totals_cannot_share_a_path(job, model):
    both = job(predict={"output": "out.zarr"}, totals={"output": "out.zarr/totals.zarr"})
    with pytest.raises(BlrError, match="overlaps the totals"):
        steps.predict(both, model)
