"""A mergeable sketch of standardised residuals: counts on a fixed grid that is even in asinh(z).

Counts add exactly, so the quantiles do not depend on the chunking. A bin spans 0.002 near zero, and 0.2% in
the tails, out to |z| = 4 million.
"""

import numpy as np
from scipy.special import ndtri

from blr_dask.core.block import Floats

_STEP, _HALF = 0.002, 8000
EDGES = np.sinh(_STEP * np.arange(-_HALF, _HALF + 1))


def sketch(residuals: Floats) -> Floats:
    bins = np.clip(np.arcsinh(residuals[~np.isnan(residuals)]) / _STEP + _HALF, 0, 2 * _HALF - 1)
    return np.bincount(bins.astype(int), minlength=2 * _HALF).astype(float)


def share_below(counts: Floats, points: Floats) -> Floats:
    return np.interp(points, EDGES, np.append(0, np.cumsum(counts)) / max(counts.sum(), 1))


def interval(counts: Floats | None, level: float) -> tuple[float, float]:
    """The z that bound a new row with probability `level`; a normal's when there is no sketch.

    The k-th of n residuals has a new one below it with probability k/(n + 1). Where that asks for more rows
    than there are, the bound is the further of the extreme one and the normal quantile.
    """
    tail = (1 - level) / 2
    normal = float(-ndtri(tail))
    if counts is None:
        return -normal, normal
    cumulative = np.cumsum(counts)
    rank = tail * (cumulative[-1] + 1)
    ranks = np.array([max(rank, 1.0) - 0.5, cumulative[-1] + 0.5 - max(rank, 1.0)])
    bins = np.searchsorted(cumulative, ranks)
    low, high = np.sinh(_STEP * (bins + 1 - _HALF - (cumulative[bins] - ranks) / counts[bins]))
    return (float(low), float(high)) if rank >= 1 else (min(low, -normal), max(high, normal))
