"""Indicators of days of the month, such as the last, and of fixed dates of the year."""

import datetime
from collections.abc import Mapping, Sequence
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import AfterValidator, BeforeValidator, model_validator

from blr_dask.arrays.block import Block, Floats, Integers
from blr_dask.errors import BlrError
from blr_dask.features.base import ColumnTerm, State, Survey
from blr_dask.features.basis import Basis, Index
from blr_dask.spec import as_sequence
from blr_dask.times import Timezone, local

_ROUNDING = 2e-11  # days: a midnight may be held as the instant before it
_FARTHEST_DAY = 1e8  # which NumPy's dates can still count


def day_numbers(times: Floats, timezone: str | None) -> Integers:
    """The day on which each finite time lies on this clock, counted from 1970-01-01."""
    return np.floor(local(times, timezone).clip(-_FARTHEST_DAY, _FARTHEST_DAY) + _ROUNDING).astype(np.int64)


def month_days(days: Integers) -> tuple[Integers, Integers, Integers]:
    """For day numbers: the month from 1 to 12, the day of it from 1, and that day counted from −1 at its end."""
    months = days.astype("datetime64[D]").astype("datetime64[M]")
    starts = months.astype("datetime64[D]").astype(np.int64)
    ends = (months + 1).astype("datetime64[D]").astype(np.int64)
    return months.astype(np.int64) % 12 + 1, days - starts + 1, days - ends


class DayIndicators(Basis):
    """An indicator for each of some named kinds of day. All are zero on other days."""

    slots = 1
    is_daily = True

    def __init__(self, label: str, column: str, names: Sequence[str], timezone: str | None) -> None:
        self.label = label
        self.numbers = (column,)
        self.size = len(names)
        self.timezone = timezone
        self._names = names

    @property
    def extrapolated(self) -> tuple[str, ...]:
        return ()

    def names(self) -> list[str]:
        return [f"{self.label}[{name}]" for name in self._names]

    def matches(self, days: Integers) -> Integers:
        """(slots, days): the features that are 1 on each day, with −1 in the slots that are left."""
        raise NotImplementedError

    def fill(self, block: Block, value: Floats, index: Index) -> None:
        matches = self.matches(day_numbers(block.numbers[self.numbers[0]], self.timezone))
        value[:] = matches >= 0
        index[:] = np.maximum(matches, 0)


class CalendarIndicators(DayIndicators):
    """Indicators of `days` of the month and of `dates` of the year. A day counts for the first that it matches."""

    is_local = True

    def __init__(self, column: str, days: Sequence[int], dates: Sequence[str], timezone: str | None) -> None:
        super().__init__(f"calendar({column})", column, [*dates, *(f"day {day}" for day in days)], timezone)
        # By the month, the day from its start, and the day from its end as a negative index.
        self._table = np.full((13, 32, 32), -1, np.int16)
        for place, day in reversed([*enumerate(days, len(dates))]):
            self._table[np.s_[:, day] if day > 0 else np.s_[:, :, day]] = place
        for place, date in enumerate(dates):
            self._table[int(date[:2]), int(date[3:])] = place

    def matches(self, days: Integers) -> Integers:
        return self._table[month_days(days)][None]


class DayTerm(ColumnTerm):
    """A term of the day on which a date lies. `timezone` is by default the job's, or else the column's own."""

    timezone: Timezone | None = None

    @property
    def needs_survey(self) -> bool:
        return True

    def check_kinds(self, kinds: Mapping[str, str]) -> None:
        for name in self.columns:
            if kinds[name] != "date":
                raise BlrError(
                    f"A {self.written()['kind']} term needs dates, but column {name!r} holds none. Make a column "
                    "of dates with `derive`."
                )

    def placed(self, survey: Survey) -> State:
        for name in self.columns:
            if calendar := survey.calendar(name):
                raise BlrError(
                    f"A {self.written()['kind']} term needs the usual calendar, but column {name!r} has the "
                    f"calendar {calendar}. Use a spline with a `period`."
                )
        return {"timezones": [self.timezone or survey.timezone(name) for name in self.columns]}


def _day_of_month(day: int) -> int:
    if not 1 <= abs(day) <= 31:
        raise ValueError(f"give a day from 1 to 31, or from -1 (the last) to -31, not {day}.")
    return day


def _date_of_year(text: str) -> str:
    try:
        return f"{datetime.date.fromisoformat(f'2024-{text}'):%m-%d}"  # a leap year
    except ValueError:
        raise ValueError(f"give a month and a day, such as 12-25, not {text!r}.") from None


class Calendar(DayTerm):
    """A weight for each of some `days` of the month, where −1 is the last, and `dates` of the year, such as 12-25."""

    kind: Literal["calendar"] = "calendar"
    days: Annotated[
        tuple[Annotated[int, AfterValidator(_day_of_month)], ...], BeforeValidator(as_sequence)
    ] = ()
    dates: Annotated[
        tuple[Annotated[str, AfterValidator(_date_of_year)], ...], BeforeValidator(as_sequence)
    ] = ()

    @model_validator(mode="after")
    def _lists_each_once(self) -> Self:
        listed = [*self.days, *self.dates]
        if not listed:
            raise ValueError("give `days` of the month, or `dates` of the year.")
        if len(set(listed)) < len(listed):
            raise ValueError(f"{max(listed, key=listed.count)} is listed twice. List it once.")
        return self

    def plain_bases(self, state: State, shifted: bool) -> list[Basis]:
        pairs = zip(self.columns, state["timezones"], strict=True)
        return [CalendarIndicators(name, self.days, self.dates, timezone) for name, timezone in pairs]
