"""All that one pass finds of a CSV file: its dialect, its number of rows and its columns."""

import functools
import json
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from pydantic import TypeAdapter

from blr_dask.sources.catalog import recall
from blr_dask.sources.csv.census import take_census
from blr_dask.sources.csv.columns import CsvColumn, settle_column
from blr_dask.sources.csv.dialect import Dialect
from blr_dask.sources.csv.margins import find_totals, has_units_row
from blr_dask.sources.csv.query import explaining
from blr_dask.sources.options import ReadOptions
from blr_dask.sources.storage import Version, unchanged


@dataclass(frozen=True)
class CsvScan:
    """A file's description, in plain values. `totals` is how sure it is to end in a row of totals."""

    dialect: Dialect
    rows: int
    has_empty_rows: bool
    header: tuple[str, ...]
    columns: tuple[CsvColumn, ...]
    has_units_row: bool
    totals: str | None

    @property
    def repeated_names(self) -> list[str]:
        """The names that the header has more than once."""
        return [name for name, count in Counter(self.header).items() if count > 1]

    def notes(self, place: str, options: ReadOptions) -> Iterator[str]:
        """The warnings about a row of units or of totals."""
        if self.has_units_row and options.units_row is None:
            yield (
                f"The first row of {place} is a row of units, and is left out. Set `read.units_row` to true "
                "to confirm that, or to false to read it."
            )
        if self.totals:
            fact = "looks like a row of totals, but is read like the others"
            if self.totals == "certain":
                fact = "is a row of totals, and is left out"
            yield (
                f"The last row of {place} {fact}. Set `read.totals_row` to true to leave it out, or to false "
                "to read it."
            )


_JSON = TypeAdapter(CsvScan)


def scan_csv(location: str, seen: Version, options: ReadOptions) -> CsvScan:
    """The scan of a file in the version `seen`, from the catalog if that has it."""
    settings = json.dumps(options.written(), sort_keys=True)
    return _JSON.validate_python(
        recall(location, seen, "csv", lambda: _described(location, seen, settings), settings)
    )


@functools.lru_cache(maxsize=4096)  # a job opens its source more than once
def _described(location: str, seen: Version, settings: str) -> Any:
    return _JSON.dump_python(_scanned(location, seen, ReadOptions.parse(json.loads(settings))), mode="json")


def _scanned(location: str, seen: Version, options: ReadOptions) -> CsvScan:
    with unchanged(location, seen), explaining(location):
        census = take_census(location, options)
    has_empty_rows = census.last_row > census.rows
    has_units = has_units_row(census) if options.units_row is None else options.units_row
    if has_units:
        census = census.without(census.first_row)
    totals = find_totals(census) if options.totals_row is None else None
    if options.totals_row or totals == "certain":
        census = census.without(census.last_row)
    return CsvScan(
        dialect=census.dialect,
        rows=census.rows,
        has_empty_rows=has_empty_rows,
        header=tuple(census.header),
        columns=tuple(settle_column(tallies, options) for tallies in census.columns),
        has_units_row=has_units,
        totals=totals,
    )
