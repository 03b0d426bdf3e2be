"""The pass that finds the range of a time column, and where its rows end if a few stray ones lie beyond."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise

import numpy as np
import pandas as pd

from blr_dask.arrays.block import Flags, Floats, Integers
from blr_dask.errors import BlrError, NoRowsError
from blr_dask.execution.row_sets import RowSet
from blr_dask.rows.counts import RowCounts
from blr_dask.rows.partition import PartitionInput, row_name
from blr_dask.rows.pipeline import RowPipeline
from blr_dask.rows.timeline import Timeline
from blr_dask.sources import Request

Extents = Mapping[str, Sequence[float] | None]  # the lowest and the highest time, by the span's key
_LATEST_BINS = 32
_LATEST_TIMES = 100
_BINS_A_SPAN = 4
_BINS_FOR_RATE = 8
_MOST_BREAKS = 4
_BREAK = 10  # times the longest of the other gaps
_FEW = 0.05  # stray rows number less than this share of those that the gap before them would usually hold


@dataclass(frozen=True)
class TimeBin:
    """Some rows that are close in time. `position` is that of the latest in the table, if they were read."""

    earliest: float
    latest: float
    rows: int
    position: int | None = None


@dataclass(frozen=True)
class TimeScan:
    """The `rows`, whose spans have their extents, their last `bins`, latest first, and some of their latest `times`."""

    rows: RowSet
    bins: Sequence[TimeBin]
    length: float
    times: Floats

    @property
    def earliest(self) -> float:
        return min(span.extent[0] for span in self.rows.spans if span.extent)

    def end(self, timeline: Timeline) -> float:
        """The latest time, but for a few rows beyond a long gap. A gap longer than all the rest is refused."""
        end = self.bins[0].latest
        beyond = 0
        for place, below in enumerate(self.bins[1:_LATEST_BINS], start=1):
            beyond += self.bins[place - 1].rows
            gap = min(each.earliest for each in self.bins[:place]) - below.latest
            rate = self._rate(place)
            if gap < self.length / _BINS_A_SPAN or beyond >= _FEW * rate * gap:
                continue
            if gap > max(below.latest - self.earliest, self.length) and beyond < _FEW * self.rows.rows:
                raise self._refusal(timeline, below.latest)
            if beyond <= max(rate * self.length / _BINS_A_SPAN, 2):
                end = below.latest
        return end

    def _rate(self, place: int) -> float:
        """The rows for each unit of time, in the bins from this one back."""
        bins = self.bins[place : place + _BINS_FOR_RATE]
        length = bins[0].latest - min(each.earliest for each in bins)
        return sum(each.rows for each in bins) / length if len(bins) > 1 or length else 0.0

    def _refusal(self, timeline: Timeline, end: float) -> BlrError:
        stray = self.bins[0]
        row = "a row" if stray.position is None else row_name(self.rows.spans, stray.position)
        return BlrError(
            f"Column {timeline.column!r} is {timeline.shown(stray.latest)} in {row}, but nearly all rows lie "
            f"between {timeline.shown(self.earliest)} and {timeline.shown(end)}, so `{timeline.key}` cannot tell "
            "where they end. Correct that value, or leave it out with `where`. If it is right, give "
            "`holdout.after`."
        )


def scanned(
    rows: RowSet, time: str, targets: tuple[str, ...], known: Extents, length: float = np.inf
) -> TimeScan:
    """The times of the rows that pass `where` and have the targets, for cutting spans of this `length`.

    Only the spans whose extent is not `known` are read.
    """
    unknown = [(span,) for span in rows.spans if not known.get(span.key or "")]
    pipeline = RowPipeline(Request((time, *targets)), where=rows.pipeline.where)
    work = partial(_partition_bins, pipeline, time, length / _BINS_A_SPAN)
    unread = RowSet(rows.table, unknown, pipeline)
    found = iter(unread.reduced(f"Scanning {time}", work, list.__add__) if unknown else ())
    extents = {}
    times = [np.empty(0)]
    bins: list[TimeBin] = []
    for span in rows.spans:
        if extent := known.get(span.key or ""):
            own = [TimeBin(extent[0], extent[1], span.rows)] if extent[0] <= extent[1] else []
        else:
            extent, own, latest = next(found)
            times.append(latest)
        extents[span.offset] = extent
        bins += own
    if not bins:
        raise NoRowsError(
            f"No row has both a target and a value of {time!r}. Check those columns, and `where` if the job "
            "has one."
        )
    measured = rows.changed(lambda span: replace(span, extent=extents[span.offset]))
    return TimeScan(measured, _merged(bins, length / _BINS_A_SPAN), length, _latest_times(*times))


def breaks(distinct: Floats) -> Flags:
    """Which gaps between these rising times are far longer than all but a few, as a mistyped date makes one."""
    gaps = np.diff(distinct)
    return gaps > _BREAK * np.sort(gaps)[-1 - _MOST_BREAKS :].min(initial=np.inf)


def _latest_times(*times: Floats) -> Floats:
    return np.sort(pd.unique(np.concatenate(times)))[-_LATEST_TIMES:]


def _merged(bins: Sequence[TimeBin], width: float) -> list[TimeBin]:
    """The last few bins of this width, latest first."""
    merged: dict[float, TimeBin] = {}
    for each in sorted(bins, key=lambda each: -each.latest):
        key = np.floor(each.latest / width)
        if later := merged.get(key):
            each = replace(later, earliest=min(later.earliest, each.earliest), rows=later.rows + each.rows)
        merged[key] = each
    return list(merged.values())[: _LATEST_BINS + _BINS_FOR_RATE]


def _ends_of_runs(rising: Floats) -> Integers:
    """The position after each run of equal values."""
    return np.append(np.flatnonzero(rising[1:] != rising[:-1]) + 1, len(rising))


def _partition_bins(
    pipeline: RowPipeline, time: str, width: float, part: PartitionInput
) -> list[tuple[Sequence[float], list[TimeBin], Floats]]:
    counts = RowCounts()
    times = np.empty(0)
    bins: list[TimeBin] = []
    for block in pipeline.kept(part, counts):
        values = block.numbers[time]
        rising = np.sort(values)
        times = _latest_times(times, rising[_ends_of_runs(rising)[-_LATEST_TIMES:] - 1])
        ends = [0, *_ends_of_runs(np.floor(rising / width))]
        for start, stop in pairwise(ends[-1 - _LATEST_BINS - _BINS_FOR_RATE :]):
            position = block.positions[np.argmax(values == rising[stop - 1])]
            bins.append(
                TimeBin(float(rising[start]), float(rising[stop - 1]), int(stop - start), int(position))
            )
        bins = _merged(bins, width)
    return [(counts.ranges.get(time, (np.inf, -np.inf)), bins, times)]
