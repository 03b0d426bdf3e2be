import pickle

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_array_equal

from blr_dask.errors import BlrError
from blr_dask.sources import Request, open_table


def test_an_index_is_a_row_coordinate(read):
    frame = pd.DataFrame({"x": [1.0, 2, 3]}, pd.Index(["c", "a", "b"], name="flight"))
    for source in frame, dd.from_pandas(frame, npartitions=2, sort=False):
        found = read(source, ["x"], raw=["flight"], every=2)
        assert (found.table.sizes, found.table.row_coordinates) == ({"flight": 3}, ("flight",))
        assert found.raw["flight"].tolist() == ["c", "a", "b"]
    filtered = read(frame.reset_index(drop=True).iloc[1:], raw=["row"])
    assert (filtered.table.row_coordinates, filtered.raw["row"].tolist()) == (("row",), [1, 2])
    both = read(frame.set_index("x", append=True))
    assert (both.table.sizes, both.table.row_coordinates) == ({"row": 3}, ("flight", "x"))


def test_integers_with_gaps_keep_their_values(read):
    frame = pd.DataFrame({"small": [7, None], "id": pd.array([2**60 + 1, None], "Int64"), 3: [1, "a"]})
    found = read(frame.astype({"small": "Int64"}), ["small"], ["id", "3"], ["small", "id"])
    assert_array_equal(found.numbers["small"], [7, np.nan])
    assert_array_equal(found.raw["small"], [7, np.nan])
    assert found.raw["id"].tolist() == [str(2**60 + 1), ""]
    assert found.levels == {"id": [str(2**60 + 1), None], "3": ["1", "a"]}


def test_pandas_types_inside_a_dataset(read):
    zoned = pd.date_range("1970-01-02 09:00", periods=2, tz="Asia/Tokyo")
    data = xr.Dataset({"at": ("row", zoned), "kind": ("row", pd.Categorical(["a", None]))})
    found = read(data, ["at"], ["kind"])
    assert (found.numbers["at"].tolist(), found.levels["kind"]) == ([1, 2], ["a", None])
    stacked = xr.Dataset({"t": (("a", "b"), [[1, 2]])}, {"a": [5], "b": ["u", "v"]}).stack(cell=["a", "b"])
    found = read(stacked, ["t", "a"], raw=["b"])
    assert (found.table.row_coordinates, found.raw["b"].tolist()) == (("a", "b"), ["u", "v"])


def test_exact_names_win_and_doubtful_ones_are_refused(read):
    frame = pd.DataFrame([[1, 2, 3, 4, 1j]], columns=["ab", "AB", "c", "c", "z"])
    assert read(frame, ["AB"]).numbers["AB"] == 2
    for name, message in ("Ab", "Spell it exactly"), ("c", "more than once"), ("z", "not a number"):
        with pytest.raises(BlrError, match=message):
            read(frame, [name])
    with pytest.raises(BlrError, match="cannot be a ndarray"):
        read(np.zeros(3))


def test_a_reader_carries_only_its_own_rows_and_leaves_the_source_alone():
    frame = pd.DataFrame({"x": np.arange(1e5), "text": "some words", "other": 1})
    request = Request(("x",), ("text",))
    for source in frame, xr.Dataset({name: ("row", frame[name].to_numpy()) for name in frame}):
        before = source.copy(deep=True)
        [file] = open_table(source, request).files
        reader = file.reader(request, 50, 60)
        assert len(pickle.dumps(reader)) < 5000
        assert reader.fingerprint() is None
        assert file.location.startswith("memory:")
        assert np.shares_memory(next(reader.blocks()).numbers["x"], np.asarray(source["x"]))
        assert source.equals(before)


def test_a_huge_lazy_source_is_not_computed_and_each_range_has_a_small_graph():
    rows = 2**31 + 10
    x = da.arange(rows, chunks=2**20, dtype=float)
    request = Request(("x", "t"))

    def refuse(*arguments, **keys):
        raise AssertionError("opening computed something")

    with dask.config.set(scheduler=refuse):
        table = open_table(xr.Dataset({"x": ("row", x), "t": ("row", 2 * x)}), request, anchor=["t"])
        [file] = table.files
        delayed = file.reader(request, 2**31 - 2, rows)
    assert (table.rows, file.cuts(request)[-2]) == (rows, 2**31)
    assert len(delayed.dask) == 5
    values = np.concatenate([block.numbers["t"] for block in delayed.compute().blocks()])
    assert_array_equal(values, 2.0 * np.arange(2**31 - 2, rows))


def test_a_snapshot_does_not_follow_later_changes():
    request, values = Request(("x",), raw=("id",)), np.array([1.0, 2])
    frame = pd.DataFrame({"x": values}, pd.Index([7, 8], name="id"), copy=False)
    for source in frame, xr.Dataset({"x": ("id", values)}, {"id": [7, 8]}):
        values[:] = 1, 2
        [file] = open_table(source, request).snapshot(request).files
        reader = file.reader(request, 0, 2)
        values[:] = 0
        [block] = reader.blocks()
        assert (block.numbers["x"].tolist(), block.raw["id"].tolist()) == ([1, 2], [7, 8])
        assert source["x"].values.tolist() == [0, 0]


def test_lazy_dates_of_another_calendar_are_read_as_those_in_memory_are(read, tmp_path):
    dates = xr.date_range("2000-01-01 06:00", periods=70, calendar="360_day", use_cftime=True)
    dataset = xr.Dataset({"when": ("row", dates.values)})
    dataset.to_zarr(tmp_path / "a.zarr", consolidated=False)
    opened = xr.open_zarr(tmp_path / "a.zarr", consolidated=False)
    for source in dataset, dataset.chunk(30), opened:
        assert_array_equal(read(source, ["when"], every=25).numbers["when"], 30 * 360 + 0.25 + np.arange(70))
    assert open_table(opened, Request(), anchor=["when"]).kinds["when"] == "date"
