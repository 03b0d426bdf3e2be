"""The search for the rho of greatest evidence, for a batch of models: on a grid, then by Brent's method."""

from collections.abc import Callable

import numpy as np

from blr_dask.arrays.block import Floats, Integers

Cost = Callable[[Floats, Integers], Floats]  # of some models, each at its own point

_GRID = np.array([-6, -5, -4, -3, -2, -0.7, 0, 0.7, 1.5, 3, 4, 5, 6])
_FIRST_TRIED = range(4, 10)  # the others only by models whose least lies that way
WANDERING = 0.9999  # beyond this rho, the noise cannot be told from a random walk
_LEVEL = 1e-6  # costs that differ by less than this over the whole grid are the same
_TOLERANCE = 3e-7
_CLOSE = 1e-2
_MOST_STEPS = 60
_GOLDEN = (3 - 5**0.5) / 2


def best_rhos(log_evidence: Cost, models: Integers) -> Floats:
    """Each model's rho. It is NaN where the evidence is the same at any rho, so that the rows cannot determine it."""
    found = _least(lambda stretched, chosen: -log_evidence(np.tanh(stretched), chosen), models)
    # Rounding, far below its standard error, keeps the last bits of the search from following the chunking.
    return np.tanh(found).round(5)


def _least(cost: Cost, models: Integers) -> Floats:
    """The atanh rho at which each model's cost is least."""
    last = len(_GRID) - 1
    costs = np.full((len(_GRID), len(models)), np.inf)
    for place in _FIRST_TRIED:
        costs[place] = cost(np.full(len(models), _GRID[place]), models)
    varies = np.ptp(costs[_FIRST_TRIED], axis=0) > _LEVEL
    outwards = [(place, place - 1) for place in range(_FIRST_TRIED.stop, last + 1)]
    outwards += [(place, place + 1) for place in reversed(range(_FIRST_TRIED.start))]
    for place, inner in outwards:
        if (at_edge := varies & (costs.argmin(axis=0) == inner)).any():
            costs[place, at_edge] = cost(np.full(at_edge.sum(), _GRID[place]), models[at_edge])
    best = costs.argmin(axis=0)
    found = np.where(varies, _GRID[best], np.nan)
    inside = np.flatnonzero(varies & (best > 0) & (best < last))
    places = best[inside] + np.array([[0], [-1], [1]])
    if len(inside):
        found[inside] = _refined(cost, models[inside], _GRID[places], costs[places, inside])
    return found


def _refined(cost: Cost, models: Integers, points: Floats, costs: Floats) -> Floats:
    """From three points (3, models), of which the first is the best and the others enclose it.

    SciPy's elementwise minimiser takes twice the evaluations, since it goes on until the enclosure is narrow.
    """
    found = points[0].copy()
    moving = np.arange(len(models))
    low, high = points[1], points[2]
    latest = before_latest = high - low
    for _ in range(_MOST_STEPS):
        order = np.argsort(costs, axis=0, kind="stable")[:3]
        points = np.take_along_axis(points, order, 0)
        costs = np.take_along_axis(costs, order, 0)
        best = points[0]
        near, far = points[1:] - best
        near_rise, far_rise = costs[1:] - costs[0]
        with np.errstate(divide="ignore", invalid="ignore"):
            step = (near_rise * far**2 - far_rise * near**2) / (near_rise * far - far_rise * near) / 2
        is_sound = (best + step > low) & (best + step < high) & (np.abs(step) < before_latest / 2)
        has_converged = (np.abs(step) < _TOLERANCE) & (np.abs(far) < _CLOSE)
        found[moving] = np.where(has_converged, best + step, best)
        if not (goes_on := ~has_converged & (high - low > 4 * _TOLERANCE)).any():
            break
        wider = np.where(high - best > best - low, high, low) - best
        step = np.where(is_sound, step, _GOLDEN * wider)
        step = np.where(np.abs(step) < _TOLERANCE, np.copysign(_TOLERANCE, wider), step)
        before_latest = latest[goes_on]
        latest = np.abs(np.where(is_sound, step, wider))[goes_on]
        moving, best, low, high, trial = (each[goes_on] for each in (moving, best, low, high, best + step))
        points = np.vstack([points[:, goes_on], trial])
        costs = np.vstack([costs[:, goes_on], cost(trial, models[moving])])
        winner, loser = np.where(costs[3] < costs[0], [trial, best], [best, trial])
        low = np.where(loser < winner, loser, low)
        high = np.where(loser > winner, loser, high)
    return found
