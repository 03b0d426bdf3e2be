"""The statistic with sums by cell, for a level that drifts, which the solve eliminates by a Kalman smoother."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from scipy import sparse

from blr_dask.arrays.block import Floats
from blr_dask.features.map import FeatureMap
from blr_dask.fitting.structures.base import PooledStructure
from blr_dask.fitting.structures.dense import column_places, columns_tree, dense_block, dense_block_tree
from blr_dask.solvers.drift.solve import DriftProblem, drift_problems, solved
from blr_dask.solvers.posterior import Posterior
from blr_dask.solvers.priors import Prior
from blr_dask.statistics.by_cell import CellKernel, CellStatistic, CellSums
from blr_dask.statistics.kernels import Kernel
from blr_dask.statistics.statistic import Statistic
from blr_dask.statistics.tile import Tile

_COPIES = 3  # of the cells' sums, as they are merged and solved
_CELL_BYTES = 300  # for its keys, and the filter's values


@dataclass(frozen=True, kw_only=True)
class ByCell(PooledStructure[DriftProblem]):
    """The structure of a model with a drift.

    Each row lies in one cell. It `has_common` if a level for all rows lies beside one for each series.
    """

    has_common: bool

    def kernel(self, like: Tile) -> Kernel:
        return CellKernel(like)

    def saved(self, statistic: Statistic, features: FeatureMap) -> Any:
        assert isinstance(statistic, CellStatistic)
        used, tree = dense_block_tree(statistic)
        cells = statistic.cells
        return tree | {
            "columns": columns_tree(features, used),
            "cells": [cells.keys, cells.rows, cells.weights, cells.links[:, used]],
        }

    def restored(self, tree: Any, features: FeatureMap, targets: int) -> Statistic | None:
        if (places := column_places(features, tree["columns"])) is None:
            return None
        dense = dense_block(tree, uses_qr=False).moved(places, features.size + targets)
        keys, rows, weights, links = tree["cells"]
        entries = (links.data, places.astype(links.indices.dtype)[links.indices], links.indptr)
        links = sparse.csr_array(entries, (len(keys), dense.size))
        return CellStatistic(**vars(dense), cells=CellSums(keys, rows, weights, links))

    def problems(
        self, statistic: Statistic, intercept: bool, variance: float | None, target_shifts: Floats
    ) -> list[DriftProblem]:
        assert isinstance(statistic, CellStatistic)
        return drift_problems(statistic, self.has_common, intercept, variance, target_shifts)

    def solve(
        self,
        problem: DriftProblem,
        prior: Prior,
        features: FeatureMap,
        folds: Sequence[tuple[DriftProblem, DriftProblem]],
        start: Posterior | None,
    ) -> Posterior:
        assert features.drift
        return solved(problem, prior, features.structure, features.drift.labels, start)

    def sparse_bytes(self, features: FeatureMap, targets: int) -> int:
        assert features.drift
        fewest_entries = int(features.dense.sum()) + targets + features.slots  # in a cell's sums
        return features.drift.levels[0].most_cells * (_COPIES * 12 * fewest_entries + _CELL_BYTES)

    def in_qr_form(self, features: FeatureMap, targets: int) -> None:
        return None
