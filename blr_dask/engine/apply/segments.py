"""The segments that an evaluation is broken down by."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise

import numpy as np

from blr_dask.core.block import Block, Floats, Integers, Levels
from blr_dask.engine.dask import graph, plan
from blr_dask.engine.fit.survey import SAMPLE_ROWS
from blr_dask.engine.row_sets import RowSet, sampled
from blr_dask.features.categorical import in_order
from blr_dask.rows.counts import RowCounts
from blr_dask.rows.partition import EVERY_ROW, PartitionInput
from blr_dask.rows.pipeline import RowPipeline
from blr_dask.sources import Request

MOST_SEGMENTS = 1000
MISSING = "(missing)"
_FEW_VALUES, _BINS = 12, 5


@dataclass(frozen=True)
class Segmenter:
    """By level, or if it has `edges` by bins that hold their upper edge. Dates are counted in days."""

    column: str
    edges: Floats | None = None
    is_date: bool = False

    def request(self) -> Request:
        return Request(levels=(self.column,)) if self.edges is None else Request((self.column,))

    def _labels(self) -> tuple[str, ...]:
        assert self.edges is not None
        if self.is_date:
            moments = np.round(self.edges * 86400).astype("datetime64[s]")
            names = [str(each) for each in np.datetime_as_string(moments, unit="auto")]
        else:
            names = [f"{each:.15g}" for each in self.edges]
        inner = (f"{low} to {high}" for low, high in pairwise(names))
        return (f"up to {names[0]}", *inner, f"above {names[-1]}")

    def __call__(self, block: Block) -> Levels:
        if self.edges is None:
            codes, labels = block.levels[self.column].codes, block.levels[self.column].labels
        else:
            values = block.numbers[self.column]
            codes, labels = (
                np.where(np.isnan(values), -1, np.searchsorted(self.edges, values)),
                self._labels(),
            )
        return Levels(np.where(codes < 0, np.intp(len(labels)), codes), (*labels, MISSING))

    def ordered(self, found: Sequence[str]) -> list[str]:
        named = in_order(set(found) - {MISSING}) if self.edges is None else self._labels()
        return [label for label in (*named, MISSING) if label in found]


def _sampled(pipeline: RowPipeline, positions: Integers, part: PartitionInput) -> list[Block]:
    return [sampled(block, positions) for block in pipeline.kept(part, RowCounts())]


def _edges(columns: Sequence[str], blocks: list[Block]) -> dict[str, Floats | None]:
    edges: dict[str, Floats | None] = {}
    for name in columns:
        values = np.concatenate([np.empty(0), *(block.numbers[name] for block in blocks)])
        values = values[np.isfinite(values)]
        edges[name] = None
        if len(np.unique(values)) > _FEW_VALUES:
            found = np.quantile(values, np.arange(1, _BINS) / _BINS, method="lower")
            width = float(np.ptp(found) or np.ptp(values))
            edges[name] = np.unique(np.round(found, 2 - int(np.floor(np.log10(width)))))
    return edges


def segmenters(
    columns: Sequence[str],
    bins: Mapping[str, Sequence[float]],
    categorical: Sequence[str],
    rows: RowSet,
) -> list[Segmenter]:
    """A number with more than a few values is cut at the quintiles of a seeded sample, unless `bins` says where."""
    kind = rows.table.kinds
    edges: dict[str, Floats | None] = {name: np.unique(np.array(each, float)) for name, each in bins.items()}
    open_columns = tuple(
        name
        for name in columns
        if name not in (*bins, *categorical) and kind[name] not in ("text", "boolean")
    )
    if open_columns and rows.partitions:
        pipeline = RowPipeline(Request(), where=rows.pipeline.where)
        sampling = partial(_sampled, pipeline, rows.sample_positions(SAMPLE_ROWS))
        partitions = plan.within(rows.partitions, EVERY_ROW)
        leaves = graph.tasks(
            "sample", sampling, rows.table, pipeline.request | Request(open_columns), partitions
        )
        edges |= _edges(open_columns, graph.computed(graph.merged(leaves, list.__add__)))
    return [Segmenter(name, edges.get(name), kind[name] == "date") for name in columns]
