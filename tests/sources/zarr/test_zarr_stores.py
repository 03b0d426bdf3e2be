import pickle
import tracemalloc

import numcodecs
import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr
from numpy.testing import assert_array_equal
from zarr import codecs

from blr_dask.errors import BlrError
from blr_dask.sources import Request, open_table


def store(path, zarr_format=3, keys=None, **columns):
    group = zarr.open_group(path, mode="a", zarr_format=zarr_format)
    for name, values in columns.items():
        group.create_array(name, data=np.asarray(values), **(keys or {}))
    return path


@pytest.mark.parametrize(
    ("zarr_format", "keys"),
    [
        (3, {}),
        (3, {"compressors": None}),
        (3, {"compressors": [codecs.BloscCodec(), codecs.GzipCodec()]}),
        (3, {"compressors": [codecs.ZstdCodec(), codecs.Crc32cCodec()]}),
        (3, {"serializer": codecs.BytesCodec(endian="big")}),
        (3, {"filters": [codecs.TransposeCodec(order=(1, 0))]}),
        (3, {"shards": (8, 4)}),
        (3, {"chunk_key_encoding": {"name": "v2", "separator": "."}}),
        (2, {}),
        (2, {"order": "F", "compressors": None}),
        (2, {"order": "F", "filters": [numcodecs.Delta("<i4")], "compressors": numcodecs.Zlib()}),
        (2, {"chunk_key_encoding": {"name": "v2", "separator": "/"}}),
    ],
)
def test_codecs_and_layouts_read_as_written(read, tmp_path, zarr_format, keys):
    values = np.random.default_rng(0).integers(1, 10**6, (33, 3), np.int32)
    store(tmp_path, zarr_format, {"chunks": (4, 2), **keys}, X=values)
    found = read(store(tmp_path, zarr_format, t=np.ones(33)), ["X"], anchor=["t"], every=7)
    assert_array_equal(np.column_stack(list(found.numbers.values())), values)
    assert not found.notes


@pytest.mark.filterwarnings("ignore:The data type")
@pytest.mark.parametrize("zarr_format", [2, 3])
@pytest.mark.parametrize("dtype", ["U3", "S3", "T"])
def test_strings_and_native_dates(read, tmp_path, zarr_format, dtype):
    dates = np.array(["1970-01-03", "NaT", "1970-01-02"], "M8[D]")
    store(tmp_path, zarr_format, {"chunks": (2,)}, a=np.array(["007", "", "NA"], dtype), d=dates)
    found = read(tmp_path, ["d"], ["a"])
    assert found.levels["a"] == ["007", None, "NA"]
    assert_array_equal(found.numbers["d"], [2, np.nan, 1])


def test_zero_is_data_in_format_2_and_other_fills_are_missing(read, tmp_path):
    named = {"attributes": {"_ARRAY_DIMENSIONS": ["obs"]}}
    store(tmp_path, 2, named, x=[0.0, 1, 2, 3])
    store(tmp_path, 2, {"fill_value": -1}, y=np.array([1, -1, 0, 7], np.int32))
    found = read(tmp_path, ["x", "y"], ["y"], ["y"])
    assert_array_equal(found.numbers["x"], [0, 1, 2, 3])
    assert_array_equal(found.numbers["y"], [1, np.nan, 0, 7])
    assert_array_equal(found.raw["y"], [1, np.nan, 0, 7])
    assert (found.levels["y"], found.table.sizes) == (["1", None, "0", "7"], {"obs": 4})
    store(tmp_path, 2, {"fill_value": "0"}, code=np.array(["0", "a", "a", "a"], "T"))
    assert read(tmp_path, levels=["code"]).levels["code"][0] == "0"
    assert_array_equal(read(tmp_path, ["x"], zero_is_missing=True).numbers["x"], [np.nan, 1, 2, 3])


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_cf_packing_is_undone(read, tmp_path, zarr_format):
    values = [10.5, np.nan, 12.25]
    days = np.array(["2000-01-01T12", "NaT", "2000-01-03"], "M8[ns]")
    data = xr.Dataset({"packed": ("row", values), "marked": ("row", values), "day": ("row", days)})
    data["minutes"] = "row", [1, 2, 3], {"units": "minutes"}
    encoding = {
        "packed": {"dtype": "i2", "scale_factor": 0.25, "add_offset": 9.0, "_FillValue": -99},
        "marked": {"dtype": "f4", "_FillValue": 1e20},
        "day": {"dtype": "i4", "units": "hours since 1999-12-31", "_FillValue": -1},
    }
    data.to_zarr(tmp_path, encoding=encoding, zarr_format=zarr_format, consolidated=False)
    found = read(tmp_path, list(data), raw=["packed"])
    for column in found.numbers["packed"], found.numbers["marked"], found.raw["packed"]:
        assert_array_equal(column, values)
    assert_array_equal(found.numbers["day"], [10957.5, np.nan, 10959])
    assert_array_equal(found.numbers["minutes"], [1, 2, 3])


@pytest.mark.parametrize("keys", [{"chunks": (2,)}, {"chunks": (1,), "shards": (2,)}])
def test_a_lost_chunk_is_never_silent(read, tmp_path, keys):
    store(tmp_path, keys=keys, y=[1, 3, 5, 7])
    (tmp_path / "y/c/1").unlink()
    found = read(tmp_path, ["y"])
    assert found.numbers["y"].tolist() == [1, 3, 0, 0]
    assert "/y has no chunk c/1" in found.notes[0]
    with pytest.raises(BlrError, match="/y has no chunk c/1"):
        read(tmp_path, ["y"], absent_chunks="error")
    (tmp_path / "y/c/1").write_bytes(b"torn")
    with pytest.raises(BlrError, match=r"Cannot read .*/y"):
        read(tmp_path, ["y"])


@pytest.mark.filterwarnings("ignore:Consolidated metadata")
@pytest.mark.parametrize("zarr_format", [2, 3])
def test_appends_are_seen_and_change_only_their_own_fingerprints(read, tmp_path, zarr_format):
    store(tmp_path, zarr_format, {"chunks": (2,)}, x=[1.0, 2, 3], other=[1, 1, 1])
    zarr.consolidate_metadata(tmp_path)

    def fingerprints():
        found = read(tmp_path, ["x"])
        return found, [found.reader(*rows).fingerprint() for rows in ((0, 2), (2, 3))]

    before, (whole, partial) = fingerprints()
    assert before.table.files[0].cuts(before.request).tolist() == [2]
    x = zarr.open_array(tmp_path / "x")
    x.append(np.array([4.0]))
    after, later = fingerprints()
    assert after.numbers["x"].tolist() == [1, 2, 3, 4]
    assert after.table.files[0].cuts(after.request).tolist() == [2, 4]
    assert later[0] == whole and later[1] != partial
    with pytest.raises(BlrError, match="does not fit the rows"):
        read(tmp_path, ["x", "other"])
    x.attrs["scale_factor"] = 2.0
    rescaled = fingerprints()[1][0]
    x[0] = 9
    assert len({whole, rescaled, fingerprints()[1][0]}) == 3


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_subgroups(read, tmp_path, zarr_format):
    data = xr.Dataset({"x": ("row", [1.0, 2])}, {"flight": ("row", [8, 9])})
    data.to_zarr(tmp_path, group="a/b", zarr_format=zarr_format, consolidated=False)
    for found in read(tmp_path, ["x"], group="a/b"), read(tmp_path / "a/b", ["x"]):
        assert (found.numbers["x"].tolist(), found.table.row_coordinates) == ([1, 2], ("flight",))
    with pytest.raises(BlrError, match=r"only groups: a.*read\.group"):
        read(tmp_path, ["x"])
    for source, group in (tmp_path, "c"), (tmp_path / "a/b/x", None):
        with pytest.raises(BlrError, match="as a Zarr group"):
            read(source, ["x"], group=group)


def test_tiny_chunks_come_in_one_block_from_a_small_reader(tmp_path):
    zarr.open_group(tmp_path).create_array("x", shape=(10**6,), chunks=(10,), dtype="f8")
    request = Request(("x",))
    [file] = open_table(tmp_path, request).files
    assert len(file.cuts(request)) == 100_000
    assert len(pickle.dumps(file.reader(request, 0, 10**6))) < 2500
    assert [block.rows for block in file.reader(request, 0, 5000).blocks()] == [5000]


@pytest.mark.parametrize("chunk", [400_000, 2_000_000])
def test_read_bytes_bounds_the_memory_of_a_reader(tmp_path, chunk):
    values = np.random.default_rng(0).normal(size=2_000_000)
    store(tmp_path, keys={"chunks": (chunk,)}, x=values, y=values.astype("f4"))
    request = Request(("x", "y"))
    [file] = open_table(tmp_path, request).files
    tracemalloc.start()
    rows = [block.rows for block in file.reader(request, 0, file.rows).blocks()]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert sum(rows) == 2_000_000 and max(rows) <= 2**19
    assert peak <= file.read_bytes(request) <= 3 * peak


def test_a_chunk_absent_inside_a_shard_is_never_silent(read, tmp_path):
    group = zarr.open_group(tmp_path, mode="w")
    first = codecs.ShardingCodec(chunk_shape=(2,), index_location="start")
    layouts = {
        "y": {"chunks": (2,), "shards": (4,)},
        "z": {"chunks": (4,), "serializer": first, "compressors": None},
    }
    for name, keys in layouts.items():
        group.create_array(name, shape=(8,), dtype="f8", **keys)[:6] = 1
        found = read(tmp_path, [name])
        assert found.numbers[name].tolist() == [1] * 6 + [0] * 2
        assert f"/{name} has no chunk [1] in the shard c/1" in found.notes[0]
        assert not next(found.reader(0, 6).blocks()).notes
        with pytest.raises(BlrError, match="in the shard c/1"):
            read(tmp_path, [name], absent_chunks="error")


@pytest.mark.parametrize("shards", [None, (4,)])
def test_a_damaged_file_is_named(read, tmp_path, shards):
    store(
        tmp_path,
        keys={"chunks": (2,), "shards": shards, "compressors": codecs.Crc32cCodec()},
        y=np.arange(1.0, 9),
    )
    chunk = tmp_path / "y/c/1"
    chunk.write_bytes(b"\1" + chunk.read_bytes()[1:])
    with pytest.raises(BlrError, match=r"/y/c/1 as a Zarr chunk: .*(checksum|crc32c)"):
        read(tmp_path, ["y"])
    (tmp_path / "y/zarr.json").write_text("{")
    with pytest.raises(BlrError, match=r"/y/zarr\.json as JSON"):
        read(tmp_path, ["y"])


def test_a_store_written_again_during_a_pass_is_noticed_and_an_append_is_harmless(read, tmp_path):
    found = read(store(tmp_path, keys={"chunks": (2,)}, y=[1, 3, 5]), ["y"])
    zarr.open_array(tmp_path / "y").append(np.array([7]))
    assert [block.numbers["y"].tolist() for block in found.reader(2, 3).blocks()] == [[5]]
    store(tmp_path, keys={"chunks": (2,), "overwrite": True}, y=[2, 4, 6, 8])
    with pytest.raises(BlrError, match="/y changed while"):
        list(found.reader(2, 3).blocks())


def test_big_endian_levels(read, tmp_path):
    values = np.array([5, 70_000, 5], ">i4")
    for source in store(tmp_path, 2, a=values), pd.DataFrame({"a": values}):
        assert read(source, levels=["a"]).levels["a"] == ["5", "70000", "5"]
