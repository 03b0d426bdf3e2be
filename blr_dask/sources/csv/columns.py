"""A column's type and reading, from the shapes of all of its cells."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from blr_dask.errors import listing
from blr_dask.sources.column_types import EMPTY, FLOAT, Column
from blr_dask.sources.csv.affixes import PERCENT, SIGN_ONLY, hours_east, offset_sql
from blr_dask.sources.csv.census import CellTally, count_cells
from blr_dask.sources.csv.readings import READINGS, formatted_sql
from blr_dask.sources.options import ReadOptions
from blr_dask.sources.values import TEXT

FRACTION = "1"  # the units of a column of percentages, as the CF conventions write them

_FORMATTED = "date_format"
_TIME_CODES = re.compile(r"%-?[HIMSfgnpzZcXT]")


@dataclass(frozen=True)
class CsvColumn:
    """What the scan found of one column, in plain values.

    `reading` is the one that fits the most cells. The column `is_text` unless that fits all of them. `shapes`
    and `affixes` are those that its cells have. `doubt` is the end of a message, for a column that has more
    than one reading. `convention` is as in `Traits`.
    """

    reading: str
    shapes: tuple[str, ...] = ()
    affixes: tuple[str, ...] = ()
    is_text: bool = False
    has_gaps: bool = False
    is_wide: bool = False
    whole_days: bool = False
    is_zoned: bool = False
    doubt: str | None = None
    convention: str | None = None

    @property
    def kind(self) -> str:
        """The kind of value that the reading gives."""
        return "date" if self.reading == _FORMATTED else READINGS[self.reading].kind

    @property
    def column(self) -> Column:
        """The column's type."""
        if not self.shapes:
            return EMPTY
        # A column in doubt can still be a level or be kept.
        return Column("text", TEXT) if self.is_text or self.doubt else self.column_as_read

    @property
    def column_as_read(self) -> Column:
        """The type of the values that the reading gives."""
        if self.kind == "boolean":
            return Column("boolean", FLOAT if self.has_gaps else np.dtype(bool))
        if self.kind == "date":
            column = Column(
                "date", np.dtype("M8[us]"), whole_days=self.whole_days, convention=self.convention
            )
            return replace(column, declared_type=pa.timestamp("us", "UTC")) if self.is_zoned else column
        is_integer = self.reading == "integer"
        raw = TEXT if self.is_wide else FLOAT
        symbol = max(self.affixes, default=None)
        return Column(
            "number",
            np.dtype(np.int64) if is_integer and not self.has_gaps else raw,
            wide=self.is_wide,
            units=FRACTION if symbol == PERCENT else symbol or None,
            is_integer=is_integer,
            declared_type=pa.int64() if is_integer else None,
            convention=self.convention,
        )

    def value_sql(self, cell: str, affix: str, options: ReadOptions) -> str:
        """The value of a cell whose `affix` was split off, or NULL where the reading does not fit it."""
        if PERCENT in self.affixes:  # a division would not give the nearest float
            cell = f"({cell} || 'e-2')"
        if self.reading == _FORMATTED:
            value = formatted_sql(cell, str(options.date_format))
        else:
            value = READINGS[self.reading].sql(cell)
        if self.kind != "date" or not self.affixes:
            return value
        hours = {zone: hours_east(zone, options.time_zones) or 0 for zone in self.affixes}
        return f"({value}) - {offset_sql(affix, hours)}"


def settle_column(tallies: Sequence[CellTally], options: ReadOptions) -> CsvColumn:
    """The column as its own cells show it. What they leave open is for the source's `Conventions`."""
    present = [tally for tally in tallies if tally.shape != "missing"]
    if not present:
        return CsvColumn("plain")
    cells = sum(tally.count for tally in present)
    fitted = _count_fitted(present, options)
    if fitted["integer"] < cells or any(tally.affix == PERCENT for tally in present):
        del fitted["integer"]  # its cast would round the cells that do not fit
    reading = max(fitted, key=lambda name: (fitted[name], bool(fitted[name]) or name != _FORMATTED))
    fitting = [tally for tally in present if _fits(tally, reading)]
    found = CsvColumn(
        reading,
        shapes=tuple(sorted({tally.shape for tally in present})),
        affixes=tuple(sorted({tally.affix for tally in fitting if tally.affix is not None})),
        is_text=fitted[reading] < cells,
        has_gaps=len(present) < len(tallies),
    )
    return _as_numbers(found, fitting) if found.kind == "number" else _as_dates(found, fitting, options)


def _fits(tally: CellTally, reading: str) -> bool:
    return tally.is_formatted if reading == _FORMATTED else tally.shape in READINGS[reading].shapes


def _count_fitted(tallies: Sequence[CellTally], options: ReadOptions) -> dict[str, int]:
    """How many cells each reading fits, of those that the options allow."""
    fitted = {}
    barred = set()
    if options.date_format:
        fitted[_FORMATTED] = sum(tally.count for tally in tallies if tally.is_formatted)
        barred |= {"day first", "month first"}
    if options.decimal:
        barred |= {"comma"} if options.decimal == "." else {"plain", "point"}
    allowed = [name for name in READINGS if name not in barred]
    return fitted | {name: count_cells(tallies, READINGS[name].shapes) for name in allowed}


def _as_numbers(found: CsvColumn, tallies: Sequence[CellTally]) -> CsvColumn:
    """Codes such as 007, and grades or notes such as 2- and (2), are text unless a term needs a number."""
    is_code = any(tally.is_padded for tally in tallies)
    is_code |= found.reading == "integer" and found.affixes == (SIGN_ONLY,)
    symbols = [affix for affix in found.affixes if affix != SIGN_ONLY]
    doubt = None
    if len(symbols) > 1:
        doubt = f"since it mixes {listing(symbols)}. Convert it to one unit."
    elif symbols == [PERCENT] and any(tally.affix != PERCENT and tally.nonzero for tally in tallies):
        doubt = "since only some of its numbers end in %. Write them all in one way."
    is_wide = any(tally.is_wide for tally in tallies)
    return replace(found, is_text=found.is_text or is_code, is_wide=is_wide, doubt=doubt)


def _as_dates(found: CsvColumn, tallies: Sequence[CellTally], options: ReadOptions) -> CsvColumn:
    is_timed = any(tally.is_timed for tally in tallies)
    is_zoned = any(tally.is_zoned for tally in tallies)
    if found.reading == _FORMATTED:
        is_timed = bool(_TIME_CODES.search(str(options.date_format)))
        is_zoned = "%z" in str(options.date_format).lower()
    doubt = None
    if unknown := [zone for zone in found.affixes if hours_east(zone, options.time_zones) is None]:
        doubt = (
            f"since {listing(unknown)} does not name one time zone. Give the hours east of UTC in "
            "`read.time_zones`, as in {CST: -6, CDT: -5}."
        )
    return replace(found, whole_days=not is_timed, is_zoned=is_zoned or bool(found.affixes), doubt=doubt)
