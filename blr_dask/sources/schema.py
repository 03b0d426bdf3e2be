"""A file's columns: how requested names find them, and how their values become a Block."""

from collections.abc import Collection, Hashable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from blr_dask.arrays.block import Block
from blr_dask.errors import BlrError, listing, suggestion
from blr_dask.sources.column_types import TEXT_BYTES, Column
from blr_dask.sources.table import Request, folded
from blr_dask.sources.traits import Kind
from blr_dask.sources.values import TEXT, NotANumberError, Values, as_levels, as_numbers, as_raw, respelt

BLOCK_ROWS = 2**19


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
        if request not in self._selections:
            self._selections[request] = self._selected(request)
        return self._selections[request]

    @cached_property
    def _selections(self) -> dict[Request, "ColumnSelection"]:
        """Those made so far. Every pass asks for one with each partition."""
        return {}

    def _selected(self, request: Request) -> "ColumnSelection":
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
            f"{text[:80]!r}. Correct the value, or use the column in a categorical term. A target of two "
            f"texts needs `family: binomial`. {hint}".strip()
        )
