import datetime
from decimal import Decimal

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_array_equal

from blr_dask.errors import BlrError


def write(path, **columns):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(columns), path, row_group_size=2)
    return path


def test_arrow_types(read, tmp_path):
    path = write(
        tmp_path / "t.parquet",
        nested=[[1], [2], []],
        price=pa.array([Decimal("0.07"), None, Decimal("1234.35")], pa.decimal128(20, 2)),
        key=pa.array([Decimal(2**60 + 1), Decimal(2), Decimal(3)], pa.decimal128(38, 0)),
        count=pa.array([1, None, 3], pa.int64()),
        flag=[True, None, False],
        colour=pa.array(["red", None, "blue"]).dictionary_encode(),
        day=[datetime.date(1970, 1, 3), None, datetime.date(9999, 12, 31)],
        clock=[datetime.time(6), None, datetime.time(18)],
        nothing=[None] * 3,
    )
    numbers = {
        "price": [0.07, np.nan, 1234.35],
        "count": [1, np.nan, 3],
        "flag": [1, np.nan, 0],
        "day": [2, np.nan, 2932896],
        "clock": [0.25, np.nan, 0.75],
        "nothing": [np.nan] * 3,
    }
    found = read(path, numbers, ["colour", "count", "flag"], ["key", "count"])
    for name, expected in numbers.items():
        assert_array_equal(found.numbers[name], expected)
    assert found.levels == {
        "colour": ["red", None, "blue"],
        "count": ["1", None, "3"],
        "flag": ["True", None, "False"],
    }
    assert found.raw["key"].tolist() == [2**60 + 1, 2, 3]
    assert_array_equal(found.raw["count"], [1, np.nan, 3])
    assert found.table.files[0].cuts(found.request).tolist() == [2, 3]
    with pytest.raises(BlrError, match="has the type list"):
        read(path, ["nested"])


def test_hive_partitions(read, tmp_path):
    write(tmp_path / "year=2013/code=007/a.parquet", x=[1, 2])
    write(tmp_path / "year=2013/code=a%2Fb/a.parquet", x=[3])
    write(tmp_path / "year=2014/code=__HIVE_DEFAULT_PARTITION__/000000_0", x=[4])
    write(tmp_path / "_temporary/a.parquet", x=[9])
    (tmp_path / "_SUCCESS").touch()
    (tmp_path / "README").write_text("not data")
    for source in tmp_path, tmp_path / "year=*", tmp_path / "**":
        found = read(source, ["x", "year"], ["code"], ["year"])
        assert found.numbers["x"].tolist() == [1, 2, 3, 4]
        assert found.raw["year"].tolist() == [2013, 2013, 2013, 2014]
        assert found.levels["code"] == ["007", "007", "a/b", None]
        assert found.table.files[0].name == "year=2013/code=007/a.parquet"
    assert read(tmp_path, ["year"]).numbers["year"].tolist() == [2013, 2013, 2013, 2014]


def test_columns_match_by_name_across_files(read, tmp_path):
    write(tmp_path / "a.parquet", x=[1], y=[10], id=[2**60 + 1], only=[0], when=[1])
    write(tmp_path / "b.parquet", when=[datetime.date(2020, 1, 1)], id=[0.5], Y=[20.5], x=[2])
    (tmp_path / "c.csv").write_text("id,y,x,when\n3,30,3,1\n")
    found = read(tmp_path, ["x"], raw=["y", "id"])
    assert found.raw["y"].tolist() == [10, 20.5, 30]
    assert found.raw["id"].tolist() == [str(2**60 + 1), "0.5", "3"]
    assert "only" not in found.table.kinds
    with pytest.raises(BlrError, match=r"no column 'only' in .*b\.parquet"):
        read(tmp_path, ["only"])
    with pytest.raises(BlrError, match=r"a number in .* and a date in .*b\.parquet"):
        read(tmp_path, ["when"])


def test_names_of_files(read, tmp_path, monkeypatch):
    paths = [write(tmp_path / name, x=[1]) for name in ("b/t.parquet", "a/t.parquet", "a/u.parquet")]
    monkeypatch.chdir(tmp_path)

    def names(source):
        return [file.name for file in read(source).table.files]

    assert names(paths) == ["b/t.parquet", "a/t.parquet", "u.parquet"]
    assert names("*/t.parquet") == ["a/t.parquet", "b/t.parquet"]
    assert names("b/*.parquet") == names(["b/t.parquet"]) == ["t.parquet"]
    (tmp_path / "t.xlsx").touch()
    faults = {
        "twice": ["a", "a/t.parquet"],
        "does not exist": "c",
        "no Zarr store": "*.csv",
        "not Zarr": "t.xlsx",
    }
    for message, source in faults.items():
        with pytest.raises(BlrError, match=message):
            read(source)


def test_a_rewritten_or_torn_file_is_noticed(read, tmp_path):
    path = write(tmp_path / "t.parquet", x=[1, 2, 3])
    found = read(path, ["x"])
    reader = found.reader(0, 2)
    before = reader.fingerprint()
    assert before == read(path, ["x"]).reader(0, 2).fingerprint() != found.reader(2, 3).fingerprint()
    write(path, x=[1, 2, 3, 4, 5])
    assert read(path, ["x"]).reader(0, 2).fingerprint() != before
    with pytest.raises(BlrError, match="changed while"):
        list(reader.blocks())
    path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(BlrError, match=r"t\.parquet as Parquet"):
        read(path)


def test_a_named_pandas_index_is_a_row_coordinate(read, tmp_path):
    pd.DataFrame({"x": [1, 2]}, pd.Index(["a", "b"], name="flight")).to_parquet(tmp_path / "t.parquet")
    assert read(tmp_path / "t.parquet").table.row_coordinates == ("flight",)


def test_a_file_replaced_by_one_of_the_same_length_is_noticed(read, tmp_path):
    found = read(write(tmp_path / "t.parquet", x=[1, 2, 3, 4]), ["x"])
    blocks = found.reader(0, 2).blocks()
    next(blocks)
    write(tmp_path / "new", x=[5, 6, 7, 8]).replace(tmp_path / "t.parquet")
    for rest in blocks, found.reader(2, 4).blocks():
        with pytest.raises(BlrError, match=r"t\.parquet changed while"):
            list(rest)


def test_page_checksums_are_verified(read, tmp_path):
    path = tmp_path / "t.parquet"
    pq.write_table(pa.table({"x": [1.5, 2.5, 3.5]}), path, compression="none", write_page_checksum=True)
    path.write_bytes(path.read_bytes().replace(np.float64(2.5).tobytes(), np.float64(2.75).tobytes(), 1))
    with pytest.raises(BlrError, match=r"t\.parquet as Parquet: .*checksum"):
        read(path, ["x"])


def test_int96_timestamps_reach_every_year(read, tmp_path):
    dates = np.array(["9999-12-31", "0001-01-01", "2020-01-01T06"], "M8[us]")
    pq.write_table(pa.table({"at": dates}), tmp_path / "a.parquet", use_deprecated_int96_timestamps=True)
    found = read(tmp_path, ["at"], raw=["at"])
    assert found.numbers["at"].tolist() == [2932896, -719162, 18262.25]
    assert_array_equal(found.raw["at"], dates)
    write(tmp_path / "b.parquet", at=dates[2:].astype("M8[ns]"))
    with pytest.raises(BlrError, match="in microseconds"):
        read(tmp_path, raw=["at"])


def test_the_encodings_of_parquet_2(read, tmp_path):
    rows = "SELECT i, i / 2 AS half, 'v' || i AS id, 'k' || i % 2 AS kind, to_days(1) AS span FROM range(500) t(i)"
    duckdb.connect().sql(f"COPY ({rows}) TO '{tmp_path}/t.parquet' (PARQUET_VERSION v2)")
    found = read(tmp_path, ["i", "half"], ["id", "kind"])
    assert_array_equal([found.numbers["i"], 2 * found.numbers["half"]], [range(500)] * 2)
    assert found.levels == {"id": [f"v{i}" for i in range(500)], "kind": ["k0", "k1"] * 250}
    with pytest.raises(BlrError, match="has the type interval"):
        read(tmp_path, levels=["span"])


def test_hive_keys_are_read_as_pyarrow_wrote_them(read, tmp_path):
    table = pa.table(
        {
            "n": [0, 1, 2, 3],
            "the key": ["007", "a b/c=d", None, "50%"],
            "day": [datetime.date(1970, 1, 3)] * 4,
        }
    )
    pq.write_to_dataset(table.append_column("x", table["n"]), tmp_path, ["n", "the key", "day"])
    found = read(tmp_path, ["n", "x", "day"], ["the key"])
    assert found.levels["the key"] == table["the key"].to_pylist()
    assert found.numbers["n"].tolist() == found.numbers["x"].tolist()
    assert (found.numbers["day"].tolist(), found.table.traits["day"].whole_days) == ([2] * 4, True)
