"""The work that turns a partition into each group's statistic, and merges those of neighbouring partitions."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from dask.utils import format_bytes

from blr_dask.arrays.block import Block, Floats, Integers
from blr_dask.errors import BlrError
from blr_dask.features.map import FeatureMap
from blr_dask.features.tiler import Tiler, tile_rows
from blr_dask.fitting.groups.census import GroupCensus
from blr_dask.fitting.groups.layout import GroupLayout
from blr_dask.fitting.survey import Finder, Findings
from blr_dask.noise.boundary import BoundaryRows
from blr_dask.noise.series import SeriesTracker
from blr_dask.rows.counts import RowCounts
from blr_dask.rows.partition import Partition, PartitionInput
from blr_dask.rows.pipeline import RowPipeline
from blr_dask.solvers.groups.loops import spread
from blr_dask.solvers.groups.statistic import GroupAccumulator, GroupStatistic
from blr_dask.storage.packing import digest

CENSUS = -1
_USUAL_GAPS = 3  # lengths of gap between a cell's rows, where a few are missing


@dataclass(frozen=True)
class Shard:
    """Some groups' statistic over a run of partitions and, under AR(1) noise, the `boundary` of their series."""

    statistic: GroupStatistic
    boundary: BoundaryRows | None

    def __sizeof__(self) -> int:
        """Dask decides by this where to merge, and when a worker is short of memory."""
        return self.statistic.__sizeof__() + (self.boundary.nbytes if self.boundary else 0)

    def as_tree(self) -> dict[str, Any]:
        """As plain values."""
        return {"statistic": vars(self.statistic), "boundary": self.boundary and vars(self.boundary)}

    @staticmethod
    def from_tree(tree: dict[str, Any]) -> "Shard":
        """The inverse of `as_tree`."""
        return Shard(
            GroupStatistic(**tree["statistic"]), tree["boundary"] and BoundaryRows(**tree["boundary"])
        )


@dataclass(frozen=True)
class GroupAccumulation:
    """The pass's work, for some `shards`.

    A task may hold statistics of `room` bytes. If they are saved, it has a `generation`.
    """

    features: FeatureMap
    targets: tuple[str, ...]
    target_shifts: Floats
    pipeline: RowPipeline
    layout: GroupLayout
    shards: range
    uses_qr: bool
    room: int
    generation: str | None

    @property
    def size(self) -> int:
        """The columns of [Φ | t]."""
        return self.features.size + len(self.targets)

    def sweeps(self) -> list["GroupAccumulation"]:
        """The same work, a few shards at a time if a worker has no room for all."""
        cell_bytes = self._empty().group_bytes(_USUAL_GAPS if self.pipeline.noise.is_correlated else 0)
        return [replace(self, shards=shards) for shards in self.layout.sweeps(cell_bytes, self.room)]

    def __call__(self, part: PartitionInput) -> dict[int, GroupCensus | Shard]:
        """The partition's shards by number, and its census under `CENSUS`."""
        counts = RowCounts()
        found = Findings()
        met = []
        finder = Finder(self.features.terms, self.features.states)
        noise = self.pipeline.noise
        layout = self.layout
        series = SeriesTracker(noise.ordering, layout.along, layout.keys) if noise.is_correlated else None
        sums = defaultdict[int, GroupAccumulator](self._empty)

        def mark(block: Block) -> Block:
            if not layout.cells:  # a group counts even if all its rows lack a value
                where = self.pipeline.where
                met.append(
                    GroupCensus.of_groups(
                        block.where(block.numbers[where] > 0) if where else block, layout.per
                    )
                )
            return series.marked(block) if series else block

        for block in self.pipeline.kept(part, counts, mark):
            if self.generation:
                found += finder(block)
            for shard, keys, own, rows in self._tiles(block):
                if series:
                    sums[shard].add_pairs(keys, *series.pair(own.positions, rows))
                elif noise.whitens:
                    (variances,) = noise.variances({})(own)
                    sums[shard].add(keys, rows / np.sqrt(variances)[:, None], np.log(variances))
                else:
                    sums[shard].add(keys, rows)
                self._refuse_beyond_room(sum(each.nbytes for each in sums.values()))
        census = GroupCensus.joined(
            [GroupCensus.of_findings(replace(found, counts=counts), layout.per), *met]
        )
        boundary = self._divided(series.boundary()) if series else {}
        return {
            CENSUS: census,
            **{each: Shard(sums[each].statistic(), boundary.get(each)) for each in self.shards},
        }

    def _empty(self) -> GroupAccumulator:
        return GroupAccumulator(self.size, self.uses_qr)

    def _tiles(self, block: Block) -> Iterator[tuple[int, Integers, Block, Floats]]:
        """Runs of one shard's rows: the shard, their groups' keys, the rows, and their [Φ | t]."""
        keys = self.layout.keys(block)
        tiler = Tiler(self.features)
        step = tile_rows(2 * self.size)
        encoded = self.features.encoded(block)
        for name in self.features.levels:
            if ((encoded.levels[name].codes < 0) & (block.levels[name].codes >= 0)).any():
                raise OSError(f"Column {name!r} gained a level while the job ran. Run it again.")
        shards = self.layout.shard_of(keys) if self.layout.shards > 1 else None
        met = [0] if shards is None else np.flatnonzero(np.bincount(shards)).tolist()
        for shard in (each for each in met if each in self.shards):
            own, own_keys = (
                (encoded, keys) if shards is None else (encoded.where(shards == shard), keys[shards == shard])
            )
            for start in range(0, own.rows, step):
                rows = own[start : start + step]
                yield shard, own_keys[start : start + step], rows, self._matrix(tiler, rows)

    def _matrix(self, tiler: Tiler, block: Block) -> Floats:
        """[Φ | t]. Features are computed once for a run of rows with equal inputs, as a map at one time has."""
        inputs = [block.numbers[name] for name in self.features.numbers]
        changes = np.zeros(block.rows - 1, bool)
        for values in (*inputs, *(block.levels[name].codes for name in self.features.levels)):
            changes |= values[1:] != values[:-1]
        if 2 * np.count_nonzero(changes) < block.rows:
            bounds = np.concatenate([[0], np.flatnonzero(changes) + 1, [block.rows]])
            tile = tiler(block[bounds[:-1]])
        else:
            bounds = np.arange(block.rows + 1)
            tile = tiler(block)
        return spread(
            tile.full(), bounds, np.array([block.numbers[name] for name in self.targets]), self.target_shifts
        )

    def _divided(self, boundary: BoundaryRows) -> dict[int, BoundaryRows]:
        if self.layout.shards == 1:
            return {0: boundary}
        shards = self.layout.shard_of(boundary.groups)
        return {shard: boundary[shards == shard] for shard in self.shards}

    def _refuse_beyond_room(self, held: int) -> None:
        if held > self.room:
            raise BlrError(
                f"The statistics of the groups, with {self.features.size:,} features each, take over "
                f"{format_bytes(self.room)}, which is all that a task has room for. Use fewer features or fewer "
                "groups, or raise `cluster.memory`."
            )

    def merged(self, parts: Sequence[Shard], is_whole: bool = False) -> Shard:
        """One shard of adjacent runs. If they are the whole table, the rows that still wait start their series."""
        sums = self._empty()
        boundary = None
        for part in parts:
            sums.merge(part.statistic)
            self._refuse_beyond_room(2 * sums.nbytes)
            if boundary and part.boundary:
                boundary, groups, pairs = boundary.then(part.boundary)
                sums.add_pairs(groups, *pairs)
            else:
                boundary = part.boundary
        if boundary and is_whole:
            groups, pairs = boundary.starts()
            sums.add_pairs(groups, *pairs)
        return Shard(sums.statistic(), None if is_whole else boundary)

    def key(self, partition: Partition) -> str | None:
        """The name under which a partition's census is saved. It leaves out the levels, which a survey seeks."""
        if not all(keys := [span.key for span in partition]):
            return None
        offset = partition[0].offset if self.layout.follows_offsets else None
        settings = [self.generation, self.features.identity(), self.layout.per, repr(self.layout.along)]
        return digest(["groups and series", settings, keys, offset, self.pipeline.identity(partition)])

    @cached_property
    def identity(self) -> str:
        """What decides a shard, besides the key of its rows."""
        return digest([self.features.names, self.targets, self.target_shifts, self.uses_qr])
