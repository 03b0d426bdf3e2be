"""Indicators of a country's public holidays, and of the days around them."""

import datetime
import re
import warnings
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import Field, model_validator
from scipy import sparse

from blr_dask.arrays.block import Integers
from blr_dask.errors import BlrError, suggestion
from blr_dask.features.base import State, Survey
from blr_dask.features.basis import Basis
from blr_dask.features.calendar import DayIndicators, DayTerm, day_numbers
from blr_dask.solvers.structure import Scales, VarianceComponent

_YEARS = range(1900, 2101)  # whose dates a model stores
_EPOCH = datetime.date(1970, 1, 1)
_WIDEST_WINDOW = 31
# What the library adds to one holiday's name in some years: that its date is a forecast, or which day it replaces.
_REMARKS = re.compile(r" \((estimated|substituted from [^)]*)\)|, estimated")


def public_holidays(country: str, subdivision: str | None) -> dict[str, list[int]]:
    """The day numbers of each holiday, by its English name."""
    import holidays  # which is slow to load

    countries = holidays.list_supported_countries()
    if country not in countries:
        raise BlrError(
            f"No holidays are known for {country!r}. Give an ISO code. {suggestion(country, countries)}"
        )
    known = holidays.country_holidays(country)
    if subdivision and subdivision not in (*known.subdivisions, *known.subdivisions_aliases):
        advice = suggestion(subdivision, known.subdivisions) if known.subdivisions else "Leave it out."
        raise BlrError(f"{country} has no subdivision {subdivision!r}. {advice}")
    with warnings.catch_warnings(action="ignore"):  # that some holidays are known for fewer years
        calendar = holidays.country_holidays(country, subdivision, _YEARS, language="en_US")
    days = defaultdict(set)
    for date in calendar:
        for name in calendar.get_list(date):
            days[_REMARKS.sub("", name)].add((date - _EPOCH).days)
    return {name: sorted(days[name]) for name in sorted(days)}


class HolidayIndicators(DayIndicators):
    """An indicator for each holiday and each of the `offsets` from it. Several may be 1 on the same day."""

    def __init__(
        self, column: str, days: Mapping[str, Sequence[int]], offsets: range, timezone: str | None
    ) -> None:
        names = [f"{name} {offset:+}" if offset else name for name in days for offset in offsets]
        super().__init__(f"holidays({column})", column, names, timezone)
        self._offsets = offsets
        shifted = [np.add(each, offset) for each in days.values() for offset in offsets]
        features = np.repeat(np.arange(self.size), [len(each) for each in shifted])
        order = np.argsort(np.concatenate(shifted), kind="stable")
        rising = np.concatenate(shifted)[order]
        slots = np.arange(len(rising)) - np.searchsorted(rising, rising)
        self.slots = int(slots.max()) + 1
        self._first = int(rising[0]) - 1  # the table begins and ends with an ordinary day
        self._table = np.full((self.slots, rising[-1] - self._first + 2), -1, np.int16)
        self._table[slots, rising - self._first] = features[order]

    def matches(self, days: Integers) -> Integers:
        return self._table.take(days - self._first, axis=1, mode="clip")

    def components(self, scales: Scales | None) -> list[VarianceComponent]:
        """What all holidays share at each offset, and each one's own effect. So one without rows is a typical one."""
        shared = np.tile(np.eye(len(self._offsets)), (self.size // len(self._offsets), 1))
        return [
            *super().components(scales),
            VarianceComponent(f"{self.label} shared", sparse.csc_array(shared)),
        ]


class Holidays(DayTerm):
    """A weight for each public holiday of a `country`, and for each day of the `window` around it.

    The model stores the dates, so it does not change when the library that knows them does.
    """

    kind: Literal["holidays"] = "holidays"
    country: str
    subdivision: Annotated[str, Field(coerce_numbers_to_str=True)] | None = None
    window: tuple[int, int] = (0, 0)

    @model_validator(mode="after")
    def _window_holds_the_day(self) -> Self:
        if not -_WIDEST_WINDOW <= self.window[0] <= 0 <= self.window[1] <= _WIDEST_WINDOW:
            raise ValueError(
                f"window is {list(self.window)}. Give the days before as a negative number and then the days "
                f"after, such as [-1, 2], and at most {_WIDEST_WINDOW} of each."
            )
        return self

    def placed(self, survey: Survey) -> State:
        """Holidays that were last kept before the first row get no weight."""
        earliest = np.array([min(survey.range(name)[0] for name in self.columns)])
        first = day_numbers(earliest, None)[0] - self.window[1] - 1
        known = public_holidays(self.country, self.subdivision)
        if not (days := {name: each for name, each in known.items() if each[-1] >= first}):
            raise BlrError(
                f"No holiday of {self.country} is known on or after the first date of {self.columns[0]!r}. "
                f"Holidays are known until {_YEARS[-1]} at most. Check the column, or remove the term."
            )
        return {
            **super().placed(survey),
            "names": list(days),
            "days": [np.array(each) for each in days.values()],
        }

    def plain_bases(self, state: State, shifted: bool) -> list[Basis]:
        days = dict(zip(state["names"], state["days"], strict=True))
        offsets = range(self.window[0], self.window[1] + 1)
        pairs = zip(self.columns, state["timezones"], strict=True)
        return [HolidayIndicators(name, days, offsets, timezone) for name, timezone in pairs]
