"""Columns that a file takes from its folders' names, as in year=2013/origin=JFK/part-0.parquet."""

import re
from collections.abc import Collection, Mapping
from typing import Any
from urllib.parse import unquote

import numpy as np
from numpy.typing import NDArray

from blr_dask.locations import redact
from blr_dask.sources.schema import EMPTY, Column, folded
from blr_dask.sources.values import Coded

Constants = Mapping[str, NDArray[Any]]


def _typed(text: str) -> NDArray[Any]:
    """An array of one value. It is a number or a date only when written just as that would be."""
    if text in ("", "__HIVE_DEFAULT_PARTITION__"):
        return np.array([np.nan])
    if text.lower() in ("true", "false"):
        return np.array([text.lower() == "true"])
    if re.fullmatch(r"-?(0|[1-9]\d{0,17})", text):
        return np.array([int(text)], np.int64)
    if re.fullmatch(r"-?(0|[1-9]\d*)\.\d+", text):
        return np.array([float(text)])
    if re.fullmatch(r"\d{4}-\d\d-\d\d([ T]\d\d:\d\d:\d\d(\.\d+)?)?", text):
        try:
            return np.array([text], "M8[us]")
        except ValueError:
            pass
    return np.array([text], object)


def partition_values(location: str, stored: Collection[str]) -> Constants:
    """The keys in the file's path, but for those that it stores as columns."""
    taken = set(map(folded, stored))
    pairs = [folder.split("=", 1) for folder in redact(location).split("/")[:-1] if "=" in folder]
    return {unquote(key): _typed(unquote(text)) for key, text in pairs if folded(unquote(key)) not in taken}


def partition_columns(constants: Constants) -> dict[str, Column]:
    columns = {}
    for name, value in constants.items():
        wide = value.dtype.kind == "i" and abs(value[0]) > 2**53
        is_missing = value.dtype.kind == "f" and np.isnan(value[0])
        columns[name] = (None if is_missing else Column.of(value.dtype, wide=bool(wide))) or EMPTY
    return columns


def repeated(constants: Constants, rows: int) -> dict[str, Coded]:
    return {name: Coded(np.zeros(rows, np.int8), value) for name, value in constants.items()}
