import json
import re

import filelock
import fsspec
import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr
from numpy.testing import assert_array_equal

from blr_dask.errors import BlrError, BlrWarning
from blr_dask.sources.zarr.manifest import verify_metadata
from blr_dask.storage import files
from blr_dask.storage.claims import Claims
from blr_dask.storage.ingest.ingest import ingest

FRAME = pd.DataFrame(
    {
        "n": [0, 0, 0, 4, 5],
        "x": [0.5, np.nan, 2, 3, 4],
        "code": ["007", "b", "c", "d", "e"],
        "at": np.array(["2020-01-01", "NaT", "2020-01-03", "2020-01-04", "2020-01-05"], "M8[ms]"),
        "flag": [False, False, False, True, False],
    }
)


@pytest.fixture
def parquet(tmp_path):
    def write(frame=FRAME):
        frame.to_parquet(tmp_path / "t.parquet", row_group_size=2)
        return tmp_path / "t.parquet"

    return write


@pytest.fixture
def store(tmp_path, parquet):
    ingest(parquet(), tmp_path / "store", chunk_rows=3)
    return tmp_path / "store"


def assert_holds(store, frame):
    for consolidated in (True, False):
        opened = xr.open_zarr(store, consolidated=consolidated, chunks=None)
        assert set(opened) == set(frame)
        for name in frame:
            assert_array_equal(opened[name].values, frame[name].to_numpy())


def test_xarray_opens_the_store_and_appends_extend_it(store, parquet, read):
    assert_holds(store, FRAME)
    first = read(store, ["x"]).reader(0, 3).fingerprint()
    seen = []
    later = FRAME.astype({"at": "M8[ns]", "n": float}).rename(columns={"x": "X"}).iloc[:, ::-1]
    assert ingest(parquet(later), store, append=True, progress=seen.append) == 5
    assert seen[-1] == 5
    assert_holds(store, pd.concat([FRAME, FRAME]))
    found = read(store, ["n", "x", "flag"], absent_chunks="error")
    assert found.table.files[0].cuts(found.request).tolist() == [3, 6, 9]
    assert read(store, ["x"]).reader(0, 3).fingerprint() == first


@pytest.mark.parametrize(
    ("frame", "message"),
    [
        (FRAME.drop(columns="x"), "lack x"),
        (FRAME.assign(more=1), "no column 'more'"),
        (FRAME.assign(x="text"), "text values"),
        (FRAME.assign(at=1), "number values"),
        (FRAME.assign(n=[1, 2, 3, 4, 0.5]), "value 0.5"),
        (FRAME.assign(n=[1, 2, 3, 4, None]), "value nan"),
        (FRAME.assign(x=2**60 + 1), str(2**60 + 1)),
        (FRAME.assign(at=FRAME["at"] + pd.Timedelta(1, "ns")), r"datetime64\[ms\]"),
        (FRAME.iloc[:0], "no rows"),
    ],
)
def test_an_append_that_does_not_fit_leaves_the_store_intact(store, parquet, frame, message):
    with pytest.raises(BlrError, match=message):
        ingest(parquet(frame), store, append=True)
    assert_holds(store, FRAME)


def fill_the_disk_at(patch, ending):
    write = files.write

    def failing(location, data):
        if location.endswith(ending):
            raise OSError(28, "No space left on device")
        write(location, data)

    patch.setattr(files, "write", failing)


@pytest.mark.parametrize("file", ["x/c/2", "store/zarr.json"])
def test_an_append_that_fails_can_be_repeated(store, parquet, monkeypatch, file):
    with monkeypatch.context() as patch, pytest.raises(BlrError, match="No space"):
        fill_the_disk_at(patch, file)
        ingest(parquet(), store, append=True)
    assert_holds(store, FRAME)
    ingest(parquet(), store, append=True)
    assert_holds(store, pd.concat([FRAME, FRAME]))


def test_the_rows_of_an_append_count_once_its_manifest_is_written(store, parquet, read, monkeypatch):
    for copies in (2, 3):
        with monkeypatch.context() as patch, pytest.warns(BlrWarning, match="new rows are in.*No space"):
            fill_the_disk_at(patch, "code/zarr.json")
            ingest(parquet(), store, append=True)
        assert read(store, ["n"], levels=["code"]).levels["code"] == FRAME.code.tolist() * copies
        assert xr.open_zarr(store).code.values.tolist() == FRAME.code.tolist() * copies
    ingest(parquet(), store, append=True)
    assert_holds(store, pd.concat([FRAME] * 4))


def test_a_reader_from_before_an_append_gets_the_rows_that_it_opened(store, parquet):
    opened = xr.open_zarr(store, chunks=None)
    ingest(parquet(FRAME[::-1].reset_index(drop=True)), store, append=True)
    for name in FRAME:
        assert_array_equal(opened[name].values, FRAME[name].to_numpy())


def test_instants_keep_their_zone(tmp_path, parquet, read):
    instants = pd.date_range("2024-06-01", periods=2, tz="Europe/London")
    ingest(parquet(pd.DataFrame({"at": instants})), tmp_path / "store")
    assert read(tmp_path / "store").table.source_types["at"].tz == "Europe/London"
    assert_array_equal(xr.open_zarr(tmp_path / "store")["at"], instants.tz_convert(None))


def test_nothing_is_overwritten_or_left_half_written(store, parquet, tmp_path):
    for destination in store, tmp_path, parquet():
        with pytest.raises(BlrError, match="exists already"):
            ingest(parquet(), destination)
    FRAME[["x"]].to_xarray().to_zarr(tmp_path / "theirs", consolidated=False)
    with pytest.raises(BlrError, match="not made by"):
        ingest(parquet(FRAME[["x"]]), tmp_path / "theirs", append=True)
    with filelock.FileLock(tmp_path / ".store.lock"), pytest.raises(BlrError, match="Another ingest"):
        ingest(parquet(), store, append=True)
    with pytest.raises(BlrError, match="cannot hold an array named 'km/h'"):
        ingest(parquet(FRAME.rename(columns={"x": "km/h"})), tmp_path / "new")

    def interrupt(rows):
        raise KeyboardInterrupt

    before = set(tmp_path.iterdir())
    with pytest.raises(KeyboardInterrupt):
        ingest(parquet(), tmp_path / "new", chunk_rows=1, progress=interrupt)
    assert set(tmp_path.iterdir()) == before


def test_doubts_about_a_csv_file_are_not_stored_silently(tmp_path):
    (tmp_path / "a.csv").write_text("x,region\n1,NA\n2,EU\n")
    with pytest.warns(BlrWarning, match=r"read\.missing_values"):
        ingest(tmp_path / "a.csv", tmp_path / "a")
    (tmp_path / "b.csv").write_text("x,day\n1,01/02/2024\n")
    with pytest.raises(BlrError, match=r"read\.date_format"):
        ingest(tmp_path / "b.csv", tmp_path / "b")
    with pytest.raises(BlrError, match=r"'region' of .* is absent from other files"):
        ingest(tmp_path / "*.csv", tmp_path / "b")


def test_codes_are_appended_as_they_are_written(tmp_path, read):
    for day, text in enumerate(["code\n250.10\nV45\n", "code\n250.10\n250.1\n"]):
        (tmp_path / f"{day}.csv").write_text(text)
        ingest(tmp_path / f"{day}.csv", tmp_path / "store", append=True)
    assert read(tmp_path / "store", levels=["code"]).levels["code"] == ["250.10", "V45", "250.10", "250.1"]


def test_units_and_plain_dates_are_kept(tmp_path, read):
    def heat(units):
        return xr.Dataset({"heat": ("row", [1.0], {"units": units})})

    ingest(heat("K"), tmp_path / "heat")
    with pytest.raises(BlrError, match="in K in the store, but a number in degC"):
        ingest(heat("degC"), tmp_path / "heat", append=True)
    for cell, whole_days in ("2024-01-31", True), ("2024-02-01 12:00", False):
        (tmp_path / "t.csv").write_text(f"day\n{cell}\n")
        ingest(tmp_path / "t.csv", tmp_path / "days", append=True)
        assert read(tmp_path / "days").table.traits["day"].whole_days == whole_days


def flip(path, position):
    data = bytearray(path.read_bytes())
    data[position] ^= 1
    path.write_bytes(data)


@pytest.mark.parametrize("file", ["zarr.json", "at/zarr.json"])
def test_every_byte_of_the_metadata_is_covered(store, file):
    for position in range((store / file).stat().st_size):
        flip(store / file, position)
        with pytest.raises(BlrError, match=re.escape(f"{store / file} fails its checksum")):
            verify_metadata(str(store))
        flip(store / file, position)


@pytest.mark.parametrize(
    ("file", "is_lost"), [("x/c/1", False), ("x/zarr.json", False), ("n/zarr.json", True)]
)
def test_damage_is_named_by_readers_and_appends(store, parquet, read, file, is_lost):
    if is_lost:
        (store / file).unlink()
    else:
        flip(store / file, 20)
    with pytest.raises(BlrError, match=file):
        read(store, ["x"])
    with pytest.raises(BlrError, match=file):
        ingest(parquet(), store, append=True)


def test_an_append_does_not_paper_over_a_lost_chunk(store, parquet):
    (store / "n/c/1").unlink()
    with pytest.raises(BlrError, match="n/c/1 is missing"):
        ingest(parquet(), store, append=True)


def test_a_copy_made_by_xarray_is_not_taken_for_damage(store, tmp_path, read):
    xr.open_zarr(store, consolidated=False)[["x"]].isel(row=[0, 2]).to_zarr(
        tmp_path / "copy", consolidated=False
    )
    assert read(tmp_path / "copy", ["x"]).numbers["x"].tolist() == [0.5, 2]


def test_a_store_without_checksums_opens_and_takes_appends(tmp_path, parquet, read):
    group = zarr.create_group(tmp_path / "store", attributes={"blr_whole_rows": 2})
    group.create_array("n", data=np.array([7, 8]), chunks=(3,), dimension_names=["row"])
    (tmp_path / "store/zarr.json").write_text(json.dumps(group.metadata.to_dict()))
    assert read(tmp_path / "store", ["n"]).numbers["n"].tolist() == [7, 8]
    ingest(parquet(FRAME[["n"]]), tmp_path / "store", append=True)
    assert read(tmp_path / "store", ["n"]).numbers["n"].tolist() == [7, 8, *FRAME.n]


ODD_NAMES = ["a b ", "x*", "x[0]", "sure?", "#", "%20", "c", "row", ".hidden", "__x", "a:b", "é", "A", "a"]


def test_any_name_is_stored_or_refused(tmp_path, read):
    names = [*ODD_NAMES, "a::b", "a\nb"]
    ingest(pd.DataFrame([range(len(names))], columns=names), tmp_path / "store")
    assert [*np.concatenate([*read(tmp_path / "store", names).numbers.values()])] == [*range(len(names))]
    for name in "a\\b", "..", "", "zarr.json", ".zgroup", "a\0b", "é" * 200:
        with pytest.raises(BlrError, match="cannot hold an array named"):
            ingest(pd.DataFrame({name: [1]}), tmp_path / "new")


@pytest.mark.parametrize("folder", ["/store", ""])
def test_ingests_to_s3_take_the_lock(bucket, read, folder):
    def another(rows):
        with pytest.raises(BlrError, match="Another ingest"):
            ingest(FRAME[["n"]], bucket + folder, append=True)

    for _ in range(2):
        ingest(FRAME[["n"]], bucket + folder, append=True, progress=another)
    assert read(bucket + folder, ["n"]).numbers["n"].tolist() == [*FRAME.n] * 2


@pytest.mark.parametrize("killed", [False, True])
def test_a_failed_ingest_to_s3_removes_only_its_own(bucket, read, monkeypatch, killed):
    s3, frame = fsspec.filesystem("s3", use_listings_cache=False), pd.DataFrame({"x*": [1], "sure?": [2]})
    theirs = [f"{bucket}/store/x*/notes.txt", f"{bucket}/store/xy/c/0"]

    def interrupt(rows):
        for url in theirs:
            s3.pipe_file(url, b"mine")
        if killed:
            patch.setattr(Claims, "settle", lambda *_, **__: None)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        ingest(frame, f"{bucket}/store", progress=interrupt)
    with pytest.raises(BlrError, match="exists already"):
        ingest(frame, f"{bucket}/store")
    assert [f"s3://{key}" for key in s3.find(f"{bucket}/store")] == theirs
    for url in theirs:
        s3.rm_file(url)
    ingest(frame, f"{bucket}/store")
    assert read(f"{bucket}/store", ["sure?"]).numbers["sure?"].tolist() == [2]
