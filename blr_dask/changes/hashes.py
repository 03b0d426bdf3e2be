"""A 64-bit hash of each row's values, which is the same from every file format, column type and position."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from blr_dask.arrays.block import Block, Flags, Levels
from blr_dask.sources.values import as_levels, as_numbers
from blr_dask.storage.packing import digest

Words = NDArray[np.uint64]

_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)  # odd, so multiplying by it loses no bit
_MISSING = np.array(np.nan).view(np.uint64)
_LARGEST_EXACT = 2.0**53
_SLICE_ROWS = 2**14  # few enough that the hashes stay in the processor's cache from column to column


@dataclass(frozen=True)
class RowHashes:
    """The hashes of a run of rows. The lowest bit of each says whether the row has all its targets.

    `inputs_digest` and `targets_digest` name those columns' values in the whole run.
    """

    values: Words
    inputs_digest: str
    targets_digest: str

    @staticmethod
    def of(blocks: Iterable[Block], targets: Sequence[str]) -> "RowHashes":
        """The hashes of every column that the blocks have."""
        values = []
        sums = np.zeros(2, np.uint64)
        rows = 0
        for block in blocks:
            of_inputs, of_targets, has_targets = _hash_block(block, targets)
            values.append(pd.util.hash_array(of_inputs ^ pd.util.hash_array(of_targets)) << 1 | has_targets)
            weights = 2 * np.arange(rows, rows + block.rows, dtype=np.uint64) + 1
            sums += np.array([of_inputs @ weights, of_targets @ weights])
            rows += block.rows
        return RowHashes(np.concatenate(values), f"{rows}-{sums[0]}", f"{rows}-{sums[1]}")

    @property
    def digest(self) -> str:
        """A name for these rows in this order."""
        return digest(self.values)

    @property
    def has_targets(self) -> Flags:
        """The rows that a fit can learn from."""
        return (self.values & 1).astype(bool)


def _hash_block(block: Block, targets: Sequence[str]) -> tuple[Words, Words, Flags]:
    """Each row's hash of its inputs, its hash of its targets, and whether it has all the targets."""
    columns: list[tuple[str, NDArray[Any]]] = sorted(block.numbers.items())
    columns += [(name, _level_words(levels)) for name, levels in sorted(block.levels.items())]
    columns += [(name, _raw_words(values)) for name, values in sorted(block.raw.items())]
    of_inputs = np.zeros(block.rows, np.uint64)
    of_targets = np.zeros(block.rows, np.uint64)
    has_targets = np.ones(block.rows, bool)
    for start in range(0, block.rows, _SLICE_ROWS):
        rows = slice(start, start + _SLICE_ROWS)
        for name, values in columns:
            words = values[rows] if values.dtype == np.uint64 else _number_words(values[rows])
            state = of_inputs[rows]
            if name in targets:
                state = of_targets[rows]
                has_targets[rows] &= words != _MISSING
            state ^= words
            state *= _MULTIPLIER
            state ^= state >> 32
    return of_inputs, of_targets, has_targets


def _number_words(values: NDArray[np.float64]) -> Words:
    """The bits of each number, with one pattern for every NaN and one for both zeros."""
    words = (values + 0.0).view(np.uint64)
    np.copyto(words, _MISSING, where=np.isnan(values))
    return words


def _level_words(levels: Levels) -> Words:
    labels = pd.util.hash_array(np.array(levels.labels, object), categorize=False)
    return np.append(labels, _MISSING)[levels.codes]


def _raw_words(values: NDArray[Any]) -> Words:
    """A new file may widen a column's type, so a number has the same bits as an integer, a float or text."""
    if values.dtype.kind in "fbmM":
        return _number_words(as_numbers(values))
    if values.dtype.kind in "iu":
        numbers = values.astype(float)
        return np.where(np.abs(numbers) < _LARGEST_EXACT, _number_words(numbers), values.astype(np.uint64))
    levels = as_levels(values)
    spelt = pd.to_numeric(np.array([*levels.labels, ""], object), errors="coerce")
    numbers = np.asarray(spelt, float)[levels.codes]
    return np.where(np.abs(numbers) < _LARGEST_EXACT, _number_words(numbers), _level_words(levels))
