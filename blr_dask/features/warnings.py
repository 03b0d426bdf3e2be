"""Warnings about how the terms suit the rows that the survey saw."""

from collections.abc import Sequence

import numpy as np

from blr_dask.features.base import State, Survey, Term
from blr_dask.features.knots import crowded_share
from blr_dask.features.spline import BSplines, UnevenCubics

_WILD = 1000


def survey_warnings(terms: Sequence[Term], states: Sequence[State], survey: Survey) -> list[str]:
    """One for each column whose cubic spline has wild values, or most rows between two even knots that it was given."""
    bases = (basis for term, state in zip(terms, states, strict=True) for basis in term.bases(state, False))
    warnings = {}
    for spline in (part for basis in bases for part in basis.parts if isinstance(part, BSplines)):
        (column,) = spline.numbers
        scale = spline.knot_scale
        if scale.is_cyclic or scale.ranks is not None or spline.is_local:
            continue
        values = survey.values(column)
        ends = " to ".join(survey.shown(column, end) for end in (scale.low, scale.high))
        if isinstance(spline, UnevenCubics):
            if scale.length > _WILD * np.ptp(np.quantile(np.unique(values), [0.1, 0.9])):
                warnings[column] = (
                    f"Column {column!r} runs from {ends}, which is over {_WILD:,} times as wide as most of its rows. "
                    "Such values distort its spline. If they are errors or codes, remove them. If they are real, "
                    "derive the column's log, or set `knots: quantile`."
                )
        elif share := crowded_share(values, scale.low, scale.high, spline.size - 3):
            warnings[column] = (
                f"The spline of {column!r} has even knots from {ends}, and {share:.0%} of the rows lie between two "
                "of them, where it can hardly bend. Leave out its `knots` and `range`, and the knots will follow "
                "the rows."
            )
    return list(warnings.values())
