"""The pass that turns each partition into statistics, and merges them."""

from collections.abc import Iterable, Iterator
from copy import copy
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache, partial
from itertools import pairwise
from typing import Any

import numpy as np
from dask.utils import format_bytes

from blr_dask.arrays.block import Block, Floats
from blr_dask.errors import BlrError
from blr_dask.features.map import FeatureMap
from blr_dask.features.tiler import Tiler, tile_rows
from blr_dask.fitting.partition_statistics import PartitionStatistics, summed
from blr_dask.fitting.structures.base import Structure
from blr_dask.fitting.structures.dense import column_places, columns_tree
from blr_dask.fitting.survey import Finder, Findings
from blr_dask.noise.base import Whitened, Whitener
from blr_dask.noise.packed_tiles import TileBoundary
from blr_dask.rows.counts import RowCounts
from blr_dask.rows.partition import Partition, PartitionInput
from blr_dask.rows.pipeline import RowPipeline
from blr_dask.rows.split import Periods
from blr_dask.statistics.tile import Tile
from blr_dask.storage.packing import digest

UNWHITENED = "plain"
_UNWHITENED_ROWS = 2**15  # of a longer block about this many are summed, which gives an effect's spread to 1%
_BOUNDARY_COPIES = 6  # those that wait to be merged, and a merge's own


@dataclass(frozen=True)
class Accumulated:
    """A run of partitions, summed up. `boundary` has the rows that wait for a neighbour to be whitened."""

    sums: PartitionStatistics
    findings: Findings
    boundary: TileBoundary | None = None

    def __sizeof__(self) -> int:
        """Dask decides by this where to merge, and when a worker is short of memory."""
        return 1000 + self.sums.nbytes + (self.boundary.rows.nbytes if self.boundary else 0)


@dataclass(frozen=True)
class Accumulation:
    """The accumulation's work. If its results are saved, it has a `generation` and finds their levels too.

    If it `also_sum_unwhitened`, the rows are also summed as they are, under the key UNWHITENED.
    """

    features: FeatureMap
    targets: tuple[str, ...]
    target_shifts: Floats
    pipeline: RowPipeline
    structure: Structure
    whitener: Whitener = field(default_factory=Whitener)
    also_sum_unwhitened: bool = False
    generation: str | None = None
    room: int | None = None  # the bytes of a worker

    def __call__(self, part: PartitionInput) -> Accumulated:
        return self.held(self.read(part))

    def read(self, part: PartitionInput) -> Accumulated:
        """One partition's rows, summed."""
        counts = RowCounts()
        whitener = copy(self.whitener)
        found = Findings()
        finder = Finder(self.features.terms, self.features.states)

        def noted(block: Block) -> Block:
            nonlocal found
            if self.generation:
                found += finder(block)
            return block

        sums = self.summed(map(noted, self.pipeline.kept(part, counts, whitener.marked)), whitener)
        return Accumulated(sums, replace(found, counts=counts), whitener.boundary())

    def summed(self, blocks: Iterable[Block], whitener: Whitener) -> PartitionStatistics:
        """The statistics of kept rows."""
        return summed(self.pieces(blocks, whitener), self.structure)

    def pieces(self, blocks: Iterable[Block], whitener: Whitener) -> Iterator[Whitened]:
        """The whitened tiles of kept rows."""
        tiler = Tiler(self.features, len(self.targets))
        stride = whitener.stride
        step = tile_rows(tiler.size if self.structure.uses_qr or stride > 1 else tiler.width)
        if whitener.own_features:
            whitener.shares_tiles = _are_same(whitener.own_features, self.features)
        for block in blocks:
            block = self.encoded(block)
            is_thinned = self.also_sum_unwhitened and block.rows >= 2 * _UNWHITENED_ROWS
            if is_thinned:
                yield from self._unwhitened_sample(tiler, block, step)
            for start, stop in pairwise(_tile_bounds(block, step, stride)):
                rows = block[start:stop]
                tile = self._tiled(tiler, rows)
                if self.also_sum_unwhitened and not is_thinned:
                    yield Whitened(tile, None, key=UNWHITENED)
                yield from whitener.whitened(tile, rows)
            del block, rows  # before the next one is read

    def _tiled(self, tiler: Tiler, rows: Block) -> Tile:
        shifted = zip(self.targets, self.target_shifts, strict=True)
        return tiler(rows, [rows.numbers[name] - shift for name, shift in shifted])

    def _unwhitened_sample(self, tiler: Tiler, block: Block, step: int) -> Iterator[Whitened]:
        """A seeded sample of a block's rows, weighted to stand for all."""
        chosen = np.sort(np.random.default_rng(0).choice(block.rows, _UNWHITENED_ROWS, replace=False))
        scale = np.array(np.sqrt(block.rows / len(chosen)))
        for start in range(0, len(chosen), step):
            tile = self._tiled(tiler, block[chosen[start : start + step]])
            yield Whitened(tile.scaled(scale), None, key=UNWHITENED)

    def encoded(self, block: Block) -> Block:
        """The block with its levels numbered as the features number them."""
        if (
            isinstance(self.pipeline.folds, Periods)
            and block.folds is not None
            and (np.diff(block.folds) < 0).any()
        ):
            block = block[np.argsort(block.folds, kind="stable")]  # so that most tiles are of one fold
        encoded = self.features.encoded(block)
        for name in self.features.levels:
            codes = encoded.levels[name].codes
            if codes.min() < 0 and ((codes < 0) & (block.levels[name].codes >= 0)).any():
                raise OSError(f"Column {name!r} gained a level while the job ran. Run it again.")
        return encoded

    def merge(self, left: Accumulated, right: Accumulated) -> Accumulated:
        findings = left.findings + right.findings
        if left.boundary is None or right.boundary is None:
            return self.held(Accumulated(left.sums + right.sums, findings))
        boundary, pieces = self.whitener.joined(left.boundary, right.boundary)
        sums = left.sums + summed(pieces, self.structure) + right.sums
        return self.held(Accumulated(sums, findings, boundary))

    def held(self, result: Accumulated) -> Accumulated:
        """The same result, unless a worker has no room to merge it. Only the rows show how large it is."""
        if not self.room:
            return result
        room = format_bytes(self.room)
        if (boundary := result.boundary) and (needed := _BOUNDARY_COPIES * boundary.rows.nbytes) > self.room:
            raise BlrError(
                f"`ar1` noise follows at least {len(boundary.rows.keys):,} series at once, whose first and last "
                f"rows need {format_bytes(needed)} on a worker that has {room}. Use fewer "
                "features, make time the last dimension of a grid, or raise `cluster.memory`."
            )
        if (needed := 2 * result.sums.nbytes) > self.room:
            raise BlrError(
                f"Merging the statistics of {self.features.size:,} features needs {format_bytes(needed)} on a "
                f"worker that has {room}. Use fewer features, or raise `cluster.memory`."
            )
        return result

    def closed(self, whole: Accumulated) -> PartitionStatistics:
        """The statistics of the whole table, with the rows that waited at its ends."""
        sums = whole.sums
        if whole.boundary:
            sums += summed(self.whitener.closed(whole.boundary), self.structure)
        if not sums.is_finite:
            raise BlrError("The sums of squares overflow float64. Rescale the largest inputs or the target.")
        return sums

    @cached_property
    def _identity(self) -> str:
        """It leaves out the levels found, so a new level does not outdate what was saved."""
        features = [self.features.identity(), self.targets, self.target_shifts]
        structure = [type(self.structure).__name__, self.structure.uses_qr]
        return digest(
            [self.generation, features, self.whitener.identity(), structure, self.also_sum_unwhitened]
        )

    def key(self, partition: Partition) -> str | None:
        keys = [span.key for span in partition]
        if not all(keys):
            return None
        return self.whitener.saved_as(digest([self._identity, keys, self.pipeline.identity(partition)]))

    def as_tree(self, result: Accumulated) -> Any:
        return {
            "sums": result.sums.as_tree(self.features, self.structure),
            "findings": result.findings.as_tree(),
            "boundary": result.boundary and result.boundary.as_tree(partial(columns_tree, self.features)),
        }

    def from_tree(self, tree: Any) -> Accumulated | None:
        sums = PartitionStatistics.from_tree(tree["sums"], self.features, len(self.targets), self.structure)
        boundary = None
        if tree.get("boundary"):
            like = Tiler(self.features, len(self.targets)).empty()
            boundary = TileBoundary.from_tree(tree["boundary"], partial(column_places, self.features), like)
            if boundary is None:
                return None
        return Accumulated(sums, Findings.from_tree(tree["findings"]), boundary) if sums else None


@lru_cache(maxsize=1)
def _are_same(first: FeatureMap, second: FeatureMap) -> bool:
    def name(features: FeatureMap) -> str:
        return digest([features.identity(), features.states, features.keeps_missing])

    return first.size == second.size and name(first) == name(second)


def _tile_bounds(block: Block, step: int, stride: int) -> list[int]:
    if stride == 1:
        return [*range(0, block.rows, step), block.rows]
    tiles = block.positions // (max(step // stride, 1) * stride)
    return [0, *(np.flatnonzero(np.diff(tiles)) + 1), block.rows]
