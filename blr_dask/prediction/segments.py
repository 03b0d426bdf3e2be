"""The segments that an evaluation is broken down by."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise

import numpy as np

from blr_dask.arrays.block import Block, Floats, Integers, Levels
from blr_dask.errors import BlrError
from blr_dask.execution import plan
from blr_dask.execution.row_sets import SAMPLE_ROWS, RowSet, sampled
from blr_dask.features.categorical import in_order
from blr_dask.model_spec import ModelSpec
from blr_dask.prediction.settings import EvaluateSettings
from blr_dask.rows.counts import RowCounts
from blr_dask.rows.partition import EVERY_ROW, PartitionInput
from blr_dask.rows.pipeline import RowPipeline
from blr_dask.rows.timeline import Timeline
from blr_dask.sources import Request, Table
from blr_dask.times import date_text, local

MOST_SEGMENTS = 1000
MISSING = "(missing)"
_FEW_VALUES = 12
_BINS = 5
_SAMPLE_BY_TIME = 64 * SAMPLE_ROWS  # of which a short holdout has only a few


@dataclass(frozen=True)
class Segmenter:
    """What cuts rows by a column's level, or into bins that hold the upper of their `edges`, shown as `names`."""

    column: str
    edges: Floats | None = None
    names: Sequence[str] = ()
    calendar: str | None = None  # if the levels are days since 1970 of one that is not Gregorian

    def request(self) -> Request:
        """The column, in the form that it needs."""
        return Request(levels=(self.column,)) if self.edges is None else Request((self.column,))

    def _labels(self) -> tuple[str, ...]:
        inner = (f"{low} to {high}" for low, high in pairwise(self.names))
        return (f"up to {self.names[0]}", *inner, f"above {self.names[-1]}")

    def _levels(self, block: Block) -> Levels:
        if self.edges is None:
            codes = block.levels[self.column].codes
            labels = block.levels[self.column].labels
            if self.calendar:
                labels = tuple(date_text(float(each), self.calendar) for each in labels)
        else:
            values = block.numbers[self.column]
            codes = np.where(np.isnan(values), -1, np.searchsorted(self.edges, values))
            labels = self._labels()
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


def _sample(rows: RowSet, columns: Request) -> list[Block]:
    """A seeded sample of the partitions' rows, or only of those held out if they are the latest."""
    pipeline = RowPipeline(Request(), where=rows.pipeline.where, split=rows.pipeline.split)
    is_by_time = bool(pipeline.split.time)
    partitions = rows.partitions if is_by_time else plan.within(rows.partitions, EVERY_ROW)
    positions = rows.sample_positions(_SAMPLE_BY_TIME if is_by_time else SAMPLE_ROWS)
    sampling = partial(_sampled, pipeline, positions)
    return list(RowSet(rows.table, partitions, pipeline).reduced("Sampling", sampling, list.__add__, columns))


def _quintiles(columns: Sequence[str], blocks: list[Block]) -> dict[str, tuple[float, ...]]:
    """Rounded edges for each of the columns that has more than a few values."""
    edges = {}
    for name in columns:
        values = np.concatenate([np.empty(0), *(block.numbers[name] for block in blocks)])
        values = values[np.isfinite(values)]
        if len(np.unique(values)) > _FEW_VALUES:
            found = np.quantile(values, np.arange(1, _BINS) / _BINS, method="lower")
            width = float(np.ptp(found) or np.ptp(values))
            edges[name] = tuple(np.round(found, 2 - int(np.floor(np.log10(width)))).tolist())
    return edges


def _binned(column: str, points: Sequence[float | str], table: Table, timezone: str | None) -> Segmenter:
    """Bins with these edges. Dates are read and shown on the job's clock."""
    if table.kinds[column] != "date":
        if any(isinstance(each, str) for each in points):
            raise BlrError(f"bins: the column {column!r} does not hold dates. Give its edges as numbers.")
        edges = np.unique(np.array(points, float))
        return Segmenter(column, edges, [f"{each:.15g}" for each in edges])
    timeline = Timeline.of(table, column, "bins", timezone)
    edges = np.unique([timeline.after(each) for each in points])
    moments = np.round(local(edges, None if timeline.calendar else timeline.timezone) * 86400) / 86400
    return Segmenter(column, edges, [date_text(each, timeline.calendar) for each in moments])


def segmenters(settings: EvaluateSettings, spec: ModelSpec, rows: RowSet) -> list[Segmenter]:
    """One for each column. A number with many values is cut at its `bins`, or at a seeded sample's quintiles."""
    points = dict(settings.bins)
    settled = (*settings.bins, *spec.request().levels)
    open_columns = tuple(
        name
        for name in settings.by
        if name not in settled and rows.table.kinds[name] not in ("text", "boolean")
    )
    if open_columns and rows.partitions:
        points |= _quintiles(open_columns, _sample(rows, Request(open_columns)))
    calendars = {name: each.calendar for name, each in rows.table.traits.items()}
    return [
        _binned(name, points[name], rows.table, spec.timezone)
        if name in points
        else Segmenter(name, calendar=calendars.get(name))
        for name in settings.columns
    ]
