"""Uneven knots for a cubic spline, where even ones would leave most of the rows between two of them.

The spline stays a piecewise cubic of the column itself. So it can be a straight line, which a spline of the
column's rank cannot, and it goes on in one beyond the range.
"""

from math import factorial

import numpy as np

from blr_dask.arrays.block import Floats
from blr_dask.features.ranks import rank_map

_REACH = 3.0  # times the width of the middle 80% of the rows


def crowded_share(values: Floats, low: float, high: float, pieces: int) -> float:
    """The share of the values in the fullest of some even intervals, if it is too large; or else 0.

    It is also 0 if the values in that interval are all the same, which no knots could part.
    """
    if pieces < 2 or not len(values):
        return 0.0
    intervals = np.floor((values - low) / (high - low) * pieces).clip(0, pieces - 1).astype(int)
    crowd = values[intervals == np.bincount(intervals).argmax()]
    share = len(crowd) / len(values)
    most = 0.6 if pieces > 5 else 0.95  # of a few intervals, one holds most of any bell
    return share if share > most and np.ptp(crowd) else 0.0


def uneven_knots(values: Floats, low: float, high: float, size: int) -> list[float] | None:
    """The knots of `size` cubic B-splines, as distances from `low`; None if even ones will do.

    Their density is the square root of the rows', so a long tail keeps a few, where quantiles would leave it none.
    Far from the bulk of the rows, distances count by their log, or one wild value would take every knot.
    """
    if not crowded_share(values, low, high, size - 3):
        return None
    points, ranks = rank_map(values, low, high, size)
    lower, middle, upper = np.interp([0.1, 0.5, 0.9], ranks, points)
    reach = _REACH * (upper - lower)
    places = np.arcsinh((points - middle) / reach)
    cumulative = np.append(0.0, np.cumsum(np.sqrt(np.diff(ranks) * np.diff(places))))
    inner = np.interp(np.linspace(0, cumulative[-1], size - 2)[1:-1], cumulative, places)
    return [0.0, *(middle - low + reach * np.sinh(inner)).tolist(), high - low]


def _clamped(knots: Floats) -> Floats:
    return np.pad(knots, 3, mode="edge")


def line_weights(knots: Floats) -> Floats:
    """The weights under which the B-splines add up to their input: the Greville abscissae."""
    return np.convolve(_clamped(knots)[1:-1], np.ones(3) / 3, "valid")


def second_differences(knots: Floats) -> Floats:
    """(size − 2, size): the changes in the weights' slope, each times the harmonic mean of the gaps beside it.

    A line has none, and where the gaps are equal they are the plain second differences.
    """
    gaps = np.diff(line_weights(knots))[:, None]
    slopes = np.diff(np.eye(len(gaps) + 1), axis=0) / gaps
    return np.diff(slopes, axis=0) * 2 / (1 / gaps[1:] + 1 / gaps[:-1])


def taylor_coefficients(knots: Floats) -> Floats:
    """(knots, 4 B-splines, 4 powers): those that are not zero after each knot, about that knot.

    The last knot has the last four, from before it.
    """
    from scipy.interpolate import BSpline

    splines = BSpline(_clamped(knots), np.eye(len(knots) + 2), 3)
    every = np.stack([splines(knots, power) / factorial(power) for power in range(4)], axis=2)
    places = np.arange(len(knots))[:, None]
    return every[places, np.minimum(places, len(knots) - 2) + np.arange(4)]
