"""The statistic for a level that drifts: ZᵀZ, and the sums of Z over each cell."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np
from scipy import sparse

from blr_dask.arrays.block import Floats, Integers
from blr_dask.arrays.keyed import grouped
from blr_dask.statistics.kernels import GramKernel, Kernel
from blr_dask.statistics.statistic import Statistic
from blr_dask.statistics.tile import Tile

_BUFFERED_VALUES = 2**22


@dataclass(frozen=True)
class CellSums:
    """The sums over the rows of each of a drift's cells.

    For each of the sorted `keys` (cells, 3), its `rows`, the sum of their `weights`, and that of their [Φ | t]. A key
    is the series, the period, and the period of the level that all series share.
    """

    keys: Integers
    rows: Floats
    weights: Floats
    links: sparse.csr_array

    @staticmethod
    def joined(parts: Sequence["CellSums"]) -> "CellSums":
        """The sum of several."""
        keys, adder = grouped(np.vstack([part.keys for part in parts]))
        links = adder @ sparse.vstack([part.links for part in parts], format="csr")
        rows = adder @ np.concatenate([part.rows for part in parts])
        return CellSums(keys, rows, adder @ np.concatenate([part.weights for part in parts]), links)


@dataclass(frozen=True, kw_only=True)
class CellStatistic(Statistic):
    """A dense statistic in the Gram form, with the sums over the cells that its rows met."""

    kind: ClassVar[str] = "by_cell"
    cells: CellSums

    @property
    def arrays(self) -> list[np.ndarray]:
        cells = self.cells
        return [self.matrix, cells.keys, cells.rows, cells.weights, cells.links.data, cells.links.indices]

    def as_tree(self) -> list[Any]:
        return [*super().as_tree(), *vars(self.cells).values()]

    @classmethod
    def from_tree(cls, tree: list[Any]) -> "CellStatistic":
        return cls(*tree[:-4], cells=CellSums(*tree[-4:]))

    def __add__(self, other: Statistic) -> "CellStatistic":
        assert isinstance(other, CellStatistic)
        return CellStatistic(**vars(super().__add__(other)), cells=CellSums.joined([self.cells, other.cells]))

    def scaled(self, factor: float) -> "CellStatistic":
        cells = replace(self.cells, weights=factor * self.cells.weights, links=factor * self.cells.links)
        return replace(self, matrix=factor * self.matrix, cells=cells)


class CellKernel(Kernel):
    """The Gram kernel, and a sparse product for the sums over the cells of each tile."""

    def __init__(self, like: Tile) -> None:
        self._gram = GramKernel(like)
        self._parts: list[CellSums] = []
        self._room = _BUFFERED_VALUES

    def add(self, tile: Tile) -> None:
        assert tile.cells is not None
        self._gram.add(tile)
        roots = np.broadcast_to(tile.scale, tile.rows)
        keys, adder = grouped(tile.cells, roots)
        rows = np.diff(adder.indptr).astype(float)
        self._parts.append(CellSums(keys, rows, adder @ roots, adder @ tile.matrix()))
        self._room -= self._parts[-1].links.nnz
        if self._room < 0:
            self._parts = [CellSums.joined(self._parts)]
            self._room = max(_BUFFERED_VALUES, self._parts[0].links.nnz)

    def statistic(self, rows: int, log_det: float) -> CellStatistic:
        return CellStatistic(**vars(self._gram.statistic(rows, log_det)), cells=CellSums.joined(self._parts))
