"""All that one pass finds of a CSV file: its dialect, its number of rows and its columns."""

import functools
from collections import Counter
from dataclasses import dataclass

from blr_dask.locations import redact
from blr_dask.sources.csv.census import take_census
from blr_dask.sources.csv.columns import CsvColumn, settle_columns
from blr_dask.sources.csv.dialect import Dialect
from blr_dask.sources.csv.query import explaining
from blr_dask.sources.csv.totals import find_totals, without_last_row
from blr_dask.sources.options import ReadOptions
from blr_dask.sources.storage import Version, unchanged


@dataclass(frozen=True)
class Scan:
    """A file's description, in plain values. `totals` is how sure it is to end in a row of totals."""

    dialect: Dialect
    rows: int
    has_empty_rows: bool
    header: tuple[str, ...]
    columns: tuple[CsvColumn, ...]
    totals: str | None

    @property
    def repeated_names(self) -> list[str]:
        """The names that the header has more than once."""
        return [name for name, count in Counter(self.header).items() if count > 1]

    def totals_notes(self, location: str) -> tuple[str, ...]:
        """The warning about a row of totals, if there is one."""
        if self.totals is None:
            return ()
        if self.totals == "certain":
            fact = "is a row of totals, and is left out"
        else:
            fact = "looks like a row of totals, but is read like the others"
        remedy = "Set `read.totals_row` to true to leave it out, or to false to read it."
        return (f"The last row of {redact(location)} {fact}. {remedy}",)


@functools.lru_cache(maxsize=4096)
def scan_csv(location: str, version: Version, options: ReadOptions) -> Scan:
    """The scan of a file. It is remembered per `version`, since a job opens its source more than once."""
    with unchanged(location, version), explaining(location):
        census = take_census(location, options)
    totals = find_totals(census) if options.totals_row is None else None
    rows = census.rows
    groups = census.columns
    if rows and (options.totals_row or totals == "certain"):
        rows = rows - 1
        groups = without_last_row(census)
    return Scan(
        dialect=census.dialect,
        rows=rows,
        has_empty_rows=census.last_row > census.rows,
        header=tuple(census.header),
        columns=tuple(settle_columns(groups, census.dialect.separator, options)),
        totals=totals,
    )
