"""Warnings about how the terms suit the rows that the survey saw."""

from collections.abc import Sequence

from blr_dask.features.base import State, Survey, Term
from blr_dask.features.knots import crowded_share
from blr_dask.features.spline import BSplines, UnevenCubics


def survey_warnings(terms: Sequence[Term], states: Sequence[State], survey: Survey) -> list[str]:
    """One for each column whose cubic spline was given even knots, and has most rows between two of them."""
    bases = (basis for term, state in zip(terms, states, strict=True) for basis in term.bases(state, False))
    warnings = {}
    for spline in (part for basis in bases for part in basis.parts if isinstance(part, BSplines)):
        (column,) = spline.numbers
        scale = spline.knot_scale
        if scale.is_cyclic or scale.ranks is not None or spline.is_local or isinstance(spline, UnevenCubics):
            continue
        if share := crowded_share(survey.values(column), scale.low, scale.high, spline.size - 3):
            low, high = (survey.shown(column, end) for end in (scale.low, scale.high))
            warnings[column] = (
                f"The spline of {column!r} has even knots from {low} to {high}, and {share:.0%} "
                "of the rows lie between two of them, where it can hardly bend. Leave out its `knots` and "
                "`range`, and the knots will follow the rows."
            )
    return list(warnings.values())
