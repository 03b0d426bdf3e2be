"""The least of one cost for each group, as a function of atanh rho: on a grid, and then by Brent's method."""

from collections.abc import Callable

import numpy as np

from blr_dask.arrays.block import Floats, Integers

Cost = Callable[[Floats, Integers], Floats]  # at a point for each of some groups

_GRID = np.array([-6, -5, -4, -3, -2, -0.7, 0, 0.7, 1.5, 3, 4, 5, 6])
_FIRST_TRIED = range(4, 10)  # the others only by groups whose least lies that way
_TOLERANCE = 3e-7
_CLOSE = 1e-2
_MOST_STEPS = 60
_GOLDEN = (3 - 5**0.5) / 2


def least(cost: Cost, groups: Integers) -> Floats:
    """Where each group's cost is least."""
    last = len(_GRID) - 1
    costs = np.full((len(_GRID), len(groups)), np.inf)
    for place in _FIRST_TRIED:
        costs[place] = cost(np.full(len(groups), _GRID[place]), groups)
    outwards = [(place, place - 1) for place in range(_FIRST_TRIED.stop, last + 1)]
    outwards += [(place, place + 1) for place in reversed(range(_FIRST_TRIED.start))]
    for place, inner in outwards:
        if (at_edge := costs.argmin(axis=0) == inner).any():
            costs[place, at_edge] = cost(np.full(at_edge.sum(), _GRID[place]), groups[at_edge])
    best = costs.argmin(axis=0)
    found = _GRID[best]
    inside = np.flatnonzero((best > 0) & (best < last))
    places = best[inside] + np.array([[0], [-1], [1]])
    found[inside] = _refined(cost, groups[inside], _GRID[places], costs[places, inside])
    return found


def _refined(cost: Cost, groups: Integers, points: Floats, costs: Floats) -> Floats:
    """From three points (3, groups), of which the first is the best and the others enclose it.

    SciPy's elementwise minimiser takes twice the evaluations, since it goes on until the enclosure is narrow.
    """
    found = points[0].copy()
    moving = np.arange(len(groups))
    low, high = points[1], points[2]
    latest = before_latest = high - low
    for _ in range(_MOST_STEPS):
        order = np.argsort(costs, axis=0, kind="stable")[:3]
        points = np.take_along_axis(points, order, 0)
        costs = np.take_along_axis(costs, order, 0)
        best, (near, far), (near_rise, far_rise) = points[0], points[1:] - points[0], costs[1:] - costs[0]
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
        latest, before_latest = np.abs(np.where(is_sound, step, wider))[goes_on], latest[goes_on]
        moving, best, low, high, trial = (each[goes_on] for each in (moving, best, low, high, best + step))
        points = np.vstack([points[:, goes_on], trial])
        costs = np.vstack([costs[:, goes_on], cost(trial, groups[moving])])
        winner, loser = np.where(costs[3] < costs[0], [trial, best], [best, trial])
        low, high = np.where(loser < winner, loser, low), np.where(loser > winner, loser, high)
    return found
