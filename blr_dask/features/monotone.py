"""Monotone splines. A sum of B-splines never falls if its weights never do, so the bounds are on their increments."""

from collections.abc import Iterator, Sequence

import numpy as np
from scipy import sparse

from blr_dask.features.base import Term
from blr_dask.features.calendar import DayTerm
from blr_dask.features.fourier import Fourier
from blr_dask.features.map import FeatureMap
from blr_dask.features.product import Product
from blr_dask.features.spline import Spline


def monotone_columns(terms: Sequence[Term]) -> list[str]:
    """The columns of the monotone splines among these terms and their parts."""
    splines = (term for term in _parts(terms) if isinstance(term, Spline) and term.monotone)
    return [name for term in splines for name in term.columns]


def check_monotone(terms: Sequence[Term]) -> None:
    """Refuse terms under which a `monotone` spline would not give a monotone effect."""
    if within := monotone_columns([term for term in terms if isinstance(term, Product)]):
        raise ValueError(
            f"The spline of {within[0]!r} cannot be `monotone` in a product, whose weights are differences between "
            "curves. List it by itself, or drop `monotone`."
        )
    read = [name for term in _parts(terms) if not _repeats(term) for name in term.numbers + term.levels]
    for name in monotone_columns(terms):
        if read.count(name) > 1:
            raise ValueError(
                f"Another term reads {name!r} beside its `monotone` spline, and could undo the constraint. Remove "
                "that term, or drop `monotone`."
            )


def increments(features: FeatureMap) -> dict[str, sparse.csr_array]:
    """For each monotone spline by its label, the (increments, weights) matrix D of its bounds D·w ≥ 0."""
    found = {}
    for term, positions in zip(features.terms, features.positions_of_terms, strict=True):
        if isinstance(term, Spline) and term.monotone:
            steps = np.diff(np.eye(term.size), axis=0) if term.size > 1 else np.ones((1, 1))
            signed = sparse.csr_array(steps if term.monotone == "increasing" else -steps)
            for position in positions:
                own = sparse.eye_array(term.size, features.size, k=features.places[position].start)
                found[features.bases[position].label] = sparse.csr_array(signed @ own)
    return found


def _parts(terms: Sequence[Term]) -> Iterator[Term]:
    for term in terms:
        yield from _parts(term.of) if isinstance(term, Product) else (term,)


def _repeats(term: Term) -> bool:
    """Whether it is a cycle or a calendar, which leaves the trend to a monotone spline of the same column."""
    return isinstance(term, Fourier | DayTerm) or (isinstance(term, Spline) and term.period is not None)
