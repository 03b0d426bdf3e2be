"""The mean of the observed values beside that of the predictions, in each tenth of the rows by prediction."""

import numpy as np

from blr_dask.arrays import sketch
from blr_dask.arrays.block import Floats

_FINEST = 1e-6  # of the largest target: predictions above that are told apart to 0.2%


def binned(predicted: Floats, observed: Floats, largest: float) -> Floats:
    """The count of rows and the sums of the two, by fine bins of the prediction: (3, bins). These add."""
    rows = ~np.isnan(predicted)
    sizes = predicted[rows] / (_FINEST * largest)
    return np.array([sketch.sketch(sizes, each) for each in (None, predicted[rows], observed[rows])])


def deciles(sums: Floats) -> Floats:
    """From those sums, the rows and the two means of each tenth: (3, tenths). Tied predictions share a tenth."""
    counts = sums[0]
    tenths = (10 * (np.cumsum(counts) - counts / 2) / max(counts.sum(), 1)).astype(int)
    rows, predicted, observed = (np.bincount(tenths, each) for each in sums)
    used = rows > 0
    return np.array([rows[used], predicted[used] / rows[used], observed[used] / rows[used]])
