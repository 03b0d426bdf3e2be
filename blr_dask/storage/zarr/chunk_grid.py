"""Which rows each chunk of an array holds."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class ChunkGrid:
    """The cells of a grid of `sizes`, in chunks of `shape`. Cells are rows, and both count in C order.

    Each chunk must be a run of adjacent rows. So it is 1 long on the first axes, of any length on the next one,
    and at least as long as the grid on the rest.
    """

    sizes: Sequence[int]
    shape: Sequence[int]

    @property
    def _counts(self) -> list[int]:
        return [-(-size // length) for size, length in zip(self.sizes, self.shape, strict=True)]

    def index(self, number: int) -> list[int]:
        """A chunk's place along each axis."""
        return [int(each) for each in np.unravel_index(number, self._counts)]

    def extent(self, number: int) -> list[int]:
        """The shape of the part of a chunk that lies within the grid."""
        axes = zip(self.sizes, self.shape, self.index(number), strict=True)
        return [min(length, size - place * length) for size, length, place in axes]

    def rows(self, number: int) -> range:
        """The rows of a chunk."""
        start = 0
        for size, length, place in zip(self.sizes, self.shape, self.index(number), strict=True):
            start = start * size + place * length
        return range(start, start + math.prod(self.extent(number)))

    def number_at(self, row: int) -> int:
        """The chunk that holds a row."""
        number = 0
        for count, length, cell in zip(
            self._counts, self.shape, np.unravel_index(row, self.sizes), strict=True
        ):
            number = number * count + int(cell) // length
        return number

    def numbers(self, rows: range) -> range:
        """The chunks that hold some of these rows."""
        return range(self.number_at(rows[0]), self.number_at(rows[-1]) + 1) if rows else range(0)
