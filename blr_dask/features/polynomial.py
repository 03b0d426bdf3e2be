"""Linear and polynomial terms, accumulated about a centre so that large offsets cancel exactly."""

from collections import Counter
from collections.abc import Sequence
from itertools import combinations_with_replacement
from math import comb, prod
from typing import Annotated, Literal

import numpy as np
from pydantic import Field
from scipy import sparse

from blr_dask.arrays.block import Block, Floats
from blr_dask.errors import BlrError
from blr_dask.features.base import MOST_FEATURES, ColumnTerm, State, Survey
from blr_dask.features.basis import Basis, Index
from blr_dask.solvers.structure import Scales, VarianceComponent


class Monomials(Basis):
    """The monomials of some columns, about their `centres` if it has any.

    `offset` is how many half-ranges the columns lie from zero, and `extents` are those half-ranges.
    """

    unbounded = True

    def __init__(
        self,
        columns: tuple[str, ...],
        degree: int,
        centres: Sequence[float] | None,
        offset: float,
        extents: Sequence[float],
    ) -> None:
        self.numbers = columns
        self.extents = extents
        self.is_shifted = centres is not None
        self.centres = np.zeros(len(columns)) if centres is None else np.array(centres)
        self.label = columns[0] if len(columns) == degree == 1 else f"polynomial({','.join(columns)})"
        self.factors = [
            factors
            for power in range(1, degree + 1)
            for factors in combinations_with_replacement(range(len(columns)), power)
        ]
        self.places = {factors: place for place, factors in enumerate(self.factors)}
        self.size = len(self.factors)
        self.amplification = 1.0 if self.is_shifted else min(offset, 1e4) ** (2 * min(degree, 8))

    def names(self) -> list[str]:
        return [
            "*".join(self.numbers[c] + (f"^{n}" if n > 1 else "") for c, n in Counter(factors).items())
            for factors in self.factors
        ]

    def fill(self, block: Block, value: Floats, index: Index) -> None:
        for place, factors in enumerate(self.factors):
            if len(factors) == 1:
                np.subtract(block.numbers[self.numbers[place]], self.centres[place], out=value[place])
            else:
                np.multiply(value[self.places[factors[:-1]]], value[factors[-1]], out=value[place])

    def _expansion(self, offsets: Floats) -> list[dict[int, float]]:
        """For each monomial of y + offsets, its coefficients on the monomials of y by place, and on 1 at −1."""
        expanded: dict[tuple[int, ...], dict[tuple[int, ...], float]] = {(): {(): 1.0}}
        columns = []
        for factors in self.factors:
            terms = expanded[factors] = {}
            for lower, coefficient in expanded[factors[:-1]].items():
                higher = (*lower, factors[-1])
                terms[higher] = terms.get(higher, 0.0) + coefficient
                terms[lower] = terms.get(lower, 0.0) + coefficient * offsets[factors[-1]]
            columns.append({self.places.get(monomial, -1): each for monomial, each in terms.items() if each})
        return columns

    def shift(self, sign: int) -> sparse.csc_array:
        if not self.centres.any():
            return super().shift(sign)
        return _matrix(self._expansion(sign * self.centres), -1, self.size)

    def components(self, scales: Scales | None) -> list[VarianceComponent]:
        """Each monomial about the mean has its own precision, so neither units nor origin matter."""
        means = scales.means[: len(self.numbers)] if scales else np.zeros(len(self.numbers))
        return [
            VarianceComponent(
                name,
                _matrix([column], 0, self.size),
                is_plain=len(factors) <= 2,
                extent=prod(self.extents[each] for each in factors),
            )
            for name, column, factors in zip(self.names(), self._expansion(-means), self.factors, strict=True)
        ]


def _matrix(columns: Sequence[dict[int, float]], first: int, stop: int) -> sparse.csc_array:
    """The columns' entries in the rows from `first` up to `stop`."""
    kept = [sorted(entry for entry in column.items() if entry[0] >= first) for column in columns]
    rows, values = zip(*(entry for column in kept for entry in column), strict=True)
    starts = np.cumsum([0, *map(len, kept)])
    return sparse.csc_array(
        (np.array(values), np.subtract(rows, first), starts), (stop - first, len(columns))
    )


class _MonomialTerm(ColumnTerm):
    def placed(self, survey: Survey) -> State:
        centres = [survey.middle(name) for name in self.columns]
        widths = [np.ptp(survey.range(name)) / 2 or np.inf for name in self.columns]
        return {"centres": centres, "offsets": np.maximum(np.abs(centres) / widths, 1.0).tolist()}

    def extents(self, state: State) -> list[float]:
        """Half of each column's range."""
        quantiles = self.quantiles(state)
        return [float(np.ptp(quantiles.get(name, 0.0))) / 2 or 1.0 for name in self.columns]


class Linear(_MonomialTerm):
    """The columns as they are."""

    kind: Literal["linear"] = "linear"

    def plain_bases(self, state: State, shifted: bool) -> list[Basis]:
        return [
            Monomials((name,), 1, [centre] if shifted else None, offset, [extent])
            for name, centre, offset, extent in zip(
                self.columns, state["centres"], state["offsets"], self.extents(state), strict=True
            )
        ]


class Polynomial(_MonomialTerm):
    """Every monomial of the columns, of total degree 1 to `degree`."""

    kind: Literal["polynomial"] = "polynomial"
    degree: Annotated[int, Field(ge=1, le=50)]

    def plain_bases(self, state: State, shifted: bool) -> list[Basis]:
        if (count := comb(len(self.columns) + self.degree, self.degree) - 1) > MOST_FEATURES:
            raise BlrError(
                f"A polynomial of degree {self.degree} in {len(self.columns)} columns has {count:,} features, "
                f"and the limit is {MOST_FEATURES:,}. Lower the degree, or use splines."
            )
        centres = state["centres"] if shifted else None
        return [Monomials(self.columns, self.degree, centres, max(state["offsets"]), self.extents(state))]
