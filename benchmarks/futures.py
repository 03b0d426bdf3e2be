"""Forecasts of the job that `blr init` writes, beside those of LightGBM with conformal intervals.

python -m benchmarks.futures [eight | others | TABLE ...] [--cuts N] [--verbose] [--reuse-peer]
"""

import argparse
import json
import tempfile
import time
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import dask
import lightgbm
import numpy as np
import pandas as pd
import yaml
from numpy.typing import ArrayLike

import blr_dask
from benchmarks.time_tables import CUTS, EIGHT, OTHERS, TABLES, TimeTable
from blr_dask.jobs import Job
from blr_dask.jobs.starter import starter_job

LEVEL = 0.9
SETS = {"eight": EIGHT, "others": OTHERS}
PEER_SCORES = Path(__file__).parent / "data" / "futures"


class Score(NamedTuple):
    """How one forecast did."""

    rmse: float
    interval_score: float
    coverage: float


def _score(actual: ArrayLike, mean: ArrayLike, lower: ArrayLike, upper: ArrayLike) -> Score:
    truth, centre, low, high = (np.asarray(each, float) for each in (actual, mean, lower, upper))
    outside = np.abs(truth - np.clip(truth, low, high))
    return Score(
        rmse=float(np.sqrt(np.mean(np.square(centre - truth)))),
        interval_score=float(np.mean(high - low) + np.mean(outside) * 2 / (1 - LEVEL)),
        coverage=float(np.mean(outside == 0)),
    )


def _boosted(train: pd.DataFrame, test: pd.DataFrame, target: str) -> np.ndarray:
    """LightGBM's predictions from the table's columns and the calendar."""
    inputs = pd.concat([train, test]).drop(columns=[target, "time"])
    for name in inputs:
        if name.endswith("_id") or not pd.api.types.is_numeric_dtype(inputs[name]):
            inputs[name] = inputs[name].astype("category")
    moments = pd.DatetimeIndex(pd.concat([train.time, test.time]))
    inputs["days"] = (moments - moments.min()) / pd.Timedelta(days=1)
    inputs["weekday"] = moments.day_of_week
    inputs["day_of_year"] = moments.day_of_year
    inputs["minute"] = 60 * moments.hour + moments.minute
    trees = lightgbm.LGBMRegressor(n_estimators=400, learning_rate=0.05, num_leaves=63, verbose=-1, n_jobs=1)
    trees.fit(inputs.iloc[: len(train)], train[target])
    return np.asarray(trees.predict(inputs.iloc[len(train) :]))


def peer_score(past: pd.DataFrame, future: pd.DataFrame, table: TimeTable) -> Score:
    """LightGBM, with split-conformal intervals from its errors on the last horizon before the cut."""
    is_recent = past.time > past.time.max() - pd.Timedelta(table.horizon)
    recent = past[is_recent]
    errors = _boosted(past[~is_recent], recent, table.target) - recent[table.target]
    reach = np.quantile(np.abs(errors), LEVEL)
    mean = _boosted(past, future, table.target)
    return _score(future[table.target], mean, mean - reach, mean + reach)


def our_score(past: pd.DataFrame, future: pd.DataFrame, target: str, verbose: bool) -> Score:
    """The starter job, unedited."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "past.parquet"
        past.to_parquet(path, index=False)
        job = Job.parse(yaml.safe_load(starter_job(path, target)))
        model = blr_dask.fit(path, **job.spec().written())
    if verbose:
        print(*model.summary()["notes"], *model.summary()["chosen"], sep="\n")
    found = model.predict(future.drop(columns=target), interval=LEVEL).compute()
    return _score(future[target], *(found[f"{target}_{name}"] for name in ("mean", "lower", "upper")))


def _kept_peer_score(name: str, past: pd.DataFrame, future: pd.DataFrame, is_reused: bool) -> Score:
    path = PEER_SCORES / f"{name}-{len(past)}.json"
    if not (is_reused and path.exists()):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(peer_score(past, future, TABLES[name])))
    return Score(*json.loads(path.read_text()))


def report(names: Sequence[str], cuts: int, verbose: bool, reuses_peer: bool) -> None:
    """Print a Markdown table. A table's ratios are geometric means over its cuts, and its coverage a plain mean."""
    print("| Table | RMSE ÷ peer's | Interval score ÷ peer's | Coverage | Peer's coverage | CPU s a cut |")
    print("|---|--:|--:|--:|--:|--:|")
    rows = []
    for name in names:
        scores = []
        seconds = 0.0
        for past, future in TABLES[name].cuts()[-cuts:]:
            start = time.process_time()
            ours = our_score(past, future, TABLES[name].target, verbose)
            seconds += time.process_time() - start
            scores.append((ours, _kept_peer_score(name, past, future, reuses_peer)))
            if verbose:
                print(
                    f"Up to {past.time.max()}: ours {scores[-1][0]}, the peer's {scores[-1][1]}", flush=True
                )
        own, peer = np.array(scores).transpose(1, 0, 2)
        error, interval = np.exp(np.mean(np.log(own[:, :2] / peer[:, :2]), axis=0))
        rows.append((error, interval, own[:, 2].mean()))
        print(
            f"| {name} | {error:.2f} | {interval:.2f} | {own[:, 2].mean():.0%} | {peer[:, 2].mean():.0%} "
            f"| {seconds / cuts:.0f} |",
            flush=True,
        )
    error, interval = np.exp(np.mean(np.log(np.array(rows)[:, :2]), axis=0))
    miss = np.mean(np.abs(np.array(rows)[:, 2] - LEVEL))
    print(f"| Geometric mean | {error:.2f} | {interval:.2f} | {100 * miss:.1f} points off | | |")


def main() -> None:
    """Measure the tables named on the command line, or the eight."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", default=["eight"])
    parser.add_argument("--cuts", type=int, default=CUTS, choices=range(1, CUTS + 1), help="the latest cuts")
    parser.add_argument("--verbose", action="store_true", help="show each cut's terms and scores")
    parser.add_argument(
        "--reuse-peer", action="store_true", help="take LightGBM's scores from an earlier run"
    )
    arguments = parser.parse_args()
    names = [name for word in arguments.tables for name in SETS.get(word, [word])]
    if unknown := [name for name in names if name not in TABLES]:
        parser.error(f"{unknown[0]} is not a table. Choose from: {', '.join([*SETS, *TABLES])}.")
    warnings.simplefilter("ignore", blr_dask.BlrWarning)
    with dask.config.set(scheduler="synchronous"):
        report(names, arguments.cuts, arguments.verbose, arguments.reuse_peer)


if __name__ == "__main__":
    main()
