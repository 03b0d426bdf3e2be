"""The pass that turns each partition into statistics, and merges them."""

from collections.abc import Iterable, Iterator
from copy import copy
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np

from blr_dask.core.block import POSITION, Block, Floats
from blr_dask.core.statistics.kernels import Accumulator
from blr_dask.core.statistics.statistic import Statistic
from blr_dask.engine.dask.graph import PartitionInput
from blr_dask.features.map import FeatureMap
from blr_dask.features.tiler import Tiler, tile_rows
from blr_dask.noise.base import Edges, Whitened, Whitener
from blr_dask.rows.counts import Ranges, RowCounts, merge_ranges
from blr_dask.rows.pipeline import Selection
from blr_dask.store.cache import StatisticsCache
from blr_dask.store.packing import digest

Statistics = dict[tuple[str, int], Statistic]  # by the whitener's key, and the fold


@dataclass(frozen=True)
class PartitionStatistics:
    """A run of rows, summed up. `reached` is the range of the log variances under each key."""

    statistics: Statistics = field(default_factory=dict)
    reached: Ranges = field(default_factory=dict)
    edges: Edges | None = None
    counts: RowCounts = field(default_factory=RowCounts)

    def __add__(self, other: "PartitionStatistics") -> "PartitionStatistics":
        ours = self.statistics
        sums = ours | {
            key: ours[key] + each if key in ours else each for key, each in other.statistics.items()
        }
        return PartitionStatistics(
            sums, merge_ranges(self.reached, other.reached), None, self.counts + other.counts
        )

    def __sizeof__(self) -> int:
        """Dask decides by this where to merge, and when a worker is short of memory."""
        return 1000 + sum(each.matrix.nbytes for each in self.statistics.values())

    def folds(self, key: str) -> list[Statistic]:
        return [self.statistics[each] for each in sorted(self.statistics) if each[0] == key]


@np.errstate(over="ignore", invalid="ignore")  # the merged statistic is checked
def summed(pieces: Iterable[Whitened], is_root: bool) -> PartitionStatistics:
    sums: dict[tuple[str, int], Accumulator] = {}
    reached: Ranges = {}
    for piece in pieces:
        tile, folds, logs = piece.tile, piece.folds, piece.log_variances
        if logs is not None:
            reached = merge_ranges(reached, {piece.key: (float(logs.min()), float(logs.max()))})
        changes = [] if folds is None else (np.flatnonzero(np.diff(folds)) + 1).tolist()
        for start, stop in pairwise([0, *changes, tile.rows]):
            key = (piece.key, 0 if folds is None else int(folds[start]))
            if key not in sums:
                sums[key] = Accumulator(tile, is_root)
            sums[key].add(tile[start:stop], 0.0 if logs is None else float(logs[start:stop].sum()))
    return PartitionStatistics({key: sums.pop(key).statistic() for key in list(sums)}, reached)


@dataclass(frozen=True)
class Accumulation:
    """One pass's settings, and the work that its tasks do."""

    features: FeatureMap
    targets: tuple[str, ...]
    target_shifts: Floats
    selection: Selection
    whitener: Whitener
    is_root: bool
    cache: StatisticsCache | None = None

    @cached_property
    def _identity(self) -> str:
        assert self.cache
        noise = [self.selection.noise.written(), self.whitener.identity()]
        return digest(
            [
                self.cache.generation,
                self.features.identity(),
                self.targets,
                self.target_shifts,
                noise,
                self.is_root,
            ]
        )

    def key(self, part: PartitionInput) -> str | None:
        """It leaves out the levels found, so a new level does not outdate what was saved."""
        return part.key(self._identity, self.selection.identity(part)) if self.cache else None

    def __call__(self, part: PartitionInput) -> PartitionStatistics:
        key = self.key(part)
        if self.cache and key and (tree := self.cache.get(key)) and (partial := self._from_tree(tree)):
            part.tick(part.rows, reused=True)
            return partial
        counts, whitener = RowCounts(keys=[key] if key else []), copy(self.whitener)
        levels: dict[str, set[str]] = {name: set() for name in self.features.levels if key}

        def noted(block: Block) -> Block:
            for name, labels in levels.items():
                labels |= block.levels[name].present()
            return block

        blocks = map(noted, self.selection.kept(part, counts, whitener.marked))
        partial = summed(self.pieces(blocks, whitener), self.is_root)
        partial = replace(partial, edges=whitener.edges(), counts=counts)
        if self.cache and key:
            present = {name: sorted(labels) for name, labels in levels.items()}
            self.cache.put(key, self._as_tree(partial) | {"levels": present})
        return partial

    def saved_levels(self, part: PartitionInput) -> dict[str, list[str]] | None:
        """The levels in a partition's rows, if its statistic is saved."""
        key = self.key(part)
        tree = self.cache.get(key) if self.cache and key else None
        return tree and tree["levels"]

    def pieces(self, blocks: Iterable[Block], whitener: Whitener) -> Iterator[Whitened]:
        tiler, stride = Tiler(self.features, len(self.targets)), whitener.stride
        step = tile_rows(tiler.size if self.is_root or stride > 1 else tiler.width)
        for block in blocks:
            block = self.features.encoded(block)
            for name in self.features.levels:
                if block.levels[name].codes.min() < 0:
                    raise OSError(f"Column {name!r} gained a level while the job ran. Run it again.")
            for start, stop in pairwise(_tile_bounds(block, step, stride)):
                rows = block[start:stop]
                shifted = zip(self.targets, self.target_shifts, strict=True)
                tile = tiler(rows, [rows.numbers[name] - shift for name, shift in shifted])
                yield from whitener.whitened(tile, rows)
            del block, rows

    def merge(self, left: PartitionStatistics, right: PartitionStatistics) -> PartitionStatistics:
        if left.edges is None or right.edges is None:
            return left + right
        edges, pieces = self.whitener.joined(left.edges, right.edges)
        return replace(left + summed(pieces, self.is_root) + right, edges=edges)

    def closed(self, whole: PartitionStatistics) -> PartitionStatistics:
        return whole + summed(self.whitener.closed(whole.edges), self.is_root) if whole.edges else whole

    def _as_tree(self, partial: PartitionStatistics) -> Any:
        """Only the columns in use are saved: a day's file may hold few of the levels."""
        statistics = []
        for (key, fold), each in partial.statistics.items():
            used = np.flatnonzero(each.matrix.any(axis=0))
            matrix = each.matrix if len(used) == len(each.matrix) else each.matrix[np.ix_(used, used)]
            statistics.append([key, fold, len(each.matrix), used, matrix, each.rows, each.log_det])
        return {
            "names": self.features.names,
            "statistics": statistics,
            "reached": partial.reached,
            "edges": partial.edges,
            "tally": asdict(replace(partial.counts, read=0)),
        }

    def _from_tree(self, tree: Any) -> PartitionStatistics | None:
        """Columns find their place by name. None if rows use a feature that this map lacks."""
        size = self.features.size + len(self.targets)
        numbering = {name: place for place, name in enumerate(self.features.names)}
        places = np.array(
            [*(numbering.get(name, -1) for name in tree["names"]), *range(self.features.size, size)]
        )
        is_same = tuple(tree["names"]) == self.features.names
        statistics, edges = {}, tree["edges"]
        for key, fold, own_size, used, matrix, rows, log_det in tree["statistics"]:
            if not is_same and (own_size != len(places) or (places[used] < 0).any()):
                return None
            statistic = Statistic(matrix, self.is_root, rows, log_det)
            statistics[key, fold] = (
                statistic.moved(used, own_size) if is_same else statistic.moved(places[used], size)
            )
        if edges and len(edges["rows"]) and not is_same:
            if edges["rows"][:, places < 0].any():
                return None
            rows = np.zeros((len(edges["rows"]), size))
            rows[:, places[places >= 0]] = edges["rows"][:, places >= 0]
            edges["rows"] = rows
        return PartitionStatistics(statistics, tree["reached"], edges, RowCounts(**tree["tally"]))


def _tile_bounds(block: Block, step: int, stride: int) -> list[int]:
    if stride == 1:
        return [*range(0, block.rows, step), block.rows]
    tiles = block.numbers[POSITION] // (max(step // stride, 1) * stride)
    return [0, *(np.flatnonzero(np.diff(tiles)) + 1), block.rows]
