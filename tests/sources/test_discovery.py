"""Every data file under a source is read once, or is named in a message."""

import json
import os
import re
import sys
import tomllib
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xarray as xr

from blr_dask.errors import EXTRAS, BlrError, BlrWarning
from blr_dask.locations import redact
from blr_dask.sources import identity, remembering
from blr_dask.sources.csv import scan
from blr_dask.sources.parquet import file as parquet_file


def write(path, *x):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table({"x": x}), path)
    return path


def found(read, source):
    whole = read(source, ["x"])
    return [file.name for file in whole.table.files], whole.numbers["x"].tolist()


def test_a_file_counts_once_under_its_own_name(read, tmp_path):
    path = write(tmp_path / "v1/a.parquet", 1, 2)
    (tmp_path / "latest").symlink_to("v1")
    (tmp_path / "v1/up").symlink_to("..")
    (tmp_path / "b.parquet").symlink_to(path)
    os.link(path, tmp_path / "v1/c.parquet")
    for source in tmp_path, tmp_path / "*", tmp_path / "*/a.parquet":
        assert found(read, source) == (["v1/a.parquet"], [1, 2])
    assert found(read, [tmp_path / "latest/a.parquet", path]) == (["a.parquet"], [1, 2])
    assert found(read, tmp_path / "b.parquet") == ([""], [1, 2])
    names = [path, tmp_path / "b.parquet", tmp_path / "v1/c.parquet", f"file://{path}"]
    assert len({identity(str(name)) for name in names}) == 1
    assert identity(str(write(tmp_path / "copy.parquet", 1, 2))) != identity(str(path))
    assert (
        identity("s3a://key:secret@bucket/t/a/")
        == identity("s3://bucket/t/a")
        != identity("s3://bucket/t//a")
    )


def test_azure_containers_are_not_credentials():
    train, test = (f"abfs://{name}@account.dfs.core.windows.net/d.parquet" for name in ("train", "test"))
    assert identity(train) != identity(test)
    assert redact(train) == train
    assert redact("abfs://user:secret@account/d") == "abfs://account/d"
    assert redact("https://token@host/d") == "https://host/d"


def test_a_linked_zarr_store_counts_once(read, tmp_path):
    xr.Dataset({"x": ("row", [1.0, 2])}).to_zarr(tmp_path / "v1.zarr", consolidated=False)
    (tmp_path / "latest.zarr").symlink_to("v1.zarr")
    assert found(read, tmp_path) == found(read, tmp_path / "*.zarr") == (["v1.zarr"], [1, 2])


def test_parquet_is_read_under_any_name_and_markers_are_not(read, tmp_path):
    names = ["000001_0", "a.parquet.gzip", "b.parquet", "c.dat", "d.h5"]
    for number, name in enumerate(names):
        write(tmp_path / "year=2024" / name, number)
    for marker in (
        "year=2024_$folder$",
        "_SUCCESS",
        "SUCCESS",
        "year=2024/.b.parquet.crc",
        "year=2024/000002_0",
    ):
        (tmp_path / marker).touch()
    (tmp_path / "year=2024/README.txt").write_text("x\n9\n")
    for source in tmp_path, tmp_path / "year=*", tmp_path / "*", tmp_path / "*/*":
        assert found(read, source) == ([f"year=2024/{name}" for name in names], [0, 1, 2, 3, 4])
    (tmp_path / "genes.txt").write_text("PAR1,x\n5,6\n")
    assert found(read, tmp_path / "genes.txt") == ([""], [6])


@pytest.mark.parametrize(
    "name",
    ["b.txt", "b.jsonl", "b.orc", "b.nc", "a.parquet.bak", "_b.parquet", ".b.parquet", "_old/b.parquet"],
)
def test_what_is_left_out_is_named(read, tmp_path, name):
    write(tmp_path / "a.parquet", 1)
    write(tmp_path / name, 2) if "parquet" in name else (tmp_path / name).write_text("x\n2\n")
    with pytest.warns(BlrWarning, match=f"also holds .*/{name.split('/')[0]}"):
        assert found(read, tmp_path) == (["a.parquet"], [1])


def test_a_glob_reads_the_text_files_that_it_names(read, tmp_path):
    (tmp_path / "a.log").write_text("x,y\n1,1\n")
    (tmp_path / "b.txt").write_text("x,y\n2,1\n")
    assert found(read, [tmp_path / "*.log", tmp_path / "b*"]) == (["a.log", "b.txt"], [1, 2])
    with pytest.raises(BlrError, match=r"Name the files .*b\.txt"):
        read(tmp_path)


def test_numbers_in_names_give_the_order(read, tmp_path):
    names = ["day=9/part.parquet", "day=10/part.2.parquet", "day=10/part.10.parquet", "day=10/part2.parquet"]
    for number, name in enumerate(names):
        write(tmp_path / name, number)
    assert found(read, tmp_path) == found(read, tmp_path / "*/*") == (names, [0, 1, 2, 3])


@pytest.mark.parametrize(
    ("format", "mark"),
    [
        ("Iceberg", "metadata/00001-9c12.metadata.json"),
        ("Hudi", ".hoodie/hoodie.properties"),
        ("Spark Structured Streaming", "_spark_metadata/0"),
        ("Hive ACID", "delete_delta_0000002_0000002_0000/bucket_00000"),
    ],
)
def test_tables_with_a_log_that_we_cannot_read_are_refused(read, tmp_path, format, mark):
    write(tmp_path / "t/data/day=1/a.parquet", 1)
    (tmp_path / "t" / mark).parent.mkdir()
    (tmp_path / "t" / mark).touch()
    for source in tmp_path, tmp_path / "t", tmp_path / "t/data", tmp_path / "t/**/*.parquet":
        with pytest.raises(BlrError, match=f"t is a table in the {format} format"):
            read(source)


@pytest.mark.parametrize(("package", "extra"), [("deltalake", "delta"), ("h5netcdf", "netcdf")])
def test_a_missing_extra_comes_with_its_command(read, tmp_path, monkeypatch, package, extra):
    monkeypatch.setitem(sys.modules, package, None)
    (tmp_path / "delta/_delta_log").mkdir(parents=True)
    (tmp_path / "netcdf").write_bytes(b"\x89HDF\r\n\x1a\n")
    with pytest.raises(BlrError, match=rf"pip install [\w ]*{package}.*pip install '\.\[{extra}\]'"):
        read(tmp_path / extra)


def test_the_advice_names_every_package_of_each_extra():
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    declared = {
        extra: " ".join(re.match(r"\w+", each)[0] for each in packages)
        for extra, packages in project["optional-dependencies"].items()
        if extra != "dev"
    }
    assert declared == EXTRAS


def test_the_catalog_spares_unchanged_files_an_opening(read, tmp_path, monkeypatch):
    opened = []
    for module, name in (parquet_file, "describe_parquet"), (scan, "_described"):

        def spy(location, *rest, describe=getattr(module, name)):  # noqa: B008
            opened.append(location.rsplit("/", 1)[1])
            return describe(location, *rest)

        monkeypatch.setattr(module, name, spy)

    def night(catalog, **options):
        opened.clear()
        catalog = json.loads(json.dumps(catalog))
        with remembering(catalog):
            return read(tmp_path, raw=["x"], **options).raw["x"].tolist(), catalog

    write(tmp_path / "1.parquet", 1)
    write(tmp_path / "2", 2)
    (tmp_path / "3.csv").write_text("x,y\n3,a\n")
    rows, first = night({})
    assert (rows, opened) == ([1, 2, 3], ["3.csv", "1.parquet", "2"])
    assert (night(first), opened) == (([1, 2, 3], first), [])
    assert (night(first, missing_values=["a"])[0], opened) == ([1, 2, 3], ["3.csv"])

    (tmp_path / "1.parquet").unlink()
    write(tmp_path / "2", 2, 2)
    write(tmp_path / "4.parquet", 4)
    rows, later = night(first)
    assert (rows, opened) == ([2, 2, 3, 4], ["2", "4.parquet"])
    assert sorted(later) == [str(tmp_path / name) for name in ("2", "3.csv", "4.parquet")]


def test_a_glob_looks_into_linked_folders_and_takes_a_name_with_brackets_as_it_is(read, tmp_path):
    write(tmp_path / "rows[1]/new/a.parquet", 1)
    write(tmp_path / "archive/b.parquet", 2)
    for link, folder in ("old", "../archive"), ("new/up", ".."), ("new/back", ".."):
        (tmp_path / "rows[1]" / link).symlink_to(folder)
    for glob in "*/*.parquet", "**/*.parquet", "**":
        assert found(read, tmp_path / "rows[1]" / glob)[1] == [1, 2]
