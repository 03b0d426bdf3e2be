"""The CF conventions, from Zarr, from NetCDF and from the datasets that xarray makes of them."""

import cftime
import h5netcdf
import numpy as np
import pytest
import xarray as xr
import zarr
from numpy.testing import assert_allclose, assert_array_equal

from blr_dask.errors import BlrError
from blr_dask.sources import days_of

NAN = np.nan
PACKED = {"scale_factor": 0.5, "add_offset": 100.0}


def as_zarr(path, name, values, attributes):
    plain = {key: np.asarray(value).tolist() for key, value in attributes.items()}
    zarr.open_group(path, mode="a").create_array(
        name, data=values, attributes=plain, dimension_names=["time"]
    )
    return path


def as_netcdf(path, name, values, attributes):
    attributes = dict(attributes)
    with h5netcdf.File(path, "w") as file:
        file.dimensions = {"time": len(values)}
        variable = file.create_variable(
            name, ["time"], data=values, fillvalue=attributes.pop("_FillValue", None)
        )
        variable.attrs.update(attributes)
    return path


@pytest.mark.filterwarnings("ignore::xarray.SerializationWarning")
@pytest.mark.parametrize(
    ("dtype", "stored", "attributes", "expected"),
    [
        ("f4", [-9999, 0, 50, 51], {"valid_range": [0, 50]}, [NAN, 0, 50, NAN]),
        ("f4", [-9999, 0.1, 0.2], {"valid_min": -5, "valid_max": 0.1}, [NAN, 0.1, NAN]),
        ("i2", [-9999, 7], {"valid_min": 0}, [NAN, 7]),
        ("i2", [-1, 0, 10, 11], {**PACKED, "valid_range": [0, 10]}, [NAN, 100, 105, NAN]),
        ("i2", [-1, 0, 10, 11], {**PACKED, "valid_range": [100.0, 105.0]}, [NAN, 100, 105, NAN]),
        ("i2", [-1, 0, 11], {"scale_factor": -0.5, "valid_max": 10}, [0.5, 0, NAN]),
        ("i2", [1, 2, 3, 4], {"_FillValue": 1, "missing_value": [2, 3], **PACKED}, [NAN, NAN, NAN, 102]),
        ("f4", [1e20, 2], {"missing_value": 1e20}, [NAN, 2]),
        ("i1", [-1, -2, -7, 5], {"_Unsigned": "true", "_FillValue": -1, "valid_max": -3}, [NAN, NAN, 249, 5]),
    ],
)
def test_missing_values(read, tmp_path, dtype, stored, attributes, expected):
    arguments = "x", np.array(stored, dtype), attributes
    store, file = as_zarr(tmp_path / "t.zarr", *arguments), as_netcdf(tmp_path / "t.nc", *arguments)
    for source in store, file, xr.load_dataset(file, engine="h5netcdf"):
        assert_allclose(read(source, ["x"]).numbers["x"], expected, rtol=1e-7)


@pytest.mark.parametrize(
    ("stored", "marker"),
    [
        (np.float32(1e20), 1e20),
        (np.float32(-999.9), -999.9),
        (-999.9, np.float32(-999.9)),
        (-9999.0, "-9999"),
    ],
)
def test_a_marker_written_in_another_type(read, tmp_path, stored, marker):
    values = np.array([stored, 2], np.asarray(stored).dtype)
    as_zarr(tmp_path, "x", values, {"missing_value": marker, **PACKED})
    assert_array_equal(read(tmp_path, ["x"]).numbers["x"], [NAN, 101])


@pytest.mark.parametrize("units", ["days since diagnosis", "months since 1960-01-01", "days since 1st visit"])
def test_a_count_since_something_else_is_a_number(read, tmp_path, units):
    found = read(as_zarr(tmp_path, "x", np.array([3, 4]), {"units": units}), ["x"])
    assert (found.numbers["x"].tolist(), found.table.kinds["x"]) == ([3, 4], "number")
    assert found.table.traits["x"].units == units


@pytest.mark.filterwarnings("ignore:Ambiguous reference date")
@pytest.mark.parametrize(
    ("units", "calendar", "counts"),
    [
        ("days since 1850-01-01", "360_day", [0, 59.5, 70_000]),
        ("months since 2000-01-01", "360_day", [0, 1, 14]),
        ("hours since 0001-03-01 06:00:00", "365_day", [0, 17_000_000]),
        ("days since 1999-2-29", "all_leap", [0, 400]),
        ("days since 1901-03-01", "julian", [0, 4000]),
        ("hours since 1-1-1 00:00:0.0", "standard", [17_067_072.0, 17_067_078.5]),
        ("days since 0001-01-01", "proleptic_gregorian", [730_000, 800_000]),
        ("hrs since 2000-01-01 00:00 -06:00", "gregorian", [0, 30]),
    ],
)
def test_calendars_agree_with_cftime_and_coordinates_stay_as_stored(read, tmp_path, units, calendar, counts):
    attributes = {"units": units, "calendar": calendar}
    dates = cftime.num2date(counts, units, calendar)
    days = cftime.date2num(dates, "days since 1970-01-01", calendar)
    held = xr.Dataset(coords={"time": xr.Variable("time", dates, encoding=attributes)})
    store = as_zarr(tmp_path, "time", np.array(counts), attributes)
    for source in [store] if units.startswith(("months", "hrs")) else [store, held]:
        found = read(source, ["time"])
        assert_allclose(found.numbers["time"], days, rtol=0, atol=1e-9)
        assert found.table.kinds["time"] == "date"
        coordinate = found.table.grid_coordinates["time"]
        assert coordinate.values.tolist() == counts
        assert (
            cftime.num2date(counts, coordinate.attrs["units"], coordinate.attrs["calendar"]) == dates
        ).all()
    assert_allclose([days_of(date.isoformat(), calendar) for date in dates], days, rtol=0, atol=1e-9)


def test_a_day_that_the_calendar_lacks_is_refused():
    for text, calendar in ("2000-01-31", "360_day"), ("2000-02-29", "noleap"), ("soon", "noleap"):
        with pytest.raises(BlrError, match=f"not a date of the {calendar} calendar"):
            days_of(text, calendar)


def test_stores_that_count_from_their_own_year_share_one_clock(read, tmp_path):
    for year in 2000, 2001:
        units = {"units": f"days since {year}-01-01", "calendar": "noleap"}
        as_zarr(tmp_path / f"{year}.zarr", "time", np.array([0, 1]), units)
    time = read(tmp_path, ["time"]).table.grid_coordinates["time"]
    assert (time.values.tolist(), time.attrs["units"]) == ([0, 1, 365, 366], "days since 2000-01-01")
    as_zarr(tmp_path / "2002.zarr", "time", np.array([0, 1]), units | {"calendar": "360_day"})
    with pytest.raises(BlrError, match="of the 360_day calendar"):
        read(tmp_path, ["time"])


def test_a_float_marker_beside_packed_integers_counts_packed_and_unpacked(read, tmp_path):
    attributes = {"missing_value": np.float32(-999), "scale_factor": np.float32(0.1)}
    arguments = "x", np.array([-9990, -999, 20], "i2"), attributes
    for source in as_zarr(tmp_path / "t.zarr", *arguments), as_netcdf(tmp_path / "t.nc", *arguments):
        assert_allclose(read(source, ["x"]).numbers["x"], [NAN, NAN, 2], rtol=1e-6)


def test_dates_stored_as_floats_pass_2262(read, tmp_path):
    units, days = {"units": "days since 1970-01-01"}, [[0.5, 1.5], [100_000.5, 120_000.5]]
    for number, time in enumerate(days):
        grid = xr.Dataset({"t": (("time", "lat"), np.eye(2))}, {"time": ("time", time, units)})
        grid.to_netcdf(tmp_path / f"{number}.nc", engine="h5netcdf")
    found = read(tmp_path, ["time"], anchor=["t"])
    time = found.table.grid_coordinates["time"]
    assert found.numbers["time"][::2].tolist() == time.values.tolist() == [*days[0], *days[1]]
    assert (time.attrs, found.table.kinds["time"]) == (units, "date")
