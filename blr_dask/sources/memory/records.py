"""Rows given as plain Python values: a dict of columns or of single values, or a list of dicts."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from blr_dask.errors import BlrError
from blr_dask.sources.table import folded
from blr_dask.sources.traits import Traits

_ISO_DATE = re.compile(r"\d{4}-\d\d(-\d\d([ T]\d\d.*)?)?")
_OFFSET = re.compile(r"[ T].*[-+Z]")


def is_records(source: Any) -> bool:
    """Whether a source is a dict, or a list of dicts."""
    rows = source if isinstance(source, list | tuple) else [source]
    return all(isinstance(row, Mapping) for row in rows)


def frame_of_records(source: Any, known: Mapping[str, Traits]) -> pd.DataFrame:
    """The rows as a frame. A single value stands for every row, and ISO text for dates unless `known` as text."""
    if isinstance(source, Mapping):
        columns = _of_one_length(source)
    else:
        names = dict.fromkeys(name for row in source for name in row)
        columns = {name: [row.get(name) for row in source] for name in names}
    frame = pd.DataFrame({name: _series(values) for name, values in columns.items()})
    return with_dates(frame, {str(name): Traits("date") for name in frame.columns}, known)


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


def _series(values: Any) -> pd.Series:
    """The values by position. Python's own stay objects, since pandas would make floats of integers with gaps."""
    if isinstance(values, list | tuple):
        return pd.Series(
            [value[()] if isinstance(value, np.ndarray) else value for value in values], dtype=object
        )
    return pd.Series(values).reset_index(drop=True)


def with_dates(frame: pd.DataFrame, *traits: Mapping[str, Traits]) -> pd.DataFrame:
    """The frame with ISO text read as dates, in the columns that the last `traits` to know them call dates."""
    alike = {folded(name): each for known in traits for name, each in known.items()}
    converted = frame
    for position, name in enumerate(map(str, frame.columns)):
        held = traits[-1].get(name) or alike.get(folded(name))
        if held and held.kind == "date" and not held.calendar:
            dates = _dates(frame.iloc[:, position])
            if dates is not None:
                converted = converted.copy(deep=False)
                converted.isetitem(position, dates)
    return converted


def _dates(values: pd.Series) -> pd.Series | None:
    """The values as dates, or None unless all that are present are ISO text."""
    if pd.api.types.infer_dtype(values) != "string":
        return None
    texts = [text for text in values.dropna().unique() if text]
    if not texts or not all(map(_ISO_DATE.fullmatch, texts)):
        return None
    try:
        instants = pd.to_datetime(values, format="ISO8601", utc=True)
    except ValueError:
        return None
    if max(map(len, texts)) <= len("2024-01-31"):
        return instants.dt.date
    return instants if any(map(_OFFSET.search, texts)) else instants.dt.tz_localize(None)
