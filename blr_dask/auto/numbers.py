"""What a column of numbers really holds: labels, the order of the rows, or a line that far rows bear out.

Each test reads the column's partial residuals from the pilot fit.
"""

import numpy as np

from blr_dask.arrays.block import Floats
from blr_dask.auto.columns import are_whole
from blr_dask.auto.encodings import MOST_VALUES, bulk_range

_FEWEST_LABELS = 15
_SIGNIFICANT = 4.0  # standard errors
_FEWEST_ROWS_TO_ORDER = 20
_FARTHEST = 3  # rows, each of which must lie nearer to a line than to its flat end


def holds_labels(values: Floats, partial: Floats) -> bool:
    """Whether whole numbers name things, such as stores: each has its own effect, unlike that of its neighbours.

    Half the mean squared difference between neighbouring values' means (von Neumann's estimator) measures the
    part of their variance that no curve could follow.
    """
    known = ~np.isnan(values)
    if not are_whole(values[known]):
        return False
    labels, codes, counts = np.unique(values[known], return_inverse=True, return_counts=True)
    if len(labels) < _FEWEST_LABELS or len(codes) < 2 * len(labels) or counts.max() > len(codes) / 3:
        return False
    effects = partial[known].clip(*np.quantile(partial[known], [0.005, 0.995]))
    means = np.bincount(codes, effects) / counts
    within = np.sum((effects - means[codes]) ** 2) / (len(codes) - len(labels))
    precisions = 1 / (1 / counts[1:] + 1 / counts[:-1])
    squares = np.diff(means) ** 2
    error = np.sqrt(3 / len(labels) + 2 / (len(codes) - len(labels)))  # of the ratio of the two variances
    if np.mean(squares * precisions) <= within * np.exp(_SIGNIFICANT * error):
        return False
    rough = np.average(squares - within / precisions, weights=precisions) / 2
    between = np.var(effects) - within
    correlation = np.corrcoef(means[1:], means[:-1])[0, 1]
    is_a_run = 2 * len(labels) > labels[-1] - labels[0]  # as numbers that were given out in turn are
    if rough > 0.7 * between and correlation < 3 / np.sqrt(len(labels)):  # their order means nothing
        return bool(rough > (0.1 if is_a_run else 0.5) * within)
    is_too_many_for_a_curve = len(labels) > min(MOST_VALUES, len(codes) / 4)
    return bool(is_too_many_for_a_curve and is_a_run and rough > 0.2 * max(within, between))


def only_orders_rows(values: Floats, response: Floats, partial: Floats, residuals: Floats) -> bool:
    """Whether distinct whole numbers say no more than where each row stood in the table.

    So they do if the table was sorted by the target, wholly or in runs. Otherwise a column that counts the rows is
    kept only if it explains more than it leaves, as the index of a time series may.
    """
    if len(values) < _FEWEST_ROWS_TO_ORDER or not are_whole(values) or len(np.unique(values)) < len(values):
        return False
    order = np.argsort(values)
    slopes = np.diff(response[order]) / np.diff(values[order])
    rises = np.count_nonzero(slopes > 0)
    falls = np.count_nonzero(slopes < 0)
    # The gaps between sorted values are skewed, unlike the steps of a trend with little noise.
    if max(rises, falls) > 4 * min(rises, falls) and np.median(np.abs(slopes)) < 0.85 * np.abs(slopes).mean():
        return bool(np.median(np.diff(values[order])) < 2 * np.ptp(values) / len(values))
    follows_rows = max(np.mean(np.diff(values) > 0), np.mean(np.diff(values) < 0)) > 0.99
    return bool(follows_rows and np.var(partial) < 2 * np.var(residuals))


def far_rows_follow_line(values: Floats, partial: Floats) -> bool:
    """Whether the line through the bulk of the rows predicts the few far ones much better than its flat ends do."""
    known = ~np.isnan(values)
    values = values[known]
    partial = partial[known]
    if (bulk := bulk_range(np.sort(values))) is None:
        return False
    clipped = values.clip(*bulk)
    is_far = values != clipped
    centre = clipped.mean()
    slope, level = np.polyfit(clipped[~is_far] - centre, partial[~is_far], 1)
    order = np.argsort(-np.abs(values - clipped))[: np.count_nonzero(is_far)]
    off_line = np.abs(partial - level - slope * (values - centre))[order]
    off_flat = np.abs(partial - level - slope * (clipped - centre))[order]
    return bool(off_line @ off_line < 0.1 * off_flat @ off_flat and (off_line < off_flat)[:_FARTHEST].all())
