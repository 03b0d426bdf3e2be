"""Columns that a file takes from its folders' names, as in year=2013/origin=JFK/part-0.parquet.

pyarrow's own inference will not do: it reads 007 as 7, leaves dates and fractions as text, and fails on a
key whose only value is missing.
"""

import re
from collections.abc import Collection, Iterable, Mapping
from typing import Any
from urllib.parse import unquote

import numpy as np
from numpy.typing import NDArray

from blr_dask.locations import redact
from blr_dask.sources.column_types import EMPTY, Column
from blr_dask.sources.table import folded
from blr_dask.sources.values import EXACT_INTEGERS, Coded

Constants = Mapping[str, NDArray[Any]]  # an array of one value for each column

MISSING = np.array([np.nan])


def _parse_value(text: str) -> NDArray[Any]:
    """An array of one value. It is a number or a date only when written just as that would be."""
    if text in ("", "__HIVE_DEFAULT_PARTITION__"):
        return MISSING
    if text.lower() in ("true", "false"):
        return np.array([text.lower() == "true"])
    if re.fullmatch(r"-?(0|[1-9]\d{0,17})", text):
        return np.array([int(text)], np.int64)
    if re.fullmatch(r"-?(0|[1-9]\d*)\.\d+", text):
        return np.array([float(text)])
    if date := re.fullmatch(r"(?:1[6-9]|2[01])\d\d-\d\d|\d{4}-\d\d-\d\d([ T]\d\d:\d\d:\d\d(\.\d+)?)?", text):
        try:
            return np.array([text], "M8[us]" if date[1] else "M8[D]")
        except ValueError:
            pass
    return np.array([text], object)


def _pairs(location: str) -> list[tuple[str, str]]:
    folders = (folder.partition("=") for folder in redact(location).split("/")[:-1])
    return [(unquote(key), unquote(text)) for key, is_pair, text in folders if is_pair]


def text_keys(locations: Iterable[str]) -> set[str]:
    """The keys that have a value of text in some file's path. Their other values are text too."""
    pairs = {pair for location in locations for pair in _pairs(location)}
    return {key for key, text in pairs if _parse_value(text).dtype == object}


def partition_values(location: str, stored: Collection[str], as_text: Collection[str] = ()) -> Constants:
    """The keys in the file's path, but for those that it stores. Keys in `as_text` keep their spelling."""
    taken = set(map(folded, stored))
    texts = set(map(folded, as_text))
    constants = {}
    for key, text in _pairs(location):
        if folded(key) not in taken:
            value = _parse_value(text)
            constants[key] = (
                np.array([text], object) if folded(key) in texts and value is not MISSING else value
            )
    return constants


def partition_columns(constants: Constants) -> dict[str, Column]:
    """The column that each constant makes."""
    columns = {}
    for name, value in constants.items():
        wide = value.dtype.kind == "i" and abs(value[0]) > EXACT_INTEGERS
        is_missing = value.dtype.kind == "f" and np.isnan(value[0])
        columns[name] = (None if is_missing else Column.of(value.dtype, wide=bool(wide))) or EMPTY
    return columns


def repeated(constants: Constants, rows: int) -> dict[str, Coded]:
    """Each constant as a column of that many rows."""
    return {name: Coded(np.zeros(rows, np.int8), value) for name, value in constants.items()}
