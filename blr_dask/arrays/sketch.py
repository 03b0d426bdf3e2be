"""A mergeable sketch of standardised residuals: counts on a fixed grid that is even in asinh(z).

Counts add exactly, so the quantiles do not depend on the chunking. A bin spans 0.002 near zero, and 0.2% in
the tails, out to |z| = 4 million.
"""

import numpy as np
from scipy.special import ndtr, ndtri

from blr_dask.arrays.block import Floats

_STEP = 0.002
_HALF = 8000
EDGES = np.sinh(_STEP * np.arange(-_HALF, _HALF + 1))


def sketch(residuals: Floats, weights: Floats | None = None) -> Floats:
    """The count of residuals in each bin. NaN is left out, and may not stand beside `weights`."""
    bins = np.clip(_place(residuals[~np.isnan(residuals)]), 0, 2 * _HALF - 1)
    return np.bincount(bins.astype(int), weights, minlength=2 * _HALF).astype(float)


def _place(residuals: Floats) -> Floats:
    return np.arcsinh(residuals) / _STEP + _HALF


def share_below(counts: Floats, points: Floats) -> Floats:
    """The share of the counted residuals below each point."""
    return np.interp(points, EDGES, np.append(0, np.cumsum(counts)) / max(counts.sum(), 1))


def histogram(counts: Floats) -> tuple[Floats, Floats]:
    """The middles of the bins that hold a residual, rising, and the share that each holds."""
    used = np.flatnonzero(counts)
    return (EDGES[used] + EDGES[used + 1]) / 2, counts[used] / counts.sum()


def quantiles(counts: Floats | None, chances: Floats) -> Floats:
    """The z that a new row is below with each of these chances; a normal's when there is no sketch.

    The k-th of n residuals has a new one below it with probability k/(n + 1). Where that asks for more rows
    than there are, the quantile is the further of the extreme residual and the normal's.
    """
    normal = ndtri(chances)
    if counts is None:
        return normal
    cumulative = np.cumsum(counts)
    rows = cumulative[-1]
    ranks = chances * (rows + 1)
    below = np.clip(ranks, 1, rows) - 0.5
    bins = np.searchsorted(cumulative, below)
    found = np.sinh(_STEP * (bins + 1 - _HALF - (cumulative[bins] - below) / counts[bins]))
    return np.select([ranks < 1, ranks > rows], [np.minimum(found, normal), np.maximum(found, normal)], found)


def interval(counts: Floats | None, level: float) -> tuple[float, float]:
    """The z that bound a new row with probability `level`."""
    low, high = quantiles(counts, np.array([1 - level, 1 + level]) / 2)
    return float(low), float(high)


def chance_above(counts: Floats | None, points: Floats) -> Floats:
    """The chance that a new row's z is above each point: the inverse of `quantiles`."""
    if counts is None:
        return ndtr(-points)
    rows = counts.sum()
    ranks = np.interp(_place(points), np.arange(len(EDGES)), np.append(0, np.cumsum(counts))) + 0.5
    beyond = [np.maximum(rows / (rows + 1), ndtr(-points)), np.minimum(1 / (rows + 1), ndtr(-points))]
    return np.select([ranks < 1, ranks > rows], beyond, 1 - ranks / (rows + 1))


def winsorised_moments(counts: Floats) -> tuple[float, float]:
    """The mean and the standard deviation, with wild residuals pulled in so that a few cannot decide them."""
    low, middle, high = quantiles(counts, np.array([0.1, 0.5, 0.9]))
    reach = 5 * (high - low)
    middles, shares = histogram(counts)
    values = np.clip(middles, middle - reach, middle + reach)
    mean = float(values @ shares)
    return mean, max(float(np.sqrt((values - mean) ** 2 @ shares)), _STEP)


def moved(counts: Floats, shift: float, scale: float = 1.0) -> Floats:
    """The sketch of shift + scale·z."""
    middles, _ = histogram(counts)
    return sketch(shift + scale * middles, counts[counts > 0])
