"""The fitted feature map φ: every term's bases, side by side."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import accumulate
from typing import Any

import numpy as np
from scipy import sparse

from blr_dask.core.block import Block, Flags, Levels
from blr_dask.core.structure import Group, Scales, Structure
from blr_dask.features.base import Basis, State, Survey, Term
from blr_dask.features.constant import Ones


def distinct(names: Iterable[str]) -> list[str]:
    """A name that two terms share becomes `x`, then `x (2)`."""
    seen: Counter[str] = Counter()
    result = []
    for name in names:
        seen[name] += 1
        result.append(name if seen[name] == 1 else f"{name} ({seen[name]})")
    return result


class FeatureMap:
    """`places[i]` is where the features of `bases[i]` lie. They are the shifted ones: see Structure."""

    def __init__(self, terms: Sequence[Term], states: Sequence[State], intercept: bool) -> None:
        self.terms, self.states, self.intercept = tuple(terms), list(states), intercept
        self.bases: list[Basis] = [Ones("intercept")] * intercept
        for term, state in zip(terms, states, strict=True):
            self.bases += term.bases(state, intercept)
        ends = list(accumulate(basis.size for basis in self.bases))
        self.places = [slice(end - basis.size, end) for basis, end in zip(self.bases, ends, strict=True)]
        self.size = ends[-1]
        self.slots = sum(basis.slots for basis in self.bases)
        self.numbers = tuple(dict.fromkeys(name for basis in self.bases for name in basis.numbers))
        self.levels = {name: tuple(labels) for basis in self.bases for name, labels in basis.levels.items()}

    def __reduce__(self) -> tuple[Any, ...]:
        return FeatureMap, (self.terms, self.states, self.intercept)

    def extended(self, survey: Survey) -> "FeatureMap":
        states = [term.extended(state, survey) for term, state in zip(self.terms, self.states, strict=True)]
        return FeatureMap(self.terms, states, self.intercept)

    def identity(self) -> Any:
        """Equal for maps whose features of the same name have the same values."""
        pairs = zip(self.terms, self.states, strict=True)
        return [self.intercept, [[term.written(), term.identity(state)] for term, state in pairs]]

    @cached_property
    def names(self) -> tuple[str, ...]:
        return tuple(distinct(name for basis in self.bases for name in basis.names()))

    @cached_property
    def dense(self) -> Flags:
        return self._spread([not basis.slots for basis in self.bases])

    def _spread(self, flags: list[bool]) -> Flags:
        return np.repeat(flags, [basis.size for basis in self.bases])

    @cached_property
    def _numberings(self) -> dict[str, dict[str, int]]:
        return {
            name: {label: code for code, label in enumerate(labels)} for name, labels in self.levels.items()
        }

    def encoded(self, block: Block) -> Block:
        """With levels in this map's numbering, as its bases need them; −1 is an unseen level."""
        ours = {
            name: Levels(block.levels[name].recoded(numbering), self.levels[name])
            for name, numbering in self._numberings.items()
            if name in block.levels and block.levels[name].labels != self.levels[name]
        }
        return replace(block, levels={**block.levels, **ours})

    @cached_property
    def structure(self) -> Structure:
        unbounded = self._spread([basis.unbounded for basis in self.bases])
        return Structure(
            self.names, self.intercept, self._shift(1), self._shift(-1), self._groups, self.dense, unbounded
        )

    def _shift(self, sign: int) -> sparse.csr_array:
        entries = []
        for basis, place in zip(self.bases, self.places, strict=True):
            own = basis.shift(sign) or [(j, j, 1.0) for j in range(basis.size)]
            entries += [(0 if i < 0 else place.start + i, place.start + j, each) for i, j, each in own]
        rows, columns, values = zip(*entries, strict=True)
        return sparse.csr_array((values, (rows, columns)), (self.size, self.size))

    def _groups(self, scales: Scales) -> list[Group]:
        first, groups = int(self.intercept), []
        for basis, place in zip(self.bases[first:], self.places[first:], strict=True):
            start = place.start - first
            for group in basis.groups(scales[start : start + basis.size]):
                if not (group.is_constant and self.intercept):
                    own, shape = group.factor, (self.size - first, group.factor.shape[1])
                    factor = sparse.csc_array((own.data, own.indices + start, own.indptr), shape)
                    groups.append(replace(group, factor=factor))
        labels = distinct(group.label for group in groups)
        return [replace(group, label=label) for group, label in zip(groups, labels, strict=True)]
