import filelock
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_array_equal

from blr_dask.errors import BlrError, BlrWarning
from blr_dask.ingest import store as ingest_store
from blr_dask.ingest.ingest import ingest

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
    opened = xr.open_zarr(store, consolidated=False, chunks=None)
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


@pytest.mark.parametrize("killed", [False, True])
def test_an_append_that_fails_at_its_last_step_can_be_repeated(store, parquet, read, monkeypatch, killed):
    put, calls = ingest_store._put, []

    def failing(location, data):
        calls.append(location)
        if len(calls) == 4 or (killed and len(calls) > 4):
            raise OSError(28, "No space left on device")
        put(location, data)

    with monkeypatch.context() as patch, pytest.raises(BlrError, match="No space"):
        patch.setattr(ingest_store, "_put", failing)
        ingest(parquet(), store, append=True)
    assert read(store, ["n", "flag"]).numbers["n"].tolist() == FRAME.n.tolist()
    ingest(parquet(), store, append=True)
    assert_holds(store, pd.concat([FRAME, FRAME]))


def test_nothing_is_overwritten_or_left_half_written(store, parquet, tmp_path):
    for destination in store, tmp_path, parquet():
        with pytest.raises(BlrError, match="exists already"):
            ingest(parquet(), destination)
    FRAME[["x"]].to_xarray().to_zarr(tmp_path / "theirs", consolidated=False)
    with pytest.raises(BlrError, match="not made by"):
        ingest(parquet(FRAME[["x"]]), tmp_path / "theirs", append=True)
    with filelock.FileLock(tmp_path / ".store.lock"), pytest.raises(BlrError, match="Another ingest"):
        ingest(parquet(), store, append=True)
    with pytest.raises(BlrError, match="cannot name an array 'km/h'"):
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
