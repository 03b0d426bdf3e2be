import functools
import http.server
import os
import threading

import deltalake
import fsspec
import numpy as np
import pandas as pd
import pytest
import s3fs
import tenacity
import zarr

from blr_dask.errors import BlrError, BlrWarning
from blr_dask.sources import Request, open_table, storage
from blr_dask.storage.ingest.ingest import ingest

FRAME = pd.DataFrame({"x": [1.0, 2, 3, 4, 5], "part": list("aabbb")})


def upload(bucket, form, frame=FRAME):
    if form == "parquet":
        for part, rows in frame.groupby("part"):
            with fsspec.open(f"{bucket}/t/part={part}/0.parquet", "wb") as file:
                rows[["x"]].to_parquet(file, index=False)
    elif form == "csv":
        frame.to_csv(f"{bucket}/t/0.csv.gz", index=False)
    else:
        group = zarr.open_group(f"{bucket}/t", mode="w")
        for name in frame:
            values = np.array(frame[name].tolist(), "f8" if name == "x" else "T")
            group.create_array(name, data=values, chunks=(2,), shards=(4,) if form == "shards" else None)
    return f"{bucket}/t"


@pytest.fixture
def faults(monkeypatch):
    """Errors to raise, one for each of the next requests for an object's bytes."""
    pending, call = [], s3fs.S3FileSystem._call_s3

    async def flaky(self, method, *arguments, **keys):
        if method == "get_object" and pending:
            raise pending.pop()
        return await call(self, method, *arguments, **keys)

    monkeypatch.setattr(s3fs.S3FileSystem, "_call_s3", flaky)
    monkeypatch.setattr(storage.RETRYING, "wait", tenacity.wait_none())
    return pending


@pytest.mark.parametrize("form", ["zarr", "shards", "parquet", "csv"])
def test_object_stores(read, bucket, faults, form):
    url = upload(bucket, form)
    faults += [OSError(16, "Slow down")] * 2
    found = read(url, ["x"], ["part"])
    assert (found.numbers["x"].tolist(), found.levels["part"]) == ([1, 2, 3, 4, 5], list("aabbb"))

    reader = found.reader(0, 2)
    before = reader.fingerprint()
    faults += [OSError(16, "Slow down")] * 2
    assert next(reader.blocks()).numbers["x"].tolist() == [1, 2]
    assert not faults

    faults += [OSError(16, "Slow down")] * 100
    with pytest.raises(OSError, match="can be reached"):
        list(reader.blocks())
    faults[:] = [PermissionError("Access denied")] * 100
    with pytest.raises(BlrError, match="credentials"):
        list(reader.blocks())
    assert len(faults) > 95
    faults.clear()

    assert read(url, ["x"], ["part"]).reader(0, 2).fingerprint() == before
    upload(bucket, form, FRAME.assign(x=FRAME.x + 1))
    assert read(url, ["x"], ["part"]).reader(0, 2).fingerprint() != before


def test_globs_lost_chunks_and_ingest(read, bucket):
    url = upload(bucket, "parquet")
    assert [file.name for file in read(f"{url}/*/*.parquet").table.files] == [
        "part=a/0.parquet",
        "part=b/0.parquet",
    ]
    for _ in range(2):
        ingest(url, f"{bucket}/store", append=True, chunk_rows=3)
    assert read(f"{bucket}/store", ["x"]).numbers["x"].tolist() == [1, 2, 3, 4, 5] * 2
    with pytest.raises(BlrError, match="exists already"):
        ingest(url, f"{bucket}/store")
    fsspec.filesystem("s3").rm(f"{bucket}/store/x/c/1")
    assert "no chunk c/1" in read(f"{bucket}/store", ["x"]).notes[0]


def test_messages_hold_no_credentials(read):
    with pytest.raises(BlrError) as caught:
        read("memory://user:hunter2@place/absent.csv")
    assert "hunter2" not in str(caught.value)
    fsspec.filesystem("memory").pipe("memory://user:hunter2@place/t.csv", b"x,y\n1,a\n")
    assert "hunter2" not in read("memory://user:hunter2@place/t.csv").table.files[0].location
    with pytest.raises(BlrError, match="must hold numbers") as caught:
        read("memory://user:hunter2@place/t.csv", ["y"])
    assert "hunter2" not in str(caught.value)


def test_parquet_without_a_suffix_on_an_object_store(read, bucket):
    for name in "000001_0", "b.parquet":
        fsspec.filesystem("s3").pipe(f"{bucket}/t/{name}", FRAME.to_parquet())
    fsspec.filesystem("s3").pipe(f"{bucket}/t/sub_$folder$", b"")
    assert read(f"{bucket}/t", ["x"]).numbers["x"].tolist() == [1, 2, 3, 4, 5] * 2


@pytest.fixture
def website(tmp_path):
    """Serves the folder on loopback. Only the folder `listed` has index pages."""

    class Handler(http.server.SimpleHTTPRequestHandler):
        def list_directory(self, path):
            return super().list_directory(path) if "listed" in self.path else self.send_error(404)

        def log_message(self, *arguments):
            pass

    with http.server.ThreadingHTTPServer(
        ("127.0.0.1", 0), functools.partial(Handler, directory=tmp_path)
    ) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.mark.filterwarnings("ignore:Consolidated metadata")
@pytest.mark.parametrize("zarr_format", [2, 3])
def test_zarr_over_http(read, tmp_path, website, zarr_format):
    for name in "consolidated", "listed", "bare":
        group = zarr.open_group(tmp_path / name, mode="w", zarr_format=zarr_format)
        array = group.create_array("x", data=np.array([1.0, 2, 3]), chunks=(2,))
        if name == "consolidated":
            zarr.consolidate_metadata(tmp_path / name)
        array.append(np.array([4.0]))
    for name in "consolidated", "listed":
        found = read(f"{website}/{name}", ["x"], every=2)
        assert found.numbers["x"].tolist() == [1, 2, 3, 4]
        assert found.table.stamps(found.request) == found.table.stamps(found.request)
    with pytest.raises(BlrError, match="consolidate_metadata"):
        read(f"{website}/bare", ["x"])


def test_sftp_is_refused_without_a_connection(read):
    with pytest.raises(BlrError, match=r"open sftp://127\.0\.0\.1/t\.zarr: sftp is not supported"):
        read("sftp://user:hunter2@127.0.0.1/t.zarr")


@pytest.mark.parametrize("pattern", ["d", "d/**", "d/**/*.csv"])
def test_keys_with_a_double_slash_are_files_of_their_own(read, bucket, pattern):
    for x, key in enumerate(["d/a.csv", "d//a.csv", "d//e/b.csv", "d/e///c.csv"]):
        fsspec.filesystem("s3").pipe_file(f"{bucket}/{key}", f"x,y\n{x},1\n".encode())
    found = read(f"{bucket}/{pattern}", ["x"])
    assert sorted(found.numbers["x"]) == [0, 1, 2, 3]
    assert len({file.name for file in found.table.files}) == 4


def test_a_delta_table_is_read_from_the_endpoint_that_fsspec_names(read, bucket, tmp_path, monkeypatch):
    deltalake.write_deltalake(tmp_path / "t", FRAME)
    fsspec.filesystem("s3").put(str(tmp_path / "t"), f"{bucket}/t", recursive=True)
    settings = {"endpoint_url": os.environ["AWS_ENDPOINT_URL"], "region_name": "us-east-1"}
    monkeypatch.setitem(fsspec.config.conf, "s3", {"client_kwargs": settings, "key": "id", "secret": "word"})
    # Without the settings, deltalake would ask this server, which has no table.
    with http.server.ThreadingHTTPServer(
        ("127.0.0.1", 0), functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    ) as other:
        threading.Thread(target=other.serve_forever, daemon=True).start()
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{other.server_port}")
        try:
            assert read(f"{bucket}/t", ["x"]).numbers["x"].tolist() == [1, 2, 3, 4, 5]
        finally:
            other.shutdown()


def test_a_file_that_is_uploaded_twice_counts_once(bucket):
    for name in "1.csv", "1 (2).csv":
        pd.DataFrame({"x": range(100), "y": 0}).to_csv(f"{bucket}/{name}", index=False)
    with pytest.warns(BlrWarning, match=r"1 \(2\)\.csv is a copy"):
        assert open_table(bucket, Request(), every_row=False).rows == 100
