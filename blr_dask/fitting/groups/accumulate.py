"""The accumulation under `per`, whose tiles carry each row's group and whose result comes in shards."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from blr_dask.arrays.block import Block, Integers
from blr_dask.features.tiler import Tiler, tile_rows
from blr_dask.fitting.accumulate import Accumulated, Accumulation
from blr_dask.fitting.partition_statistics import PartitionStatistics
from blr_dask.fitting.structures.by_group import ByGroup, GroupRows
from blr_dask.fitting.survey import Findings
from blr_dask.noise.base import Whitener
from blr_dask.rows.partition import Partition, PartitionInput
from blr_dask.statistics.packed import spread
from blr_dask.statistics.tile import Tile
from blr_dask.storage.packing import digest


@dataclass(frozen=True)
class GroupAccumulation(Accumulation):
    """The pass's work for the groups of some `shards`. It sums no unwhitened statistic."""

    structure: ByGroup
    shards: range = range(1)

    def __call__(self, part: PartitionInput) -> Any:
        """Each shard's result, by its number. The first has the findings."""
        whole = self.read(part)
        return {shard: self.held(self._of_shard(whole, shard)) for shard in self.shards}

    def _of_shard(self, whole: Accumulated, shard: int) -> Accumulated:
        own = {(key, 0): each for (key, number), each in whole.sums.statistics.items() if number == shard}
        layout = self.structure.layout
        boundary = whole.boundary
        if boundary and layout.shards > 1:
            boundary = replace(boundary, rows=boundary.rows[layout.shard_of(boundary.rows.groups) == shard])
        return Accumulated(PartitionStatistics(own), Findings() if shard else whole.findings, boundary)

    def summed(self, blocks: Iterable[Block], whitener: Whitener) -> PartitionStatistics:
        """The statistics of kept rows, with a shard in the place of a fold."""
        tiler = Tiler(self.features)
        step = tile_rows(2 * (self.features.size + len(self.targets)))
        sums = {}
        for block in blocks:
            for shard, own, groups in self._by_shard(self.encoded(block)):
                for start in range(0, own.rows, step):
                    rows = own[start : start + step]
                    for piece in whitener.whitened(self._tile(tiler, rows), rows):
                        if (piece.key, shard) not in sums:
                            sums[piece.key, shard] = self.structure.accumulator(piece.tile)
                        with_groups: dict[str, Any] = {**vars(piece), "groups": groups[start : start + step]}
                        sums[piece.key, shard].add(GroupRows(**with_groups))
        return PartitionStatistics({key: each.statistic() for key, each in sums.items()})

    def _by_shard(self, block: Block) -> Iterator[tuple[int, Block, Integers]]:
        """Each of our shards that the block has rows of, those rows, and their groups' keys."""
        layout = self.structure.layout
        groups = layout.keys(block)
        if layout.shards == 1:
            yield 0, block, groups
            return
        shards = layout.shard_of(groups)
        for shard in np.flatnonzero(np.bincount(shards)).tolist():
            if shard in self.shards:
                yield shard, block.where(shards == shard), groups[shards == shard]

    def _tile(self, tiler: Tiler, block: Block) -> Tile:
        """[Φ | t], with each row's numbers side by side in memory, as the kernels by group read them.

        Features are computed once for a run of rows with equal inputs, such as a map at one time.
        """
        inputs = [block.numbers[name] for name in self.features.numbers]
        changes = np.zeros(block.rows - 1, bool)
        for values in (*inputs, *(block.levels[name].codes for name in self.features.levels)):
            changes |= values[1:] != values[:-1]
        if 2 * np.count_nonzero(changes) < block.rows:
            bounds = np.concatenate([[0], np.flatnonzero(changes) + 1, [block.rows]])
            features = tiler(block[bounds[:-1]])
        else:
            bounds = np.arange(block.rows + 1)
            features = tiler(block)
        targets = np.array([block.numbers[name] for name in self.targets])
        return Tile.of(spread(features.full(), bounds, targets, self.target_shifts).T)

    @cached_property
    def _columns_and_groups(self) -> str:
        layout = self.structure.layout
        return digest([self.features.names, layout.per, repr(layout.along)])

    def key(self, partition: Partition) -> str | None:
        """A group's statistic cannot be placed in other columns, so a new level outdates what was saved."""
        offset = partition[0].offset if self.structure.layout.follows_offsets else None
        return (common := super().key(partition)) and digest([common, self._columns_and_groups, offset])
