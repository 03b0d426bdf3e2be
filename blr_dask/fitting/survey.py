"""The pass that finds what a job leaves out: ranges, levels, cells, and a sample of the rows."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from blr_dask.arrays.block import Block, Integers, Levels
from blr_dask.execution.memory import Limits, refuse_levels
from blr_dask.execution.row_sets import sampled
from blr_dask.features.base import Cells, State, Survey, Term
from blr_dask.features.map import cells_of
from blr_dask.rows.counts import RowCounts
from blr_dask.rows.partition import Partition, PartitionInput
from blr_dask.rows.pipeline import RowPipeline
from blr_dask.sources import Request
from blr_dask.storage.packing import digest


def _united(
    first: Mapping[str, frozenset[Any]], second: Mapping[str, frozenset[Any]]
) -> dict[str, frozenset[Any]]:
    return {**first} | {name: first[name] | each if name in first else each for name, each in second.items()}


@dataclass(frozen=True)
class Findings:
    """What a run of rows holds."""

    counts: RowCounts = field(default_factory=RowCounts)
    levels: Mapping[str, frozenset[str]] = field(default_factory=dict)
    cells: Cells = field(default_factory=dict)
    samples: tuple[Block, ...] = ()

    def __add__(self, other: "Findings") -> "Findings":
        return Findings(
            self.counts + other.counts,
            _united(self.levels, other.levels),
            _united(self.cells, other.cells),
            self.samples + other.samples,
        )

    def survey(self, columns: Request, origin_free: bool = False) -> Survey:
        """The findings as terms learn from them."""
        no_rows = Block(
            0,
            {name: np.empty(0) for name in columns.numbers},
            dict.fromkeys(columns.levels, Levels(np.empty(0, int), ())),
        )
        return Survey(
            ranges=self.counts.ranges,
            levels={name: self.levels.get(name, frozenset()) for name in columns.levels},
            sample=Block.joined(self.samples or [no_rows]),
            missing=frozenset(self.counts.gaps),
            cells=self.cells,
            origin_free=origin_free,
        )

    def as_tree(self) -> dict[str, Any]:
        """As plain values, for the cache."""
        samples = [
            [
                block.numbers,
                {name: [each.codes, each.labels] for name, each in block.levels.items()},
                block.positions,
            ]
            for block in self.samples
        ]
        return {
            "counts": asdict(self.counts),
            "levels": {name: list(each) for name, each in self.levels.items()},
            "cells": {name: list(each) for name, each in self.cells.items()},
            "samples": samples,
        }

    @staticmethod
    def from_tree(tree: dict[str, Any]) -> "Findings":
        """The inverse of `as_tree`."""
        samples = tuple(
            Block(
                len(positions),
                numbers,
                {name: Levels(codes, tuple(labels)) for name, (codes, labels) in levels.items()},
                positions=positions,
            )
            for numbers, levels, positions in tree["samples"]
        )
        return Findings(
            RowCounts(**tree["counts"]),
            {name: frozenset(each) for name, each in tree["levels"].items()},
            {name: frozenset(map(tuple, each)) for name, each in tree["cells"].items()},
            samples,
        )


@dataclass(frozen=True)
class Finder:
    """What finds the levels that `terms` use and, once they have `states`, their cells."""

    terms: Sequence[Term]
    states: Sequence[State] = ()

    def __call__(self, block: Block) -> Findings:
        columns = dict.fromkeys(name for term in self.terms for name in term.levels)
        levels = {name: frozenset(block.levels[name].present()) for name in columns}
        return Findings(levels=levels, cells=cells_of(self.terms, self.states, block) if self.states else {})


@dataclass(frozen=True)
class Surveyor:
    """The survey's work: it applies the `finder` to every kept row, and samples those at `positions`.

    An update's survey is given `statistics_key`, the name of a partition's saved statistic. It takes the
    findings that were saved with that, and saves none of its own.
    """

    pipeline: RowPipeline
    finder: Finder
    limits: Limits
    positions: Integers = field(default_factory=lambda: np.empty(0, int))
    generation: str | None = None
    statistics_key: Callable[[Partition], str | None] | None = None

    def __call__(self, part: PartitionInput) -> Findings:
        counts = RowCounts()
        found = Findings()
        samples = []
        for block in self.pipeline.kept(part, counts):
            found = self.merge(found, self.finder(block))
            if (sample := sampled(block, self.positions)).rows:
                samples.append(sample)
        return Findings(counts, found.levels, found.cells, (Block.joined(samples),) if samples else ())

    def merge(self, left: Findings, right: Findings) -> Findings:
        found = left + right
        for name, each in found.levels.items():
            refuse_levels(name, len(each), self.limits)
        return found

    def key(self, partition: Partition) -> str | None:
        if self.statistics_key:
            return self.statistics_key(partition)
        keys = [span.key for span in partition]
        bounds = [partition[0].offset, partition[-1].offset + partition[-1].rows]
        ours = self.positions[slice(*np.searchsorted(self.positions, bounds))]
        if not all(keys):
            return None
        return digest([self._identity, keys, self.pipeline.identity(partition), ours.tolist()])

    @cached_property
    def _identity(self) -> str:
        return digest(
            ["survey", self.generation, [term.written() for term in self.finder.terms], self.finder.states]
        )

    def as_tree(self, found: Findings) -> Any:
        return None if self.statistics_key else {"findings": found.as_tree()}

    def from_tree(self, tree: Any) -> Findings:
        return Findings.from_tree(tree["findings"])
