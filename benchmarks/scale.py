"""Sizes at which other programs stop: rows, chunks and features, with the memory that they take."""

import shutil
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import dask.array as da
import numpy as np
import xarray as xr

import blr_dask
from benchmarks.measure import Timing, peak_memory, timed
from benchmarks.workloads import CHUNK, NARROW, Workload
from blr_dask.cli.flights import flights_frames
from blr_dask.execution.cluster.client import connected
from blr_dask.jobs import Job, steps

_BYTES_PER_ROW = 50  # the store and its predictions


def _once(name: str, rows: int, work: Any) -> Timing:
    return timed(name, rows, work, repeats=1, warm_up=False)


def _check(model: blr_dask.Model, rows: int) -> None:
    summary = model.summary()
    found = summary["targets"]["t"]
    if (
        summary["rows"] != rows
        or (np.abs(np.subtract(found["mean"], [1, 2, -1])) > 5 * np.array(found["std"])).any()
    ):
        raise SystemExit(f"The fit is wrong: {summary}")


def _fit_and_predict(workload: Workload, folder: Path, chunk: int = CHUNK) -> None:
    """The table and the predictions are deleted afterwards."""
    if (needed := _BYTES_PER_ROW * workload.rows) > shutil.disk_usage(folder).free:
        raise SystemExit(f"This needs {needed / 1e9:.0f} GB free in {folder}.")
    try:
        job = workload.job(folder, source=workload.store(folder, chunk))
        with connected(workers=2):
            fit = _once(f"fit, chunks of {chunk:,}", workload.rows, partial(steps.train, job, True))
            _check(fit.answer.model, workload.rows)
            outcome = _once("predict", workload.rows, partial(steps.predict, job, fit.answer.model)).answer
        last = xr.open_zarr(str(job.source), consolidated=False).isel(row=slice(-50, None)).load()
        np.testing.assert_allclose(
            xr.open_zarr(outcome.location).t_mean[-50:], fit.answer.model.predict(last).t_mean
        )
    finally:
        for path in (*folder.glob(f"{workload.name}-*"), folder / "out"):
            shutil.rmtree(path, ignore_errors=True)


def billion(folder: Path, share: float) -> None:
    for rows in (NARROW.rows // 10, NARROW.rows):
        _fit_and_predict(replace(NARROW, rows=int(rows * share)), folder)


def chunks(folder: Path, share: float) -> None:
    """100,000 tiny chunks in each column, and then a single giant one."""
    _fit_and_predict(replace(NARROW, rows=int(10**7 * share)), folder, 100)
    _fit_and_predict(replace(NARROW, rows=int(10**7 * share)), folder, int(10**7 * share))


def lazy(folder: Path, share: float) -> None:
    rows = int((2**31 + 10**6) * share)
    x0, x1, noise = (da.random.default_rng(seed).random(rows, chunks=2_000_000) - 0.5 for seed in range(3))
    source = xr.Dataset({"x0": ("row", x0), "x1": ("row", x1), "t": ("row", 1 + 2 * x0 - x1 + noise)})
    with connected(workers=2):
        fit = partial(blr_dask.fit, source, target="t", features=NARROW.features)
        _check(_once("fit, generated lazily", rows, fit).answer, rows)


def features(folder: Path, share: float) -> None:
    """Flights with a weight for each aircraft, and the memory that `blr check` projects for it."""
    for frame, name in zip(flights_frames(), ("train", "test"), strict=True):
        frame.to_parquet(folder / f"{name}.parquet")
    terms = [
        {"kind": "spline", "columns": ["distance"], "size": 20},
        {"kind": "spline", "columns": ["month", "hour"], "size": 10},
        {"kind": "categorical", "columns": ["carrier", "origin", "dest", "tailnum"]},
    ]
    keys = {"source": "train.parquet", "target": "air_time", "features": terms, "model": "out/flights"}
    job = Job.parse(keys | {"evaluate": {"source": "test.parquet"}}, {"folder": folder})
    with connected(workers=2):
        checked = steps.check(job)
        with peak_memory() as peaks:
            fit = _once(
                f"fit, {checked['features']:,} features", checked["rows"], partial(steps.train, job, True)
            )
        found = steps.evaluate(job, fit.answer.model).figures["targets"]["air_time"]
    print(f"  RMSE {found['rmse']:.3f}, NLPD {found['nlpd']:.3f}, coverage {found['coverage']:.3f}")
    for name, measured in (("memory_per_worker", peaks.child), ("memory_on_client", peaks.own)):
        print(f"  {name}: projected {checked[name] / 2**20:,.0f} MiB, measured {measured / 2**20:,.0f} MiB")
