"""Which column is the table's clock. Its values decide, and its name is only a hint."""

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from blr_dask.arrays.block import Block, Floats, Levels
from blr_dask.auto.columns import Inputs

_FEWEST_TIMES = 5
_MOST_MISSING = 0.02  # of the rows; one without a time can be neither fitted nor held out
_MOST_AT_ONE_TIME = 0.4  # of the rows
_TIME = re.compile(r"(time|timestamp|date|year|epoch|period)", re.IGNORECASE)
_UNIT = re.compile(r"t|(time.?)?step|wave|(second|minute|hour|day|week|month|quarter)s?", re.IGNORECASE)
_WORDS = re.compile(r"[A-Z]?[a-z]+|[A-Z]+")
_TIME_WORDS = {"time", "timestamp", "ts", "date", "datetime", "dt", "epoch", "unix", "year", "period", "at"}
_UNIT_WORDS = {"day", "week", "month", "quarter"}
_BIRTH = re.compile(r"birth|(^|[\W_])(born|dob)($|[\W_])", re.IGNORECASE)
_DATE_PARTS = {
    "year": ("year|yr|yyyy", 1000, 3000),
    "quarter": ("quarter|qtr", 1, 4),
    "month": ("month|mon|mo|mnth", 1, 12),
    "day": ("day|dayofmonth|day_of_month|mday|dom", 1, 31),
}
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d([ T]\d\d:\d\d(:\d\d(\.\d+)?)?(Z|[+-]\d\d:\d\d)?)?")
_EPOCH_SECONDS = (3e8, 4e9)  # the years 1979 to 2096


@dataclass(frozen=True)
class TimeColumn:
    """A table's clock, with its value in each sampled row: days since 1970 if it `is_date`, or else a number.

    If the table only spells the dates, as text, as 20240131 or in several columns, `expression` is the SQL that makes
    them from the `columns`. Otherwise `columns` names the one that is the clock.
    """

    columns: tuple[str, ...]
    values: Floats
    is_date: bool
    expression: str | None = None


def find_time_column(inputs: Inputs, sample: Block) -> TimeColumn | None:
    """The best clock among the inputs. The sample is in the table's order.

    Dates come before numbers. Then comes the one that best follows the rows' order, and then the one whose
    values lie latest, as an order's date does beside its customer's first.
    """
    candidates = [each for each in _candidates(inputs, sample) if _spreads_the_rows(each.values)]
    return min(
        candidates,
        key=lambda each: (
            not each.is_date,
            each.expression is not None,
            round(_falls(each.values), 2),
            -np.nanmean(each.values),
        ),
        default=None,
    )


def free_date_name(taken: Collection[str]) -> str:
    """A name for a derived column of dates, which none of these has in any letter case."""
    name = "date"
    while name in (each.strip().casefold() for each in taken):
        name += "_"
    return name


def _candidates(inputs: Inputs, sample: Block) -> Iterator[TimeColumn]:
    for name in inputs.numbers:
        values = sample.numbers[name]
        if _BIRTH.search(name) or not _spreads_the_rows(values):
            continue
        if inputs.kinds[name] == "date":
            yield TimeColumn((name,), values, True)
        elif inputs.kinds[name] == "number":
            yield from _spelt_dates(name, values)
            if _counts_time(name, values):
                yield TimeColumn((name,), values, False)
    for name in inputs.levels:
        if inputs.kinds[name] == "text" and not _BIRTH.search(name):
            yield from _text_dates(name, sample.levels[name])
    yield from _split_dates(inputs, sample)


def _spreads_the_rows(values: Floats) -> bool:
    """Whether nearly every row has a value, and no one value takes in much of the table."""
    if np.isinf(values).any() or np.isnan(values).mean() > _MOST_MISSING:
        return False
    counts = np.unique(values[~np.isnan(values)], return_counts=True)[1]
    return len(counts) >= _FEWEST_TIMES and counts.max() <= _MOST_AT_ONE_TIME * len(values)


def _falls(values: Floats) -> float:
    """The share of rows whose value is below that of the row before, or above it if the table runs backwards."""
    steps = np.diff(values)
    return float(min(np.mean(steps < 0), np.mean(steps > 0)))


def is_named_for_time(name: str) -> bool:
    """Whether the whole name is a word for time, or for a unit of it."""
    return bool(_TIME.fullmatch(name) or _UNIT.fullmatch(name))


def _words(name: str) -> set[str]:
    return set(map(str.lower, _WORDS.findall(name)))


def _counts_time(name: str, values: Floats) -> bool:
    """Whether plain numbers count time: they never turn back, or they step evenly through each unit of a panel."""
    distinct = np.unique(values[~np.isnan(values)])
    gaps = np.diff(distinct)
    is_even = np.mean(np.isclose(gaps, np.median(gaps), rtol=0.05)) >= 0.8
    falls = _falls(values)
    if falls == 0:
        return is_named_for_time(name) or (bool(is_even) and bool(_words(name) & (_TIME_WORDS | _UNIT_WORDS)))
    are_years = distinct[0] >= 1800 and distinct[-1] <= 2100
    if is_even and are_years and "year" in _words(name):
        return falls <= 1 / _FEWEST_TIMES
    is_cycle = distinct[0] <= 1 and distinct[-1] in (4, 6, 7, 11, 12, 23, 24, 30, 31, 52, 53, 59, 365, 366)
    is_hinted = _TIME.fullmatch(name) or (_UNIT.fullmatch(name) and not is_cycle)
    return bool(is_even and is_hinted) and falls <= 1 / _FEWEST_TIMES


def _quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def _days(years: Floats, months: Floats | int, days: Floats | int) -> Floats:
    """Days since 1970; NaN where these make no date."""
    parts = pd.DataFrame({"year": years, "month": months, "day": days})
    return ((pd.to_datetime(parts, errors="coerce") - pd.Timestamp(0)) / pd.Timedelta(days=1)).to_numpy()


def _text_dates(name: str, levels: Levels) -> Iterator[TimeColumn]:
    """Dates stored as ISO text."""
    if not levels.labels or not all(map(_ISO_DATE.fullmatch, levels.labels)):
        return
    moments = pd.to_datetime(list(levels.labels), format="ISO8601", utc=True, errors="coerce")
    if not moments.hasnans:
        days = np.append((moments - pd.Timestamp(0, tz="UTC")) / pd.Timedelta(days=1), np.nan)
        kind = "DATE" if max(map(len, levels.labels)) == len("2024-01-31") else "TIMESTAMPTZ"
        yield TimeColumn((name,), days[levels.codes], True, f"{_quoted(name)}::{kind}")


def _spelt_dates(name: str, values: Floats) -> Iterator[TimeColumn]:
    """Dates written as one number: 20240131, 202401, or seconds or milliseconds since 1970."""
    low, high = np.nanquantile(values, [0, 1])
    is_hinted = bool(_words(name) & (_TIME_WORDS | _UNIT_WORDS))
    whole = f"{_quoted(name)}::BIGINT"
    for per_second in (1, 1000):
        if is_hinted and _EPOCH_SECONDS[0] < low / per_second and high / per_second < _EPOCH_SECONDS[1]:
            seconds = _quoted(name) if per_second == 1 else f"{_quoted(name)} / {per_second}"
            yield TimeColumn((name,), values / per_second / 86_400, True, f"to_timestamp({seconds})")
    if (values % 1 > 0).any():
        return
    if low >= 1800_01_01 and high <= 2100_12_31:
        days = _days(values // 10_000, values // 100 % 100, values % 100)
        expression = f"make_date({whole} // 10000, {whole} // 100 % 100, {whole} % 100)"
    elif is_hinted and low >= 1800_01 and high <= 2100_12:
        days = _days(values // 100, values % 100, 1)
        expression = f"make_date({whole} // 100, {whole} % 100, 1)"
    else:
        return
    if np.array_equal(np.isnan(days), np.isnan(values)):
        yield TimeColumn((name,), days, True, expression)


def _split_dates(inputs: Inputs, sample: Block) -> Iterator[TimeColumn]:
    """Dates split over columns of the year, the quarter or the month, and perhaps the day."""
    names: dict[str, str] = {}
    for part, (pattern, lowest, highest) in _DATE_PARTS.items():
        for name in inputs.numbers:
            values = sample.numbers[name]
            is_outside = (values < lowest) | (values > highest) | (values > np.floor(values))
            is_hinted = re.fullmatch(rf"(.*[\W_])?({pattern})", name, re.IGNORECASE)
            if is_hinted and not _BIRTH.search(name) and not is_outside.any():
                names.setdefault(part, name)
    if "month" in names:
        names.pop("quarter", None)
    if "day" in names and ("month" not in names or np.nanmax(sample.numbers[names["day"]]) <= 7):
        del names["day"]  # of the week
    if "year" not in names or len(names) < 2:
        return
    parts = {part: sample.numbers[name] for part, name in names.items()}
    sql = {part: f"{_quoted(name)}::INTEGER" for part, name in names.items()}
    if "quarter" in names:
        parts["month"] = 3 * parts["quarter"] - 2
        sql["month"] = f"3 * {sql['quarter']} - 2"
    days = _days(parts["year"], parts["month"], parts.get("day", 1))
    if np.array_equal(np.isnan(days), np.isnan(sum(parts.values()))):
        expression = f"make_date({sql['year']}, {sql['month']}, {sql.get('day', 1)})"
        yield TimeColumn(tuple(names.values()), days, True, expression)
