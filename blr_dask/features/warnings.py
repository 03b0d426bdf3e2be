"""Warnings about how the terms suit the rows that the survey saw."""

from collections.abc import Sequence

import numpy as np

from blr_dask.features.base import State, Survey, Term
from blr_dask.features.spline import BSplines


def survey_warnings(terms: Sequence[Term], states: Sequence[State], survey: Survey) -> list[str]:
    """One for each column whose cubic spline on even knots has most rows in one interval."""
    bases = (basis for term, state in zip(terms, states, strict=True) for basis in term.bases(state, False))
    warnings = {}
    for spline in (part for basis in bases for part in basis.parts if isinstance(part, BSplines)):
        (column,) = spline.numbers
        scale = spline.knot_scale
        pieces = spline.size - spline.slots + 1
        values = survey.values(column)
        if scale.is_cyclic or scale.ranks is not None or spline.is_local or pieces < 2 or not len(values):
            continue
        share = _crowded_share(values, scale.low, scale.high, pieces)
        if share > (0.6 if pieces > 5 else 0.95):  # of a few intervals, one holds most of any bell
            low, high = (survey.shown(column, end) for end in (scale.low, scale.high))
            warnings[column] = (
                f"The spline of {column!r} has even knots from {low} to {high}, and {share:.0%} "
                "of the rows lie between two of them, where it can hardly bend. Set `knots: quantile` on it, "
                "or remove the outliers."
            )
    return list(warnings.values())


def _crowded_share(values: np.ndarray, low: float, high: float, pieces: int) -> float:
    """The share of the values in the fullest interval; 0 if they are all the same, which no knots could part."""
    intervals = np.floor((values - low) / (high - low) * pieces).clip(0, pieces - 1).astype(int)
    crowd = values[intervals == np.bincount(intervals).argmax()]
    return len(crowd) / len(values) if np.ptp(crowd) else 0.0
