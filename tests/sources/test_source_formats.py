"""One table gives the same blocks from every format."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.dataset
import pytest
import xarray as xr
from numpy.testing import assert_array_equal

from blr_dask.errors import BlrError
from blr_dask.sources import Request, open_table
from blr_dask.storage.ingest.ingest import ingest

BIG = 2**60 + 1
FRAME = pd.DataFrame(
    {
        "x": [0, 1, 2, 3, 4],
        "y": [1.0, 3.5, np.nan, np.inf, -9.0],
        "code": ["007", "b", None, "é", "b"],
        "flag": [True, False, True, True, True],
        "day": pd.to_datetime(
            ["1970-01-02 00:00", "1969-12-31 12:00", None, "2020-01-01 06:00", "1970-01-01 00:00"]
        ),
        "id": BIG + np.arange(5),
    }
)


def dataset():
    return xr.Dataset({name: ("row", FRAME[name].to_numpy(copy=True)) for name in FRAME})


def as_zarr(path, **keys):
    data = dataset()
    chunks = {name: {"chunks": (2 + number % 2,)} for number, name in enumerate(data)}
    data.to_zarr(path, encoding=chunks, consolidated=False, write_empty_chunks=True, **keys)
    return path


def as_netcdf(folder):
    dataset().to_netcdf(folder / "t.nc", engine="h5netcdf")
    return folder / "t.nc"


def written(path, write, **keys):
    write(path, index=False, **keys)
    return path


def ingested(folder):
    ingest(written(folder / "t.csv", FRAME.to_csv), folder / "t.zarr", chunk_rows=2)
    return folder / "t.zarr"


SOURCES = {
    "pandas": lambda folder: FRAME,
    "nullable": lambda folder: FRAME.astype(
        {"x": "Int8", "y": "Float64", "code": "string", "flag": "boolean"}
    ),
    "arrow": lambda folder: pa.Table.from_pandas(FRAME).to_pandas(types_mapper=pd.ArrowDtype),
    "objects": lambda folder: FRAME.astype(object),
    "categories": lambda folder: FRAME.astype("category"),
    "dask frame": lambda folder: dd.from_pandas(FRAME, npartitions=3),
    "arrow table": lambda folder: pa.Table.from_pandas(FRAME),
    "arrow dataset": lambda folder: pa.dataset.dataset(SOURCES["parquet"](folder)),
    "polars": lambda folder: pl.from_pandas(FRAME),
    "lazy polars": lambda folder: pl.scan_parquet(SOURCES["parquet"](folder)),
    "netcdf": as_netcdf,
    "xarray": lambda folder: dataset(),
    "dask xarray": lambda folder: dataset().chunk(2),
    "lazy xarray": lambda folder: xr.open_zarr(as_zarr(folder / "t"), chunks=None, consolidated=False),
    "zarr 2": lambda folder: as_zarr(folder / "t", zarr_format=2),
    "zarr 3": lambda folder: as_zarr(folder / "t", zarr_format=3),
    "parquet": lambda folder: written(folder / "t.parquet", FRAME.to_parquet, row_group_size=2),
    "bare parquet": lambda folder: written(folder / "t", FRAME.to_parquet, use_dictionary=False),
    "csv": lambda folder: written(folder / "t[1].csv", FRAME.to_csv),
    "gzip": lambda folder: written(folder / "t.csv.gz", FRAME.to_csv),
    "zip": lambda folder: written(folder / "t.csv.zip", FRAME.to_csv),
    "ingested": ingested,
}


@pytest.fixture(params=SOURCES)
def source(request, tmp_path):
    return SOURCES[request.param](tmp_path)


@pytest.mark.parametrize("every", [None, 3])
def test_every_format_gives_the_same_values(source, read, every):
    found = read(source, ["x", " Y", "flag", "day"], list(FRAME), ["id", "code", "day"], every=every)
    assert_array_equal(found.numbers["x"], [0, 1, 2, 3, 4])
    assert_array_equal(found.numbers[" Y"], [1, 3.5, np.nan, np.inf, -9])
    assert_array_equal(found.numbers["flag"], [1, 0, 1, 1, 1])
    assert_array_equal(found.numbers["day"], [1, -0.5, np.nan, 18262.25, 0])
    assert found.levels == {
        "x": ["0", "1", "2", "3", "4"],
        "y": ["1", "3.5", None, "inf", "-9"],
        "code": ["007", "b", None, "é", "b"],
        "flag": ["True", "False", "True", "True", "True"],
        "day": ["1970-01-02", "1969-12-31T12:00", None, "2020-01-01T06:00", "1970-01-01"],
        "id": [str(BIG + row) for row in range(5)],
    }
    assert found.raw["id"].tolist() == [BIG + row for row in range(5)]
    assert found.raw["code"].tolist() == ["007", "b", "", "é", "b"]
    assert_array_equal(found.raw["day"], FRAME["day"].to_numpy())
    assert [found.table.kinds[name] for name in (" Y", "code", "flag", "day")] == [
        "number",
        "text",
        "boolean",
        "date",
    ]
    assert (found.table.sizes, found.table.row_coordinates, found.notes) == ({"row": 5}, (), ())
    assert found.table.files[0].name == ""
    assert found.table.files[0].read_bytes(found.request) > 0


def test_faults_are_named_in_every_format(source, read):
    with pytest.raises(BlrError, match=r"no column 'flg'.*Did you mean 'flag'"):
        open_table(source, Request(("flg",)))
    with pytest.raises(BlrError, match=r"'code' of .* row 1 .* 'b'"):
        read(source, ["code"], every=1)
    assert read(source).table.rows == 5


@pytest.mark.parametrize("unit", ["s", "ms", "us", "ns"])
def test_days_do_not_depend_on_the_stored_unit(read, tmp_path, unit):
    seconds = np.array([1_700_000_001, -5, 86_400])
    frame = pd.DataFrame({"at": seconds.astype("M8[s]"), "for": seconds.astype("m8[s]")})
    frame = frame.astype({"at": f"M8[{unit}]", "for": f"m8[{unit}]"})
    frame["zoned"] = frame["at"].dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo")
    frame.to_parquet(tmp_path / "t.parquet")
    ingest(tmp_path / "t.parquet", tmp_path / "ours")
    frame[["at", "for"]].assign(zoned=frame["at"]).to_xarray().to_zarr(
        tmp_path / "theirs", consolidated=False
    )
    for source in frame, tmp_path / "t.parquet", tmp_path / "ours", tmp_path / "theirs":
        found = read(source, list(frame))
        assert found.table.kinds["for"] == "duration"
        for days in found.numbers.values():
            assert_array_equal(days, seconds // 86_400 + seconds % 86_400 / 86_400)


def test_empty_tables_open(read, tmp_path):
    empty = FRAME[["x", "y"]].iloc[:0]
    empty.to_xarray().to_zarr(tmp_path / "t.zarr", consolidated=False)
    files = written(tmp_path / "t.csv", empty.to_csv), written(tmp_path / "t.parquet", empty.to_parquet)
    for source in empty, empty.to_xarray(), tmp_path / "t.zarr", *files:
        found = read(source, ["x"])
        assert found.table.rows == 0
        assert not len(found.table.files[0].cuts(found.request))
        assert not list(found.reader(0, 0).blocks())


@pytest.mark.parametrize(
    "values",
    [
        np.array([-128, 127, 0], np.int8),
        np.array([2**64 - 1, 2**64 - 2], np.uint64),
        np.array([3, 200], np.uint8),
        np.array([-(2**63), 2**63 - 1]),
        np.array([0.1, 2.5], np.float32),
        np.array([5, 70_000], ">i4"),
    ],
)
def test_numbers_are_labelled_as_they_print(read, values):
    assert read(xr.Dataset({"a": ("row", values)}), levels=["a"]).levels["a"] == list(map(str, values))
