"""The rows of a forecast `ahead`: one for each step after the table's last, for each series that is still live."""

from itertools import count, takewhile
from typing import Any

import numpy as np
import pyarrow as pa
import xarray as xr

from blr_dask import times
from blr_dask.arrays.block import Floats
from blr_dask.errors import BlrError, listing
from blr_dask.fitted import Fitted
from blr_dask.rows.series import FutureRows, LiveSeries
from blr_dask.rows.timeline import Timeline
from blr_dask.spec import Spec

MOST_STEPS = 100_000
MOST_ROWS = 50_000_000
_MICROSECONDS = 86_400e6  # in a day


class _Ahead(Spec):
    ahead: times.WrittenSpan


def rows_ahead(fitted: Fitted, ahead: float | str) -> FutureRows:
    """The future rows within this span, in order of time."""
    series = _known_series(fitted)
    future = future_times(series, ahead, fitted.spec.timezone)
    if not len(future):
        raise BlrError(f"ahead: {ahead} does not reach the next step of {series.time!r}. Give a longer span.")
    width = series.count
    if len(future) * width > MOST_ROWS:
        raise BlrError(
            f"ahead: {len(future):,} steps of {width:,} series are over the limit of {MOST_ROWS:,} rows. Give a "
            "shorter span."
        )
    types = series.types
    columns = {series.time: _typed_times(np.repeat(future, width), types.field(0).type)}
    for name, labels in series.labels.items():
        kind = types.field(name).type
        values = pa.array(labels, pa.string()).cast(kind.value_type if pa.types.is_dictionary(kind) else kind)
        columns[name] = values.take(np.tile(np.arange(width), len(future)))
    rows: Any = pa.table(columns)
    if calendar := _calendar(series):
        rows = xr.Dataset(
            {name: ("row", each.to_numpy(zero_copy_only=False)) for name, each in columns.items()}
        )
        rows[series.time].attrs = {"units": "days since 1970-01-01", "calendar": calendar}
        rows = xr.decode_cf(rows).load()
    return FutureRows(rows, tuple(columns))


def source_or_ahead(fitted: Fitted, source: Any, ahead: Any) -> Any:
    """The rows to predict, of which a caller gives exactly one."""
    if (source is None) == (ahead is None):
        raise BlrError("Give either a source or `ahead`, as in ahead='14D'.")
    return source if ahead is None else rows_ahead(fitted, _Ahead.parse({"ahead": ahead}).ahead)


def rows_to_total(fitted: Fitted, source: Any, ahead: Any) -> Any:
    """As `source_or_ahead`, but a total also depends on how many rows there will be."""
    rows = source_or_ahead(fitted, source, ahead)
    if ahead is not None and (series := _known_series(fitted)).shares_steps:
        raise BlrError(
            f"`ahead` makes one row for each {listing(map(repr, [series.time, *series.labels]))}, and the table "
            "has several, so their total would not be the table's. Give a source of the future rows, or add a "
            "term for the column that tells them apart."
        )
    return rows


def _known_series(fitted: Fitted) -> LiveSeries:
    series = fitted.live_series
    if series is None:
        raise BlrError(
            "`ahead` needs a model that knows its table's clock, and this one does not. Give a source, or "
            "fit again with a `drift` term, a holdout by time or exactly one column of dates. A model of a "
            "grid always needs a source."
        )
    if series.needs:
        raise BlrError(
            f"`ahead` makes only the time and the series of future rows, and this model also needs "
            f"{listing(map(repr, series.needs))}. Give a source with their future values, or fit without them."
        )
    return series


def _calendar(series: LiveSeries) -> str | None:
    return (series.types.field(0).metadata or {}).get(b"calendar", b"").decode() or None


def timeline_of(series: LiveSeries, timezone: str | None) -> Timeline:
    """The series' time column."""
    kind = series.types.field(0).type
    calendar = _calendar(series)
    is_date = bool(calendar) or pa.types.is_timestamp(kind) or pa.types.is_date(kind)
    name = "date" if is_date else "duration" if pa.types.is_duration(kind) else "number"
    zone = None if pa.types.is_date(kind) else timezone or getattr(kind, "tz", None)
    return Timeline("ahead", series.time, name, calendar, zone)


def future_times(series: LiveSeries, ahead: float | str, timezone: str | None) -> Floats:
    """The steps within a span after the last time. They skip the hours and days of the week that never have rows."""
    timeline = timeline_of(series, timezone)
    last = float(series.times[-1])
    if series.ends_in_stray:
        raise BlrError(
            f"`ahead` cannot tell where the rows end: {series.time!r} jumps from {timeline.shown(series.times[-2])} "
            f"to {timeline.shown(last)}, which few rows have. Correct that value, or leave it out with `where`. If "
            "it is right, give a source until more rows have come."
        )
    step = timeline.spacing(series.times)
    if step is None:
        raise BlrError(
            f"`ahead` needs evenly spaced times, and those of {series.time!r} are not. Derive a column of days or "
            "hours from it and model that, or give a source."
        )
    end = timeline.shifted(last, ahead, 1) + 1e-6 * times.span(step)
    if (end - last) / times.span(step) > MOST_STEPS:
        raise BlrError(f"ahead: {ahead} is over the limit of {MOST_STEPS:,} steps. Give a shorter span.")
    steps = (timeline.shifted(last, step, number) for number in count(1))
    future = np.array([*takewhile(lambda each: each <= end, steps)])
    if timeline.kind == "date" and times.span(step) < 7 and last - series.times[0] >= 21:
        since = min(last - 56, series.times[-round(14 / times.span(step)) :][0])  # reaches across a break
        usual = _minutes_of_week(series.times[series.times >= since], timeline)
        future = future[np.isin(_minutes_of_week(future, timeline), usual) | (not _divides_a_day(step))]
    return future


def _divides_a_day(step: float | str) -> bool:
    return abs(round(1 / times.span(step)) * times.span(step) - 1) < 1e-6


def _minutes_of_week(days: Floats, timeline: Timeline) -> Floats:
    return np.round(times.local(days, timeline.timezone) * 1440) % (7 * 1440)


def _typed_times(days: Floats, kind: pa.DataType) -> pa.Array:
    """Times as the source stores them."""
    if not pa.types.is_temporal(kind):
        return pa.array(np.round(days) if pa.types.is_integer(kind) else days).cast(kind)
    ticks = 1000 * np.round(days * _MICROSECONDS / 1000).astype(np.int64)
    return pa.array(ticks, pa.duration("us") if pa.types.is_duration(kind) else pa.timestamp("us")).cast(kind)
