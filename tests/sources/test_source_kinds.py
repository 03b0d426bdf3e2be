"""The raw flights file from every kind of source, and a whole job on S3."""

import json
import zipfile

import fsspec
import pandas as pd
import xarray as xr

import blr_dask
from blr_dask.cli.flights import flights_file
from blr_dask.jobs import steps
from blr_dask.sources import ReadOptions
from blr_dask.storage.ingest.ingest import ingest
from tests.oracles import close

KEYS = {
    "target": "air_time",
    "features": [
        {"kind": "spline", "columns": ["distance"], "size": 20},
        {"kind": "spline", "columns": ["month", "hour"], "size": 10},
        {"kind": "categorical", "columns": ["carrier", "origin", "dest"]},
    ],
}


def test_flights_as_csv_and_as_partitioned_parquet_on_s3_equal_the_zarr_run(job, tmp_path, bucket):
    with zipfile.ZipFile(flights_file()) as archive:
        csv = archive.extract("flights.csv", tmp_path)
    ingest(csv, str(tmp_path / "rows.zarr"), options=ReadOptions(missing_values=["NA"]))
    expected = blr_dask.fit(tmp_path / "rows.zarr", **KEYS).predict(tmp_path / "rows.zarr").compute()

    from_csv = blr_dask.fit(flights_file(), **KEYS)
    assert (from_csv.summary()["rows"], from_csv.summary()["rows_dropped"]) == (327_346, 9_430)
    close(from_csv.predict(csv).to_dataarray(), expected.to_dataarray())

    flights = pd.read_csv(csv).reset_index(names="id")
    flights.to_parquet(tmp_path / "hive", partition_cols=["origin"], index=False)
    fsspec.filesystem("s3").put(str(tmp_path / "hive"), f"{bucket}/hive", recursive=True)
    predict = {"output": f"{bucket}/out", "keep": ["id"]}
    job = job(source=f"{bucket}/hive", model=f"{bucket}/model", predict=predict, **KEYS)
    steps.train(job, refit=True)
    assert steps.train(job, refit=False).rows_read == 0
    location = steps.predict(job, blr_dask.load(job.model)).location
    output = xr.open_zarr(location).load().sortby("id")
    close(output.drop_vars("id")[list(expected)].to_dataarray(), expected.to_dataarray())

    files = fsspec.filesystem("s3")
    assert location == f"{bucket}/out/{json.loads(files.cat(f'{bucket}/out/current.json'))['store']}"
    assert not any(b"test-secret-key" in each for each in files.cat(files.find(f"{bucket}/model")).values())
