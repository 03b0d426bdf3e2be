"""The column along which a holdout or a backtest cuts the rows, and points and spans on it."""

import math
from dataclasses import dataclass
from functools import partial

import numpy as np

from blr_dask import times
from blr_dask.arrays.block import Floats
from blr_dask.errors import BlrError
from blr_dask.sources import Table, days_of

_DATE_ROUNDING = 2e-11  # days: a date as a float is good to a microsecond, and so is a cut made from one
_MILLISECOND = 1 / 86_400_000
_REGULAR = 0.3  # the least share of the gaps between evenly spaced times that are one step long
_SHORTEST_MONTH = 27.9  # days, when the clocks go forward
_MONTHS_VARY = 2.6  # days by which a run of months can differ from its mean length


@dataclass(frozen=True)
class Timeline:
    """A column of dates or numbers. `key` names the job's key in messages."""

    key: str
    column: str
    kind: str
    calendar: str | None
    timezone: str | None
    own_zone: str | None = None  # that the column carries, whose days count unless `timezone` is given

    @staticmethod
    def of(table: Table, column: str, key: str, timezone: str | None) -> "Timeline":
        kind = table.kinds[column]
        traits = table.traits.get(column)
        if kind in ("text", "boolean"):
            raise BlrError(
                f"{key}.by: the column {column!r} holds {kind} values. Name a column of dates or numbers, or "
                "make one with `derive`."
            )
        is_day = traits is not None and traits.whole_days  # a day is the same day on every clock
        calendar = traits.calendar if traits else None
        own_zone = getattr(table.source_types.get(column), "tz", None)
        return Timeline(key, column, kind, calendar, None if is_day else timezone, own_zone)

    def after(self, point: float | str) -> float:
        """The cut that leaves this point on its earlier side."""
        if isinstance(point, str) and self.kind != "date":
            raise BlrError(f"{self.key}: {point} is a date, but {self.column!r} holds none. Give a number.")
        if isinstance(point, float):
            return point if self.kind == "number" else point + _DATE_ROUNDING
        if self.calendar:
            return days_of(point, self.calendar) + _DATE_ROUNDING
        return times.point(point, self.timezone) + _DATE_ROUNDING

    def before(self, end: float, span: float | str, count: int = 1) -> float:
        """The cut that lies `count` spans before `end`."""
        return self.shifted(end, span, -count) + (0.0 if self.kind == "number" else _DATE_ROUNDING)

    def shifted(self, point: float, span: float | str, count: int) -> float:
        """The point `count` spans later. Whole days, months and years follow the calendar and the local clock."""
        if self.kind == "number" and isinstance(span, str):
            raise BlrError(
                f"{self.key}: {span} is a span of time, but {self.column!r} holds plain numbers. Give a "
                "number in its units."
            )
        length = times.span(span)
        months = times.months(span)
        is_in_hours = isinstance(span, str) and not span.lower().rstrip("s").endswith(
            ("d", "day", "w", "week")
        )
        if self.kind != "date" or (not months and (is_in_hours or not length.is_integer())):
            return point + count * length
        zone = None if self.calendar else self.timezone or self.own_zone
        shown = float(times.local(np.array([point]), zone)[0])
        moved = self._months_later(shown, count * months) if months else shown + count * length
        return times.instant(moved, zone)

    def spacing(self, distinct: Floats) -> float | str | None:
        """The usual gap between these rising times, as a span; None if they have none."""
        gaps = np.diff(distinct)
        if not len(gaps):
            return None
        is_in_weeks = np.ptp(gaps) < 0.1 and round(gaps[0]) % 7 == 0
        if self.kind == "date" and gaps.min() > _SHORTEST_MONTH and not is_in_weeks:
            months = round(np.median(gaps) / times.MEAN_MONTH)
            is_regular = np.mean(np.abs(gaps - months * times.MEAN_MONTH) < _MONTHS_VARY) >= _REGULAR
            if is_regular:
                return f"{months}M"
        unit = 1e-9 * np.abs(distinct).max() if self.kind == "number" else _MILLISECOND
        _, firsts, counts = np.unique(np.round(gaps / unit), return_index=True, return_counts=True)
        gap = float(gaps[firsts[counts.argmax()]])
        if counts.max() < _REGULAR * len(gaps) or gap < unit / 2:
            return None
        return gap if self.kind == "number" else round(gap / _MILLISECOND) / 86_400_000

    def _months_later(self, point: float, months: int) -> float:
        """The same day of another month. A month's last day stays the last, and so does a day that it lacks."""
        start = partial(times.month_start, calendar=self.calendar)
        midnight = math.floor(point + _DATE_ROUNDING)
        month = times.month_of(midnight, self.calendar)
        last_day = start(month + months + 1) - 1
        same_day = start(month + months) + midnight - start(month)
        is_last = midnight == start(month + 1) - 1
        return (last_day if is_last else min(same_day, last_day)) + point - midnight

    def shown(self, cut: float) -> float | str:
        """A cut as people write it: a number, or an ISO date of the column's calendar."""
        if self.kind != "date":
            return cut if self.kind == "number" else round(cut, 9)
        moment = np.datetime64(round(cut * 86_400_000), "ms")
        text = str(np.datetime_as_string(moment, "ms" if moment.astype(int) % 1000 else "s"))
        midnight = int(moment.astype("datetime64[D]").astype(int))
        return f"{times.date_text(midnight, self.calendar)}T{text.partition('T')[2]}"
