"""The type of a column in a file, and the type that holds its values from several files."""

import base64
import itertools
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, lru_cache
from typing import Any

import numpy as np
import pyarrow as pa

from blr_dask.sources.traits import Kind, Traits
from blr_dask.sources.values import TEXT

TEXT_BYTES = 80  # a short Python string and the pointer to it
_FLOAT_DIGITS = 15
FLOAT = np.dtype(np.float64)
REPEATED = "appears more than once. Give each column its own name."
UNREADABLE = "has a type that is not a number, a date or text. Convert it."


@dataclass(frozen=True)
class Column:
    """The type of one column of a file.

    `raw` holds every value exactly. `wide` integers do not survive as float64. An `empty` column has no
    values, and so fits any other. `declared_type` is the Arrow type, where the format has one. The rest are as
    in `Traits`.
    """

    kind: Kind
    raw: np.dtype[Any]
    wide: bool = False
    empty: bool = False
    units: str | None = None
    calendar: str | None = None
    whole_days: bool = False
    is_integer: bool = False
    declared_type: pa.DataType | None = None
    convention: str | None = None

    @property
    def source_type(self) -> pa.DataType:
        """The Arrow type of the column in its source, which `raw` cannot always express."""
        if self.declared_type is not None:
            return self.declared_type
        if self.kind == "boolean":
            return pa.bool_()
        if self.whole_days:
            return pa.date32()
        if self.is_integer and self.raw == FLOAT:
            return pa.int64()
        return pa.string() if self.raw == TEXT else pa.from_numpy_dtype(self.raw)

    def with_every_digit(self) -> "Column":
        """The column with text for its raw values, if it holds decimals that are too long for a float."""
        kind = self.source_type
        is_long = pa.types.is_decimal(kind) and kind.scale and kind.precision > _FLOAT_DIGITS
        return replace(self, raw=TEXT) if is_long else self

    @property
    def traits(self) -> Traits:
        """What a model remembers of this column."""
        meaning = (self.kind, self.units, self.calendar, self.whole_days, self.is_integer)
        return Traits(*meaning, convention=self.convention)

    def to_json(self) -> dict[str, Any]:
        """The column as plain values, without those at their defaults."""
        values = {key: value for key, value in vars(self).items() if value}
        values["raw"] = "T" if self.raw == TEXT else self.raw.str
        if self.declared_type is not None:
            values["declared_type"] = _type_as_text(self.declared_type)
        return values

    @staticmethod
    def from_json(values: Mapping[str, Any]) -> "Column":
        """The inverse of `to_json`."""
        declared = values.get("declared_type") and _type_from_text(values["declared_type"])
        return Column(**{**values, "raw": np.dtype(values["raw"]), "declared_type": declared})

    @staticmethod
    def of(dtype: np.dtype[Any], *, gaps: bool = False, wide: bool | None = None) -> "Column | None":
        """The column for a NumPy type, if it can be one. `gaps` says that some values are missing."""
        if dtype.kind in "OSTU":
            return Column("text", TEXT)
        dtype = dtype.newbyteorder("=")
        if dtype.kind in "mM":
            unit = np.datetime_data(dtype)[0]
            raw = np.dtype(f"{dtype.kind}8[{unit if unit in ('ms', 'us', 'ns') else 's'}]")
            if dtype.kind == "m":
                return Column("duration", raw)
            return Column("date", raw, whole_days=unit in ("Y", "M", "W", "D"))
        if dtype.kind == "b":
            return Column("boolean", FLOAT if gaps else dtype)
        if dtype.kind in "iu":
            wide = dtype.itemsize == 8 if wide is None else wide
            return Column("number", (TEXT if wide else FLOAT) if gaps else dtype, wide, is_integer=True)
        return Column("number", dtype if dtype.itemsize <= 8 else FLOAT) if dtype.kind == "f" else None


EMPTY = Column("number", FLOAT, empty=True)


def _type_as_text(kind: pa.DataType) -> str:
    """The type's name, or its serialized form if it has parameters that Arrow cannot parse from a name."""
    try:
        pa.type_for_alias(str(kind))
    except ValueError:
        return "ipc:" + base64.b64encode(pa.schema({"": kind}).serialize()).decode()
    return str(kind)


@cache
def _type_from_text(text: str) -> pa.DataType:
    if not text.startswith("ipc:"):
        return pa.type_for_alias(text)
    return pa.ipc.read_schema(pa.py_buffer(base64.b64decode(text.removeprefix("ipc:")))).types[0]


def common(columns: Sequence[Column]) -> Column | None:
    """The column that holds these parts end to end; None when they cannot mean the same thing."""
    return _common(*dict.fromkeys(columns))


@lru_cache(maxsize=1024)
def _common(*columns: Column) -> Column | None:
    filled = [column for column in columns if not column.empty]
    if not filled:
        return columns[0]
    kinds = {column.kind for column in filled}
    if "text" in kinds:
        return Column("text", TEXT, declared_type=_common_type(filled, TEXT) if len(kinds) == 1 else None)
    meanings = dict.fromkeys(column.traits for column in filled)
    if not all(one.admits(other, as_number=True) for one, other in itertools.combinations(meanings, 2)):
        return None
    kind = filled[0].kind if len(kinds) == 1 else "number"
    wide = any(column.wide for column in filled)
    types = [column.raw for column in (filled if kind in ("date", "duration") else columns)]
    loses_digits = TEXT in types or (wide and np.result_type(*types).kind == "f")
    raw = TEXT if loses_digits else np.result_type(*types)
    conventions = {column.convention for column in filled if column.convention}
    return replace(
        filled[0],
        kind=kind,
        raw=raw,
        declared_type=_common_type(filled, raw),
        wide=wide,
        convention=conventions.pop() if len(conventions) == 1 else None,
        units=next((column.units for column in filled if column.units), None),
        is_integer=all(column.is_integer for column in filled),
        whole_days=all(column.whole_days for column in filled),
    )


def _common_type(columns: Sequence[Column], raw: np.dtype[Any]) -> pa.DataType | None:
    """The Arrow type that holds the values of every column. None leaves that to the `raw` type."""
    kinds = list(dict.fromkeys(column.source_type for column in columns))
    if len(kinds) == 1:
        return kinds[0]
    if zones := {kind.tz for kind in kinds if getattr(kind, "tz", None)}:
        return pa.timestamp(np.datetime_data(raw)[0], zones.pop() if len(zones) == 1 else "UTC")
    if all(map(pa.types.is_dictionary, kinds)) or all(map(pa.types.is_decimal, kinds)):
        with suppress(pa.ArrowException):
            schemas = [pa.schema({"": kind}) for kind in kinds]
            return pa.unify_schemas(schemas, promote_options="permissive").types[0]
    if raw == TEXT and all(column.is_integer for column in columns):
        return pa.int64() if all(map(pa.types.is_signed_integer, kinds)) else pa.decimal128(38, 0)
    return None
