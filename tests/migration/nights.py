"""Nightly jobs of every kind, and a folder in which each has run for two nights."""

import json
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import xarray as xr
import yaml

import blr_dask
from blr_dask.jobs import load_job, steps
from blr_dask.storage.ingest.ingest import ingest
from blr_dask.storage.models import ModelStore

ROWS = 600
LINE = {"kind": "linear", "columns": ["x"]}
KEEP = ["id", "shop", "day"]
JOBS = {
    "plain": {"predict": {"output": "plain.zarr", "keep": KEEP, "interval": 0.9}},
    "ingested": {"source": ["rows.zarr"]},
    "ar1": {"noise": "ar1"},
    "learned": {"noise": {"kind": "learned", "features": [LINE]}},
    "calibrated": {"holdout": 0.8, "intervals": "calibrated"},
    "factor": {
        "features": [LINE, {"kind": "categorical", "columns": ["item"]}],
        "predict": {"output": "factor.parquet", "keep": KEEP},
    },
    "per": {
        "features": [LINE],
        "per": ["shop"],
        "predict": {"output": "per.zarr", "rows": "new", "keep": KEEP, "quantiles": [0.1, 0.9]},
    },
    "rejoin": {
        "holdout": {"by": "day", "last": "10D", "rejoin": True},
        "predict": {"output": "rejoin.parquet", "rows": "new", "keep": KEEP, "interval": 0.9},
        "totals": {"output": "totals.zarr", "by": ["shop"]},
    },
}


def delivery(night):
    """The rows that arrive on a night."""
    random = np.random.default_rng(night)
    number = night * ROWS + np.arange(ROWS)
    x = random.uniform(0, 4, ROWS).round(1)
    return pd.DataFrame(
        {
            "id": number,
            "day": pd.Timestamp("2024-01-01").as_unit("us") + pd.to_timedelta(number // 24, "D"),
            "shop": np.array(["a", "b"])[number % 2],
            "item": [f"item {each % 24}" for each in number],
            "x": x,
            "t": 1 + 2 * x + number % 2 + random.normal(0, 0.2, ROWS).round(1),
        }
    )


def deliver(folder, night):
    """Add a night's rows as a Parquet file, and to the ingested store."""
    delivery(night).to_parquet(file := folder / "rows" / f"{night}.parquet")
    ingest(str(file), str(folder / "rows.zarr"), append=True, chunk_rows=500)


def predictions(model):
    """What a model says of rows that no job sees."""
    return model.predict(delivery(9)[:6], interval=0.9).to_dataarray().values.tolist()


def read_output(location):
    """An output as a frame, read as a user would."""
    if str(location).endswith(".parquet"):
        return pd.read_parquet(location)
    dataset = xr.open_zarr(location, chunks=None)
    return dataset.isel(quantile=0, missing_dims="ignore").to_dataframe().reset_index(drop=True)


def small_factors_eliminated():
    return mock.patch("blr_dask.fitting.structures.choice.FEWEST_LEVELS", 20)


def run_two_nights(folder: Path):
    """Fill a folder with rows, jobs, models and outputs, and `expected.json` with what they hold."""
    (folder / "rows").mkdir()
    # A list of sources may change, so the jobs are the same ones once the folder has moved.
    common = {"source": ["rows/*.parquet"], "target": "t"}
    common["features"] = [LINE, {"kind": "categorical", "columns": ["shop"]}]
    for name, keys in JOBS.items():
        (folder / f"{name}.yaml").write_text(yaml.safe_dump({**common, "model": name, **keys}))
    expected = {name: {"versions": {}} for name in JOBS}
    for night in (1, 2):
        deliver(folder, night)
        for name in JOBS:
            job = load_job(folder / f"{name}.yaml")
            with small_factors_eliminated():
                model = steps.train(job, refit=False).model
            expected[name]["versions"][model.version] = predictions(blr_dask.load(job.model))
            if job.predict:
                steps.predict(job, model)
                expected[name]["output"] = read_output(job.predict.output).t_mean.tolist()
            if job.totals:
                steps.totals(job, model)
    _withdraw_a_version(load_job(folder / "plain.yaml"), expected["plain"])
    (folder / "expected.json").write_text(json.dumps(expected))


def _withdraw_a_version(job, expected):
    """Publish a third version, roll it back, and publish a fourth."""
    expected["withdrawn"] = [steps.train(job, refit=True).model.version]
    steps.rollback(ModelStore(job.model))
    model = steps.train(job, refit=True).model
    expected["versions"][model.version] = predictions(model)
