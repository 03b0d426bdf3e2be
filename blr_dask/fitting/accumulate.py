"""The pass that turns each partition into statistics, and merges them."""

from collections.abc import Iterable, Iterator
from copy import copy
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np

from blr_dask.arrays.block import Block, Floats
from blr_dask.features.map import FeatureMap
from blr_dask.features.tiler import Tiler, tile_rows
from blr_dask.fitting.partition_statistics import PartitionStatistics, summed
from blr_dask.fitting.structures.base import Structure
from blr_dask.fitting.structures.dense import column_places, columns_tree
from blr_dask.fitting.survey import Finder, Findings
from blr_dask.noise.base import Edges, Whitened, Whitener
from blr_dask.rows.counts import RowCounts
from blr_dask.rows.partition import Partition, PartitionInput
from blr_dask.rows.pipeline import RowPipeline
from blr_dask.rows.split import Periods
from blr_dask.statistics.tile import Tile
from blr_dask.storage.packing import digest

UNWHITENED = "plain"
_UNWHITENED_ROWS = 2**15  # of a longer block about this many are summed, which gives an effect's spread to 1%


@dataclass(frozen=True)
class Accumulated:
    """A run of partitions, summed up. `edges` are the rows that wait for a neighbour to be whitened."""

    sums: PartitionStatistics
    findings: Findings
    edges: Edges | None = None

    def __sizeof__(self) -> int:
        """Dask decides by this where to merge, and when a worker is short of memory."""
        return 1000 + self.sums.nbytes


@dataclass(frozen=True)
class Accumulation:
    """The accumulation's work. If its results are saved, it has a `generation` and finds their levels too.

    If it `also_sum_unwhitened`, the rows are also summed as they are, under the key UNWHITENED.
    """

    features: FeatureMap
    targets: tuple[str, ...]
    target_shifts: Floats
    pipeline: RowPipeline
    structure: Structure[Any]
    whitener: Whitener = field(default_factory=Whitener)
    also_sum_unwhitened: bool = False
    generation: str | None = None

    def __call__(self, part: PartitionInput) -> Accumulated:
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
        return Accumulated(sums, replace(found, counts=counts), whitener.edges())

    def summed(self, blocks: Iterable[Block], whitener: Whitener) -> PartitionStatistics:
        """The statistics of kept rows."""
        return summed(self._pieces(blocks, whitener), self.structure)

    def _pieces(self, blocks: Iterable[Block], whitener: Whitener) -> Iterator[Whitened]:
        tiler = Tiler(self.features, len(self.targets))
        stride = whitener.stride
        step = tile_rows(tiler.size if self.structure.uses_qr or stride > 1 else tiler.width)
        for block in blocks:
            block = self._encoded(block)
            for start, stop in pairwise(_tile_bounds(block, step, stride)):
                rows = block[start:stop]
                shifted = zip(self.targets, self.target_shifts, strict=True)
                tile = tiler(rows, [rows.numbers[name] - shift for name, shift in shifted])
                if self.also_sum_unwhitened:
                    yield Whitened(_thinned(tile, block.rows // _UNWHITENED_ROWS), None, key=UNWHITENED)
                yield from whitener.whitened(tile, rows)
            del block, rows  # before the next one is read

    def _encoded(self, block: Block) -> Block:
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
        if left.edges is None or right.edges is None:
            return Accumulated(left.sums + right.sums, findings)
        edges, pieces = self.whitener.joined(left.edges, right.edges)
        return Accumulated(left.sums + summed(pieces, self.structure) + right.sums, findings, edges)

    def closed(self, whole: Accumulated) -> PartitionStatistics:
        """The statistics of the whole table, with the rows that waited at its ends."""
        return (
            whole.sums + summed(self.whitener.closed(whole.edges), self.structure)
            if whole.edges
            else whole.sums
        )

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
        return digest([self._identity, keys, self.pipeline.identity(partition)]) if all(keys) else None

    def as_tree(self, result: Accumulated) -> Any:
        edges = result.edges
        if edges and len(edges["rows"]):
            used = np.flatnonzero(edges["rows"].any(axis=0))
            edges = edges | {"rows": edges["rows"][:, used], "columns": columns_tree(self.features, used)}
        return {
            "sums": result.sums.as_tree(self.features, self.structure),
            "findings": result.findings.as_tree(),
            "edges": edges,
        }

    def from_tree(self, tree: Any) -> Accumulated | None:
        sums = PartitionStatistics.from_tree(tree["sums"], self.features, len(self.targets), self.structure)
        edges = tree["edges"]
        if edges and "columns" in edges:
            if (places := column_places(self.features, edges.pop("columns"))) is None:
                return None
            rows = np.zeros((len(edges["rows"]), self.features.size + len(self.targets)))
            rows[:, places], edges["rows"] = edges["rows"], rows
        return Accumulated(sums, Findings.from_tree(tree["findings"]), edges) if sums else None


def _thinned(tile: Tile, one_in: int) -> Tile:
    """A seeded sample of the tile's rows, weighted to stand for all."""
    if one_in < 2:
        return tile
    chosen = np.random.default_rng(0).choice(tile.rows, -(-tile.rows // one_in), replace=False)
    return tile[chosen].scaled(np.array(np.sqrt(tile.rows / len(chosen))))


def _tile_bounds(block: Block, step: int, stride: int) -> list[int]:
    if stride == 1:
        return [*range(0, block.rows, step), block.rows]
    tiles = block.positions // (max(step // stride, 1) * stride)
    return [0, *(np.flatnonzero(np.diff(tiles)) + 1), block.rows]
