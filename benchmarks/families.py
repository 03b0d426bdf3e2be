"""Families beside LightGBM: the test deviance of `features: auto`.

python -m benchmarks.families [eight | more | TABLE ...]
"""

import argparse
import time
import warnings
from collections.abc import Sequence
from functools import partial

import dask
import lightgbm
import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn import metrics

import blr_dask
from benchmarks.tables import Problem, r_table

_OTHER_OUTCOMES = "outpdol drugdol suppdol mentdol inpdol totadm inpmis mentvis notmdvis lnmeddol binexp zper"


def _problem(name: str, target: str, without: str = "") -> Problem:
    return Problem(target, partial(r_table, name, without))


# Each table with LightGBM's objective, which also names the deviance. Tweedie's has a power of 1.5.
EIGHT = {
    "office_visits": (_problem("AER/NMES1988", "visits"), "poisson"),
    "doctor_visits": (_problem("AER/DoctorVisits", "visits"), "poisson"),
    "german_visits": (_problem("COUNT/rwm5yr", "docvis", "id"), "poisson"),
    "medical_costs": (_problem("sampleSelection/RandHIE", "meddol", f"mdvis {_OTHER_OUTCOMES}"), "tweedie"),
    "wages": (_problem("AER/CPS1988", "wage"), "gamma"),
    "phone_churn": (_problem("modeldata/mlc_churn", "churn"), "binary"),
    "cable_churn": (_problem("modeldata/wa_churn", "churn"), "binary"),
    "bad_credit": (_problem("modeldata/credit_data", "Status"), "binary"),
}
# Further tables, which are a check on the first eight.
MORE = {
    "articles": (_problem("AER/PhDPublications", "articles"), "poisson"),
    "credit_reports": (_problem("AER/CreditCard", "reports", "card"), "poisson"),
    "hospital_stays": (_problem("AER/NMES1988", "hospital"), "poisson"),
    "tobacco_share": (_problem("Ecdat/Tobacco", "stobacco"), "tweedie"),
    "male_wages": (_problem("ISLR/Wage", "wage", "logwage"), "gamma"),
    "bad_loans": (_problem("modeldata/lending_club", "Class"), "binary"),
    "card_default": (_problem("ISLR/Default", "default"), "binary"),
    "attrition": (_problem("modeldata/attrition", "Attrition"), "binary"),
    "health_cover": (_problem("AER/HealthInsurance", "insurance"), "binary"),
    "mortgage_denial": (_problem("AER/HMDA", "deny"), "binary"),
}
TABLES = EIGHT | MORE
SETS = {"eight": EIGHT, "more": MORE}
_POWERS = {"poisson": 1.0, "tweedie": 1.5, "gamma": 2.0}


def _deviance(objective: str, actual: pd.Series, predicted: ArrayLike) -> float:
    if objective == "binary":
        return 2 * metrics.log_loss(actual, np.clip(predicted, 0, 1))
    return metrics.mean_tweedie_deviance(actual, np.maximum(predicted, 1e-6), power=_POWERS[objective])


def _boosted(train: pd.DataFrame, test: pd.DataFrame, target: str, objective: str) -> ArrayLike:
    """LightGBM's predictions, with up to 2,000 trees that are stopped early on a tenth of the rows."""
    both = pd.concat([train, test]).drop(columns=target)
    both = both.astype(dict.fromkeys(both.select_dtypes(exclude=["number", "bool"]), "category"))
    x = both.iloc[: len(train)]
    tenth = len(x) // 10
    model = lightgbm.train(
        {"objective": objective, "learning_rate": 0.05, "early_stopping_round": 50, "verbose": -1},
        lightgbm.Dataset(x.iloc[tenth:], train[target].iloc[tenth:]),
        num_boost_round=2000,
        valid_sets=[lightgbm.Dataset(x.iloc[:tenth], train[target].iloc[:tenth])],
    )
    return np.asarray(model.predict(both.iloc[len(train) :]))


def deviances(names: Sequence[str]) -> None:
    """Print a Markdown table of our test deviance over LightGBM's, a row at a time."""
    print("| Table | Objective | Auto chose | Deviance over LightGBM's | Coverage | Fit, s |")
    print("|---|---|---|--:|--:|--:|")
    ratios = []
    for name in names:
        problem, objective = TABLES[name]
        target = problem.target
        train, test = problem.split()
        if objective == "binary":
            train, test = (
                each.assign(**{target: each[target] == train[target].iloc[0]}) for each in (train, test)
            )
        start = time.process_time()
        model = blr_dask.fit(train, target=target, features="auto")
        seconds = time.process_time() - start
        ours = _deviance(objective, test[target], model.predict(test)[f"{target}_mean"].values)
        ratios.append(ours / _deviance(objective, test[target], _boosted(train, test, target, objective)))
        summary = model.summary()
        chosen = summary["transform"] or summary["family"]["kind"]
        coverage = model.evaluate(test)["targets"][target]["coverage"]
        print(
            f"| {name} | {objective} | {chosen} | {ratios[-1]:.3f} | {coverage:.1%} | {seconds:.0f} |",
            flush=True,
        )
    print(f"| Geometric mean | | | {np.exp(np.mean(np.log(ratios))):.3f} | | |")


def main() -> None:
    """Measure the tables named on the command line, or the eight."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", default=["eight"])
    names = [name for word in parser.parse_args().tables for name in SETS.get(word, [word])]
    if unknown := [name for name in names if name not in TABLES]:
        parser.error(f"{unknown[0]} is not a table. Choose from: {', '.join([*SETS, *TABLES])}.")
    warnings.simplefilter("ignore", blr_dask.BlrWarning)
    with dask.config.set(scheduler="synchronous"):
        deviances(names)


if __name__ == "__main__":
    main()
