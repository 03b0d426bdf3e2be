"""The pass that finds what a job leaves out: ranges, levels, and a sample of the rows."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field

import numpy as np
from dask.delayed import Delayed

from blr_dask.core.block import POSITION, Block, Integers, Levels
from blr_dask.engine.dask import graph
from blr_dask.engine.dask.graph import PartitionInput
from blr_dask.engine.dask.memory import Limits, refuse_levels
from blr_dask.engine.dask.plan import Partition, rows_of
from blr_dask.features.base import Survey
from blr_dask.rows.counts import RowCounts
from blr_dask.rows.pipeline import Selection
from blr_dask.sources import Table
from blr_dask.store.cache import StatisticsCache

SAMPLE_ROWS = 4096


@dataclass(frozen=True)
class Findings:
    counts: RowCounts = field(default_factory=RowCounts)
    levels: dict[str, frozenset[str]] = field(default_factory=dict)
    samples: tuple[Block, ...] = ()

    def survey(self, selection: Selection) -> Survey:
        required = selection.required
        none = Block(0, {name: np.empty(0) for name in required.numbers})
        levels = {name: self.levels.get(name, frozenset()) for name in required.levels}
        return Survey(self.counts.ranges, levels, Block.joined(self.samples or [none]))


@dataclass(frozen=True)
class Surveyor:
    """Finds the levels of `columns`, and samples the table's rows at `positions`.

    `known` gives the levels of a partition that an earlier pass has read, and None for any other.
    """

    selection: Selection
    columns: tuple[str, ...]
    positions: Integers
    limits: Limits
    cache: StatisticsCache | None = None
    known: Callable[[PartitionInput], dict[str, list[str]] | None] | None = None

    def __call__(self, part: PartitionInput) -> Findings:
        if self.known and (levels := self.known(part)):
            part.tick(part.rows, reused=True)
            return Findings(levels={name: frozenset(each) for name, each in levels.items()})
        first = part.spans[0].offset
        ours = self.positions[slice(*np.searchsorted(self.positions, [first, first + part.rows]))]
        key = None
        if self.cache:
            noise = self.selection.noise.written()
            key = part.key(
                "survey", self.cache.generation, self.selection.identity(part), noise, self.columns, ours
            )
            if key and (tree := self.cache.get(key)):
                part.tick(part.rows, reused=True)
                return _from_tree(tree)
        found = self._read(part, ours)
        if self.cache and key:
            found.counts.keys = [key]
            self.cache.put(key, _as_tree(found))
        return found

    def _read(self, part: PartitionInput, positions: Integers) -> Findings:
        counts, samples = RowCounts(), []
        levels: dict[str, frozenset[str]] = dict.fromkeys(self.columns, frozenset())
        for block in self.selection.kept(part, counts):
            for name in self.columns:
                levels[name] |= block.levels[name].present()
                refuse_levels(name, len(levels[name]), self.limits)
            places = np.searchsorted(block.numbers[POSITION], positions).clip(max=block.rows - 1)
            if len(chosen := places[block.numbers[POSITION][places] == positions]):
                samples.append(_compact(block[chosen]))
        return Findings(counts, levels, (Block.joined(samples),) if samples else ())

    def merge(self, left: Findings, right: Findings) -> Findings:
        levels = left.levels | {
            name: each | left.levels.get(name, set()) for name, each in right.levels.items()
        }
        for name, each in levels.items():
            refuse_levels(name, len(each), self.limits)
        return Findings(left.counts + right.counts, levels, left.samples + right.samples)

    def started(self, table: Table, partitions: Sequence[Partition], topic: str | None) -> Delayed:
        leaves = graph.tasks("survey", self, table, self.selection.required, partitions, topic)
        return graph.held(graph.merged(leaves, self.merge))


def sample_positions(partitions: Sequence[Partition], count: int) -> Integers:
    """Seeded, and the same at any chunking."""
    rows = sum(map(rows_of, partitions))
    return np.sort(np.random.default_rng(0).choice(rows, min(count, rows), replace=False, shuffle=False))


def _compact(block: Block) -> Block:
    levels = {}
    for name, each in block.levels.items():
        used, codes = np.unique(each.codes, return_inverse=True)
        levels[name] = Levels(codes, tuple(each.labels[code] for code in used))
    return Block(block.rows, block.numbers, levels)


def _as_tree(found: Findings) -> dict:
    samples = [
        [block.rows, block.numbers, {name: [each.codes, each.labels] for name, each in block.levels.items()}]
        for block in found.samples
    ]
    levels = {name: sorted(each) for name, each in found.levels.items()}
    return {"tally": asdict(found.counts), "levels": levels, "samples": samples}


def _from_tree(tree: dict) -> Findings:
    samples = tuple(
        Block(rows, numbers, {name: Levels(codes, tuple(labels)) for name, (codes, labels) in levels.items()})
        for rows, numbers, levels in tree["samples"]
    )
    return Findings(
        RowCounts(**tree["tally"]), {name: frozenset(each) for name, each in tree["levels"].items()}, samples
    )
