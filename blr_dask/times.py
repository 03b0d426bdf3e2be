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


def date_text(days: float) -> str:
    """Days since 1970 as ISO text in UTC, to the microsecond, which `point` reads back."""
    moment = np.datetime64(round(days * _SECONDS_A_DAY * 1e6), "us")
    return str(np.datetime_as_string(moment, unit="auto"))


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
