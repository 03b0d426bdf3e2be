from pathlib import Path

import cftime
import fsspec
import h5netcdf
import h5py
import iris_sample_data
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import xarray as xr
from numpy.testing import assert_array_equal

from blr_dask.errors import BlrError

GRID = xr.Dataset(
    {"t": (("time", "site"), np.where(np.eye(4, 3), np.nan, np.arange(12.0).reshape(4, 3)), {"units": "K"})},
    {
        "time": pd.date_range("1970-01-02", periods=4),
        "name": ("site", ["Oslo", "Å", "Bergen"]),
        "height": 2.0,
    },
)
PACKING = {"t": {"dtype": "i2", "scale_factor": 0.5, "_FillValue": -1}}


@pytest.mark.parametrize("engine", ["h5netcdf", "scipy"])
def test_files_join_along_time(read, tmp_path, engine):
    unlimited = ["time"] if engine == "h5netcdf" else []  # SciPy would write the scalar over a record
    for name, times in ("part9.nc", slice(1)), ("part10.nc", slice(1, None)):
        GRID.isel(time=times).to_netcdf(
            tmp_path / name, engine=engine, encoding=PACKING, unlimited_dims=unlimited
        )
    for source in tmp_path / "*.nc", tmp_path:
        found = read(source, ["t", "time", "height"], ["name"], every=5)
        assert_array_equal(found.numbers["t"], GRID.t.values.ravel())
        assert found.numbers["time"].tolist() == np.repeat([1, 2, 3, 4], 3).tolist()
        assert (found.numbers["height"].tolist(), found.levels["name"]) == (
            [2] * 12,
            ["Oslo", "Å", "Bergen"] * 4,
        )
        assert (found.table.sizes, found.table.attributes) == ({"time": 4, "site": 3}, {"t": {"units": "K"}})
        for name in GRID.coords:
            assert (found.table.grid_coordinates[name].values == GRID[name].values).all()


def test_real_files_read_as_xarray_reads_them(read):
    for name, variable in (
        ("ostia_monthly.nc", "surface_temperature"),
        ("A1B_north_america.nc", "air_temperature"),
    ):
        path = Path(iris_sample_data.path) / name
        expected = xr.load_dataset(path, engine="h5netcdf", decode_times=False)
        found = read(path, [variable, "time"], anchor=[variable])
        assert_array_equal(found.numbers[variable], expected[variable].values.ravel())
        clock = expected.time.attrs
        dates = cftime.num2date(expected.time.values, clock["units"], clock["calendar"])
        days = cftime.date2num(dates, "days since 1970-01-01", clock["calendar"])
        assert_array_equal(np.unique(found.numbers["time"]), days)
    assert found.table.traits["time"].calendar == "360_day"


def test_groups_and_cells_that_were_never_written(read, tmp_path):
    with h5netcdf.File(tmp_path / "t.nc", "w") as file:
        group = file.create_group("inner")
        group.dimensions = {"row": 2}
        group.create_variable("x", ["row"], data=np.array([1, 9.969209968386869e36], "f4"))
    assert_array_equal(read(tmp_path / "t.nc", ["x"], group="inner").numbers["x"], [1, np.nan])
    with pytest.raises(BlrError, match=r"read\.group"):
        read(tmp_path / "t.nc", ["x"])


def test_a_variable_shorter_than_its_unlimited_dimension_ends_in_gaps(read, tmp_path):
    with h5netcdf.File(tmp_path / "t.nc", "w") as file:
        file.dimensions = {"row": None, "x": 1}
        file.resize_dimension("row", 3)
        file.create_variable("x", ["row"], "f8", fillvalue=-1)[:] = [5, 6, 7]
        file.create_variable("y", ["row"], "f8")[:] = [1, 2, 3]
    with h5py.File(tmp_path / "t.nc", "a") as file:
        file["_nc4_non_coord_x"].resize([1])
    assert_array_equal(read(tmp_path / "t.nc", ["x"], every=2).numbers["x"], [5, np.nan, np.nan])


@pytest.mark.parametrize("engine", ["h5netcdf", "scipy"])
def test_a_rewritten_or_torn_file_is_noticed(read, tmp_path, engine):
    path = tmp_path / "t.nc"
    GRID.to_netcdf(path, engine=engine)
    reader = read(path, ["t"]).reader(0, 12)
    before = reader.fingerprint()
    (GRID + 1).to_netcdf(path, engine=engine)
    assert reader.fingerprint() != before
    with pytest.raises(BlrError, match="changed while"):
        list(reader.blocks())
    path.write_bytes(path.read_bytes()[:-40])
    with pytest.raises(BlrError, match=r"t\.nc as NetCDF"):
        read(path, ["t"])


def test_a_url_must_be_of_format_4(read, tmp_path):
    for engine in "h5netcdf", "scipy":
        fsspec.filesystem("memory").pipe(f"{tmp_path}/{engine}.nc", bytes(GRID.to_netcdf(engine=engine)))
    assert_array_equal(read(f"memory://{tmp_path}/h5netcdf.nc", ["t"]).numbers["t"], GRID.t.values.ravel())
    with pytest.raises(BlrError, match="only from a disk"):
        read(f"memory://{tmp_path}/scipy.nc", ["t"])


@pytest.mark.parametrize(
    "start", ["05:32:00 0:00", "05:32:00 +01:00", "05:32:00 -06:00", "5:32", "05:32:00.5 UTC", "05:32:00Z"]
)
@pytest.mark.parametrize("dtype", ["i4", "f8"])
def test_units_with_a_time_of_day_and_a_zone(read, tmp_path, start, dtype):
    units = f"seconds since 2019-01-01 {start}"
    counts = np.array([0, 60], dtype)
    xr.Dataset({"at": ("row", counts, {"units": units})}).to_netcdf(tmp_path / "t.nc")
    expected = np.array([each.isoformat() for each in cftime.num2date(counts, units)], "M8[us]")
    assert_array_equal(read(tmp_path / "t.nc", raw=["at"]).raw["at"], expected)


def test_fills_of_text_and_of_unsigned_integers_are_missing(read, tmp_path):
    with h5netcdf.File(tmp_path / "t.nc", "w") as file:
        file.dimensions = {"row": 2, "letter": 2}
        file.create_variable("name", ["row"], h5py.string_dtype())[:] = np.array(["Å", "NA"], object)
        file.create_variable("code", ["row", "letter"], data=np.array([["a", "b"], ["N", "A"]], "S1"))
        file["name"].attrs["_FillValue"] = file["code"].attrs["missing_value"] = "NA"
        file.create_variable("count", ["row"], data=np.array([5, 2**64 - 2], "u8"))
    found = read(tmp_path / "t.nc", ["count"], ["name", "code", "count"])
    assert found.levels == {"name": ["Å", None], "code": ["ab", None], "count": ["5", None]}
    assert_array_equal(found.numbers["count"], [5, np.nan])


def test_cdf5_and_absent_filters_are_named(read, tmp_path):
    (tmp_path / "5.nc").write_bytes(b"CDF\x05" + bytes(44))
    with pytest.raises(BlrError, match=r"CDF-5.*nccopy"):
        read(tmp_path / "5.nc")
    xr.Dataset({"x": ("row", [1.0, 2])}).to_netcdf(tmp_path / "z.nc", engine="h5netcdf")
    with h5py.File(tmp_path / "z.nc", "a") as file:
        packed = file.create_dataset(
            "z", (2,), "f8", chunks=(2,), compression=32015, allow_unknown_filter=True
        )
        packed.id.write_direct_chunk((0,), pa.compress(np.ones(2).tobytes(), "zstd", asbytes=True))
        packed.dims[0].attach_scale(file["row"])
    assert read(tmp_path / "z.nc", ["x"]).numbers["x"].tolist() == [1, 2]
    with pytest.raises(BlrError, match=r"'z'.*zstd.*hdf5plugin"):
        read(tmp_path / "z.nc", ["z"])
