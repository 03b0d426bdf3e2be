"""What a night costs after few days and after many, and what a backtest costs beside one fit."""

import shutil
import subprocess
import sys
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import yaml

import blr_dask
from benchmarks.measure import Timing, timed
from benchmarks.workloads import ADDITIVE
from blr_dask.execution.cluster.client import connected

_DAY_ROWS = 50_000


def _write_day(folder: Path, day: int, rows: int) -> None:
    frame = pd.DataFrame(ADDITIVE.make(np.random.default_rng(day), rows))
    frame["at"] = pd.Timestamp("2025-01-01") + pd.to_timedelta(day + np.arange(rows) / rows, "D")
    frame.to_parquet(folder / "days" / f"{day:04d}.parquet")


def _fresh(folder: Path, days: int, rows: int) -> Path:
    shutil.rmtree(folder := folder / "nights", ignore_errors=True)
    (folder / "days").mkdir(parents=True)
    for day in range(days):
        _write_day(folder, day, rows)
    return folder


def _night_after(days: int, folder: Path, rows: int) -> Timing:
    """Whole `blr run` processes: the first, a night with one more file, and one with nothing new."""
    folder = _fresh(folder, days, rows)
    job = {
        "source": "days/*.parquet",
        "target": "t",
        "features": ADDITIVE.features,
        "holdout": {"by": "at", "last": "7D", "rejoin": True},
        "intervals": "calibrated",
        "gate": {"max_rmse": 2, "max_forward_rmse": 2},
        "model": "model",
        "predict": {"output": "predictions.zarr", "rows": "new", "interval": 0.9},
    }
    (path := folder / "job.yaml").write_text(yaml.safe_dump(job))
    run = partial(
        subprocess.run, [sys.executable, "-m", "blr_dask", "run", path], capture_output=True, check=True
    )
    once = partial(timed, work=run, repeats=1, warm_up=False)
    once(f"the first run, on {days} days", days * rows)
    _write_day(folder, days, rows)
    night = once("one day more", rows)
    once("nothing new", 0)
    shutil.rmtree(folder)
    return night


def nights(folder: Path, share: float) -> None:
    early, late = (_night_after(days, folder, int(_DAY_ROWS * share)) for days in (20, 200))
    print(
        f"  => a night after 200 days costs {late.seconds / early.seconds:.2f} times one after 20 (target: 1.25)"
    )


def backtest(folder: Path, share: float) -> None:
    """Twelve folds of a day, at the end of forty."""
    days, rows = 40, int(2 * _DAY_ROWS * share)
    source = _fresh(folder, days, rows) / "days"
    keys: dict[str, Any] = {"target": "t", "features": ADDITIVE.features}
    with connected(workers=2):
        fit = timed("one fit", days * rows, partial(blr_dask.fit, source, **keys), 3)
        evaluation = timed("one evaluation", days * rows, partial(fit.answer.evaluate, source), 3)
        work = partial(blr_dask.backtest, source, by="at", horizon="1D", folds=12, **keys)
        folds = timed("a backtest of 12 folds", days * rows, work, 3, warm_up=False)
    shutil.rmtree(source.parent)
    print(
        f"  => it costs {folds.seconds / (fit.seconds + evaluation.seconds):.2f} times the two (target: 1.5)"
    )
