"""Dates in the calendars of the CF conventions, as days since 1970-01-01 of the same calendar."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from blr_dask.errors import BlrError
from blr_dask.times import GREGORIAN, day_number

DAY = 86_400  # seconds

_SAME_CALENDARS = {"gregorian": "standard", "365_day": "noleap", "366_day": "all_leap"}
_CALENDARS = (*GREGORIAN, "360_day", "noleap", "all_leap", "julian")
_SECONDS = {
    "nanoseconds?|ns": 1e-9,
    "microseconds?|us": 1e-6,
    "milliseconds?|msecs?|ms": 1e-3,
    "seconds?|secs?|s": 1,
    "minutes?|mins?": 60,
    "hours?|hrs?|h": 3600,
    "days?|d": DAY,
}
_DATE = re.compile(
    r"(?P<year>-?\d{1,4})(?:[-/]?(?P<month>\d\d?)(?:[-/]?(?P<day>\d\d?))?)?"
    r"(?:[ T]+(?P<hour>\d\d?)(?::(?P<minute>\d\d?)(?::(?P<second>\d\d?(?:\.\d*)?))?)?)?"
    r" *(?:Z|UTC|GMT|(?P<sign>[-+ ])(?P<zone_hours>\d\d?):?(?P<zone_minutes>\d\d)?)?"
)


def days_of(text: str, calendar: str) -> float:
    """A date such as `2040-02-30 12:00` as days since 1970-01-01 of its calendar."""
    seconds = _seconds_of(text, _SAME_CALENDARS.get(calendar, calendar))
    if seconds is None:
        raise BlrError(f"{text!r} is not a date of the {calendar} calendar. Write one as 2040-01-30.")
    return seconds / DAY


def _seconds_of(text: str, calendar: str) -> float | None:
    parts = _DATE.fullmatch(text.strip())
    if parts is None:
        return None
    year, month, day = (int(parts[name] or 1) for name in ("year", "month", "day"))
    days = day_number(year, month, day, calendar)
    if days is None:
        return None
    clock = int(parts["hour"] or 0) * 3600 + int(parts["minute"] or 0) * 60 + float(parts["second"] or 0)
    zone = int(parts["zone_hours"] or 0) * 3600 + int(parts["zone_minutes"] or 0) * 60
    return days * DAY + clock + (zone if parts["sign"] == "-" else -zone)


@dataclass(frozen=True)
class Clock:
    """Counts of `unit` seconds from `epoch`, itself in seconds from 1970. `calendar` is None if Gregorian."""

    unit: float
    epoch: float
    calendar: str | None

    @staticmethod
    def of(attributes: Mapping[str, Any]) -> "Clock | None":
        """The clock of `units` and `calendar`. None unless they give dates, as `days since birth` does not."""
        step, _, start = str(attributes.get("units")).strip().partition(" since ")
        calendar = str(attributes.get("calendar", "standard")).lower()
        calendar = _SAME_CALENDARS.get(calendar, calendar)
        lengths = _SECONDS | {"months?": 30 * DAY} if calendar == "360_day" else _SECONDS
        unit = next((n for names, n in lengths.items() if re.fullmatch(names, step.strip().lower())), None)
        if unit is None or calendar not in _CALENDARS or (epoch := _seconds_of(start, calendar)) is None:
            return None
        return Clock(unit, epoch, None if calendar in GREGORIAN else calendar)

    def plain_units(self, units: str) -> str:
        """The `units` with a start in UTC. xarray loses the time of day before a zone such as `0:00`."""
        step, _, start = units.partition(" since ")
        if re.fullmatch(r"[-\d]+([ T]\d\d:\d\d(:[\d.]+)?(Z|\+00:00)?)?", start):
            return units
        return f"{step} since {np.datetime64(round(self.epoch * 1e6), 'us')}"

    def dates(self, counts: NDArray[Any]) -> NDArray[Any]:
        """The counts as NumPy's dates if Gregorian, and else as days since 1970."""
        if self.calendar:
            return (counts.astype(float) * self.unit + self.epoch) / DAY
        known = np.isfinite(counts) & (np.abs(counts * float(self.unit)) < 2**62 / 1e6)
        whole, fraction = np.divmod(np.where(known, counts, 0), 1)
        ticks = whole.astype(np.int64) * round(self.unit * 1e6) + np.rint(
            fraction * (self.unit * 1e6)
        ).astype(int)
        dates = (ticks + round(self.epoch * 1e6)).astype("M8[us]")
        return np.where(known, dates, np.datetime64("NaT", "us"))
