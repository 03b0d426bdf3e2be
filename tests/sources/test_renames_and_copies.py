"""`read.rename` and `read.copies`, in every format."""

import shutil
import time

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest

import blr_dask
from blr_dask import BlrError, BlrWarning
from blr_dask.jobs import steps
from blr_dask.sources import ReadOptions, Request, Traits, duplicates, open_table, remembering
from tests.oracles import close, table

FORMATS = ["csv", "parquet", "nc", "zarr"]
KEYS = {"target": "t", "features": [{"kind": "linear", "columns": ["x"]}]}


def write(frame, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix in (".csv", ".parquet"):
        getattr(frame, f"to_{path.suffix[1:]}")(path, index=False)
    elif path.suffix == ".nc":
        frame.to_xarray().to_netcdf(path)
    else:
        frame.to_xarray().to_zarr(path, consolidated=False)
    return path


def send_again(path, name):
    time.sleep(0.02)  # a file system's clock is coarse
    (shutil.copytree if path.is_dir() else shutil.copy2)(path, path.with_name(name + path.suffix))


@pytest.mark.parametrize("format", FORMATS)
def test_a_column_has_another_name_in_some_files(read, tmp_path, format):
    for name, column, x in ("a", "Qty", 1), ("b", "units", 2), ("c", "count", 3):
        write(pd.DataFrame({column: [x], "y": 0}), tmp_path / f"{name}.{format}")
    found = read(tmp_path, ["units"], raw=["units"], rename={"qty": "units", "count": "units"})
    assert found.numbers["units"].tolist() == found.raw["units"].tolist() == [1, 2, 3]
    assert found.table.kinds.keys() - {"index"} == {"units", "y"}
    write(pd.DataFrame({"qty": [1], "units": 2}), tmp_path / f"d.{format}")
    with pytest.raises(BlrError, match=rf"d\.{format} has both 'qty' and 'units'"):
        read(tmp_path, ["units"], rename={"qty": "units", "count": "units"})


def test_tables_in_memory_are_renamed_too(read):
    frame = pd.DataFrame({"qty": [1, 2]})
    lazy = pl.from_pandas(frame).lazy()
    for source in frame, frame.to_xarray(), dd.from_pandas(frame, 2), lazy, lazy.collect(), {"qty": [1, 2]}:
        found = read(source, raw=["units"], rename={"qty": "units"})
        assert (found.raw["units"].tolist(), found.raw["units"].dtype) == ([1, 2], np.int64)
    with pytest.raises(BlrError, match="'b' is both an old name and a new one"):
        ReadOptions(rename={"a": "b", "b": "c"})


def test_a_renamed_column_keeps_its_kind_and_its_convention(read, tmp_path):
    (tmp_path / "a.csv").write_text("sku;day\n1.10;13/01/1970\n")
    (tmp_path / "b.csv").write_text("code;date\n1.1;01/02/1970\n")
    rename = {"sku": "code", "day": "date"}
    found = read(tmp_path, ["date"], ["code"], known={"code": Traits("text")}, rename=rename)
    assert (found.levels["code"], found.numbers["date"].tolist()) == (["1.10", "1.1"], [12, 31])


@pytest.mark.parametrize("format", FORMATS)
def test_a_copy_counts_once_but_is_predicted(tmp_path, format):
    rows = table(240)[["x", "t"]]
    send_again(write(rows[:120], tmp_path / f"1.{format}"), "1 (2)")
    write(rows[120:], tmp_path / f"2.{format}")
    with pytest.warns(BlrWarning, match=rf"1 \(2\)\.{format} is a copy of .*/1\.{format}.*read\.copies"):
        model = blr_dask.fit(tmp_path, **KEYS)
        assert model.evaluate(tmp_path)["targets"]["t"]["rows"] == 240
    close(model.posterior.weight_mean, blr_dask.fit(rows, **KEYS).posterior.weight_mean)
    assert model.predict(tmp_path).t_mean.notnull().sum() == 360
    assert blr_dask.fit(tmp_path, read={"copies": "keep"}, **KEYS).summary()["rows"] == 360


def test_files_that_are_small_or_differ_anywhere_are_no_copies(tmp_path):
    for folder in "shop=1", "shop=2":
        write(table(100), tmp_path / f"partitions/{folder}/0.parquet")
    send_again(write(table(99), tmp_path / "small/1.csv"), "2")
    (tmp_path / "long").mkdir()
    for name in "12":
        (tmp_path / f"long/{name}.csv").write_text(
            "x,y\n" + "0,0\n" * 20_000 + f"{name},0\n" + "0,0\n" * 60_000
        )
    for folder, rows in ("partitions", 200), ("small", 198), ("long", 160_002):
        assert open_table(tmp_path / folder, Request(), every_row=False).rows == rows


@pytest.mark.filterwarnings("ignore:.*is a copy of")
def test_the_original_goes_on_counting_and_is_hashed_once(tmp_path, job, monkeypatch):
    original = write(table(200), tmp_path / "rows/monday.parquet")
    nightly = job(source="rows", holdout=0.2, **KEYS)
    first = steps.train(nightly, refit=False).model
    send_again(original, "a")
    assert steps.train(nightly, refit=False).model.version == first.version
    with remembering(catalog := {}):
        open_table(original.parent, Request(), every_row=False)
    monkeypatch.setattr(duplicates, "_hash_samples", None)
    monkeypatch.setattr(duplicates, "_hash_whole", None)
    with remembering(catalog):
        assert [file.name for file in open_table(original.parent, Request(), every_row=False).files] == [
            original.name
        ]
