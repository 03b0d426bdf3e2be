"""Rows given as plain Python values: a dict of columns or of single values, or a list of dicts."""

import math
import re
from collections.abc import Iterable, Mapping
from datetime import date
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from blr_dask.errors import BlrError
from blr_dask.sources.memory.frame import open_arrays
from blr_dask.sources.opened import OpenedFile
from blr_dask.sources.table import folded
from blr_dask.sources.traits import Traits

_ISO_DATE = re.compile(r"\d{4}-\d\d(-\d\d([ T]\d\d.*)?)?")
_DATE_LENGTH = len("2024-01-31")
_OFFSET = re.compile(r"[ T].*[-+Z]")


def is_records(source: Any) -> bool:
    """Whether a source is a dict, or a list of dicts."""
    rows = source if isinstance(source, list | tuple) else [source]
    return all(isinstance(row, Mapping) and not isinstance(row, xr.Dataset) for row in rows)


def open_records(source: Any, known: Mapping[str, Traits]) -> OpenedFile:
    """The rows as a table. A single value stands for every row, and ISO text for dates unless `known` as text."""
    if isinstance(source, Mapping):
        columns = _of_one_length(source)
    else:
        names = dict.fromkeys(name for row in source for name in row)
        columns = {name: [row.get(name) for row in source] for name in names}
    arrays = {str(name): _array(values) for name, values in columns.items()}
    for name in _date_columns(arrays, known, Traits("date")):
        if (dates := _dates(arrays[name])) is not None:
            arrays[name] = dates
    return open_arrays(arrays, list(map(str, columns)))


def _of_one_length(columns: Mapping[Any, Any]) -> dict[Any, Any]:
    lengths = {}
    for name, values in columns.items():
        if isinstance(values, Mapping | set) or getattr(values, "ndim", 1) > 1:
            raise BlrError(f"The column {name!r} is neither a list nor a single value. Give one of those.")
        if pd.api.types.is_list_like(values):
            lengths[name] = len(values)
    if len(set(lengths.values())) > 1:
        shortest = min(lengths, key=lengths.__getitem__)
        longest = max(lengths, key=lengths.__getitem__)
        raise BlrError(
            f"The column {longest!r} has {lengths[longest]:,} values, but {shortest!r} has {lengths[shortest]:,}. "
            "Give each column one value for every row, or a single value for all rows."
        )
    rows = max(lengths.values(), default=1)
    return {name: values if name in lengths else [values] * rows for name, values in columns.items()}


def _array(values: Any) -> Any:
    """The values by position. Python's own stay objects, since pandas would make floats of integers with gaps."""
    if not isinstance(values, list | tuple):
        return pd.Series(values).array
    are_plain_floats = all(type(each) is float and not math.isnan(each) for each in values)
    if values and are_plain_floats:  # which need no inference
        return np.array(values)
    return np.fromiter(map(_scalar, values), object)


def _scalar(value: Any) -> Any:
    """A value in a form whose type Arrow can infer, which it cannot for NumPy's days or hours."""
    if isinstance(value, np.ndarray):
        value = value[()]
    if isinstance(value, np.datetime64):
        return pd.Timestamp(value)
    return pd.Timedelta(value) if isinstance(value, np.timedelta64) else value


def with_dates(frame: pd.DataFrame, known: Mapping[str, Traits]) -> pd.DataFrame:
    """The frame with ISO text read as dates, in the columns that are `known` as dates."""
    names = list(map(str, frame.columns))
    wanted = _date_columns(names, known)
    converted = frame
    for position, name in enumerate(names):
        if name in wanted and (dates := _dates(frame.iloc[:, position].array)) is not None:
            converted = converted.copy(deep=False)
            converted.isetitem(position, dates)
    return converted


def _date_columns(names: Iterable[str], known: Mapping[str, Traits], other: Traits | None = None) -> set[str]:
    """The columns that hold dates of the usual calendar. Those that are not `known` have the `other` traits."""
    alike = {folded(name): each for name, each in known.items()}
    traits = {name: known.get(name) or alike.get(folded(name), other) for name in names}
    return {name for name, held in traits.items() if held and held.kind == "date" and not held.calendar}


def _dates(values: Any) -> Any:
    """An array's values as dates, or None unless all that are present are ISO text."""
    if pd.api.types.infer_dtype(values) != "string":
        return None
    values = np.asarray(values, object)
    texts = [text for text in dict.fromkeys(values) if isinstance(text, str) and text]
    if not texts or not all(map(_ISO_DATE.fullmatch, texts)):
        return None
    try:
        if max(map(len, texts)) <= _DATE_LENGTH:
            days = {text: date.fromisoformat(f"{text}-01"[:_DATE_LENGTH]) for text in texts}
            return np.fromiter(map(days.get, values), object)
        instants = pd.to_datetime(values, format="ISO8601", utc=True)
    except ValueError:
        return None
    return (instants if any(map(_OFFSET.search, texts)) else instants.tz_localize(None)).array
