"""A few thousand rows of [Φ | t], the unit that the kernels work on."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from blr_dask.arrays.block import Floats, Integers


@dataclass(frozen=True)
class Tile:
    """Rows of a matrix with `size` columns, stored transposed: the last axis of every array is the row.

    `dense` (columns, rows) holds the matrix columns listed in `columns`. The others are sparse: each of a
    row's slots adds `value` (slots, rows) to column `index` (slots, rows). Slots may repeat a column.

    In a model with a drift, a row takes `scale` times the level in its cell. `cells` (rows, 3) are their keys.
    """

    size: int
    columns: Integers
    dense: Floats
    index: NDArray[np.uint32]
    value: Floats
    cells: Integers | None = None
    scale: Floats | float = 1.0

    @staticmethod
    def of(matrix: Floats) -> "Tile":
        """A wholly dense tile, from (columns, rows)."""
        size, rows = matrix.shape
        return Tile(size, np.arange(size), matrix, np.empty((0, rows), np.uint32), np.empty((0, rows)))

    @property
    def rows(self) -> int:
        """How many rows it holds."""
        return self.dense.shape[1]

    @property
    def slots(self) -> int:
        """How many sparse entries each row has."""
        return len(self.index)

    def __getitem__(self, rows: slice | Integers) -> "Tile":
        def part(values: NDArray[Any]) -> NDArray[Any]:
            return (
                np.ascontiguousarray(values[:, rows])
                if isinstance(rows, slice)
                else values.take(rows, axis=1)
            )

        tile = replace(self, dense=part(self.dense), index=part(self.index), value=part(self.value))
        if self.cells is None:
            return tile
        return replace(tile, cells=self.cells[rows], scale=np.broadcast_to(self.scale, self.rows)[rows])

    def scaled(self, factors: Floats) -> "Tile":
        """With each row times its factor."""
        return replace(
            self, dense=self.dense * factors, value=self.value * factors, scale=self.scale * factors
        )

    def __add__(self, other: "Tile") -> "Tile":
        return replace(
            self,
            dense=self.dense + other.dense,
            index=np.vstack([self.index, other.index]),
            value=np.vstack([self.value, other.value]),
        )

    def full(self) -> Floats:
        """Every column, as (size, rows). It may be the tile's own memory."""
        if len(self.columns) == self.size:
            return self.dense
        matrix = np.zeros((self.size, self.rows))
        matrix[self.columns] = self.dense
        rows = np.arange(self.rows)
        for index, value in zip(self.index, self.value, strict=True):
            matrix[index, rows] += value
        return matrix

    def matrix(self, width: int | None = None) -> csr_array:
        """The rows as a sparse (rows, width) matrix. Any columns past `width` must be dense, and are left out."""
        width = self.size if width is None else width
        count = int(np.searchsorted(self.columns, width))
        index = np.empty((self.rows, count + self.slots), np.int32)
        value = np.empty(index.shape)
        index[:, :count] = self.columns[:count]
        index[:, count:] = self.index.T
        value[:, :count] = self.dense[:count].T
        value[:, count:] = self.value.T
        starts = np.arange(self.rows + 1, dtype=np.int32) * np.int32(index.shape[1])
        return csr_array((value.ravel(), index.ravel(), starts), (self.rows, width))

    def times(self, weights: Floats) -> Floats:
        """Each row's product with a vector of `size` weights."""
        product = weights[self.columns] @ self.dense
        if self.slots:
            from blr_dask.statistics import sparse

            sparse.add_products(self.index, self.value, weights, product)
        return product
