"""Arrow columns as NumPy values, and back."""

import re
import uuid
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from pyarrow import types

from blr_dask.sources.column_types import EMPTY, FLOAT, Column
from blr_dask.sources.values import EXACT_INTEGERS, TEXT, Coded, Decimals, Values

# Making one registers pandas' type with Arrow, which otherwise reads periods as plain integers.
_PERIOD = type(pa.array(pd.array([], dtype="period[D]")).type)


def is_text(kind: pa.DataType) -> bool:
    """Whether a type holds strings or bytes."""
    return (
        types.is_string(kind) or types.is_large_string(kind) or types.is_string_view(kind) or _is_bytes(kind)
    )


def _is_bytes(kind: pa.DataType) -> bool:
    return types.is_binary(kind) or types.is_large_binary(kind) or types.is_fixed_size_binary(kind)


def is_whole(kind: pa.DataType) -> bool:
    """Whether a type holds only whole numbers."""
    return types.is_integer(kind) or (types.is_decimal(kind) and kind.scale == 0)


def column_of_type(kind: pa.DataType, gaps: bool, largest: int | None = None) -> Column | None:
    """The column for an Arrow type, if it can be one.

    `gaps` says that values may be missing; `largest` bounds the magnitude of integers, where known.
    """
    if isinstance(kind, _PERIOD):
        kind = pa.timestamp("us")
    if types.is_null(kind):
        return EMPTY
    column = _column_of_values(kind.value_type if types.is_dictionary(kind) else kind, gaps, largest)
    return column and replace(column, declared_type=kind)


def _column_of_values(kind: pa.DataType, gaps: bool, largest: int | None) -> Column | None:
    if types.is_null(kind):
        return EMPTY
    if is_text(kind) or kind == pa.uuid():
        return Column("text", TEXT)
    if types.is_decimal(kind):
        if kind.scale:
            return Column("number", FLOAT)
        largest = 10**kind.precision if largest is None else largest
        if largest >= 2**63:
            return Column("number", TEXT, wide=True, is_integer=True)
        kind = pa.int64()
    if types.is_timestamp(kind) or types.is_date(kind):
        return Column.of(np.dtype(f"M8[{getattr(kind, 'unit', 'D')}]"))
    if types.is_duration(kind) or types.is_time(kind):
        return Column.of(np.dtype(f"m8[{kind.unit}]"))
    if types.is_integer(kind) or types.is_floating(kind) or types.is_boolean(kind):
        wide = None if largest is None else largest > EXACT_INTEGERS
        return Column.of(np.dtype(kind.to_pandas_dtype()), gaps=gaps, wide=wide)
    return None


def column_of_array(array: pa.Array) -> Column | None:
    """The column for an array's type and values."""
    if array.null_count == len(array) > 0 and types.is_floating(array.type):
        return EMPTY
    values = array.dictionary if types.is_dictionary(array.type) else array
    largest = _largest(values) if is_whole(values.type) else None
    return column_of_type(array.type, gaps=array.null_count > 0, largest=largest)


def _largest(integers: pa.Array) -> int:
    if types.is_decimal(integers.type) and integers.type.bit_width < 128:  # which Arrow cannot compare
        integers = integers.cast(pa.decimal128(38, 0))
    return max(abs(int(end or 0)) for end in pc.min_max(integers).as_py().values())


def values_of_array(array: pa.Array) -> Values:
    """The values, without a copy where Arrow's layout is NumPy's."""
    kind = array.type
    if isinstance(kind, _PERIOD):
        return kind.to_pandas_dtype().__from_arrow__(array).to_timestamp().to_numpy("M8[us]")
    if kind == pa.uuid():
        return np.array([value and str(value) for value in array.to_pylist()], object)
    if is_text(kind):
        return values_of_array(array.dictionary_encode())
    if types.is_dictionary(kind):
        codes = array.indices if kind.index_type == pa.int32() else array.indices.cast(pa.int32())
        distinct = array.dictionary
        plain = distinct.to_numpy(False) if is_text(distinct.type) else values_of_array(distinct)
        if not isinstance(plain, np.ndarray):
            return values_of_array(array.dictionary_decode())
        return Coded((codes.fill_null(-1) if codes.null_count else codes).to_numpy(), plain)
    if types.is_null(kind):
        return np.full(len(array), np.nan)
    if types.is_decimal(kind):
        digits = array.cast(pa.string())
        if kind.scale:  # Arrow's direct cast does not always give the nearest float
            return Decimals(digits.cast(pa.float64()).to_numpy(False), digits)
        return values_of_array(array.cast(pa.int64())) if _largest(array) < 2**63 else digits.to_numpy(False)
    if types.is_time(kind):
        ticks = array.view(pa.int32() if kind.bit_width == 32 else pa.int64())
        return values_of_array(ticks.cast(pa.int64()).cast(pa.duration(kind.unit)))
    if array.null_count and (types.is_integer(kind) or types.is_boolean(kind)):
        filled = array.fill_null(pa.scalar(0).cast(kind))
        return np.ma.MaskedArray(filled.to_numpy(False), array.is_null().to_numpy(False))
    return array.to_numpy(False)


def array_of_raw(raw: NDArray[Any], kind: pa.DataType) -> pa.Array:
    """A column's raw values in its type in the source. NaN, NaT and empty text become null."""
    if types.is_dictionary(kind):
        return array_of_raw(raw, kind.value_type).dictionary_encode()
    if kind == pa.uuid():
        return pa.array([uuid.UUID(text).bytes if text else None for text in raw], pa.binary(16)).cast(kind)
    if _is_bytes(kind):
        return pa.array([_unescaped(text) if text else None for text in raw], kind)
    if raw.dtype == TEXT:
        return pa.array(raw.astype(object), pa.string(), mask=raw == "").cast(kind)
    array = pa.array(raw, from_pandas=True)
    if types.is_time(kind):
        ticks = array.cast(pa.duration(kind.unit)).cast(pa.int64())
        return ticks.cast(pa.int32() if kind.bit_width == 32 else pa.int64()).cast(kind)
    if types.is_decimal(kind):  # a float's shortest spelling is the decimal that it came from
        array = array.cast(pa.string())
    return array.cast(kind)


def _unescaped(text: str) -> bytes:
    """The bytes of a label, in which those that are not UTF-8 are spelt like \\xff."""
    return re.sub(rb"\\x([89a-f][0-9a-f])", lambda escape: bytes([int(escape[1], 16)]), text.encode())
