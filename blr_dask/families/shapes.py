"""Maximum likelihood estimates of a family's shapes, given each row's linear predictor."""

from dataclasses import dataclass

import numpy as np

from blr_dask.arrays.block import Floats
from blr_dask.families.base import Family, Shapes
from blr_dask.families.distribution import LinearPrediction

_REACH = 5.0  # how far the log of a shape may move in one search


@dataclass(frozen=True)
class FittedRows:
    """Some rows' `target` beside their fitted η, with their exposures and weights."""

    target: Floats
    linear: Floats
    exposure: Floats
    weight: Floats


def estimated_shapes(family: Family, rows: FittedRows, leverage: float, start: Shapes) -> Shapes:
    """The shapes that the family leaves out. The search begins at `start`, or at a guess if that is empty.

    The weights have used up a share of the rows, which is their mean `leverage`. Cox and Reid's adjustment
    allows for that, as REML does for a normal's variance.
    """
    from scipy.optimize import minimize  # which takes long to import

    names = family.free_shapes
    if not names:
        return {}
    step = -(-len(rows.target) // family.shape_rows)
    rows = FittedRows(*(each[::step] for each in vars(rows).values()))
    zeros = np.zeros(len(rows.target))
    linear = LinearPrediction(rows.linear, zeros, zeros, 1 / rows.weight, rows.exposure, rows.weight)
    counts = rows.weight if family.weighs_likelihood else None

    def shapes_at(logs: Floats) -> Shapes:
        return dict(zip(names, np.exp(logs).tolist(), strict=True))

    def cost(logs: Floats) -> float:
        trial = family.having(shapes_at(logs))
        density = trial.predictive(linear).distribution.log_density(rows.target)
        information = trial.scoring(rows.target, rows.linear, rows.exposure)[1] / (
            trial.known_dispersion or 1
        )
        return float(leverage / 2 * np.mean(np.log(information)) - np.average(density, weights=counts))

    with np.errstate(all="ignore"):
        start = start or family.guessed_shapes(rows.target, family.mean(rows.linear, rows.exposure))
        first = np.log([start[name] for name in names])
        limits = np.log([family.shape_bounds[name] for name in names])
        bounds = np.clip(first[:, None] + [-_REACH, _REACH], limits[:, :1], limits[:, 1:])
        options = {"ftol": 1e-11, "gtol": 1e-6, "eps": 1e-6, "maxiter": 50}
        return shapes_at(minimize(cost, first, method="L-BFGS-B", bounds=bounds, options=options).x)
