"""A kept column comes back with the source's type and values, so that it joins."""

import datetime
import uuid
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xarray as xr

import blr_dask
from blr_dask.jobs import steps
from tests.oracles import table

# The clocks went back between the first two, which both read 01:30.
INSTANTS = pd.to_datetime(["2024-10-27 00:30", "2024-10-27 01:30", None], utc=True).tz_convert(
    "Europe/London"
)
SIZES = pd.Categorical(["large", None, "small"], ["small", "medium", "large"], ordered=True)
ROWS = pa.table(
    {
        "x": [1.0, 2.0, 3.0],
        "zoned": pa.array(INSTANTS.as_unit("ns")),
        "naive": pa.array(INSTANTS.tz_convert(None).as_unit("ms")),
        "day": [datetime.date(1, 1, 1), None, datetime.date(2024, 2, 29)],
        "clock": [datetime.time(23, 59, 1, 5), None, datetime.time(0)],
        "wait": pa.array([1, None, -3], pa.duration("ms")),
        "small": pa.array([1, None, -3], pa.int16()),
        "large": [2**62 + 1, None, -5],
        "unsigned": pa.array([2**64 - 1, None, 0], pa.uint64()),
        "flag": [True, None, False],
        "single": pa.array([0.1, None, 3], pa.float32()),
        "price": pa.array([Decimal("0.10"), None, Decimal("-19.99")], pa.decimal128(9, 2)),
        "long": pa.array([Decimal("12345678901234567890.123"), None, Decimal("0.001")], pa.decimal128(30, 3)),
        "size": pa.array(SIZES),
        "text": pa.array(["007", None, "é"], pa.large_string()),
        "bytes": [b"\xff\x00", None, b"a"],
        "uuid": pa.array([uuid.UUID(int=7).bytes, None, uuid.UUID(int=2**127).bytes], pa.uuid()),
    }
)
KEEP = ROWS.column_names[1:]


@pytest.fixture(scope="module")
def model():
    fitted = blr_dask.fit(table(), target="t", features=[{"kind": "linear", "columns": ["x"]}])
    fitted.version = "1"
    return fitted


@pytest.fixture
def source(tmp_path):
    (tmp_path / "days").mkdir()
    pq.write_table(ROWS, tmp_path / "days/2.parquet")
    return str(tmp_path / "days/*.parquet")


def test_parquet_has_the_types_of_the_source(job, source, model):
    output = steps.predict(
        job(source=source, predict={"output": "out.parquet", "keep": KEEP}), model
    ).location
    stored = pq.read_table(source.replace("*", "2"), columns=KEEP)
    assert pq.read_table(output, columns=KEEP).equals(stored)
    assert pl.read_parquet(output, columns=KEEP[:-1]).equals(pl.read_parquet(source, columns=KEEP[:-1]))
    frame = pd.read_parquet(output)
    assert frame.large.tolist() == [2**62 + 1, pd.NA, -5]
    assert [str(frame[name].dtype) for name in ("small", "flag")] == ["Int16", "boolean"]
    assert frame["size"].dtype == SIZES.dtype


def test_rows_that_are_copied_from_an_earlier_output_keep_their_values(job, tmp_path, source, model):
    job = job(source=source, predict={"output": "out.parquet", "keep": KEEP, "rows": "new"})
    steps.predict(job, model)
    other = ROWS.set_column(0, "x", [[4.0, 5.0, 6.0]])
    pq.write_table(other, tmp_path / "days/1.parquet")
    assert steps.predict(job, model).reused == 3
    assert pq.read_table(job.predict.output, columns=KEEP).to_pylist() == ROWS.select(KEEP).to_pylist() * 2


def test_zarr_has_the_values_and_names_the_zone(job, source, model):
    output = steps.predict(job(source=source, predict={"output": "out.zarr", "keep": KEEP}), model).location
    stored = xr.open_zarr(output, drop_variables="day")
    instants = pd.DatetimeIndex(stored.zoned).tz_localize("UTC").tz_convert(stored.zoned.attrs["timezone"])
    pd.testing.assert_index_equal(instants, INSTANTS.as_unit("ns"))
    assert stored.large.values.tolist() == [str(2**62 + 1), "", "-5"]
    assert stored.long.values.tolist() == ["12345678901234567890.123", "", "0.001"]
    np.testing.assert_array_equal(stored.small, [1, np.nan, -3])


@pytest.mark.parametrize("by", ["zoned", "day", "price", "flag"])
def test_the_groups_of_totals_have_the_type_of_their_column(job, source, model, by):
    output = steps.totals(job(source=source, totals={"output": "out.parquet", "by": [by]}), model).location
    groups = pq.read_table(output)[by]
    assert groups.type == ROWS[by].type
    assert set(groups.to_pylist()) == set(ROWS[by].to_pylist())


def test_totals_by_the_dates_of_another_calendar_are_labelled_with_text(job, tmp_path, model):
    times = xr.date_range("2000-02-29", periods=2, calendar="360_day")
    grid = xr.Dataset({"x": (("time", "lat"), np.ones((2, 2)))}, {"time": times, "lat": [1.5, 2.5]})
    grid.to_zarr(tmp_path / "rows.zarr", consolidated=False)
    frame = pd.read_parquet(
        steps.totals(job(totals={"output": "out.parquet", "by": ["time", "lat"]}), model).location
    )
    assert frame.time.str[:10].tolist() == ["2000-02-29"] * 2 + ["2000-02-30"] * 2
    assert frame.lat.tolist() == [1.5, 2.5] * 2


def test_predict_gives_objects_where_numpy_has_no_type(source, model):
    found = model.predict(source, keep=KEEP)
    assert found.zoned.chunks
    for name in ("large", "unsigned", "price", "long"):
        assert found[name].values.tolist() == ROWS[name].to_pylist()
    frame = found.to_dataframe()
    assert str(frame.zoned.dtype.tz) == "Europe/London"
    assert len(frame.merge(ROWS.select(["zoned"]).to_pandas(), on="zoned")) == 3


def test_predictions_align_with_a_frame_whose_index_has_a_zone(model):
    frame = pd.DataFrame({"x": [1.0, 2.0]}, INSTANTS[:2].rename("at"))
    found = model.predict(frame).to_dataframe()
    assert frame.assign(mean=found.t_mean)["mean"].notna().all()
