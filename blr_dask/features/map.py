"""The fitted feature map φ: every term's bases, side by side."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from itertools import accumulate
from typing import Any

import numpy as np
from scipy import sparse

from blr_dask.arrays.block import Block, Flags, Integers
from blr_dask.features.base import Cells, State, Survey, Term
from blr_dask.features.basis import Basis, Labels, OtherBases, distinct
from blr_dask.features.categorical import Indicators
from blr_dask.features.cells import SeenCells
from blr_dask.features.constant import Ones
from blr_dask.features.contrasts import Contrasts
from blr_dask.features.drift import DriftMap
from blr_dask.features.overlap import implied_bases, superseded_curves
from blr_dask.solvers.structure import FeatureStructure, Scales, VarianceComponent

# For each basis that has some of the features: its position, and theirs.
MapLabels = Sequence[tuple[int, Labels]]


def cells_of(terms: Sequence[Term], states: Sequence[State], block: Block) -> Cells:
    """The cells in which these rows lie, for each product with `cells: seen`. They merge by union."""
    pairs = zip(terms, states, strict=True)
    return {name: cells for term, state in pairs for name, cells in term.find_cells(state, block).items()}


class FeatureMap:
    """The fitted map φ from a row to its features.

    `places[i]` is where the features of `bases[i]` lie. They are the shifted ones: see FeatureStructure. The
    intercept comes first, then the terms' bases, and then those that their products imply. `owners[i]` is i, or for
    an implied basis the position of the product that brought it.
    """

    def __init__(
        self, terms: Sequence[Term], states: Sequence[State], intercept: bool, keeps_missing: bool = False
    ) -> None:
        self.terms = tuple(terms)
        self.states = list(states)
        self.intercept = intercept
        self.keeps_missing = keeps_missing
        self.drift = DriftMap.of(terms, states)
        self.bases: list[Basis] = [Ones("intercept")] if intercept else []
        self.positions_of_terms = []
        for term, state in zip(terms, states, strict=True):
            first = len(self.bases)
            self.bases += term.bases(state, intercept, keeps_missing)
            self.positions_of_terms.append(range(first, len(self.bases)))
        implied = implied_bases(self.bases, any(state.get("origin_free") for state in states))
        self.owners = [*range(len(self.bases)), *(owner for owner, _ in implied)]
        self.bases += [basis for _, basis in implied]
        self._positions = {basis.key: position for position, basis in enumerate(self.bases)}
        ends = list(accumulate(basis.size for basis in self.bases))
        self.places = [slice(end - basis.size, end) for basis, end in zip(self.bases, ends, strict=True)]
        self.size = ends[-1]
        self.slots = sum(basis.slots for basis in self.bases)
        self.numbers = tuple(dict.fromkeys(name for basis in self.bases for name in basis.numbers))
        parts = (part for basis in self.bases for part in basis.parts)
        self._indicators = {part.label: part for part in parts if isinstance(part, Indicators)}
        self.levels = {name: tuple(each.levels[name]) for name, each in self._indicators.items()}
        self.known_levels = {name: each.known for name, each in self._indicators.items()}

    @staticmethod
    def learned(
        terms: Sequence[Term], block: Block, intercept: bool, keeps_missing: bool = False
    ) -> "FeatureMap":
        """The map of rows in memory, for the evidence prior."""
        block = block.with_levels(name for term in terms for name in term.levels)
        survey = Survey.of(block)
        states = [term.learn(survey) for term in terms]
        features = FeatureMap(terms, states, intercept, keeps_missing)
        cells = cells_of(terms, states, block)
        return features.extended(replace(survey, cells=cells)) if cells else features

    def __reduce__(self) -> tuple[Any, ...]:
        return FeatureMap, (self.terms, self.states, self.intercept, self.keeps_missing)

    def extended(self, survey: Survey, keeps_all: bool = False) -> "FeatureMap":
        """On the survey's levels, missing inputs and cells; if it `keeps_all`, on its own as well."""
        if keeps_all:
            survey = self._with_own(survey)
        states = [term.extended(state, survey) for term, state in zip(self.terms, self.states, strict=True)]
        return FeatureMap(self.terms, states, self.intercept, self.keeps_missing)

    def _with_own(self, survey: Survey) -> Survey:
        levels = {
            name: frozenset(own).union(survey.levels.get(name, ())) for name, own in self.levels.items()
        }
        missing = set(survey.missing)
        cells = {}
        for basis in self.bases:
            if isinstance(basis, SeenCells):
                cells[basis.name] = frozenset(zip(*basis.cells, strict=True)).union(
                    survey.cells.get(basis.name, ())
                )
            missing.update(basis.missing)
        return replace(survey, levels=levels, missing=frozenset(missing), cells=cells)

    def identity(self) -> Any:
        """Equal for maps whose features of the same label have the same values."""
        pairs = zip(self.terms, self.states, strict=True)
        return [self.intercept, [[term.written(), term.identity(state)] for term, state in pairs]]

    @cached_property
    def names(self) -> tuple[str, ...]:
        """A distinct name for each feature, to show."""
        return tuple(distinct(name for basis in self.bases for name in basis.names()))

    def labels(self, columns: Integers) -> MapLabels:
        """Plain values that tell these features, in rising order, to any map of the same identity."""
        found = []
        for position, (basis, place) in enumerate(zip(self.bases, self.places, strict=True)):
            start, stop = np.searchsorted(columns, [place.start, place.stop])
            if start < stop:
                found.append((position, basis.labels(columns[start:stop] - place.start)))
        return found

    def places_of(self, labels: MapLabels) -> Integers:
        """Where the features with these labels lie in this map; −1 for one that it lacks."""
        places = [np.empty(0, int)]
        for position, own in labels:
            found = self.bases[position].find(own)
            places.append(np.where(found < 0, -1, found + self.places[position].start))
        return np.concatenate(places)

    def level_columns(self, column: str) -> Integers:
        """(levels, k): the features that each level owns, in the bases that read no other categorical column."""
        owned = []
        for basis, place in zip(self.bases, self.places, strict=True):
            if _is_by_level(basis, column):
                axis = next(k for k, part in enumerate(basis.parts) if part.levels)
                grid = np.arange(place.start, place.stop).reshape([part.size for part in basis.parts])
                owned.append(np.moveaxis(grid, axis, 0).reshape(grid.shape[axis], -1))
        return np.hstack([np.empty((self._indicators[column].size, 0), int), *owned])

    def crossed(self, column: str) -> bool:
        """Whether a categorical column has features besides its `level_columns`."""
        return any(column in basis.levels and not _is_by_level(basis, column) for basis in self.bases)

    @cached_property
    def extrapolated(self) -> tuple[str, ...]:
        """The numbers in which some term neither repeats nor stays flat beyond the training range."""
        return tuple(dict.fromkeys(name for basis in self.bases for name in basis.extrapolated))

    @cached_property
    def dense(self) -> Flags:
        """Which features are dense."""
        return np.repeat([not basis.slots for basis in self.bases], [basis.size for basis in self.bases])

    def encoded(self, block: Block) -> Block:
        """With levels in this map's numbering, as its bases need them; −1 is an unseen level. A drift adds cells."""
        block = block.with_levels(self._indicators)
        present = {name: each for name, each in self._indicators.items() if name in block.levels}
        ours = {name: each.encoded(block.levels[name]) for name, each in present.items()}
        if (
            self.drift
            and block.cells is None
            and {self.drift.column, *self.drift.by} <= {*block.numbers, *block.levels}
        ):
            block = replace(block, cells=self.drift.cells(block))  # while new series still have their labels
        return replace(block, levels={**block.levels, **ours})

    @cached_property
    def structure(self) -> FeatureStructure:
        """What the solvers need to know."""
        unbounded = np.concatenate([np.broadcast_to(basis.unbounded, basis.size) for basis in self.bases])
        return FeatureStructure(
            self.names,
            self.intercept,
            self._shift(1),
            self._shift(-1),
            self._components,
            self.dense,
            unbounded,
            self._contrasts,
        )

    def _contrasts(self) -> tuple[list[str], sparse.csr_array]:
        found = Contrasts.of(self.bases, self.places, lambda _: 0)
        return found.names, found.matrix

    def _reach(self, position: int) -> Integers:
        """The features of a basis's margins, and then its own."""
        positions = [*(self._positions[margin.key] for margin in self.bases[position].margins), position]
        return np.concatenate(
            [np.arange(self.places[each].start, self.places[each].stop) for each in positions]
        )

    def _shift(self, sign: int) -> sparse.csr_array:
        rows = []
        columns = []
        values = []
        for position, (basis, place) in enumerate(zip(self.bases, self.places, strict=True)):
            own = basis.shift(sign)
            rows.append(np.append(0, self._reach(position))[own.indices])
            columns.append(np.repeat(np.arange(place.start, place.stop), np.diff(own.indptr)))
            values.append(own.data)
        entries = (np.concatenate(values), (np.concatenate(rows), np.concatenate(columns)))
        return sparse.csr_array(entries, (self.size, self.size))

    def _components(self, scales: Scales) -> list[VarianceComponent]:
        first = int(self.intercept)
        components = []
        others = OtherBases(frozenset(self._positions), superseded_curves(self.bases))
        for position, basis in enumerate(self.bases[first:], first):
            reach = self._reach(position) - first
            for component in basis.own_components(Scales(scales.means[reach], scales.spreads[reach]), others):
                if not (component.is_constant and self.intercept):
                    factor = _with_rows_at(component.factor, reach, self.size - first)
                    column = _by_levels_of(basis, component)
                    components.append(replace(component, factor=factor, by_levels_of=column, basis=position))
        labels = distinct(component.label for component in components)
        return [
            replace(component, label=label, repeats=None if label == component.label else component.label)
            for component, label in zip(components, labels, strict=True)
        ]


def _is_by_level(basis: Basis, column: str) -> bool:
    """Whether it has the same number of features for each level of this column, and reads no other factor."""
    factors = [name for part in basis.parts for name in part.levels]
    return factors == [column] and not isinstance(basis, SeenCells)


def _by_levels_of(basis: Basis, component: VarianceComponent) -> str | None:
    """The factor for each of whose levels the component has an intercept, or a slope on plain numbers."""
    others = [part for part in basis.parts if not np.any(part.unbounded)]
    if len(others) != 1 or not isinstance(others[0], Indicators) or isinstance(basis, SeenCells):
        return None
    return others[0].label if component.factor.shape[1] == others[0].size else None


def _with_rows_at(matrix: sparse.csc_array, rows: Integers, height: int) -> sparse.csc_array:
    """A taller matrix that has these rows at those places. Rows that share a place are added."""
    entries = (matrix.data.copy(), rows[matrix.indices], matrix.indptr.copy())
    taller = sparse.csc_array(entries, (height, matrix.shape[1]))
    taller.sum_duplicates()
    taller.eliminate_zeros()
    return taller
