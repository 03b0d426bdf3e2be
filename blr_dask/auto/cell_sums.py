"""The sums of residuals in the cells of large candidates, which merge over all the rows of a table.

Only the cells that the sample meets are summed. So the sums have a fixed size, however many cells the table has.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from blr_dask.arrays.block import Block, Floats, Integers
from blr_dask.auto.candidates import Part
from blr_dask.auto.copies import Copies
from blr_dask.auto.pilot import ridge_weights
from blr_dask.features.base import Term
from blr_dask.features.map import FeatureMap

_ITERATIONS = 40
_BATCH_ROWS = 8192

Sums = dict[int, Floats]  # by the number of a grouping
COPIES = -1  # the number for the sums of identical rows
Work = Callable[[Block, Mapping[str, Floats], Floats], Sums]  # of some rows, their targets and their weights


@dataclass(frozen=True, eq=False)
class Key:
    """A column as a factor: text, whole numbers, or the days that begin at `midnight`. `term` makes its levels.

    `values` are the levels that the sample has.
    """

    part: Part
    term: Term
    values: np.ndarray
    midnight: float | None = None

    def codes(self, block: Block) -> Integers:
        """Each row's place among the values; −1 if it has none."""
        index = pd.Index(self.values)  # made for each call, since threads cannot share one safely
        if self.values.dtype == object:
            levels = block.levels[self.part.column]
            return np.append(index.get_indexer([*levels.labels]), -1)[levels.codes]
        numbers = block.numbers[self.part.column]
        return index.get_indexer(numbers if self.midnight is None else np.floor(numbers - self.midnight))


@dataclass(frozen=True, eq=False)
class Grouping:
    """The rows by the levels of one key, or by the pairs of levels of two. `cells` are those of the sample."""

    keys: tuple[Key, ...]
    cells: Integers

    @staticmethod
    def of(keys: tuple[Key, ...], codes: Mapping[Key, Integers]) -> "Grouping":
        """From the sample's codes."""
        cells = pd.unique(_combined(keys, codes))
        return Grouping(keys, cells[cells >= 0])

    def places(self, codes: Mapping[Key, Integers]) -> Integers:
        """Each row's cell, counted from 1. Rows outside the sample's cells are at 0."""
        return pd.Index(self.cells).get_indexer(_combined(self.keys, codes)) + 1


def _combined(keys: Sequence[Key], codes: Mapping[Key, Integers]) -> Integers:
    first, last = codes[keys[0]], codes[keys[-1]]
    return np.where((first < 0) | (last < 0), -1, first * len(keys[-1].values) + last)


@dataclass(frozen=True)
class AdditiveFit:
    """An additive model of the responses, which are `mixing` (responses, targets) times the targets less `centres`.

    `weights` has an array (responses, size) for each basis.
    """

    features: FeatureMap
    weights: Sequence[Floats]
    mixing: Floats
    centres: Floats

    @staticmethod
    def of(
        terms: Sequence[Term],
        sample: Block,
        targets: Mapping[str, Floats],
        responses: Floats,
        weights: Floats,
    ) -> "AdditiveFit":
        """The fit of the sample's `responses`, which are linear in its targets."""
        values = np.array([*targets.values()])
        centres = values.mean(axis=1, keepdims=True)
        scales = np.maximum(np.abs(values - centres).max(axis=1), 1e-300)
        mixing = np.linalg.lstsq((values - centres).T / scales, responses.T)[0].T / scales
        features = FeatureMap.learned(terms, sample, intercept=True, keeps_missing=True)
        encoded = features.encoded(sample)
        designs = [basis.matrix(encoded) for basis in features.bases]
        found = [ridge_weights(designs, each, weights, _ITERATIONS) for each in responses]
        return AdditiveFit(features, [*map(np.array, zip(*found, strict=True))], mixing, centres)

    def residuals(self, block: Block, targets: Mapping[str, Floats]) -> Floats:
        """(responses, rows)."""
        residuals = self.mixing @ (np.array([*targets.values()]) - self.centres)
        encoded = self.features.encoded(block)
        for start in range(0, block.rows, _BATCH_ROWS):
            rows = slice(start, start + _BATCH_ROWS)
            batch = encoded[rows]
            for basis, weights in zip(self.features.bases, self.weights, strict=True):
                index, value = basis.entries(batch)
                residuals[:, rows] -= (weights[:, index] * value).sum(axis=1)
        return residuals


@dataclass(frozen=True)
class CellSums:
    """The work of the screening pass. The levels of a single key may each have a slope on each of the `lines`.

    A grouping's sums are (moments, cells): the count of rows, and then what `moments` lists. Any `copies` are
    summed in the same way, since a row must not be predicted from its own.
    """

    groupings: Sequence[Grouping]
    fit: AdditiveFit
    lines: FeatureMap
    copies: Copies | None

    def codes(self, block: Block) -> dict[Key, Integers]:
        """The codes of each key that some grouping has."""
        keys = dict.fromkeys(key for grouping in self.groupings for key in grouping.keys)
        return {key: key.codes(block) for key in keys}

    def inputs(self, block: Block) -> list[Floats]:
        """The value x of each line. It is zero where its number is missing."""
        entries = (basis.entries(block) for basis in self.lines.bases[1:])
        return [value[0] * (index[0] == 0) for index, value in entries]

    @staticmethod
    def moments(residuals: Floats, weights: Floats, inputs: Sequence[Floats]) -> list[Floats]:
        """Each row's w and w·r for each response, and then for each input its w·x, w·x² and w·x·r."""
        moments = [weights, *(weights * residuals)]
        for values in inputs:
            moments += [weights * values, weights * values**2, *(weights * values * residuals)]
        return moments

    def __call__(self, block: Block, targets: Mapping[str, Floats], weights: Floats) -> Sums:
        codes = self.codes(block)
        residuals = self.fit.residuals(block, targets)
        moments = self.moments(residuals, weights, self.inputs(block))
        sums: Sums = {}
        for number, grouping in enumerate(self.groupings):
            places = grouping.places(codes)
            own = moments if len(grouping.keys) == 1 else moments[: 1 + len(residuals)]
            sums[number] = _summed(own, places, len(grouping.cells))
        if self.copies:
            sums[COPIES] = _summed(moments, self.copies.places(block), len(self.copies.hashes))
        return sums


def _summed(moments: Sequence[Floats], places: Integers, cells: int) -> Floats:
    return np.array([np.bincount(places, each, cells + 1) for each in (None, *moments)])
