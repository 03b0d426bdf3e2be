"""A mergeable sketch of standardised residuals: counts on a fixed grid that is even in asinh(z).

Counts add exactly, so the quantiles do not depend on the chunking. A bin spans 0.002 near zero, and 0.2% in
the tails, out to |z| = 4 million.
"""

from collections.abc import Iterator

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
    than there are, the quantile is the further of a power-law tail's and the normal's.
    """
    normal = ndtri(chances)
    if counts is None:
        return normal
    rows = counts.sum()
    ranks = chances * (rows + 1)
    (middle, lowest, low_index), (_, highest, high_index) = _tails(counts)
    low = np.minimum(middle + lowest * ranks**-low_index, normal)
    high = np.maximum(middle + highest * (rows + 1 - ranks) ** -high_index, normal)
    return np.select([ranks < 1, ranks > rows], [low, high], _at_ranks(counts, ranks))


def _at_ranks(counts: Floats, ranks: Floats) -> Floats:
    """The residuals that have these ranks, from 1 for the lowest."""
    cumulative = np.cumsum(counts)
    below = np.clip(ranks, 1, cumulative[-1]) - 0.5
    bins = np.searchsorted(cumulative, below)
    return np.sinh(_STEP * (bins + 1 - _HALF - (cumulative[bins] - below) / counts[bins]))


def _tails(counts: Floats) -> Iterator[tuple[float, float, float]]:
    """For the lower tail and the upper: the median, the extreme residual's distance from it, and a tail index.

    The index is Hill's estimate from the outer √n residuals, plus two standard errors so that it errs on the wide
    side. A residual k times rarer than the extreme one then lies k to that power times as far out.
    """
    rows = counts.sum()
    outer = np.arange(1.0, int(np.sqrt(rows)) + 2)
    middle = float(_at_ranks(counts, np.array([(rows + 1) / 2]))[0])
    for side, ranks in ((-1, outer), (1, rows + 1 - outer)):
        distances = np.maximum(np.abs(_at_ranks(counts, ranks) - middle), _STEP)
        hill = np.mean(np.log(distances[:-1] / distances[-1]))
        yield middle, side * distances[0], float(np.clip(hill * (1 + 2 / np.sqrt(len(outer) - 1)), 0.05, 1.0))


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
    beyond = []
    for middle, extreme, index in _tails(counts):
        rarity = np.maximum((points - middle) / extreme, 1) ** (-1 / index)
        normal = np.minimum(ndtr(-np.sign(extreme) * points), 1 / (rows + 1))
        beyond.append(np.maximum(rarity / (rows + 1), normal))
    return np.select([ranks < 1, ranks > rows], [1 - beyond[0], beyond[1]], 1 - ranks / (rows + 1))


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
