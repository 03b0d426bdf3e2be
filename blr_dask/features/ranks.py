"""A monotone map from a column to its rank, through which a spline gets quantile knots."""

import numpy as np

from blr_dask.arrays.block import Floats

_FEWEST_POINTS = 64
_POINTS_A_FEATURE = 2


def rank_map(sample: Floats, low: float, high: float, size: int) -> Floats:
    """(2, points): rising values from `low` to `high`, and their ranks from 0 to 1, to interpolate between.

    No value counts for more than 1/`size` of the rows, so a point mass wastes none of `size` features.
    """
    values, counts = np.unique(
        np.concatenate([sample, np.setdiff1d([low, high], sample)]), return_counts=True
    )
    masses = np.minimum(counts, _most_mass(counts, size))
    ranks = np.cumsum(masses) - masses / 2
    ranks = (ranks - ranks[0]) / (ranks[-1] - ranks[0])
    # Few points keep the sample's jitter out of the map. They crowd at the ends, where outliers lie.
    count = max(_FEWEST_POINTS, _POINTS_A_FEATURE * size)
    ends = 0.5 ** np.arange(1, 16) / count
    wanted = np.concatenate([np.linspace(0, 1, count + 1), ends, 1 - ends])
    heavy = np.flatnonzero(masses > masses.sum() / count)
    kept = np.concatenate([np.searchsorted(ranks, wanted), heavy - 1, heavy, heavy + 1])
    kept = np.unique(kept.clip(0, len(values) - 1))
    return np.array([values[kept], ranks[kept]])


def _most_mass(counts: np.ndarray, size: int) -> float:
    """The cap on the counts at which a capped one is 1/`size` of their sum."""
    if len(counts) <= size:
        return 1.0
    falling = np.sort(counts)[::-1]
    rests = np.cumsum(falling[::-1])[::-1][:size]
    caps = rests / (size - np.arange(size))  # if the values before each one are capped
    return float(caps[np.argmax(falling[:size] <= caps)])
