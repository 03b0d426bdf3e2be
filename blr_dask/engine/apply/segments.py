"""The segments that an evaluation is broken down by."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise

import numpy as np

from blr_dask.core.block import Block, Floats, Integers, Levels
from blr_dask.engine.apply.settings import EvaluateSettings
from blr_dask.engine.dask import graph, plan
from blr_dask.engine.fit.survey import SAMPLE_ROWS
from blr_dask.engine.model_spec import ModelSpec
from blr_dask.engine.row_sets import RowSet, sampled
from blr_dask.errors import BlrError
from blr_dask.features.categorical import in_order
from blr_dask.rows.counts import RowCounts
from blr_dask.rows.partition import EVERY_ROW, PartitionInput
from blr_dask.rows.pipeline import RowPipeline
from blr_dask.sources import Request
from blr_dask.times import is_dated, local, point

MOST_SEGMENTS = 1000
MISSING = "(missing)"
_FEW_VALUES, _BINS = 12, 5


@dataclass(frozen=True)
class Segmenter:
    """What cuts rows by a column's level, or if it has `edges` into bins that hold their upper edge.

    Dates are counted in days, and labelled on the clock of `timezone`.
    """

    column: str
    edges: Floats | None = None
    is_date: bool = False
    timezone: str | None = None

    def request(self) -> Request:
        """The column, in the form that it needs."""
        return Request(levels=(self.column,)) if self.edges is None else Request((self.column,))

    def _labels(self) -> tuple[str, ...]:
        assert self.edges is not None
        if self.is_date:
            moments = np.round(local(self.edges, self.timezone) * 86400).astype("datetime64[s]")
            names = [str(each) for each in np.datetime_as_string(moments, unit="auto")]
        else:
            names = [f"{each:.15g}" for each in self.edges]
        inner = (f"{low} to {high}" for low, high in pairwise(names))
        return (f"up to {names[0]}", *inner, f"above {names[-1]}")

    def _levels(self, block: Block) -> Levels:
        if self.edges is None:
            codes, labels = block.levels[self.column].codes, block.levels[self.column].labels
        else:
            values = block.numbers[self.column]
            codes, labels = (
                np.where(np.isnan(values), -1, np.searchsorted(self.edges, values)),
                self._labels(),
            )
        return Levels(np.where(codes < 0, np.intp(len(labels)), codes), (*labels, MISSING))

    def members(self, block: Block) -> dict[str, Integers]:
        """The block's rows in each segment that has some."""
        levels = self._levels(block)
        order = np.argsort(levels.codes, kind="stable")
        used, starts = np.unique(levels.codes[order], return_index=True)
        refuse_many(self.column, len(used))
        return {
            levels.labels[code]: rows for code, rows in zip(used, np.split(order, starts[1:]), strict=True)
        }

    def ordered(self, found: Sequence[str]) -> list[str]:
        """These labels, in the order in which to show them."""
        named = in_order(set(found) - {MISSING}) if self.edges is None else self._labels()
        return [label for label in (*named, MISSING) if label in found]


def refuse_many(column: str, count: int) -> None:
    """Refuse a column that makes more segments than the limit."""
    if count > MOST_SEGMENTS:
        raise BlrError(
            f"Column {column!r} makes {count:,} segments or more, and the limit is {MOST_SEGMENTS:,}. "
            "Evaluate by a coarser column, or give `evaluate.bins`."
        )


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


def _given_edges(column: str, points: Sequence[float | str], is_date: bool, timezone: str | None) -> Floats:
    if not is_date and any(map(is_dated, points)):
        raise BlrError(f"bins: the column {column!r} does not hold dates. Give its edges as numbers.")
    return np.unique([point(each, timezone) for each in points])


def segmenters(settings: EvaluateSettings, spec: ModelSpec, rows: RowSet) -> list[Segmenter]:
    """One for each column. A number with many values is cut at a seeded sample's quintiles, or at its `bins`."""
    kind, traits, columns, bins = rows.table.kinds, rows.table.traits, settings.columns, settings.bins
    categorical = spec.request().levels
    zones = {name: None if name in traits and traits[name].whole_days else spec.timezone for name in columns}
    edges: dict[str, Floats | None] = {
        name: _given_edges(name, points, kind[name] == "date", zones[name]) for name, points in bins.items()
    }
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
    return [
        Segmenter(name, edges.get(name), is_date=kind[name] == "date", timezone=zones[name])
        for name in columns
    ]
