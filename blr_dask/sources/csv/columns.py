"""Each column's type and reading, from the shapes of all of its cells."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from blr_dask.sources.csv.census import CellGroup, count_cells
from blr_dask.sources.csv.readings import COMMA_SHAPES, POINT_SHAPES, READINGS, formatted_sql
from blr_dask.sources.options import ReadOptions
from blr_dask.sources.schema import EMPTY, FLOAT, Column
from blr_dask.sources.values import TEXT

_FORMATTED = "date_format"
_TIME_CODES = re.compile(r"%-?[HIMSfgnpzZcXT]")


@dataclass(frozen=True)
class CsvColumn:
    """What the scan found of one column, in plain values.

    `reading` is the one that fits the most cells. The column `is_text` unless that fits all of them. `doubt`
    is the end of a message, for a column that has more than one reading.
    """

    reading: str
    is_text: bool = False
    is_empty: bool = False
    has_gaps: bool = False
    is_wide: bool = False
    whole_days: bool = False
    doubt: str | None = None

    @property
    def column(self) -> Column:
        """The column's type."""
        if self.is_empty:
            return EMPTY
        # A column in doubt can still be a level or be kept.
        return Column("text", TEXT) if self.is_text or self.doubt else self.column_as_read

    @property
    def column_as_read(self) -> Column:
        """The type of the values that the reading gives."""
        if self.reading == _FORMATTED or READINGS[self.reading].kind == "date":
            return Column("date", np.dtype("M8[us]"), whole_days=self.whole_days)
        if self.reading == "boolean":
            return Column("boolean", FLOAT if self.has_gaps else np.dtype(bool))
        is_integer = self.reading == "integer"
        if is_integer and not self.has_gaps:
            return Column("number", np.dtype(np.int64), wide=self.is_wide, is_integer=True)
        return Column("number", TEXT if self.is_wide else FLOAT, wide=self.is_wide, is_integer=is_integer)

    def value_sql(self, cell: str, options: ReadOptions) -> str:
        """The cell's value, or NULL where the reading does not fit it."""
        if self.reading == _FORMATTED:
            return formatted_sql(cell, str(options.date_format))
        return READINGS[self.reading].sql(cell)


def settle_columns(
    columns: Sequence[Sequence[CellGroup]], separator: str, options: ReadOptions
) -> list[CsvColumn]:
    """The columns of a file, which are settled together because they share a decimal mark."""
    shown = {group.shape for groups in columns if _is_numeric(groups) for group in groups}
    return [_settle(groups, shown, separator, options) for groups in columns]


def _is_numeric(groups: Sequence[CellGroup]) -> bool:
    shapes = {group.shape for group in groups} - {"missing"}
    return shapes <= READINGS["point"].shapes or shapes <= READINGS["comma"].shapes


def _settle(groups: Sequence[CellGroup], shown: set[str], separator: str, options: ReadOptions) -> CsvColumn:
    """`shown` are the shapes in the file's columns of numbers."""
    present = [group for group in groups if group.shape != "missing"]
    if not present:
        return CsvColumn("plain", is_empty=True)
    cells = sum(group.count for group in present)
    shapes = {group.shape for group in present}
    fitted = _count_fitted(present, options)
    if fitted["integer"] < cells:
        del fitted["integer"]  # its cast would round the cells that do not fit
    reading = max(fitted, key=lambda name: (fitted[name], bool(fitted[name]) or name != _FORMATTED))
    is_number = reading in READINGS and READINGS[reading].kind == "number"
    is_timed = any(group.is_timed for group in present)
    if reading == _FORMATTED:
        is_timed = bool(_TIME_CODES.search(str(options.date_format)))
    found = CsvColumn(
        reading,
        is_text=fitted[reading] < cells or (is_number and any(group.is_padded for group in present)),
        has_gaps=len(present) < len(groups),
        is_wide=is_number and any(group.is_wide for group in present),
        whole_days=not is_timed,
    )
    if is_number and not options.decimal and _is_numeric(present):
        return _with_decimal_mark(found, shapes, shown, separator)
    if not options.date_format and shapes == {"short year"}:
        return replace(found, doubt="since its years have two digits. Set `read.date_format`.")
    if "either first" in shapes and fitted.get("day first") == fitted.get("month first") == cells:
        return replace(found, doubt="with the day or the month first. Set `read.date_format`.")
    return found


def _count_fitted(groups: Sequence[CellGroup], options: ReadOptions) -> dict[str, int]:
    """How many cells each reading fits, of those that the options allow."""
    fitted = {}
    barred = set()
    if options.date_format:
        fitted[_FORMATTED] = sum(group.count for group in groups if group.is_formatted)
        barred |= {"day first", "month first"}
    if options.decimal:
        barred |= {"comma"} if options.decimal == "." else {"plain", "point"}
    allowed = [name for name in READINGS if name not in barred]
    return fitted | {name: count_cells(groups, READINGS[name].shapes) for name in allowed}


def _with_decimal_mark(found: CsvColumn, shapes: set[str], shown: set[str], separator: str) -> CsvColumn:
    """A column of numbers, read with the mark that its own cells or else the other columns show."""
    shows_point = bool(shown & POINT_SHAPES)
    shows_comma = bool(shown & COMMA_SHAPES)
    in_doubt = replace(found, doubt="since 1.234 and 1,234 may be thousands or not. Set `read.decimal`.")
    if not shapes <= READINGS["point"].shapes:
        # 192.168.100.200 may be an address, and "1,2" between commas a list. Both can still serve as numbers.
        return replace(found, is_text=found.is_text or not shows_comma or separator == ",")
    if shapes - {"12"} == {"1 234"} and (not shows_comma or separator == ","):
        return replace(found, is_text=True)  # 555 123 456 may be a telephone number
    if not shapes <= READINGS["comma"].shapes or not shapes & {"1.234", "1,234"}:
        return found
    if "1,234" in shapes:
        if shows_point == shows_comma:
            return in_doubt
        return replace(found, reading="comma" if shows_comma else "point")
    if not shows_comma or separator == ",":
        return found
    return replace(found, reading="comma") if "1.234,5" in shown and not shows_point else in_doubt
