"""The pass that finds a table's series and where they end, for a model that may need no other inputs."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from blr_dask.arrays.block import Floats
from blr_dask.execution import plan, reduction
from blr_dask.execution.row_sets import RowSet
from blr_dask.fitted import Fitted, with_given
from blr_dask.fitting.time_scan import breaks
from blr_dask.model_spec import ModelSpec
from blr_dask.prediction.ahead import timeline_of
from blr_dask.rows.counts import RowCounts
from blr_dask.rows.partition import Partition, PartitionInput
from blr_dask.rows.pipeline import RowPipeline
from blr_dask.rows.series import LiveSeries
from blr_dask.sources import Request
from blr_dask.storage.cache import StatisticsCache
from blr_dask.storage.packing import digest

MOST_SERIES = 1_000_000
_MOST_TIMES = 2**14
_MOST_NUMBERS = 2  # columns of whole numbers that may name a series, though the model takes them as numbers
_SILENT_GAPS = 5  # a series has ended once it has been silent for this many of its mean gaps
_ONE_ROW = 1.05  # rows for each time; a few repeats are allowed
_SUMMARY = {"first": "min", "last": "max", "rows": "sum"}


@dataclass(frozen=True)
class _SeriesEnds:
    """The first target's `sums` and counts at the latest times, and a `table` of each series' ends and number of rows.

    The table's columns 0, 1, … hold the series' labels. It is None if there are too many series.
    """

    sums: pd.DataFrame
    table: pd.DataFrame | None


def _sums(times: Floats, values: Floats) -> pd.DataFrame:
    return pd.Series(values).groupby(times).agg(["sum", "size"])


def _summarised(table: pd.DataFrame, keys: Sequence[int]) -> pd.DataFrame:
    if not keys:
        return table.groupby(np.zeros(len(table))).agg(_SUMMARY)
    return table.groupby(list(keys), as_index=False).agg(_SUMMARY)


@dataclass(frozen=True)
class _SeriesScan:
    """The pass's work. The pipeline's numbers are the time and the targets, and its levels name the series."""

    pipeline: RowPipeline

    def __call__(self, part: PartitionInput) -> _SeriesEnds:
        columns = self.pipeline.required
        found = _SeriesEnds(_sums(np.empty(0), np.empty(0)), pd.DataFrame())
        for block in self.pipeline.kept(part, RowCounts()):
            times = block.numbers[columns.numbers[0]]
            levels = [block.levels[name] for name in columns.levels]
            table = pd.DataFrame({place: each.codes for place, each in enumerate(levels)})
            table = _summarised(table.assign(first=times, last=times, rows=1), range(len(levels)))
            for place, each in enumerate(levels):
                table[place] = np.array(each.labels, object)[table[place]]
            found = self.merge(found, _SeriesEnds(_sums(times, block.numbers[columns.numbers[1]]), table))
        return found

    def merge(self, left: _SeriesEnds, right: _SeriesEnds) -> _SeriesEnds:
        sums = left.sums.add(right.sums, fill_value=0).sort_index().tail(_MOST_TIMES)
        if left.table is None or right.table is None:
            return _SeriesEnds(sums, None)
        if left.table.empty or right.table.empty:
            return _SeriesEnds(sums, right.table if left.table.empty else left.table)
        table = _summarised(pd.concat([left.table, right.table]), range(len(self.pipeline.required.levels)))
        return _SeriesEnds(sums, table if len(table) <= MOST_SERIES else None)

    def key(self, partition: Partition) -> str | None:
        keys = [span.key for span in partition]
        return digest(["series", keys, self.pipeline.identity(partition)]) if all(keys) else None

    def as_tree(self, found: _SeriesEnds) -> Any:
        columns = (
            None if found.table is None else [[name, each.tolist()] for name, each in found.table.items()]
        )
        return {"sums": found.sums.reset_index().to_numpy(), "columns": columns}

    def from_tree(self, tree: Any) -> _SeriesEnds:
        sums = pd.DataFrame(tree["sums"][:, 1:], tree["sums"][:, 0], ["sum", "size"])
        return _SeriesEnds(sums, None if tree["columns"] is None else pd.DataFrame(dict(tree["columns"])))


def with_live_series(fitted: Fitted, source: Any, cache: StatisticsCache | None) -> Fitted:
    """The model with its `live_series`, if it has a clock. No row is read if it plainly needs other inputs."""
    tried = []
    for time in _clocks(fitted):
        fitted = _along(time, replace(fitted, live_series=None), source, cache)
        series = fitted.live_series
        if series and not series.needs and timeline_of(series, None).spacing(series.times) is not None:
            return fitted
        tried.append(series)
    return replace(fitted, live_series=tried[0]) if tried else fitted


def _along(time: str, fitted: Fitted, source: Any, cache: StatisticsCache | None) -> Fitted:
    """The model with its series along this clock."""
    spec = fitted.spec
    columns = tuple(name for name in _source_inputs(with_given(spec, time)) if name != time)
    given = {*spec.per, *(name for term in spec.drifts for name in term.levels)}
    if needs := _measurements(fitted, [name for name in columns if name not in given]):
        return replace(fitted, live_series=LiveSeries(time, needs))
    pipeline = RowPipeline(Request((time, *spec.target), columns), where=spec.filter_column)
    table = spec.opened(source, pipeline.request, fitted.traits)
    if len(table.sizes) > 1:
        return fitted
    rows = RowSet(
        table, plan.plan(table, pipeline.request, spec.chunk_rows, 0, fitted.inventory.cuts), pipeline
    )
    partitions = (rows.fingerprinted(pipeline.request) if cache else rows).partitions
    scan = reduction.reduced_with_cache(
        "Finding the series", _SeriesScan(pipeline), table, pipeline.request, partitions, cache
    )
    fitted = replace(
        fitted, inventory=replace(fitted.inventory, cache_keys=[*fitted.inventory.cache_keys, *scan.keys])
    )
    ends: _SeriesEnds = scan.result
    times = ends.sums.index.to_numpy()
    if ends.table is None or len(times) < 2:
        return replace(fitted, live_series=LiveSeries(time, columns) if columns else None)
    series = _in_steps(ends.table, times)
    free = [place for place, name in enumerate(columns) if name not in given]
    if varying := _varying(series, len(columns), free):
        return replace(fitted, live_series=LiveSeries(time, [columns[place] for place in varying]))
    live = _live(series)
    labels = {name: live[place].tolist() for place, name in enumerate(columns)}
    schema = pa.schema(
        [
            pa.field(name, table.source_types[name], metadata=_calendar(fitted, name))
            for name in (time, *columns)
        ]
    )
    serialised = np.frombuffer(schema.serialize(), np.uint8)
    means = (ends.sums["sum"] / ends.sums["size"]).to_numpy()
    sizes = ends.sums["size"].to_numpy()
    is_stray = bool(breaks(times)[-1] and sizes[-1] <= max(np.median(sizes) / 2, 1))
    shares_steps = _rows_a_time(live) > _ONE_ROW
    found = LiveSeries(time, (), times, means, labels, serialised, is_stray, shares_steps)
    return replace(fitted, live_series=found)


def _in_steps(table: pd.DataFrame, times: Floats) -> pd.DataFrame:
    """With the series' ends counted in steps from the last time, so that a break is one step like any other."""
    spacing = np.diff(times)[~breaks(times)].mean()
    ends = table[["first", "last"]].to_numpy()
    steps = np.searchsorted(times, ends) + 1 - len(times) + np.minimum(ends - times[0], 0) / spacing
    return table.assign(first=steps[:, 0], last=steps[:, 1])


def _source_inputs(spec: ModelSpec) -> tuple[str, ...]:
    """The source's columns that a new row must bring, for its own inputs or for derived ones."""
    derived, stored = spec.derivation.divided(spec.inputs())
    return tuple(dict.fromkeys([*stored.names, *spec.derivation.of(derived.names).inputs]))


def _calendar(fitted: Fitted, name: str) -> dict[str, str] | None:
    traits = fitted.traits.get(name)
    return traits.attributes if traits and traits.calendar else None


def _clocks(fitted: Fitted) -> list[str]:
    """The column of a drift or of a holdout by time, or else the model's one column of dates in the source.

    If that first column is derived, it comes after those dates, to stand in where they are not evenly spaced.
    """
    spec = fitted.spec
    named = [term.numbers[0] for term in spec.drifts]
    named += [spec.held.time] if spec.held and spec.held.time else []
    stored = [name for name in named if name not in (spec.derive or ())]
    dates = [
        name for name in _source_inputs(spec) if name in fitted.traits and fitted.traits[name].kind == "date"
    ]
    return stored[:1] or [*(dates if len(dates) == 1 else ()), *named[:1]]


def _measurements(fitted: Fitted, columns: Sequence[str]) -> list[str]:
    """Those of the columns whose types show that they do not name a series."""
    levels = fitted.spec.inputs().levels
    numbers = [
        name
        for name in columns
        if name not in levels
        and (name not in fitted.traits or fitted.traits[name].kind not in ("text", "boolean"))
    ]
    whole = [name for name in numbers if name in fitted.traits and fitted.traits[name].is_integer]
    return numbers if len(whole) > _MOST_NUMBERS else [name for name in numbers if name not in whole]


def _rows_a_time(table: pd.DataFrame) -> float:
    return float(table["rows"].sum() / (table["last"] - table["first"] + 1).sum())


def _varying(table: pd.DataFrame, count: int, free: Sequence[int]) -> list[int]:
    """The `free` columns that are inputs: they change within a series, and are not needed to tell rows apart."""
    is_panel = _rows_a_time(table) <= _ONE_ROW
    varying: list[int] = []
    for place in free:
        without = _summarised(table, [other for other in range(count) if other not in (place, *varying)])
        if len(without) < len(table) and (not is_panel or _rows_a_time(without) <= _ONE_ROW):
            varying.append(place)
            table = without
    return varying


def _live(table: pd.DataFrame) -> pd.DataFrame:
    gaps = np.maximum((table["last"] - table["first"]) / np.maximum(table["rows"] - 1, 1), 1)
    return table[-table["last"] < _SILENT_GAPS * gaps]
