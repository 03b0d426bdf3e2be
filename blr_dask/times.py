"""Points and spans of time as numbers of days, which is how every date and duration is modelled."""

import datetime
import math
import re
import zoneinfo
from functools import lru_cache
from numbers import Real
from typing import Annotated, Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pydantic import AfterValidator, PlainValidator

_SECONDS_A_DAY = 86_400
_UNIT_NAMES = {
    0.001: "ms millisecond milliseconds",
    1: "s sec second seconds",
    60: "min minute minutes",
    3600: "h hr hour hours",
    _SECONDS_A_DAY: "d day days",
    7 * _SECONDS_A_DAY: "w week weeks",
}
_SECONDS = {name: seconds for seconds, names in _UNIT_NAMES.items() for name in names.split()}
_MONTHS = dict.fromkeys(("M", "mo", "month", "months"), 1) | dict.fromkeys(("y", "year", "years"), 12)
MEAN_MONTH = 365.2425 / 12  # days
_SPAN = re.compile(r"\s*(\d+\.?\d*|\.\d+)\s*([a-zA-Z]+)\s*")
GREGORIAN = ("standard", "proleptic_gregorian")  # of the CF conventions' calendars
_JULIAN_LAG = 13  # days from the Gregorian 1970-01-01 to the Julian one
_ERA = 1024  # days, for which a zone's changes are found at once
_ZONED_DAYS = (-100_000, 100_000)  # the years 1696 to 2243; beyond them a zone keeps its last offset


def is_dated(value: Any) -> bool:
    """Whether a point or a span is written as a date or with a unit of time, and not as a plain number."""
    if isinstance(value, np.timedelta64) or not isinstance(value, Real | str):
        return True
    try:
        float(value)
    except ValueError:
        return True
    return False


def _number(value: Any) -> float:
    if isinstance(value, bool) or not math.isfinite(float(value)):
        raise ValueError(f"give a finite number, not {value!r}.")
    return float(value)


def point(value: Any, timezone: str | None = None) -> float:
    """A number as it is, or a date as days since 1970 UTC. A date without an offset is read in `timezone`."""
    if not is_dated(value):
        return _number(value)
    try:
        # Only ISO text: 03/04/2024 has two readings.
        date = datetime.datetime.fromisoformat(value.strip()) if isinstance(value, str) else value
        moment = pd.Timestamp(date) if isinstance(date, datetime.date | np.datetime64) else pd.NaT
    except ValueError:
        moment = pd.NaT
    if moment is pd.NaT:
        raise ValueError(f"give a number, or a date like 2024-03-01 or 2024-03-01T09:30, not {value!r}.")
    if moment.tz is None:
        moment = moment.tz_localize(timezone or "UTC", ambiguous=True, nonexistent="shift_forward")
    return float(moment.to_datetime64().astype("datetime64[us]").astype(np.int64) / (_SECONDS_A_DAY * 1e6))


def day_number(year: int, month: int, day: int, calendar: str) -> int | None:
    """Days since 1970-01-01 of a CF calendar. None for a day that the calendar lacks."""
    if calendar == "standard" and (year, month, day) < (1582, 10, 15):
        julian = day_number(year, month, day, "julian")
        return None if julian is None else julian + _JULIAN_LAG
    before = _days_before(year, calendar)
    length = _days_before(year + 1, calendar) - before
    months = [30] * 12 if length == 360 else [31, length - 337, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31]
    if not (1 <= month <= 12 and 1 <= day <= months[month - 1]):
        return None
    return before + sum(months[: month - 1]) + day - 1


def _days_before(year: int, calendar: str) -> int:
    if calendar in GREGORIAN:
        return int(np.datetime64(year - 1970, "Y").astype("M8[D]").astype(int))
    if calendar == "julian":
        return 365 * (year - 1970) + (year - 1969) // 4
    return {"360_day": 360, "noleap": 365, "all_leap": 366}[calendar] * (year - 1970)


def month_start(month: int, calendar: str | None) -> int:
    """The first day of a month, where January 1970 is month 0. No `calendar` means the Gregorian one."""
    day = day_number(1970 + month // 12, month % 12 + 1, 1, calendar or "proleptic_gregorian")
    assert day is not None
    return day


def month_of(day: int, calendar: str | None) -> int:
    """The month in which a day lies, where January 1970 is month 0."""
    month = math.floor(day * 4800 / month_start(4800, calendar)) + 1
    while month_start(month, calendar) > day:
        month -= 1
    return month


def same_date(days: float, calendar: str | None, wanted: str | None) -> float:
    """The point of the `wanted` calendar with this date and time. A day that it lacks runs into the next month."""
    month = month_of(math.floor(days), calendar)
    return days + (month_start(month, wanted) - month_start(month, calendar))


def as_gregorian(days: NDArray[np.float64], calendar: str) -> NDArray[np.float64]:
    """The Gregorian points that lie equally far through the same months. Unlike dates, they keep their order."""
    months = range(month_of(math.floor(days.min()), calendar), month_of(math.floor(days.max()), calendar) + 2)
    starts = [[month_start(month, each) for month in months] for each in (calendar, None)]
    return np.interp(days, starts[0], starts[1])


def date_text(days: float, calendar: str | None = None) -> str:
    """Days since 1970 as ISO text in UTC, to the microsecond. `point` reads a Gregorian one back."""
    moment = np.datetime64(round(days * _SECONDS_A_DAY * 1e6), "us")
    text = str(np.datetime_as_string(moment, unit="auto"))
    if not calendar:
        return text
    day = int(moment.astype("datetime64[D]").astype(int))
    month = month_of(day, calendar)
    date = f"{1970 + month // 12:04d}-{month % 12 + 1:02d}-{day - month_start(month, calendar) + 1:02d}"
    return date + "".join(text.partition("T")[1:])


def span(value: Any) -> float:
    """A number as it is, or a duration such as `12h` or `14D` in days. A month or a year has its mean length."""
    if not is_dated(value):
        return _number(value)
    if isinstance(value, datetime.timedelta | np.timedelta64):
        return pd.Timedelta(value) / pd.Timedelta(days=1)
    if count := months(value):
        return count * MEAN_MONTH
    found = _SPAN.fullmatch(value) if isinstance(value, str) else None
    if not found or found[2].lower() not in _SECONDS or found[2] == "MS":  # a month's start, to pandas
        raise ValueError(f"give a number, or a span like 30min, 12h, 14D, 2W, 3M or 1Y, not {value!r}.")
    return float(found[1]) * _SECONDS[found[2].lower()] / _SECONDS_A_DAY


def months(value: Any) -> int:
    """The number of months in a span such as `3M` or `1Y`, and 0 for any other span."""
    found = _SPAN.fullmatch(value) if isinstance(value, str) else None
    if not found:
        return 0
    unit = found[2] if found[2] == "M" else found[2].lower()  # `m` could be minutes
    count = float(found[1]) * _MONTHS.get(unit, 0)
    if not count.is_integer():
        raise ValueError(f"give a whole number of months, not {value!r}.")
    return int(count)


def repeated(value: float | str, count: int) -> float | str:
    """A written span, `count` times as long and in the same unit."""
    found = _SPAN.fullmatch(value) if isinstance(value, str) else None
    return f"{float(found[1]) * count:f}{found[2]}" if found else count * float(value)


def _known_zone(name: str) -> str:
    try:
        zoneinfo.ZoneInfo(name)
    except (zoneinfo.ZoneInfoNotFoundError, ValueError, OSError):
        raise ValueError(f"{name!r} is not a time zone. Give a name like Europe/London or UTC.") from None
    return name


def _offsets(seconds: NDArray[np.int64], timezone: str) -> NDArray[np.int64]:
    shown = pd.DatetimeIndex(seconds.view("datetime64[s]"), tz="UTC").tz_convert(timezone).tz_localize(None)
    return shown.to_numpy().view(np.int64) - seconds


@lru_cache(maxsize=64)
def _clock_changes(
    timezone: str, first_era: int, last_era: int
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """The instants in these eras at which a zone's offset changes, and the offsets around them, in days."""
    midnights = np.arange(first_era * _ERA, (last_era + 1) * _ERA + 1) * _SECONDS_A_DAY
    offsets = _offsets(midnights, timezone)
    days = np.flatnonzero(np.diff(offsets))
    before = midnights[days]
    after = midnights[days + 1]
    while (after - before > 1).any():
        middle = (before + after) // 2
        unchanged = _offsets(middle, timezone) == offsets[days]
        before = np.where(unchanged, middle, before)
        after = np.where(unchanged, after, middle)
    # Days hold an instant to a microsecond, which must not put it before the change.
    return (after - 1e-4) / _SECONDS_A_DAY, offsets[np.append(0, days + 1)] / _SECONDS_A_DAY


def local(days: NDArray[np.float64], timezone: str | None) -> NDArray[np.float64]:
    """What the zone's clock shows at these finite instants, in days. Converting each would be ten times slower."""
    if timezone is None or not len(days):
        return days
    first, last = np.clip([days.min(), days.max()], *_ZONED_DAYS) // _ERA
    changes, offsets = _clock_changes(timezone, int(first), int(last))
    return days + offsets[np.searchsorted(changes, days)]


def instant(shown: float, timezone: str | None) -> float:
    """The instant at which the zone's clock shows this time: the inverse of `local`."""
    guess = np.array([shown])
    for _ in range(2):  # the first guess may lie on the other side of a change of the clocks
        guess += shown - local(guess, timezone)
    return float(guess[0])


def _written_point(value: Any) -> float | str:
    number = point(value)
    if not is_dated(value):
        return number
    return value.strip() if isinstance(value, str) else pd.Timestamp(value).isoformat()


def _written_span(value: Any) -> float | str:
    if (length := span(value)) <= 0:
        raise ValueError(f"give a span above zero, not {value!r}.")
    if not is_dated(value):
        return length
    return value.strip() if isinstance(value, str) else f"{length * _SECONDS_A_DAY:f}s"


# Checked, but left as a number or as text: what the text means depends on the column and the time zone.
WrittenPoint = Annotated[float | str, PlainValidator(_written_point)]
WrittenSpan = Annotated[float | str, PlainValidator(_written_span)]
Timezone = Annotated[str, AfterValidator(_known_zone)]
