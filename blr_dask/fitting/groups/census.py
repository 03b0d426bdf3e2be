"""The pass that finds a table's groups, so that a fit too large for memory is refused before it starts."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from blr_dask.arrays.block import Block, Integers
from blr_dask.arrays.hashing import hashed
from blr_dask.execution import plan
from blr_dask.execution.memory import Limits, refuse_levels
from blr_dask.execution.reduction import reduced_with_cache
from blr_dask.execution.row_sets import RowSet
from blr_dask.rows.counts import RowCounts
from blr_dask.rows.partition import EVERY_ROW, Partition, PartitionInput
from blr_dask.rows.pipeline import RowPipeline
from blr_dask.sources import Request
from blr_dask.storage.cache import StatisticsCache
from blr_dask.storage.packing import digest


@dataclass(frozen=True)
class GroupCensus:
    """Each group's key and its `labels` (groups, columns). `cache_keys` name what the pass saved."""

    keys: Integers
    labels: NDArray[np.object_]
    cache_keys: Sequence[str] = ()


def census(rows: RowSet, per: tuple[str, ...], cache: StatisticsCache | None) -> GroupCensus:
    """The groups of the rows that pass `where`. One counts even if all its rows lack a value or are held out."""
    pipeline = RowPipeline(Request((), per), where=rows.pipeline.where)
    work = _Counting(pipeline, Limits.here(), cache.generation if cache else None)
    partitions = plan.within(rows.partitions, EVERY_ROW)
    found = reduced_with_cache("Finding the groups", work, rows.table, pipeline.request, partitions, cache)
    return replace(found.result, cache_keys=found.keys)


def _first_of_each(keys: Integers) -> Integers:
    return np.flatnonzero(~pd.Index(keys).duplicated())


@dataclass(frozen=True)
class _Counting:
    """The work of the census, which reads only the columns of `per`."""

    pipeline: RowPipeline
    limits: Limits
    generation: str | None

    @property
    def _per(self) -> tuple[str, ...]:
        return self.pipeline.required.levels

    def __call__(self, part: PartitionInput) -> GroupCensus:
        none = GroupCensus(np.empty(0, np.int64), np.empty((0, len(self._per)), object))
        return reduce(self.merge, map(self._of_block, self.pipeline.kept(part, RowCounts())), none)

    def _of_block(self, block: Block) -> GroupCensus:
        columns = [block.levels[name] for name in self._per]
        rows = _first_of_each(keys := hashed(columns))
        labels = [np.array(each.labels, object)[each.codes[rows]] for each in columns]
        return GroupCensus(keys[rows], np.column_stack(labels))

    def merge(self, left: GroupCensus, right: GroupCensus) -> GroupCensus:
        rows = _first_of_each(keys := np.concatenate([left.keys, right.keys]))
        refuse_levels(" by ".join(self._per), len(rows), self.limits)
        return GroupCensus(keys[rows], np.vstack([left.labels, right.labels])[rows])

    def key(self, partition: Partition) -> str | None:
        keys = [span.key for span in partition]
        return (
            digest(["census", self.generation, keys, self._per, self.pipeline.where]) if all(keys) else None
        )

    def as_tree(self, result: GroupCensus) -> Any:
        return {"keys": result.keys, "labels": result.labels.T.tolist()}

    def from_tree(self, tree: Any) -> GroupCensus:
        return GroupCensus(tree["keys"], np.array(tree["labels"], object).T)
