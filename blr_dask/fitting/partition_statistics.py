"""The statistics of a run of partitions: how they are summed, merged, saved and placed in a later map."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from blr_dask.arrays.block import Integers
from blr_dask.features.map import FeatureMap
from blr_dask.noise.base import Whitened
from blr_dask.rows.counts import Ranges, merge_ranges
from blr_dask.statistics.by_level import LevelStatistic
from blr_dask.statistics.kernels import Accumulator
from blr_dask.statistics.layout import LevelLayout
from blr_dask.statistics.statistic import Statistic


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
        """The memory that they take."""
        return sum(array.nbytes for each in self.statistics.values() for array in each.arrays)

    @property
    def is_finite(self) -> bool:
        """Whether no sum has overflowed."""
        return all(np.isfinite(array).all() for each in self.statistics.values() for array in each.arrays)

    def folds(self, key: str) -> list[Statistic]:
        """The statistics under one key, in the order of their folds."""
        return [self.statistics[each] for each in sorted(self.statistics) if each[0] == key]

    def as_tree(self, features: FeatureMap) -> Any:
        """As plain values. Only the columns in use are saved: a day's file may hold few of the levels."""
        statistics = [[*key, _statistic_tree(each, features)] for key, each in self.statistics.items()]
        return {"statistics": statistics, "reached": self.reached}

    @staticmethod
    def from_tree(
        tree: Any, features: FeatureMap, targets: int, uses_qr: bool, layout: LevelLayout | None = None
    ) -> "PartitionStatistics | None":
        """Saved statistics in the columns of this map; None if it lacks a feature of theirs, or has another form."""
        statistics = {}
        for key, fold, saved in tree["statistics"]:
            places = column_places(features, saved["columns"])
            if places is None or ("by_level" in saved) != (layout is not None and not uses_qr):
                return None
            dense = Statistic(saved["matrix"], uses_qr, saved["rows"], saved["log_det"])
            if layout is None or uses_qr:
                statistics[key, fold] = dense.moved(places, features.size + targets)
            elif found := _by_level(dense, places, saved["by_level"], features, layout):
                statistics[key, fold] = found
            else:
                return None
        return PartitionStatistics(statistics, tree["reached"])


def _statistic_tree(statistic: Statistic, features: FeatureMap) -> dict[str, Any]:
    matrix = statistic.matrix
    used = np.flatnonzero(statistic.matrix.any(axis=0))
    tree = {
        "matrix": matrix if len(used) == len(matrix) else matrix[np.ix_(used, used)],
        "rows": statistic.rows,
        "log_det": statistic.log_det,
    }
    if not isinstance(statistic, LevelStatistic):
        return tree | {"columns": columns_tree(features, used)}
    owned = statistic.layout.owned(statistic.levels)
    by_level = {
        "levels": features.labels(owned[:, 0]),
        "first_level": features.labels(np.sort(owned[:1].ravel())),  # which shows what each level owns
        "blocks": statistic.blocks,
        "links": statistic.links if len(used) == len(matrix) else statistic.links[:, used],
    }
    return tree | {"columns": columns_tree(features, statistic.layout.rest[used]), "by_level": by_level}


def _by_level(
    rest: Statistic, columns: Integers, tree: dict[str, Any], features: FeatureMap, layout: LevelLayout
) -> LevelStatistic | None:
    """A saved statistic whose `rest` lies in these columns; None unless its levels own the same features."""
    firsts = features.places_of(tree["levels"])
    places = layout.places[columns]
    if (firsts < 0).any() or (places < 0).any() or (layout.places[firsts] >= 0).any():
        return None
    levels = ~layout.places[firsts].astype(int) // layout.width
    if not np.array_equal(features.places_of(tree["first_level"]), np.sort(layout.owned(levels[:1]).ravel())):
        return None
    saved = LevelStatistic(
        rest.matrix,
        False,
        rest.rows,
        rest.log_det,
        layout=layout,
        levels=levels,
        blocks=tree["blocks"],
        links=tree["links"],
    )
    return saved.renumbered(layout, levels, places)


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
def summed(
    pieces: Iterable[Whitened], uses_qr: bool, layout: LevelLayout | None = None
) -> PartitionStatistics:
    """The statistics of whitened tiles."""
    sums: dict[tuple[str, int], Accumulator] = {}
    reached: Ranges = {}
    for piece in pieces:
        logs = piece.log_variances
        if logs is not None:
            reached = merge_ranges(reached, {piece.key: (float(logs.min()), float(logs.max()))})
        for fold, rows in _by_fold(piece):
            if (piece.key, fold) not in sums:
                sums[piece.key, fold] = Accumulator(piece.tile, uses_qr, layout)
            sums[piece.key, fold].add(piece.tile[rows], 0.0 if logs is None else float(logs[rows].sum()))
    return PartitionStatistics({key: sums.pop(key).statistic() for key in list(sums)}, reached)
