"""The features with the levels that drift partialled out, R = Φ − ZD⁻¹C, of which the sandwich takes its scores.

Where every series lies within one cluster, its level is a part of that cluster's error, as in GEE, and only the
common level is partialled out. Otherwise a series' level would hide much of what a slow input adds to the score.
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from blr_dask.arrays.block import Floats
from blr_dask.errors import BlrError
from blr_dask.solvers.covariance import MOST_JOINT_ENTRIES, batches
from blr_dask.solvers.drift.cells import CellTable
from blr_dask.solvers.drift.chains import Smoother
from blr_dask.solvers.drift.posterior import DriftPosterior
from blr_dask.statistics.by_cell import CellStatistic
from blr_dask.statistics.statistic import Statistic
from blr_dask.statistics.tile import Tile


@dataclass(frozen=True)
class Partialling:
    """R for a `drift` beside weights whose factor F has this `rank`. If it `is_nested`, clusters hold whole series."""

    drift: DriftPosterior
    rank: int
    is_nested: bool = False

    @property
    def _factor(self) -> Floats:
        """F, with rows that say how the knots move with the weights."""
        return self.drift.factor[:, : self.rank]

    def _smoothed(self, sums: Floats) -> Floats:
        return Smoother(self.drift.table.chains, self.drift.processes[0]).times(sums)

    def rows(self, tile: Tile) -> sparse.csr_array:
        """The tile's [Φ | t | E], and a column for each cell. If nested, a column counts each series' rows instead."""
        assert tile.cells is not None
        table = self.drift.table
        scale = np.broadcast_to(tile.scale, tile.rows)
        knots = [table.knots.indicators(tile.cells[:, 2], scale)] if table.knots else []
        places = table.numbers(tile.cells[:, 0]) if self.is_nested else table.places(tile.cells)
        if places.min() < 0:
            raise OSError("The rows of a drift changed while the job ran. Run it again.")
        entries = (np.ones(tile.rows) if self.is_nested else scale, places, np.arange(tile.rows + 1))
        own = sparse.csr_array(entries, (tile.rows, self._own_columns))
        return sparse.hstack([tile.matrix(), *knots, own], format="csr")

    @property
    def _own_columns(self) -> int:
        return len(self.drift.table.series) if self.is_nested else self.drift.sizes[0]

    def joint_factor(self) -> Floats:
        """The matrix that turns `rows` into RF."""
        if self._own_columns * self.rank > MOST_JOINT_ENTRIES:
            raise BlrError(
                f"Clustered errors relate each of a drift's {self._own_columns:,} levels to {self.rank:,} weights, "
                f"which is over the limit of {MOST_JOINT_ENTRIES:,} pairs. Cluster by a column of the drift's `by`, "
                "or use fewer features, a coarser `step` or `robust` errors."
            )
        if self.is_nested:
            return np.pad(self._factor, ((0, self._own_columns), (0, 0)))
        return np.vstack([self._factor, -self._smoothed(self.drift.table.links @ self._factor)])

    def between(self, statistic: Statistic) -> Floats:
        """FᵀRᵀRF under the weights of a statistic of the fitted rows. If nested, it is GLS under the series' levels."""
        assert isinstance(statistic, CellStatistic)
        links = self.drift.table.links
        table = CellTable.of(statistic, has_common=bool(self.drift.common))
        product = table.gram(statistic) @ self._factor
        for batch in batches(self.rank, self.drift.sizes[0]):
            factor = self._factor[:, batch]
            carried = self._smoothed(links @ factor)
            product[:, batch] -= table.links.T @ carried
            if not self.is_nested:
                left = table.links @ factor - table.chains.weights[:, None] * carried
                product[:, batch] -= links.T @ self._smoothed(left)
        return self._factor.T @ product
