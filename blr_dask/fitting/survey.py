"""The pass that finds what a job leaves out: ranges, levels, cells, and a sample of the rows."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from blr_dask.arrays.block import Block, IntegerLabels, Integers, Levels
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


def _distinct(*ids: Integers) -> Integers:
    ordered = np.sort(np.concatenate(ids))
    return np.append(ordered[:1], ordered[1:][ordered[1:] > ordered[:-1]])


@dataclass(frozen=True)
class Findings:
    """What a run of rows holds. A column's levels are in `levels` as text, in `ids` as rising integers, or in both."""

    counts: RowCounts = field(default_factory=RowCounts)
    levels: Mapping[str, frozenset[str]] = field(default_factory=dict)
    cells: Cells = field(default_factory=dict)
    samples: tuple[Block, ...] = ()
    ids: Mapping[str, Integers] = field(default_factory=dict)

    def __add__(self, other: "Findings") -> "Findings":
        return Findings(
            self.counts + other.counts,
            _united(self.levels, other.levels),
            _united(self.cells, other.cells),
            self.samples + other.samples,
            {**self.ids}
            | {name: _distinct(each, self.ids.get(name, each[:0])) for name, each in other.ids.items()},
        )

    def _labels(self, column: str) -> frozenset[str]:
        return self.levels.get(column, frozenset()).union(
            IntegerLabels(self.ids.get(column, np.empty(0, int)))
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
            levels={name: self._labels(name) for name in columns.levels},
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
            "ids": self.ids,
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
            tree.get("ids", {}),
        )


@dataclass(frozen=True)
class Finder:
    """What finds the levels that `terms` use and, once they have `states`, their cells."""

    terms: Sequence[Term]
    states: Sequence[State] = ()

    def __call__(self, block: Block) -> Findings:
        levels = {}
        ids = {}
        for name in dict.fromkeys(name for term in self.terms for name in term.levels):
            column = block.levels[name]
            if isinstance(column.labels, IntegerLabels):
                ids[name] = _distinct(column.labels.ids[column.used()])
            else:
                levels[name] = frozenset(column.present())
        cells = cells_of(self.terms, self.states, block) if self.states else {}
        return Findings(levels=levels, cells=cells, ids=ids)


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
        return replace(found, counts=counts, samples=(Block.joined(samples),) if samples else ())

    def merge(self, left: Findings, right: Findings) -> Findings:
        found = left + right
        for name in {**found.levels, **found.ids}:
            count = max(len(found.levels.get(name, ())), len(found.ids.get(name, ())))
            refuse_levels(name, count, self.limits)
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
