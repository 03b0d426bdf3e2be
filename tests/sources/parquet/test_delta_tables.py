import datetime
import json

import deltalake
import numpy as np
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

from blr_dask.errors import BlrError


def write(path, mode, keys=None, **columns):
    deltalake.write_deltalake(str(path), pa.table(columns), mode=mode, **(keys or {}))


def test_only_live_rows_are_read_in_the_order_written(read, tmp_path):
    write(tmp_path / "t", "error", x=[-1, -2])
    write(tmp_path / "t", "overwrite", x=[0, 1, 99])
    deltalake.DeltaTable(tmp_path / "t").delete("x = 99")
    write(tmp_path / "t", "append", x=[2])
    write(tmp_path / "t", "append", {"schema_mode": "merge"}, x=[3], added=[7.5])
    for source in tmp_path / "t", tmp_path, tmp_path / "t/*.parquet", tmp_path / "**/*.parquet":
        found = read(source, ["x", "added"])
        assert found.numbers["x"].tolist() == [0, 1, 2, 3]
        assert_array_equal(found.numbers["added"], [np.nan, np.nan, np.nan, 7.5])


def test_partitions_have_the_types_of_the_log(read, tmp_path):
    keys, day = {"partition_by": ["code", "day"]}, [datetime.date(1970, 1, 3)]
    write(tmp_path, "error", keys, x=[-1], code=["2.50"], day=day)
    write(tmp_path, "overwrite", keys, x=[1, 2, 3], code=["2.50", None, "a b/c"], day=day * 3)
    found = read(tmp_path, ["x", "day"], ["code"])
    assert (found.numbers["x"].tolist(), found.levels["code"]) == ([1, 2, 3], ["2.50", None, "a b/c"])
    assert found.numbers["day"].tolist() == [2] * 3
    assert read(tmp_path / "code=2.50", levels=["code"]).levels["code"] == ["2.50"]


def edit_log(path, change):
    log = path / "_delta_log/00000000000000000000.json"
    actions = {key: value for line in log.read_text().splitlines() for key, value in json.loads(line).items()}
    change(actions)
    log.write_text("\n".join(json.dumps({key: value}) for key, value in actions.items()))


def test_deletion_vectors_are_refused_once_they_delete_a_row(read, tmp_path):
    write(tmp_path, "error", {"configuration": {"delta.enableDeletionVectors": "true"}}, x=range(40))
    assert read(tmp_path).table.rows == 40
    # A 64-bit roaring bitmap of row 3: its magic number, one bucket, and one array container.
    bitmap = b"".join(
        number.to_bytes(size, "little")
        for number, size in [
            (1681511377, 4),
            (1, 8),
            (0, 4),
            (12346, 4),
            (1, 4),
            (0, 4),
            (16, 4),
            (3, 2),
            (0, 2),
        ]
    )
    digits = "0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ.-:+=^!/*?&<>()[]{}@%$#"
    z85 = "".join(
        digits[word // 85**n % 85] for word in np.frombuffer(bitmap, ">u4").tolist() for n in range(5)[::-1]
    )
    vector = {"storageType": "i", "pathOrInlineDv": z85, "sizeInBytes": 34, "cardinality": 1}
    edit_log(tmp_path, lambda actions: actions["add"].update(deletionVector=vector))
    with pytest.raises(BlrError, match="uses deletion vectors"):
        read(tmp_path)


def test_column_mapping_is_refused(read, tmp_path):
    write(tmp_path, "error", {"configuration": {"delta.columnMapping.mode": "name"}}, x=[1])
    with pytest.raises(BlrError, match="uses column mapping"):
        read(tmp_path)


def test_a_table_on_an_object_store(read, bucket):
    keys = {"storage_options": {"allow_http": "true"}}
    write(f"{bucket}/t", "error", keys, x=[-1])
    write(f"{bucket}/t", "overwrite", keys, x=[1, 2])
    assert read(f"{bucket}/t", ["x"]).numbers["x"].tolist() == [1, 2]


def test_a_link_or_a_glob_into_a_table_gives_its_live_rows_and_no_warning(read, tmp_path):
    write(tmp_path / "t", "error", {"partition_by": ["day"]}, x=[-1], day=[1])
    write(tmp_path / "t", "overwrite", x=[5], day=[1])
    deltalake.DeltaTable(tmp_path / "t").create_checkpoint()
    (tmp_path / "latest").symlink_to("t/day=1")
    for source in "latest", "latest/*", "t/*", "t/**/*.parquet":
        assert read(tmp_path / source, ["x"]).numbers["x"].tolist() == [5]
