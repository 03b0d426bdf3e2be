"""A file's columns: their types, how requested names find them, and how their values become a Block."""

import base64
import itertools
from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from blr_dask.arrays.block import Block
from blr_dask.errors import BlrError, listing, suggestion
from blr_dask.sources.table import Request, folded
from blr_dask.sources.traits import Kind, Traits
from blr_dask.sources.values import TEXT, NotANumberError, Values, as_levels, as_numbers, as_raw, respelt

BLOCK_ROWS = 2**19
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
    columns = list(dict.fromkeys(columns))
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


class NameMatcher:
    """Finds a name as it is spelt, or else whatever its case and surrounding spaces."""

    def __init__(self, known: Iterable[str], place: str, hint: str = "") -> None:
        self.known = dict.fromkeys(known)
        self.place = place
        self.hint = hint
        self._alike: dict[str, list[str]] = {}
        for name in self.known:
            self._alike.setdefault(folded(name), []).append(name)

    def get(self, name: str) -> str | None:
        """The known name that this one means, if there is one."""
        if name in self.known:
            return name
        alike = self._alike.get(folded(name), [])
        if len(alike) > 1:
            raise BlrError(
                f"The column {name!r} could be {listing(map(repr, alike))} in {self.place}. Spell it exactly."
            )
        return alike[0] if alike else None

    def renamed(self, rename: Mapping[str, str]) -> dict[str, str]:
        """The new name of each known one that `read.rename` lists. Refuses to give two columns one name."""
        new_names = {stored: new for old, new in rename.items() if (stored := self.get(old)) is not None}
        taken = NameMatcher((name for name in self.known if name not in new_names), self.place)
        owners: dict[str, str] = {}
        for stored, new in new_names.items():
            if (other := taken.get(new) or owners.setdefault(new, stored)) != stored:
                raise BlrError(
                    f"`read.rename` calls {stored!r} {new!r}, but {self.place} has both {stored!r} and {other!r}. "
                    "Remove one of them from the file."
                )
        return new_names

    def __getitem__(self, name: str) -> str:
        found = self.get(name)
        if found is None:
            advice = suggestion(name, self.known) if self.known else "It has no columns."
            raise BlrError(f"There is no column {name!r} in {self.place}. {advice} {self.hint}".strip())
        return found


@dataclass(frozen=True)
class Schema:
    """A file's columns.

    `place` names the file in messages. `refused` has the reason why a column cannot be read, and `matrices` the
    width of each (row, column) variable. `spellings` has the columns whose levels are spelt as those of another
    kind than this file's. `stored_names` has the file's own name for each new one of `read.rename`.
    """

    place: str
    columns: Mapping[str, Column]
    refused: Mapping[str, str] = field(default_factory=dict)
    matrices: Mapping[str, int] = field(default_factory=dict)
    hint: str = ""
    spellings: Mapping[str, Kind] = field(default_factory=dict)
    stored_names: Mapping[str, str] = field(default_factory=dict)

    def own_name(self, name: str) -> str:
        """A column's name as the file spells it, or its new one if it has one."""
        stored = self.find(name)
        return next((new for new, old in self.stored_names.items() if old == stored), stored)

    @cached_property
    def names(self) -> NameMatcher:
        """Every name that a request may use, the refused ones included."""
        return NameMatcher(
            [*self.columns, *self.refused, *self.matrices, *self.stored_names], self.place, self.hint
        )

    @cached_property
    def layout(self) -> Hashable:
        """Equal for files that have the same columns, of the same types."""
        return tuple(self.columns.items()), tuple(self.refused), tuple(self.matrices.items())

    def get(self, name: str) -> str | None:
        """The file's own name for a column or matrix, if it has one."""
        found = self.names.get(name)
        return found and self.stored_names.get(found, found)

    def find(self, name: str) -> str:
        """The file's own name for a readable column or matrix."""
        stored = self.get(name) or self.names[name]
        if stored in self.refused:
            raise BlrError(f"The column {stored!r} of {self.place} {self.refused[stored]}")
        return stored

    def expanded(self, names: Collection[str]) -> tuple[str, ...]:
        """The names, with each matrix replaced by its columns."""
        found: list[str] = []
        for name in names:
            width = self.matrices.get(self.find(name))
            found += [name] if width is None else members(name, width)
        return tuple(dict.fromkeys(found))

    def select(self, request: Request) -> "ColumnSelection":
        """The request matched to this file."""
        request = Request(*map(self.expanded, (request.numbers, request.levels, request.raw)))
        stored = {name: self.find(name) for name in request.names}
        raw_types = {name: self.columns[stored[name]].raw for name in request.raw}
        spellings = {name: kind for name in request.levels if (kind := self.spellings.get(stored[name]))}
        return ColumnSelection(self.place, request, stored, raw_types, spellings)


def members(matrix: str, width: int) -> tuple[str, ...]:
    """The names of a matrix's columns."""
    return tuple(f"{matrix.strip()}[{index}]" for index in range(width))


@dataclass(frozen=True)
class ColumnSelection:
    """A request matched to one file: `stored` has the file's name for each requested one."""

    place: str
    request: Request
    stored: Mapping[str, str]
    raw_types: Mapping[str, np.dtype[Any]]
    spellings: Mapping[str, Kind] = field(default_factory=dict)

    @property
    def identity(self) -> list[tuple[str, str]]:
        """What a fingerprint must hold of this selection."""
        return [*sorted(self.stored.items()), *sorted(self.spellings.items())]

    @property
    def columns(self) -> tuple[str, ...]:
        """The file's columns that must be read."""
        return tuple(dict.fromkeys(self.stored.values()))

    @property
    def row_bytes(self) -> int:
        """The memory that one row of a Block takes."""
        raw = sum(TEXT_BYTES if dtype == TEXT else dtype.itemsize for dtype in self.raw_types.values())
        return 8 * (len(self.request.numbers) + len(self.request.levels)) + raw

    def block(self, values: Mapping[str, Values], start: int, rows: int, notes: Iterable[str] = ()) -> Block:
        """The Block for `values`, which are keyed by stored name and begin at the file's row `start`."""
        numbers = {}
        for name in self.request.numbers:
            try:
                numbers[name] = as_numbers(values[self.stored[name]])
            except NotANumberError as fault:
                raise self.not_a_number(name, start + fault.row, fault.text) from None
        levels = {name: as_levels(values[self.stored[name]]) for name in self.request.levels}
        levels |= {
            name: respelt(levels[name], kind) for name, kind in self.spellings.items() if name in levels
        }
        return Block(
            rows,
            numbers,
            levels,
            {name: as_raw(values[self.stored[name]], dtype) for name, dtype in self.raw_types.items()},
            tuple(notes),
        )

    def not_a_number(self, name: str, row: int, text: str, hint: str = "") -> BlrError:
        """The error for text where a number must be."""
        return BlrError(
            f"The column {name!r} of {self.place} must hold numbers, but row {row:,} (counted from 0) has "
            f"{text[:80]!r}. Correct the value, or use the column in a categorical term. {hint}".strip()
        )
