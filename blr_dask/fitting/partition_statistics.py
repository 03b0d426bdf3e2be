"""The statistics of a run of partitions: how they are summed, merged, saved and placed in a later map."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from blr_dask.arrays.block import Floats
from blr_dask.arrays.keyed import added_by_key
from blr_dask.features.map import FeatureMap
from blr_dask.fitting.structures.base import Accumulator, Structure
from blr_dask.noise.base import Whitened
from blr_dask.rows.counts import Ranges, merge_ranges
from blr_dask.statistics.statistic import Statistic


@dataclass(frozen=True)
class PartitionStatistics:
    """A statistic for each whitener's key and fold.

    `reached` is the range of the log variances by key, and `totals` are the whitener's own sums.
    """

    statistics: dict[tuple[str, int], Any] = field(default_factory=dict)
    reached: Ranges = field(default_factory=dict)
    totals: dict[str, Floats] = field(default_factory=dict)

    def __add__(self, other: "PartitionStatistics") -> "PartitionStatistics":
        return PartitionStatistics(
            added_by_key(self.statistics, other.statistics),
            merge_ranges(self.reached, other.reached),
            added_by_key(self.totals, other.totals),
        )

    @property
    def nbytes(self) -> int:
        """The memory that they take."""
        return sum(array.nbytes for each in self.statistics.values() for array in each.arrays)

    @property
    def is_finite(self) -> bool:
        """Whether no sum has overflowed."""
        return all(np.isfinite(array).all() for each in self.statistics.values() for array in each.arrays)

    def folds(self, key: str) -> list[Statistic]:
        """The statistics under one key, in the order of their folds."""
        return [self.statistics[each] for each in sorted(self.statistics) if each[0] == key]

    def as_tree(self, features: FeatureMap, structure: Structure) -> Any:
        """As plain values, for the cache."""
        statistics = [[*key, structure.saved(each, features)] for key, each in self.statistics.items()]
        return {"statistics": statistics, "reached": self.reached, "totals": self.totals}

    @staticmethod
    def from_tree(
        tree: Any, features: FeatureMap, targets: int, structure: Structure
    ) -> "PartitionStatistics | None":
        """Saved statistics in the columns of this map; None if it lacks a feature of theirs."""
        statistics = {}
        for key, fold, saved in tree["statistics"]:
            if (restored := structure.restored(saved, features, targets)) is None:
                return None
            statistics[key, fold] = restored
        return PartitionStatistics(statistics, tree["reached"], tree.get("totals", {}))


def _by_fold(piece: Whitened) -> Iterator[tuple[int, Whitened]]:
    """Each fold of a piece, and its rows."""
    if piece.folds is None or piece.folds.min() == piece.folds.max():
        yield 0 if piece.folds is None else int(piece.folds[0]), piece
        return
    for fold in np.unique(piece.folds):
        rows = np.flatnonzero(piece.folds == fold)
        logs = None if piece.log_variances is None else piece.log_variances[rows]
        yield int(fold), replace(piece, tile=piece.tile[rows], folds=None, log_variances=logs)


@np.errstate(over="ignore", invalid="ignore")  # the merged statistic is checked
def summed(pieces: Iterable[Whitened], structure: Structure) -> PartitionStatistics:
    """The statistics of whitened tiles."""
    sums: dict[tuple[str, int], Accumulator] = {}
    reached: Ranges = {}
    totals: dict[str, Floats] = {}
    for piece in pieces:
        totals = added_by_key(totals, piece.totals)
        logs = piece.log_variances
        if logs is not None:
            reached = merge_ranges(reached, {piece.key: (float(logs.min()), float(logs.max()))})
        for fold, rows in _by_fold(piece):
            if (piece.key, fold) not in sums:
                sums[piece.key, fold] = structure.accumulator(piece.tile)
            sums[piece.key, fold].add(rows)
    return PartitionStatistics({key: sums.pop(key).statistic() for key in list(sums)}, reached, totals)
