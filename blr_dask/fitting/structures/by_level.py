"""The statistic in blocks by the levels of one huge factor, which the solve eliminates by a Schur complement."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from blr_dask.arrays.block import Floats
from blr_dask.execution.memory import LEVEL_BYTES
from blr_dask.features.map import FeatureMap
from blr_dask.fitting.memory import fits_densely
from blr_dask.fitting.structures.base import PooledStructure
from blr_dask.fitting.structures.dense import (
    Dense,
    column_places,
    columns_tree,
    dense_block,
    dense_block_tree,
)
from blr_dask.solvers.levels.problem import LevelProblem, level_problems
from blr_dask.solvers.posterior import Posterior
from blr_dask.solvers.priors import Prior
from blr_dask.statistics.by_level import LevelStatistic
from blr_dask.statistics.kernels import Kernel, LevelKernel
from blr_dask.statistics.layout import LevelLayout
from blr_dask.statistics.statistic import Statistic
from blr_dask.statistics.tile import Tile

_COPIES = 4  # of a statistic's part by level, as it is merged, sent and solved


@dataclass(frozen=True, kw_only=True)
class ByLevel(PooledStructure[LevelProblem]):
    """The structure of a model with a huge factor.

    Each row touches one level of the `layout`, so the levels' own part of ZᵀZ is block diagonal.
    """

    layout: LevelLayout

    def kernel(self, like: Tile) -> Kernel:
        return LevelKernel(like, self.layout)

    def saved(self, statistic: Statistic, features: FeatureMap) -> Any:
        assert isinstance(statistic, LevelStatistic)
        used, tree = dense_block_tree(statistic)
        owned = statistic.layout.owned(statistic.levels)
        return tree | {
            "columns": columns_tree(features, statistic.layout.rest[used]),
            "levels": features.labels(owned[:, 0]),
            "first_level": features.labels(np.sort(owned[:1].ravel())),  # which shows what each level owns
            "blocks": statistic.blocks,
            "links": statistic.links if len(used) == len(statistic.matrix) else statistic.links[:, used],
        }

    def restored(self, tree: Any, features: FeatureMap, targets: int) -> Statistic | None:
        layout = self.layout
        if (columns := column_places(features, tree["columns"])) is None:
            return None
        firsts = features.places_of(tree["levels"])
        places = layout.places[columns]
        if (firsts < 0).any() or (places < 0).any() or (layout.places[firsts] >= 0).any():
            return None
        levels = ~layout.places[firsts].astype(int) // layout.width
        owned_by_first = np.sort(layout.owned(levels[:1]).ravel())
        if not np.array_equal(features.places_of(tree["first_level"]), owned_by_first):
            return None
        rest = dense_block(tree, uses_qr=False)
        saved = LevelStatistic(
            **vars(rest), layout=layout, levels=levels, blocks=tree["blocks"], links=tree["links"]
        )
        return saved.renumbered(layout, levels, places)

    def completed(self, statistic: Statistic) -> Statistic:
        """With a block for every level, so that the posteriors can share its links."""
        assert isinstance(statistic, LevelStatistic)
        return statistic.on_levels(np.arange(self.layout.count))

    def problems(
        self, statistic: Statistic, intercept: bool, variance: float | None, target_shifts: Floats
    ) -> list[LevelProblem]:
        assert isinstance(statistic, LevelStatistic)
        return level_problems(statistic, intercept, variance, target_shifts)

    def solve(
        self,
        problem: LevelProblem,
        prior: Prior,
        features: FeatureMap,
        folds: Sequence[tuple[LevelProblem, LevelProblem]],
        start: Posterior | None,
    ) -> Posterior:
        return prior.solve_by_level(problem, features.structure, start)

    def in_qr_form(self, features: FeatureMap, targets: int) -> Dense | None:
        return Dense(uses_qr=True) if fits_densely(features.size, targets) else None

    def dense_size(self, features: FeatureMap, targets: int) -> int:
        return len(self.layout.rest)

    def sparse_bytes(self, features: FeatureMap, targets: int) -> int:
        fewest_entries = int(features.dense.sum()) + targets + features.slots  # in a level's row of ZᵀZ
        return self.layout.count * self.layout.width * (_COPIES * 12 * fewest_entries + LEVEL_BYTES)
