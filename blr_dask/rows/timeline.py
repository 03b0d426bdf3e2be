"""The column along which a holdout or a backtest cuts the rows, and points and spans on it."""

from dataclasses import dataclass

import numpy as np

from blr_dask import times
from blr_dask.errors import BlrError
from blr_dask.sources import Table, days_of

_DATE_ROUNDING = 2e-11  # days: a date as a float is good to a microsecond, and so is a cut made from one


@dataclass(frozen=True)
class Timeline:
    """A column of dates or numbers. `key` names the job's key in messages."""

    key: str
    column: str
    kind: str
    calendar: str | None
    timezone: str | None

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
        return Timeline(key, column, kind, traits.calendar if traits else None, None if is_day else timezone)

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
        if self.kind == "number":
            if isinstance(span, str):
                raise BlrError(
                    f"{self.key}: {span} is a span of time, but {self.column!r} holds plain numbers. Give a "
                    "number in its units."
                )
            return end - count * span
        return end - count * times.span(span) + _DATE_ROUNDING

    def shown(self, cut: float) -> float | str:
        """A cut as people write it; in a calendar other than the Gregorian, as its days since 1970."""
        if self.kind == "date" and not self.calendar:
            moment = np.datetime64(round(cut * 86_400_000), "ms")
            return str(np.datetime_as_string(moment, "ms" if moment.astype(int) % 1000 else "s"))
        return cut if self.kind == "number" else round(cut, 9)
