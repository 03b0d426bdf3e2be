"""A 64-bit hash of each row's values, which is the same from every file format, column type and position."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from blr_dask.arrays.block import Block, Flags, Levels
from blr_dask.sources.values import as_levels, as_numbers
from blr_dask.storage.cache import StatisticsCache
from blr_dask.storage.packing import digest

Words = NDArray[np.uint64]

CHUNK_ROWS = 2**20  # the most hashes that are held and stored together
_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)  # odd, so multiplying by it loses no bit
_MISSING = np.array(np.nan).view(np.uint64)
_LARGEST_EXACT = 2.0**53
_SLICE_ROWS = 2**14  # few enough that the hashes stay in the processor's cache from column to column


@dataclass(frozen=True)
class RowHashes:
    """The hashes of a chunk of rows. The lowest bit of each says whether the row has all its targets.

    `inputs_digest` and `targets_digest` name those columns' values in the whole chunk.
    """

    values: Words
    inputs_digest: int
    targets_digest: int

    @property
    def has_targets(self) -> Flags:
        """The rows that a fit can learn from."""
        return (self.values & 1).astype(bool)


class RowHasher:
    """Hashes one block after another, and stores the RowHashes of each chunk of rows under their digest."""

    def __init__(self, targets: Sequence[str], store: StatisticsCache) -> None:
        self._targets = targets
        self._store = store
        self._digests: list[str] = []
        self._begin_chunk()

    def _begin_chunk(self) -> None:
        self._values: list[Words] = []
        self._sums = np.zeros(3, np.uint64)  # of the rows' hashes, each times an odd number for its position
        self._rows = 0

    def add(self, block: Block) -> None:
        """Hash every column of the next rows."""
        columns: list[tuple[str, NDArray[Any]]] = sorted(block.numbers.items())
        columns += [(name, _level_words(levels)) for name, levels in sorted(block.levels.items())]
        columns += [(name, _raw_words(values)) for name, values in sorted(block.raw.items())]
        start = 0
        while start < block.rows:
            stop = min(block.rows, start + _SLICE_ROWS, start + CHUNK_ROWS - self._rows)
            self._add_slice([(name, values[start:stop]) for name, values in columns], stop - start)
            if self._rows == CHUNK_ROWS:
                self._end_chunk()
            start = stop

    def _add_slice(self, columns: Sequence[tuple[str, NDArray[Any]]], rows: int) -> None:
        of_inputs = np.zeros(rows, np.uint64)
        of_targets = np.zeros(rows, np.uint64)
        has_targets = np.ones(rows, bool)
        for name, values in columns:
            words = values if values.dtype == np.uint64 else _number_words(values)
            if name in self._targets:
                has_targets &= words != _MISSING
            mix(of_targets if name in self._targets else of_inputs, words)
        hashes = of_inputs * _MULTIPLIER
        mix(hashes, of_targets)
        hashes = hashes << 1 | has_targets
        weights = np.arange(2 * self._rows + 1, 2 * (self._rows + rows), 2, dtype=np.uint64)
        self._sums += np.array([hashes @ weights, of_inputs @ weights, of_targets @ weights])
        self._values.append(hashes)
        self._rows += rows

    def _end_chunk(self) -> None:
        sums = self._sums.tolist()
        self._digests.append(digest([self._rows, sums]))
        self._store.put(self._digests[-1], vars(RowHashes(np.concatenate(self._values), *sums[1:])))
        self._begin_chunk()

    def finish(self) -> list[str]:
        """The digest of each chunk, which names its rows in their order."""
        if self._rows:
            self._end_chunk()
        return self._digests


def chunk_ranges(start: int, stop: int) -> list[tuple[int, int]]:
    """Where the chunks of rows start:stop start and stop."""
    return [(first, min(first + CHUNK_ROWS, stop)) for first in range(start, stop, CHUNK_ROWS)]


def mix(state: Words, words: Words) -> None:
    """Fold a column into each row's hash, in place. Two different words never give the same hash."""
    state ^= words
    state *= _MULTIPLIER
    state ^= state >> 32


def _number_words(values: NDArray[np.float64]) -> Words:
    """The bits of each number, with one pattern for every NaN and one for both zeros."""
    words = (values + 0.0).view(np.uint64)
    if (is_missing := np.isnan(values)).any():
        words[is_missing] = _MISSING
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
