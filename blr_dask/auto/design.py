"""One term's features on the sample, in the compact form that the search's loops read."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from blr_dask.arrays.block import Floats, Integers
from blr_dask.auto import loops


@dataclass(frozen=True, eq=False)
class Design:
    """A sparse (rows, size) matrix: each of a row's slots adds `value` to the cell `index`.

    Both are (slots, rows). Every cell has rows, and `lonely` cells have only one.
    """

    index: loops.Cells
    value: loops.Values
    size: int
    lonely: int

    @staticmethod
    def of(index: Integers, value: Floats | loops.Values) -> "Design":
        """Without the cells that no row reaches."""
        counts = np.bincount(index[value != 0], minlength=int(index.max()) + 1)
        numbering = np.maximum(np.cumsum(counts > 0) - 1, 0).astype(np.uint16)
        size = max(int(np.count_nonzero(counts)), 1)
        return Design(numbering[index], value.astype(np.float32), size, int(np.sum(counts == 1)))

    @staticmethod
    def stacked(designs: Sequence["Design"]) -> "Design":
        """The features of them all, side by side."""
        starts = np.cumsum([0, *(each.size for each in designs[:-1])])
        index = np.vstack([each.index + start for each, start in zip(designs, starts, strict=True)])
        return Design.of(index, np.vstack([each.value for each in designs]))

    @property
    def slots(self) -> int:
        return len(self.index)

    def times(self, other: "Design") -> "Design":
        """Each feature times each of the other's."""
        shape = (self.slots * other.slots, -1)
        index = self.index[:, None].astype(np.intp) * other.size + other.index
        return Design.of(index.reshape(shape), (self.value[:, None] * other.value).reshape(shape))

    def cross(self, other: "Design") -> Floats:
        """The inner products of the features, (size, other size)."""
        out = np.zeros((self.size, other.size))
        loops.add_cross(self.index, self.value, other.index, other.value, out)
        return out

    def moments(self, responses: Floats) -> Floats:
        """Φᵀ·responses, for (rows, 4) of them."""
        out = np.zeros((self.size, 4))
        loops.add_moments(self.index, self.value, responses, out)
        return out

    def squares(self, residuals: Floats) -> Floats:
        """Σφ²r² for each feature."""
        squares = np.square(self.value * residuals)
        return np.asarray(np.bincount(self.index.ravel(), squares.ravel(), self.size), float)

    def rough_gain(self, last: "Design", residuals: Floats) -> tuple[float, float, int]:
        """What `loops.rough_gain` makes of the product with `last`."""
        table = np.zeros((self.size, last.size, 6))
        loops.cell_sums(self.index, self.value, last.index, last.value, residuals, table)
        return loops.rough_gain(table.reshape(-1, 6))
