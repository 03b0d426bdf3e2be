"""Linear and polynomial terms, accumulated about a centre so that large offsets cancel exactly."""

from collections import Counter
from collections.abc import Sequence
from itertools import combinations_with_replacement
from math import comb
from typing import Annotated, Literal

import numpy as np
from pydantic import Field
from scipy import sparse

from blr_dask.core.block import Block, Floats
from blr_dask.core.structure import Group, Scales
from blr_dask.errors import BlrError
from blr_dask.features.base import MOST_FEATURES, Basis, ColumnTerm, Entries, Index, State, Survey


class Monomials(Basis):
    unbounded = True

    def __init__(
        self, columns: tuple[str, ...], degree: int, centres: Sequence[float], offset: float
    ) -> None:
        self.numbers, self.centres = columns, list(centres)
        self.label = columns[0] if len(columns) == degree == 1 else f"polynomial({','.join(columns)})"
        self.factors = [
            factors
            for power in range(1, degree + 1)
            for factors in combinations_with_replacement(range(len(columns)), power)
        ]
        self.places = {factors: place for place, factors in enumerate(self.factors)}
        self.size = len(self.factors)
        self.amplification = min(offset, 1e4) ** (2 * min(degree, 8))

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

    def _expansion(self, offsets: Sequence[float] | Floats) -> Entries:
        """The monomials of y + offsets, in terms of 1 and the monomials of y."""
        expanded: dict[tuple[int, ...], dict[tuple[int, ...], float]] = {(): {(): 1.0}}
        entries = []
        for place, factors in enumerate(self.factors):
            terms = expanded[factors] = {}
            for lower, coefficient in expanded[factors[:-1]].items():
                higher = (*lower, factors[-1])
                terms[higher] = terms.get(higher, 0.0) + coefficient
                terms[lower] = terms.get(lower, 0.0) + coefficient * offsets[factors[-1]]
            entries += [(self.places.get(monomial, -1), place, each) for monomial, each in terms.items()]
        return entries

    def shift(self, sign: int) -> Entries | None:
        return self._expansion([sign * each for each in self.centres]) if any(self.centres) else None

    def groups(self, scales: Scales | None) -> list[Group]:
        """Each monomial about the mean has its own precision, so neither units nor origin matter."""
        means = scales.means[: len(self.numbers)] if scales else np.zeros(len(self.numbers))
        rows, columns, values = zip(*(each for each in self._expansion(-means) if each[0] >= 0), strict=True)
        centred = sparse.csc_array((values, (rows, columns)), (self.size, self.size))
        return [Group(name, centred[:, [place]]) for place, name in enumerate(self.names())]


class _Centred(ColumnTerm):
    def learn(self, survey: Survey) -> State:
        centres = [survey.middle(name) for name in self.columns]
        widths = [np.ptp(survey.ranges[name]) / 2 or np.inf for name in self.columns]
        return {"centres": centres, "offsets": np.maximum(np.abs(centres) / widths, 1.0).tolist()}


class Linear(_Centred):
    """The columns as they are."""

    kind: Literal["linear"] = "linear"

    def bases(self, state: State, shifted: bool) -> list[Basis]:
        return [
            Monomials((name,), 1, [centre * shifted], offset)
            for name, centre, offset in zip(self.columns, state["centres"], state["offsets"], strict=True)
        ]


class Polynomial(_Centred):
    """Every monomial of the columns, of total degree 1 to `degree`."""

    kind: Literal["polynomial"] = "polynomial"
    degree: Annotated[int, Field(ge=1, le=50)]

    def bases(self, state: State, shifted: bool) -> list[Basis]:
        if (count := comb(len(self.columns) + self.degree, self.degree) - 1) > MOST_FEATURES:
            raise BlrError(
                f"A polynomial of degree {self.degree} in {len(self.columns)} columns has {count:,} features, "
                f"and the limit is {MOST_FEATURES:,}. Lower the degree, or use splines."
            )
        centres = [centre * shifted for centre in state["centres"]]
        return [Monomials(self.columns, self.degree, centres, max(state["offsets"]))]
