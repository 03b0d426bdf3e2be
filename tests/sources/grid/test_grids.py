import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr
from numpy.testing import assert_array_equal

from blr_dask.errors import BlrError
from blr_dask.sources import Request, open_table
from blr_dask.sources.grid import file as grid
from blr_dask.sources.grid import stored as stored_arrays

RANDOM = np.random.default_rng(0)
GRID = xr.Dataset(
    {
        "t": (("time", "lat", "lon"), RANDOM.normal(size=(5, 3, 4))),
        "turned": (("lon", "time", "lat"), RANDOM.normal(size=(4, 5, 3))),
        "height": (("lon", "lat"), RANDOM.normal(size=(4, 3))),
        "X": (("lat", "band", "time"), RANDOM.normal(size=(3, 2, 5))),
        "gain": 2.5,
    },
    {
        "time": pd.date_range("1970-01-02", periods=5),
        "lat": ("lat", [-1.5, 1.0, 1.5], {"units": "degrees_north"}),
        "lon": [10, 20, 30, 40],
        "band": [1, 2],
        "zone": ("lat", np.array(["south", "middle", "north"], object)),
    },
)


def stored(data, path, **chunks):
    data.drop_encoding().chunk(chunks).assign_coords(data.coords).to_zarr(path, consolidated=False)
    return path


@pytest.mark.parametrize("every", [None, 7])
@pytest.mark.parametrize("form", ["numpy", "dask", "zarr", "zarr along time"])
def test_variables_broadcast_by_name(read, tmp_path, monkeypatch, form, every):
    monkeypatch.setattr(grid, "BLOCK_ROWS", 10)
    monkeypatch.setattr(stored_arrays, "_MOST_HELD_BYTES", 200)
    source = {
        "numpy": lambda: GRID,
        "dask": lambda: GRID.chunk(time=(1, 3, 1), lat=2),
        "zarr": lambda: stored(GRID, tmp_path / "t", time=1, lat=2, band=1),
        "zarr along time": lambda: stored(GRID, tmp_path / "t", lat=1, lon=3),
    }[form]()
    names = ["t", "turned", "height", "gain", "lat"]
    found = read(source, [*names, "X", "time"], ["zone"], anchor=["t"], every=every)

    def flat(variable):
        return variable.broadcast_like(GRID.t).transpose(*GRID.t.dims).values.ravel()

    for name in names:
        assert_array_equal(found.numbers[name], flat(GRID[name]))
    assert_array_equal(found.numbers["X[1]"], flat(GRID.X.isel(band=1)))
    assert_array_equal(found.numbers["time"], np.repeat([1, 2, 3, 4, 5], 12))
    assert found.levels["zone"] == flat(GRID.zone).tolist()
    assert max(block.rows for block in found.blocks) <= 10
    assert list(found.table.sizes.items()) == [("time", 5), ("lat", 3), ("lon", 4)]
    assert found.table.matrices == {"X": ("X[0]", "X[1]")}
    assert found.table.grid_coordinates.keys() == {"time", "lat", "lon", "zone"}
    for name, coordinate in found.table.grid_coordinates.items():
        assert coordinate.attrs == GRID[name].attrs
        assert (coordinate.values == GRID[name].values).all()


def test_cuts_follow_the_chunks_in_c_order(tmp_path):
    request = Request(("t", "height"))
    for number, (chunks, cuts) in enumerate([({"time": 2}, [24, 48]), ({"time": 1, "lat": 2}, [8, 12, 20])]):
        [file] = open_table(stored(GRID, tmp_path / str(number), **chunks), request).files
        assert file.cuts(request)[:3].tolist() == cuts


def test_without_an_anchor_the_requested_variables_make_the_grid(read):
    assert list(read(GRID, ["lon", "time"]).table.sizes) == ["time", "lon"]
    table = xr.Dataset({"X": (("row", "column"), np.arange(6.0).reshape(3, 2)), "t": ("row", [1, 2, 3])})
    found = read(table, ["x[1]"])
    assert (found.table.sizes, found.numbers["x[1]"].tolist()) == ({"row": 3}, [1, 3, 5])
    assert read(table.transpose(), ["X[1]", "t"]).numbers["X[1]"].tolist() == [1, 3, 5]
    assert read(table, ["x"], anchor=["t"]).table.matrices["x"] == ("x[0]", "x[1]")
    assert read(table).table.sizes == {"row": 3}
    with pytest.raises(BlrError, match=r"no column 'X\[2\]'"):
        read(table, ["X[2]"])


def test_a_variable_off_the_grid_is_refused(read):
    for name, anchor in ("band", "t"), ("t", "lat"):
        with pytest.raises(BlrError, match="does not fit the rows"):
            read(GRID, [name], anchor=[anchor])


def test_stores_join_along_the_first_dimension(read, tmp_path):
    stored(GRID.isel(time=slice(2)), tmp_path / "a.zarr")
    stored(GRID.isel(time=slice(2, None)), tmp_path / "b.zarr")
    found = read(tmp_path / "*.zarr", ["t"])
    assert_array_equal(found.numbers["t"], GRID.t.values.ravel())
    assert_array_equal(found.table.grid_coordinates["time"], GRID.time)
    stored(GRID.assign_coords(lon=[1, 2, 3, 4]), tmp_path / "c.zarr")
    with pytest.raises(BlrError, match="'lon' differs"):
        read(tmp_path, ["t"])


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_an_append_along_time_keeps_the_old_cuts_and_fingerprints(read, tmp_path, zarr_format):
    data, keys = GRID[["t", "height"]], {"consolidated": False, "zarr_format": zarr_format}
    data.isel(time=slice(3)).to_zarr(
        tmp_path, encoding={"t": {"chunks": (1, 3, 4)}, "time": {"chunks": (9,)}}, **keys
    )

    def state():
        found = read(tmp_path, ["t", "height", "lat", "time"], ["zone"])
        cuts = found.table.files[0].cuts(found.request).tolist()
        return [(stop, found.reader(stop - 12, stop).fingerprint()) for stop in cuts]

    before = state()
    data.isel(time=slice(3, None)).to_zarr(tmp_path, append_dim="time", **keys)
    after = state()
    assert (after[:3], len(after)) == (before, 5)
    zarr.open_array(tmp_path / "time")[1] = 50
    assert [old == new for old, new in zip(after, state(), strict=True)] == [True, False, True, True, True]
    zarr.open_array(tmp_path / "height")[0, 0] = 50
    assert not set(after) & set(state())


def test_every_column_of_a_grid_can_be_read_in_its_own_type(read, tmp_path):
    for source in GRID, stored(GRID, tmp_path, time=2):
        found = read(source, raw=["t", "time", "lon", "zone", "gain", "X"], anchor=["t"], every=7)
        expected = GRID.drop_vars("X").drop_dims("band").to_dataframe(["time", "lat", "lon"]).reset_index()
        for name in "t", "time", "lon", "zone", "gain":
            assert (
                found.raw[name].tolist() == expected[name].to_numpy().astype(found.raw[name].dtype).tolist()
            )
        assert [found.raw[name].dtype.kind for name in ("time", "lon", "zone", "X[1]")] == list("MiTf")
