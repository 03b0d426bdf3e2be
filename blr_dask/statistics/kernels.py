"""Tiles in, a statistic out: the dense, sparse, square-root and by-level kernels."""

from dataclasses import replace
from typing import Protocol

import numpy as np
from scipy.sparse import csr_array, vstack

from blr_dask.arrays.block import Floats, Integers
from blr_dask.statistics.by_level import LevelStatistic
from blr_dask.statistics.layout import LevelLayout
from blr_dask.statistics.statistic import Statistic, stack_qr
from blr_dask.statistics.tile import Tile

_BUFFERED_VALUES = 2**22


class Kernel(Protocol):
    """A running sum of tiles that have the same columns."""

    def add(self, tile: Tile) -> None:
        """Take in a tile's rows."""

    def statistic(self, rows: int, log_det: float) -> Statistic:
        """The sum so far, of this many rows with this log|C|."""


class GramKernel:
    """BLAS syrk for the dense columns, and compiled loops for the rest."""

    def __init__(self, like: Tile) -> None:
        self._columns = like.columns
        self._dense = np.zeros((len(like.columns),) * 2)
        self._scratch = np.empty_like(self._dense)
        sparse_size = like.size if like.slots else 0
        self._half = np.zeros((sparse_size, sparse_size))
        self._cross = np.zeros((-(-len(like.columns) // 4), sparse_size, 4))

    def add(self, tile: Tile) -> None:
        # NumPy sees a product with its own transpose, calls syrk and releases the GIL.
        self._dense += np.matmul(tile.dense, tile.dense.T, out=self._scratch)
        if tile.slots:
            from blr_dask.statistics import runs, sparse

            starts, singles = runs.divided(tile.index)
            if len(starts):
                runs.add_runs(tile.index, tile.value, starts, singles, self._half)
            sparse.add_pairs(tile.index[singles], tile.value[singles], self._half)
            sparse.add_cross(tile.index, tile.value, tile.dense, self._cross)

    def statistic(self, rows: int, log_det: float) -> Statistic:
        matrix = self._dense
        if len(self._half):
            cross = self._cross.transpose(1, 0, 2).reshape(len(self._half), -1)
            self._half[:, self._columns] = cross[:, : len(self._columns)]
            matrix = self._half + self._half.T
            matrix[np.ix_(self._columns, self._columns)] = self._dense
        return Statistic(matrix, False, rows, log_det)


class QrKernel:
    """LAPACK tpqrt, which never squares the condition number."""

    def __init__(self, like: Tile) -> None:
        self._triangle = np.zeros((like.size, like.size), order="F")

    def add(self, tile: Tile) -> None:
        self._triangle = stack_qr(self._triangle, np.array(tile.full().T, order="F"))

    def statistic(self, rows: int, log_det: float) -> Statistic:
        return Statistic(self._triangle, True, rows, log_det)


class LevelKernel:
    """The Gram kernel for the rest, and sparse products over many tiles at once for the levels.

    All the entries of a row that are not zero must lie in the level of its first slot among the levels.
    """

    def __init__(self, like: Tile, layout: LevelLayout) -> None:
        self._layout = layout
        self._rest = GramKernel(_divided(like, layout)[0])
        self._waiting: list[tuple[csr_array, Integers, Floats]] = []
        self._sums = LevelStatistic(
            np.zeros((0, 0)),
            False,
            layout=layout,
            levels=np.empty(0, int),
            blocks=np.empty((0, layout.width, layout.width)),
            links=csr_array((0, len(layout.rest))),
        )

    def add(self, tile: Tile) -> None:
        rest, lines, values = _divided(tile, self._layout)
        self._rest.add(rest)
        if not len(lines):
            return
        own = np.zeros((tile.rows, self._layout.width))
        rows = np.arange(tile.rows)
        for line, value in zip(lines, values, strict=True):
            own[rows, line % self._layout.width] += value
        self._waiting.append((rest.matrix(), lines[0] // self._layout.width, own))
        if sum(matrix.nnz for matrix, _, _ in self._waiting) > max(_BUFFERED_VALUES, self._sums.links.nnz):
            self._sum_waiting()

    def _sum_waiting(self) -> None:
        matrices, codes, values = zip(*self._waiting, strict=True)
        self._waiting = []
        width = self._layout.width
        # Rows in the order of their levels, so that the products read memory in sequence.
        keys = np.concatenate(codes).astype(np.int64) << 32
        keys = np.sort(keys | np.arange(len(keys)))
        order = keys & 0xFFFFFFFF
        is_first = np.diff(keys >> 32, prepend=-1) > 0
        levels = keys[is_first] >> 32
        members = np.cumsum(is_first) - 1
        own = np.concatenate(values).take(order, axis=0)
        starts = np.arange(len(own) + 1, dtype=np.int32) * np.int32(width)
        entries = (own.ravel(), self._layout.lines(members).astype(np.int32), starts)
        by_level = csr_array(entries, (len(own), len(levels) * width)).T.tocsr()
        blocks = (by_level @ own).reshape(-1, width, width)
        links = by_level @ vstack(matrices, format="csr")[order]
        found = replace(self._sums, levels=levels, blocks=blocks, links=links)
        self._sums = self._sums + found if len(self._sums.levels) else found

    def statistic(self, rows: int, log_det: float) -> Statistic:
        if self._waiting:
            self._sum_waiting()
        return replace(
            self._sums, matrix=self._rest.statistic(rows, log_det).matrix, rows=rows, log_det=log_det
        )


def _divided(tile: Tile, layout: LevelLayout) -> tuple[Tile, Integers, Floats]:
    """The tile of the rest, and the lines and the values (slots, rows) of the levels' entries."""
    places = layout.places
    index = places[tile.index]
    is_own = index[:, 0] < 0
    sparse_rest = (index[~is_own].astype(np.uint32), tile.value[~is_own])
    return (
        Tile(len(layout.rest), places[tile.columns], tile.dense, *sparse_rest),
        ~index[is_own],
        tile.value[is_own],
    )
