"""One column's values, from whatever format, as numbers, as levels or in their own type."""

import functools
import re
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from blr_dask.arrays.block import Floats, IntegerLabels, Integers, Levels
from blr_dask.errors import BlrError
from blr_dask.sources.traits import Kind

TEXT: np.dtype[Any] = np.dtypes.StringDType()
EXACT_INTEGERS = 2**53  # a float64 holds every integer up to this
_MOST_COUNTED_LEVELS = 2048


@dataclass(frozen=True)
class Coded:
    """A dictionary column: `codes` index `distinct`, and -1 is a missing value."""

    codes: Integers
    distinct: NDArray[Any]


@dataclass(frozen=True)
class Decimals:
    """A column of decimal fractions: the nearest `floats`, and the exact `digits` as text."""

    floats: Floats
    digits: pa.Array


# Integers and booleans with missing values come as masked arrays; NaN, NaT, None and "" mark the rest.
Values = NDArray[Any] | Coded | Decimals


class NotANumberError(Exception):
    """Text that spells no number, and its row within the values."""

    def __init__(self, row: int, text: str) -> None:
        self.row = row
        self.text = text


def as_numbers(values: Values) -> Floats:
    """The values as float64, with NaN for gaps, and dates and durations in days."""
    if isinstance(values, Decimals):
        return values.floats
    if isinstance(values, Coded) and values.distinct.dtype.kind not in "OSTU":
        return np.append(as_numbers(values.distinct), np.nan)[values.codes]
    if isinstance(values, Coded) or values.dtype.kind in "OSTU":
        return _parse_numbers(as_levels(values))
    if isinstance(values, np.ma.MaskedArray):
        return np.where(values.mask, np.nan, as_numbers(values.data))
    if values.dtype.kind in "mM":
        return _days(values)
    return np.ascontiguousarray(values, np.float64)


def _days(times: NDArray[Any]) -> Floats:
    """Whole days and the fraction are converted apart, so every stored unit gives the same bits."""
    if np.datetime_data(times.dtype)[0] not in ("ms", "us", "ns"):
        times = times.astype(f"{times.dtype.kind}8[s]")
    unit, count = np.datetime_data(times.dtype)
    ticks_a_day = np.timedelta64(1, "D") // np.timedelta64(count, unit)  # type: ignore[call-overload]
    ticks = times.astype(np.int64)
    whole = ticks // ticks_a_day  # np.divmod is not vectorised
    rest = ticks - whole * ticks_a_day
    return np.where(np.isnat(times), np.nan, whole + rest / ticks_a_day)


def _parse_numbers(levels: Levels) -> Floats:
    numbers = np.full(len(levels.labels) + 1, np.nan)
    faulty = np.zeros(len(numbers), bool)
    for code, text in enumerate(levels.labels):
        try:
            numbers[code] = float(text.replace("_", "?"))  # Python alone reads 1_2 as twelve
        except ValueError:
            faulty[code] = True
    if len(rows := np.flatnonzero(faulty[levels.codes])):
        raise NotANumberError(int(rows[0]), levels.labels[levels.codes[rows[0]]])
    return numbers[levels.codes]


def label(value: Any) -> str:
    """The spelling of a level, which is the same from every format. A missing value is empty."""
    if isinstance(value, str):
        return str(value)
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    if pd.isna(value) is True:
        return ""
    if isinstance(value, np.datetime64):
        return str(np.datetime_as_string(value, unit="auto"))
    if isinstance(value, np.timedelta64):
        return label(_days(np.array([value]))[0])
    if isinstance(value, float | np.floating) and value.is_integer() and abs(float(value)) < 2**63:
        return str(int(value))
    return str(value)


@functools.lru_cache(maxsize=64)
def _integer_labels(low: int, high: int) -> tuple[str, ...]:
    return tuple(map(str, range(low, high + 1)))


def as_levels(values: Values) -> Levels:
    """The values as codes and their labels."""
    if isinstance(values, Decimals):
        return as_levels(values.floats)
    if isinstance(values, np.ma.MaskedArray):
        levels = as_levels(values.data)
        return Levels(np.where(values.mask, -1, levels.codes), levels.labels)
    if not isinstance(values, Coded):
        if not values.dtype.isnative:
            values = values.astype(values.dtype.newbyteorder("="))
        if values.dtype.kind in "iu" and len(values):
            low, high = int(values.min()), int(values.max())
            if values.dtype.kind == "i" and low >= 0 and high < _MOST_COUNTED_LEVELS:
                return Levels(values, _integer_labels(0, high))
            if high - low < _MOST_COUNTED_LEVELS and high < 2**63:
                return Levels(
                    np.subtract(values, low, dtype=np.int64, casting="unsafe"), _integer_labels(low, high)
                )
            if high < 2**63:
                codes, ids = pd.factorize(values)
                return Levels(codes, IntegerLabels(ids.astype(np.int64)))
        values = Coded(*pd.factorize(values.astype(object) if values.dtype.kind in "STU" else values))
    is_text = set(map(type, values.distinct)) <= {str}
    return _merged(values.codes, tuple(values.distinct if is_text else map(label, values.distinct)))


def _merged(codes: Integers, labels: tuple[str, ...]) -> Levels:
    """Levels in which equal labels are one, and an empty label is a missing value."""
    if len(distinct := set(labels)) == len(labels) and "" not in distinct:
        return Levels(codes, labels)
    numbering = {text: code for code, text in enumerate(dict.fromkeys(filter(None, labels)))}
    return Levels(Levels(codes, labels).recoded(numbering), tuple(numbering))


def respelt(levels: Levels, kind: Kind) -> Levels:
    """The levels as a column of that kind would spell them: `1` for `1.0` or `true` among numbers."""
    return _merged(levels.codes, tuple(_spelling(text, kind) for text in levels.labels))


def _spelling(text: str, kind: Kind) -> str:
    plain = text.strip().lower()
    if kind == "date" and re.match(r"\d{4}-\d\d", plain):
        instant = pd.to_datetime(text, format="ISO8601", utc=True, errors="coerce")
        return text if instant is pd.NaT else label(instant.tz_localize(None).to_datetime64())
    if kind not in ("number", "boolean"):
        return text
    plain = {"false": "0", "true": "1"}.get(plain, plain)
    if re.fullmatch(r"[-+]?\d{1,40}", plain):
        number = str(int(plain))
    elif re.fullmatch(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?", plain):
        number = label(float(plain))
    else:
        return text
    return {"0": "False", "1": "True"}.get(number, text) if kind == "boolean" else number


def as_raw(values: Values, dtype: np.dtype[Any]) -> NDArray[Any]:
    """The values in the type that their column has in the whole table."""
    if isinstance(values, Decimals):
        values = values.digits.to_numpy(False) if dtype == TEXT else values.floats
    if dtype == TEXT:
        levels = as_levels(values)
        return np.array([*levels.labels, ""], object)[levels.codes].astype(TEXT)
    if dtype.kind == "f" and (type(values) is not np.ndarray or values.dtype.kind != "f"):
        return as_numbers(values).astype(dtype, copy=False)
    if isinstance(values, Coded):
        gap = np.array("NaT" if dtype.kind in "mM" else 0, dtype)
        return np.append(as_raw(values.distinct, dtype), gap)[values.codes]
    if dtype.kind in "mM" and values.dtype.kind not in "mM":  # this file has no value in the column
        return np.full(len(values), "NaT", dtype)
    converted = np.asarray(values).astype(dtype, copy=False)
    if dtype.kind in "mM" and dtype != values.dtype:  # another file has a finer unit, which spans fewer years
        wrapped = (converted.astype(values.dtype) != values) & ~np.isnat(values)
        if wrapped.any():
            raise BlrError(
                f"{values[wrapped][0]} cannot be copied as {dtype}, the type that its column has in another "
                "file. Write the column in microseconds in every file."
            )
    return converted
