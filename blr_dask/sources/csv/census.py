"""One pass over a CSV file that counts the cells of each shape in each column."""

from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import duckdb

from blr_dask.locations import redact
from blr_dask.sources.csv.affixes import affix_sql, bare_sql
from blr_dask.sources.csv.copies import local_copy
from blr_dask.sources.csv.dialect import Dialect, find_dialect
from blr_dask.sources.csv.query import cells_sql, connect, filled_sql, present_sql, trimmed_sql
from blr_dask.sources.csv.readings import formatted_sql, number_sql, shape_sql
from blr_dask.sources.options import ReadOptions
from blr_dask.sources.values import EXACT_INTEGERS


@dataclass(frozen=True)
class CellTally:
    """The cells of one column that have one shape and the same flags.

    `is_formatted` cells fit `read.date_format`. `is_padded` ones begin like 007, `is_wide` ones are integers
    too long for a float, `is_timed` ones have a time of day, and `is_zoned` ones an offset or a zone's name
    after it. All of that is found without the `affix`. The last four fields are about the cells as numbers.
    """

    shape: str
    affix: str | None
    is_formatted: bool
    is_padded: bool
    is_wide: bool
    is_timed: bool
    is_zoned: bool
    count: int
    first_row: int
    last_row: int
    last: float | None
    total: float | None
    total_magnitude: float | None
    nonzero: int


@dataclass(frozen=True)
class CellCensus:
    """The tallies of each column of the header. `last_row` counts from 1, and includes empty rows."""

    dialect: Dialect
    header: Sequence[str]
    columns: Sequence[Sequence[CellTally]]

    @property
    def rows(self) -> int:
        """The rows that are not empty."""
        return sum(tally.count for tally in self.columns[0])

    @property
    def first_row(self) -> int:
        """The position of the first row that is not empty."""
        return min((tally.first_row for tally in self.columns[0]), default=0)

    @property
    def last_row(self) -> int:
        """The position of the last row that is not empty."""
        return max((tally.last_row for tally in self.columns[0]), default=0)

    def without(self, row: int) -> "CellCensus":
        """The census without its first or its last row. The sums and the tallies' positions stay as they were."""

        def counted(tally: CellTally) -> CellTally:
            return replace(tally, count=tally.count - (row in (tally.first_row, tally.last_row)))

        columns = [[each for each in map(counted, tallies) if each.count] for tallies in self.columns]
        return replace(self, columns=columns)


def count_cells(tallies: Sequence[CellTally], shapes: Collection[str]) -> int:
    """How many of a column's cells have one of the shapes."""
    return sum(tally.count for tally in tallies if tally.shape in shapes)


def take_census(location: str, options: ReadOptions) -> CellCensus:
    """The census of a file as it is or, if DuckDB refuses that, of a tidy copy, which costs every pass."""
    place = redact(location)
    with suppress(duckdb.Error), local_copy(location, options.encoding, verify=True) as path:
        if not find_dialect(path, options, '"', place).untidy:
            return _census_with_either_escape(path, options, place)
    with local_copy(location, options.encoding, tidy=True) as path:
        census = _census_with_either_escape(path, options, place)
    return replace(census, dialect=replace(census.dialect, untidy=True))


def _census_with_either_escape(path: Path, options: ReadOptions, place: str) -> CellCensus:
    """Spark writes a quotation mark in a cell as \\", which breaks the standard's rules."""
    try:
        return _census(path, find_dialect(path, options, '"', place), options)
    except duckdb.InvalidInputException:
        with suppress(duckdb.Error):
            return _census(path, find_dialect(path, options, "\\", place), options)
        raise


def _census(path: Path, dialect: Dialect, options: ReadOptions) -> CellCensus:
    with connect() as connection:
        # Read as a row, because DuckDB would rename a repeated name.
        [names] = connection.execute(f"FROM {cells_sql(dialect, path, header=False)} LIMIT 1").fetchall()
        found = connection.execute(_census_sql(dialect, path, options)).fetchall()
    columns: list[list[CellTally]] = [[] for _ in names]
    for position, *fields in found:
        columns[position].append(CellTally(*fields))
    header = [(name or "").strip() or f"column{position}" for position, name in enumerate(names)]
    return CellCensus(dialect, header, columns)


def _census_sql(dialect: Dialect, path: Path, options: ReadOptions) -> str:
    """A column's position and then the fields of a CellTally. The table is stacked into one column."""
    cells = ", ".join(f"c{position}" for position in range(dialect.width))
    formatted = formatted_sql("cell", options.date_format) if options.date_format else "NULL"
    may_be_zoned = "contains(cell, ':') AND cell NOT LIKE '%:__:__'"
    # Subqueries stream, where WITH would hold each step's rows.
    numbered = f"SELECT *, row_number() OVER () AS place FROM {cells_sql(dialect, path)}"
    stacked = (
        f"SELECT place, unnest(range({dialect.width})) AS position, unnest([{cells}]) AS cell "
        f"FROM ({numbered}) WHERE {filled_sql(dialect)}"
    )
    trimmed = f"SELECT place, position, {trimmed_sql('cell')} AS cell FROM ({stacked})"
    present = f"SELECT place, position, {present_sql('cell', options)} AS cell FROM ({trimmed})"
    split = f"SELECT *, {affix_sql('cell', options.date_format)} AS affix FROM ({present})"
    bare = f"SELECT place, position, affix, {bare_sql('cell', 'affix')} AS cell FROM ({split})"
    parsed = f"SELECT *, {number_sql('cell')} AS number FROM ({bare})"
    return f"""
        SELECT
            position,
            {shape_sql("cell", "number")},
            affix,
            {formatted} IS NOT NULL,
            (cell >= '00' AND cell < '0:') IS TRUE,
            CASE WHEN abs(number) >= {EXACT_INTEGERS} THEN regexp_full_match(cell, '[-+]?[0-9]+') ELSE false END,
            CASE WHEN number IS NULL THEN contains(cell, ':') IS TRUE ELSE false END,
            CASE WHEN {may_be_zoned} THEN regexp_matches(cell, ':.*([-+Z/]|UTC)') ELSE false END,
            count(*), min(place), max(place), last(number), sum(number), sum(abs(number)), count(nullif(number, 0))
        FROM ({parsed}) GROUP BY ALL"""
