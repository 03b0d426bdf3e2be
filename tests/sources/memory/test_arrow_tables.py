import pickle

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_array_equal

from blr_dask.errors import BlrError
from blr_dask.sources import Request, open_table
from blr_dask.sources.memory import arrow


def test_the_types_of_polars(read):
    frame = pl.DataFrame(
        {
            "kind": pl.Series(["b", None, "a"], dtype=pl.Categorical),
            "size": pl.Series(["S", "L", None], dtype=pl.Enum(["S", "L"])),
            "count": [1, None, 3],
            "huge": pl.Series([1, 2, 2**70], dtype=pl.Int128),
            "nested": [[1], [2], []],
        }
    )
    for source in frame, frame.lazy(), pa.table(frame[["kind", "size", "count"]]):
        found = read(source, ["count"], ["kind", "size"], ["count"], every=2)
        assert found.levels == {"kind": ["b", None, "a"], "size": ["S", "L", None]}
        assert_array_equal([found.numbers["count"], found.raw["count"]], [[1, np.nan, 3]] * 2)
    for source in frame, frame.lazy():
        assert read(source, ["huge"]).numbers["huge"].tolist() == [1, 2, 2**70]
        with pytest.raises(BlrError, match="not a number"):
            read(source, ["nested"])


def test_a_reader_carries_only_its_own_rows():
    frame = pl.DataFrame({"x": np.arange(1e4)}).with_columns(text=pl.format("some more words {}", "x"))
    request = Request(("x",), ("text",))
    for source in frame, pa.table(frame):
        [file] = open_table(source, request).files
        assert len(pickle.dumps(file.reader(request, 50, 60))) < 5000


def test_a_lazy_frame_comes_in_batches_and_must_keep_its_order(read, monkeypatch):
    monkeypatch.setattr(arrow, "BATCH_ROWS", 100)
    frame = pl.LazyFrame({"x": range(2000)}).filter(pl.col("x") % 2 == 0)
    found = read(frame, ["x"])
    assert found.numbers["x"].tolist() == list(range(0, 2000, 2))
    assert max(block.rows for block in found.blocks) == 100
    with pytest.raises(BlrError, match="another order"):
        read(frame.select(pl.col("x").shuffle()), ["x"])


@pytest.mark.parametrize("format", ["parquet", "ipc"])
def test_a_dataset_keeps_its_partitions_and_its_filter(read, tmp_path, format):
    table = pa.table({"x": range(12), "part": list("aaaabbbbcccc")})
    keys = {"format": format, "partitioning": ds.partitioning(table.select(["part"]).schema, flavor="hive")}
    ds.write_dataset(table, tmp_path, max_rows_per_group=2, use_threads=False, **keys)
    dataset = ds.dataset(tmp_path, **keys).filter((ds.field("x") != 1) & (ds.field("part") != "b"))
    found = read(dataset, ["x"], ["part"], every=2)
    assert (found.numbers["x"].tolist(), found.levels["part"]) == ([0, 2, 3, 8, 9, 10, 11], list("aaacccc"))
    assert found.table.files[0].cuts(found.request).tolist() == (
        [1, 3, 5, 7] if format == "parquet" else [3, 7]
    )
    assert read(dataset).table.rows == 7


def test_datasets_are_joined_and_their_page_checksums_verified(read, tmp_path):
    path = tmp_path / "a.parquet"
    pq.write_table(pa.table({"x": [1.5, 2.5]}), path, compression=None, write_page_checksum=True)
    both = ds.dataset([ds.dataset(path), ds.dataset(path)])
    assert read(both, ["x"]).numbers["x"].tolist() == [1.5, 2.5] * 2
    path.write_bytes(path.read_bytes().replace(np.float64(1.5).tobytes(), np.float64(1.75).tobytes(), 1))
    with pytest.raises(BlrError, match="checksum"):
        read(ds.dataset(path), ["x"])
