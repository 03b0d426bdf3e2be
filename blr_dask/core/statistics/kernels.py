"""Tiles in, a statistic out: the dense, sparse and square-root kernels."""

import numpy as np

from blr_dask.core.statistics.statistic import Statistic, stack_qr
from blr_dask.core.statistics.tile import Tile


class GramKernel:
    """BLAS syrk for the dense columns, and compiled loops for the rest."""

    def __init__(self, like: Tile) -> None:
        self._size, self._columns = like.size, like.columns
        self._dense = np.zeros((len(like.columns),) * 2)
        self._scratch = np.empty_like(self._dense)
        sparse_size = like.size if like.slots else 0
        self._half = np.zeros((sparse_size, sparse_size))
        self._cross = np.zeros((sparse_size, len(like.columns)))

    def add(self, tile: Tile) -> None:
        # NumPy sees a product with its own transpose, calls syrk and releases the GIL.
        self._dense += np.matmul(tile.dense, tile.dense.T, out=self._scratch)
        if tile.slots:
            from blr_dask.core.statistics import runs, sparse

            starts, singles = runs.divided(tile.index)
            if len(starts):
                runs.add_runs(tile.index, tile.value, starts, singles, self._half)
            sparse.add_pairs(tile.index[singles], tile.value[singles], self._half)
            if len(self._columns) > sparse.FEW_DENSE:
                sparse.add_cross(tile.index, tile.value, np.ascontiguousarray(tile.dense.T), self._cross)
            else:
                for factors, sums in zip(tile.dense, self._cross.T, strict=True):
                    sparse.add_sums(tile.index, tile.value, factors, sums)

    def statistic(self, rows: int, log_det: float) -> Statistic:
        matrix = self._dense
        if len(self._half):
            self._half[:, self._columns] = self._cross
            matrix = self._half + self._half.T
            matrix[np.ix_(self._columns, self._columns)] = self._dense
        return Statistic(matrix, False, rows, log_det)


class RootKernel:
    """LAPACK tpqrt, which never squares the condition number."""

    def __init__(self, like: Tile) -> None:
        self._triangle = np.zeros((like.size, like.size), order="F")

    def add(self, tile: Tile) -> None:
        self._triangle = stack_qr(self._triangle, np.array(tile.full().T, order="F"))

    def statistic(self, rows: int, log_det: float) -> Statistic:
        return Statistic(self._triangle, True, rows, log_det)


class Accumulator:
    """Adds up tiles that share one layout."""

    def __init__(self, like: Tile, is_root: bool) -> None:
        self._kernel = RootKernel(like) if is_root else GramKernel(like)
        self._rows, self._log_det = 0, 0.0

    def add(self, tile: Tile, log_det: float = 0.0) -> None:
        self._kernel.add(tile)
        self._rows += tile.rows
        self._log_det += log_det

    def statistic(self) -> Statistic:
        return self._kernel.statistic(self._rows, self._log_det)
