"""The data sets and job files of `blr demo`."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr

from blr_dask.cli import flights
from blr_dask.errors import BlrError

_MARK = ".blr-demo"
_SYNTHETIC_JOB = """\
source: train.zarr
target: demand
features:
  - {kind: spline, columns: [temperature], size: 12}
  - {kind: spline, columns: [hour], size: 12, period: 24}
  - {kind: linear, columns: [price]}
  - {kind: categorical, columns: [region]}
noise: {kind: learned, features: [{kind: spline, columns: [temperature], size: 8}]}
holdout: 0.1
intervals: calibrated
model: out/model
predict: {source: test.zarr, output: out/predictions.zarr, interval: 0.9, keep: [region]}
evaluate: {by: [temperature]}
gate: {coverage_within: 0.03}
report: out/report.html
cluster: {workers: 2}
"""


def synthetic_frames(rows: int = 1_000_000) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Made-up demand for power, which is noisier in the heat."""
    random = np.random.default_rng(0)
    temperature, hour, price = random.uniform((-5, 0, 1), (35, 24, 3), (rows, 3)).T
    region = random.integers(4, size=rows)
    mean = 50 + 0.08 * (temperature - 16) ** 2 - 8 * np.cos(2 * np.pi * hour / 24) - 4 * price + 3 * region
    frame = pd.DataFrame(
        {
            "demand": random.normal(mean, 1 + np.exp(temperature / 18)),
            "temperature": temperature,
            "hour": hour,
            "price": price,
            "region": np.array(["east", "north", "south", "west"])[region],
        }
    )
    return frame[: -rows // 10], frame[-rows // 10 :]


def _store(frame: pd.DataFrame, path: Path) -> None:
    columns = {
        name: ("row", each.to_numpy() if each.dtype.kind in "if" else each.fillna("").to_numpy(object))
        for name, each in frame.items()
    }
    partial = path.with_name(f".{path.name}.partial")
    shutil.rmtree(partial, ignore_errors=True)
    xr.Dataset(columns).to_zarr(
        partial, consolidated=False, encoding={name: {"chunks": 50_000} for name in columns}
    )
    partial.rename(path)


def prepared(name: str, folder: Path) -> list[Path]:
    """The demo's job files. Files that an earlier demo made are kept, with any changes to them."""
    frames, jobs = {
        "synthetic": (synthetic_frames, {"job.yaml": _SYNTHETIC_JOB}),
        "flights": (flights.flights_frames, flights.JOBS),
    }[name]
    folder = folder / name
    if folder.exists() and not (folder / _MARK).exists():
        raise BlrError(f"{folder} exists, and no demo made it. Choose another place with --folder.")
    stores = [folder / "train.zarr", folder / "test.zarr"]
    made = () if all(store.exists() for store in stores) else frames()
    folder.mkdir(parents=True, exist_ok=True)
    (folder / _MARK).touch()
    for frame, store in zip(made, stores, strict=False):
        if not store.exists():
            _store(frame, store)
    for file, text in jobs.items():
        if not (folder / file).exists():
            (folder / file).write_text(text, encoding="utf-8")
    return [folder / file for file in jobs]
