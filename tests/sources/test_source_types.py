import datetime
import uuid
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xarray as xr

from blr_dask.sources.arrow import array_of_raw

NOON = datetime.datetime(2024, 7, 1, 12)
TYPED = pa.table(
    {
        "london": pa.array([NOON, None], pa.timestamp("ns", "Europe/London")),
        "naive": pa.array([NOON, None], pa.timestamp("ms")),
        "day": pa.array([NOON.date(), None]),
        "clock": pa.array([NOON.time(), None]),
        "wait": pa.array([5, None], pa.duration("ms")),
        "small": pa.array([7, None], pa.int16()),
        "wide": pa.array([2**62 + 1, None]),
        "unsigned": pa.array([2**64 - 1, None], pa.uint64()),
        "flag": pa.array([True, None]),
        "price": pa.array([Decimal("0.10"), None], pa.decimal128(9, 2)),
        "long": pa.array([Decimal("1234567890123456789.000000001"), None], pa.decimal128(38, 9)),
        "whole": pa.array([Decimal(10**30 + 1), None], pa.decimal128(38, 0)),
        "bytes": pa.array([b"\xff\x00a\x80", None]),
        "key": pa.array([uuid.UUID(int=5).bytes, None], pa.binary(16)).cast(pa.uuid()),
    }
)


def copied(found, name):
    return array_of_raw(found.raw[name], found.table.source_types[name])


@pytest.mark.parametrize("is_stored", [False, True])
def test_raw_values_go_back_to_their_type_exactly(read, tmp_path, is_stored):
    pq.write_table(TYPED, tmp_path / "t.parquet")
    found = read(tmp_path / "t.parquet" if is_stored else TYPED, raw=TYPED.column_names)
    for name in TYPED.column_names:
        assert copied(found, name).equals(TYPED[name].chunk(0)), name


@pytest.mark.parametrize("is_stored", [False, True])
def test_a_categorical_keeps_the_order_of_its_categories(read, tmp_path, is_stored):
    frame = pd.DataFrame({"size": pd.Categorical(["M", "S"], ["S", "M", "L"], ordered=True)})
    frame.to_parquet(tmp_path / "t.parquet")
    table = read(tmp_path / "t.parquet" if is_stored else frame, raw=["size"]).table
    assert table.source_types["size"].ordered
    assert table.categories("size") == ("S", "M", "L")


@pytest.mark.parametrize(
    ("one", "other", "both"),
    [
        (pa.timestamp("ms", "CET"), pa.timestamp("us", "CET"), pa.timestamp("us", "CET")),
        (pa.timestamp("ms", "CET"), pa.timestamp("ms", "Asia/Tokyo"), pa.timestamp("ms", "UTC")),
        (pa.int16(), pa.int64(), pa.int64()),
        (pa.int16(), pa.float64(), pa.float64()),
        (pa.decimal128(5, 2), pa.decimal128(20, 3), pa.decimal128(20, 3)),
    ],
)
def test_files_of_two_types_have_one_that_holds_both(read, tmp_path, one, other, both):
    for name, kind in ("a", one), ("b", other):
        pq.write_table(pa.table({"x": pa.array([1, None], kind)}), tmp_path / f"{name}.parquet")
    expected = [pa.array([1, None], kind).cast(both) for kind in (one, other)]
    assert copied(read(tmp_path, raw=["x"]), "x").equals(pa.concat_arrays(expected))


def test_a_column_without_values_keeps_its_type(read, tmp_path):
    empty = pa.array([None], pa.int64())
    pq.write_table(pa.table({"x": empty}), tmp_path / "t.parquet")
    assert copied(read(tmp_path / "t.parquet", raw=["x"]), "x").equals(empty)


@pytest.mark.parametrize(("attribute", "zone"), [("Europe/London", "Europe/London"), ("local time", None)])
def test_a_zarr_array_may_name_its_zone(read, tmp_path, attribute, zone):
    times = xr.Variable(["row"], np.array([NOON], "M8[s]"), {"timezone": attribute})
    xr.Dataset({"at": times}).to_zarr(tmp_path / "t.zarr", consolidated=False)
    assert read(tmp_path / "t.zarr", raw=["at"]).table.source_types["at"].tz == zone


@pytest.mark.parametrize("frequency", ["M", "Q", "Y", "W", "D", "h"])
def test_periods_are_the_dates_at_which_they_start(read, tmp_path, frequency):
    periods = pd.period_range("2020-01-01", periods=3, freq=frequency).insert(3, pd.NaT)
    frame = pd.DataFrame({"month": periods})
    frame.to_parquet(tmp_path / "t.parquet")
    expected = (periods.to_timestamp() - pd.Timestamp(0)) / pd.Timedelta(days=1)
    for source in frame, pa.table(frame), tmp_path / "t.parquet":
        found = read(source, ["month"])
        assert found.table.kinds["month"] == "date"
        np.testing.assert_allclose(found.numbers["month"], expected, rtol=1e-15)
