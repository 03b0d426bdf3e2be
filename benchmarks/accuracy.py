"""Test error of `features: auto` beside LightGBM's.

python -m benchmarks.accuracy [nine | practice | unseen | TABLE ...]
"""

import argparse
import time
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any
from unittest import mock

import dask
import lightgbm
import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

import blr_dask
from benchmarks.tables import NINE, PRACTICE, TABLES, UNSEEN
from blr_dask import auto

SETS = {"nine": NINE, "practice": PRACTICE, "unseen": UNSEEN}


@dataclass(frozen=True)
class Result:
    """Test RMSEs, our 90% intervals' coverage, and our CPU seconds for the search and for the whole fit."""

    ours: float
    default: float
    tuned: float
    coverage: float
    features: int
    search_seconds: float
    fit_seconds: float


def _rmse(predicted: ArrayLike, actual: pd.Series) -> float:
    return float(np.sqrt(np.mean((np.asarray(predicted) - actual.to_numpy()) ** 2)))


def boosted_errors(train: pd.DataFrame, test: pd.DataFrame, target: str) -> tuple[float, float]:
    """LightGBM with its defaults; and with up to 2,000 trees of 63 leaves, stopped on a tenth of the rows."""
    both = pd.concat([train, test]).drop(columns=target)
    for name in both.select_dtypes(exclude=["number", "bool"]):
        both[name] = both[name].astype("category")
    x, y, new = both.iloc[: len(train)], train[target], both.iloc[len(train) :]
    default = lightgbm.LGBMRegressor(verbose=-1).fit(x, y)
    tenth = len(x) // 10
    tuned = lightgbm.train(
        {
            "objective": "l2",
            "learning_rate": 0.05,
            "num_leaves": 63,
            "early_stopping_round": 50,
            "verbose": -1,
        },
        lightgbm.Dataset(x.iloc[tenth:], y.iloc[tenth:]),
        num_boost_round=2000,
        valid_sets=[lightgbm.Dataset(x.iloc[:tenth], y.iloc[:tenth])],
    )
    return _rmse(default.predict(new), test[target]), _rmse(tuned.predict(new), test[target])


def measure(name: str) -> Result:
    """One fit, which searches and calibrates without a tenth of the training rows, and then takes them in."""
    train, test = TABLES[name].split()
    target, choose, searches = TABLES[name].target, auto.choose, []

    def timed(*arguments: Any, **keys: Any) -> auto.Choice:
        start = time.process_time()
        choice = choose(*arguments, **keys)
        searches.append(time.process_time() - start)
        return choice

    start = time.process_time()
    with mock.patch.object(auto, "choose", timed):
        holdout = {"share": 0.1, "rejoin": True}
        model = blr_dask.fit(train, target=target, features="auto", holdout=holdout, intervals="calibrated")
    seconds = time.process_time() - start
    found = model.predict(test, interval=0.9).compute()
    actual = test[target].to_numpy()
    default, tuned = boosted_errors(train, test, target)
    return Result(
        ours=_rmse(found[f"{target}_mean"], test[target]),
        default=default,
        tuned=tuned,
        coverage=float(((found[f"{target}_lower"] <= actual) & (actual <= found[f"{target}_upper"])).mean()),
        features=model.posterior.sizes["feature"],
        search_seconds=sum(searches),
        fit_seconds=seconds,
    )


def report(names: Sequence[str]) -> None:
    """Print a Markdown table, a row at a time. Errors are over that of LightGBM with its defaults."""
    print("| Table | Auto | Tuned LightGBM | Coverage | Features | Search, s | Whole fit, s |")
    print("|---|---|---|---|---|---|---|")
    ratios = []
    for name in names:
        result = measure(name)
        ours, tuned = result.ours / result.default, result.tuned / result.default
        ratios.append((ours, tuned))
        print(
            f"| {name} | {ours:.3f} | {tuned:.3f} | {result.coverage:.1%} | {result.features:,} "
            f"| {result.search_seconds:.0f} | {result.fit_seconds:.0f} |",
            flush=True,
        )
    ours, tuned = np.exp(np.mean(np.log(ratios), axis=0))
    print(f"| Geometric mean | {ours:.3f} | {tuned:.3f} | | | | |")


def main() -> None:
    """Measure the tables named on the command line, or the nine."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", default=["nine"])
    names = [name for word in parser.parse_args().tables for name in SETS.get(word, [word])]
    if unknown := [name for name in names if name not in TABLES]:
        parser.error(f"{unknown[0]} is not a table. Choose from: {', '.join([*SETS, *TABLES])}.")
    warnings.simplefilter("ignore", blr_dask.BlrWarning)
    with dask.config.set(scheduler="synchronous"):
        report(names)


if __name__ == "__main__":
    main()
