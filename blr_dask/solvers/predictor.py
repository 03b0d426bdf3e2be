"""The mean and the model variance of a tile's rows."""

from dataclasses import replace

import numpy as np

from blr_dask.arrays.block import Flags, Floats
from blr_dask.solvers.drift.posterior import FittedCellVariances
from blr_dask.solvers.drift.sums import RowSums
from blr_dask.solvers.posterior import Posterior
from blr_dask.statistics.tile import Tile

_SMALL = 48  # up to this many features, the sum of squares is as fast


class Predictor:
    """φᵀSφ as ‖Fᵀφ‖², or from a sparse row's few entries of S where that cannot lose the answer.

    `further` counts tile columns after the features, which are ignored. If the tiles hold `fitted_rows`, a
    drift gives their variances as quick estimates.
    """

    def __init__(
        self, posterior: Posterior, is_sparse: bool, further: int = 0, fitted_rows: bool = False
    ) -> None:
        self._posterior = posterior
        self._mean = np.pad(posterior.mean, (0, further))
        covariance = posterior.unit_covariance
        self._in_fitted_cells = (
            FittedCellVariances(posterior.drift) if posterior.drift and fitted_rows else None
        )
        if not covariance.is_dense or posterior.drift:
            return
        factor = np.pad(covariance.factor, ((0, further), (0, 0))) if further else covariance.factor
        self._by_entries = is_sparse and len(factor) > _SMALL and not covariance.is_ill_conditioned
        self._matrix = np.ascontiguousarray(factor @ factor.T if self._by_entries else factor)
        # Every worker is sent this object, and needs only one matrix.
        self._posterior = replace(posterior, unit_covariance=replace(covariance, factor=np.empty((0, 0))))

    def mean(self, tile: Tile) -> Floats:
        """φᵀm for each row, plus any level that drifts, whether or not it is `estimable`."""
        mean = tile.times(self._mean)
        if (drift := self._posterior.drift) and tile.cells is not None:
            mean += drift.means(tile.cells).sum(axis=0)
        return mean

    def estimable(self, tile: Tile) -> Flags:
        """Whether the data or the prior determines each row's mean."""
        if self._posterior.null_space is None:
            return np.ones(tile.rows, bool)
        return self._posterior.estimable(tile.matrix(len(self._posterior.mean)))

    def variance(self, tile: Tile) -> Floats:
        """φᵀSφ for each row."""
        if self._posterior.drift:
            return self.variances(tile).sum(axis=0)
        if not self._posterior.unit_covariance.is_dense:
            return self._posterior.variances(tile.matrix(len(self._posterior.mean)))
        return self._posterior.noise_variance * self._unit_variance(tile)

    def variances(self, tile: Tile) -> Floats:
        """(2, rows): the variance in two parts. The second is that of a drift's steps which the fit never met."""
        posterior = self._posterior
        if not posterior.drift:
            return np.array([self.variance(tile), np.zeros(tile.rows)])
        assert tile.cells is not None
        features = tile.matrix(len(posterior.mean))
        if self._in_fitted_cells:
            parts = np.array([self._in_fitted_cells(features, tile.cells), np.zeros(tile.rows)])
        else:
            parts = posterior.drift.variance_parts(RowSums.of_rows(features, tile.cells))
            is_met = posterior.drift.table.places(tile.cells) >= 0
            parts = np.where(is_met, [parts.sum(axis=0), np.zeros(tile.rows)], parts)
        return posterior.noise_variance * parts

    def _unit_variance(self, tile: Tile) -> Floats:
        if not self._by_entries:
            spread = projected(tile, self._matrix)
            return np.einsum("ij,ij->i", spread, spread)
        from blr_dask.statistics import runs, sparse

        cross = np.ascontiguousarray(self._matrix[:, tile.columns])
        variance = np.einsum("ij,ij->j", cross[tile.columns] @ tile.dense, tile.dense)
        starts, singles = runs.divided(tile.index)
        if len(starts):
            runs.add_run_quadratic(tile.index, tile.value, starts, singles, self._matrix, variance)
        sparse.add_quadratic(tile.index[singles], tile.value[singles], self._matrix, variance)
        if len(tile.columns) > sparse.FEW_DENSE:
            dense = np.ascontiguousarray(tile.dense.T)
            sparse.add_cross_quadratic(tile.index, tile.value, dense, cross, variance)
        else:
            for column, values in zip(tile.columns, tile.dense, strict=True):
                if self._matrix[column, column]:
                    mixed = np.zeros(tile.rows)
                    sparse.add_products(tile.index, tile.value, self._matrix[column], mixed)
                    variance += 2 * mixed * values
        return np.maximum(variance, 0.0)


def projected(tile: Tile, matrix: Floats) -> Floats:
    """The tile's rows times a (size, k) matrix: (rows, k)."""
    if not tile.slots or tile.size <= _SMALL:
        return tile.full().T @ matrix
    entries = replace(tile, columns=tile.columns[:0], dense=tile.dense[:0]).matrix()
    return tile.dense.T @ matrix[tile.columns] + entries @ matrix
