"""The statistics of a run of partitions: how they are summed, merged, saved and placed in a later map."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from blr_dask.core.block import Integers
from blr_dask.core.statistics.kernels import Accumulator
from blr_dask.core.statistics.statistic import Statistic
from blr_dask.features.map import FeatureMap
from blr_dask.noise.base import Whitened
from blr_dask.rows.counts import Ranges, merge_ranges


@dataclass(frozen=True)
class PartitionStatistics:
    """A statistic for each whitener's key and fold. `reached` is the range of the log variances by key."""

    statistics: dict[tuple[str, int], Statistic] = field(default_factory=dict)
    reached: Ranges = field(default_factory=dict)

    def __add__(self, other: "PartitionStatistics") -> "PartitionStatistics":
        ours = self.statistics
        sums = ours | {
            key: ours[key] + each if key in ours else each for key, each in other.statistics.items()
        }
        return PartitionStatistics(sums, merge_ranges(self.reached, other.reached))

    @property
    def nbytes(self) -> int:
        return sum(each.matrix.nbytes for each in self.statistics.values())

    @property
    def is_finite(self) -> bool:
        return all(np.isfinite(each.matrix).all() for each in self.statistics.values())

    def folds(self, key: str) -> list[Statistic]:
        """The statistics under one key, in the order of their folds."""
        return [self.statistics[each] for each in sorted(self.statistics) if each[0] == key]

    def as_tree(self, features: FeatureMap) -> Any:
        """As plain values. Only the columns in use are saved: a day's file may hold few of the levels."""
        statistics = []
        for (key, fold), each in self.statistics.items():
            used = np.flatnonzero(each.matrix.any(axis=0))
            matrix = each.matrix if len(used) == len(each.matrix) else each.matrix[np.ix_(used, used)]
            statistics.append([key, fold, columns_tree(features, used), matrix, each.rows, each.log_det])
        return {"statistics": statistics, "reached": self.reached}

    @staticmethod
    def from_tree(
        tree: Any, features: FeatureMap, targets: int, is_root: bool
    ) -> "PartitionStatistics | None":
        """Saved statistics in the columns of this map; None if their rows use a feature that it lacks."""
        statistics = {}
        for key, fold, columns, matrix, rows, log_det in tree["statistics"]:
            if (places := column_places(features, columns)) is None:
                return None
            statistics[key, fold] = Statistic(matrix, is_root, rows, log_det).moved(
                places, features.size + targets
            )
        return PartitionStatistics(statistics, tree["reached"])


def columns_tree(features: FeatureMap, columns: Integers) -> Any:
    """Some rising columns of [Φ | t], named so that a map with other levels can place them."""
    is_target = columns >= features.size
    return [features.labels(columns[~is_target]), columns[is_target] - features.size]


def column_places(features: FeatureMap, tree: Any) -> Integers | None:
    """Where the columns of `columns_tree` lie in this map's [Φ | t]; None if it lacks one."""
    labels, targets = tree
    places = features.places_of(labels)
    return None if (places < 0).any() else np.concatenate([places, targets + features.size]).astype(int)


def _by_fold(piece: Whitened) -> Iterator[tuple[int, slice | Integers]]:
    """Each fold of a piece, and its rows."""
    if piece.folds is None or piece.folds.min() == piece.folds.max():
        yield 0 if piece.folds is None else int(piece.folds[0]), slice(None)
        return
    for fold in np.unique(piece.folds):
        yield int(fold), np.flatnonzero(piece.folds == fold)


@np.errstate(over="ignore", invalid="ignore")  # the merged statistic is checked
def summed(pieces: Iterable[Whitened], is_root: bool) -> PartitionStatistics:
    """The statistics of whitened tiles."""
    sums: dict[tuple[str, int], Accumulator] = {}
    reached: Ranges = {}
    for piece in pieces:
        logs = piece.log_variances
        if logs is not None:
            reached = merge_ranges(reached, {piece.key: (float(logs.min()), float(logs.max()))})
        for fold, rows in _by_fold(piece):
            if (piece.key, fold) not in sums:
                sums[piece.key, fold] = Accumulator(piece.tile, is_root)
            sums[piece.key, fold].add(piece.tile[rows], 0.0 if logs is None else float(logs[rows].sum()))
    return PartitionStatistics({key: sums.pop(key).statistic() for key in list(sums)}, reached)
