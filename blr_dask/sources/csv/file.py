"""A CSV file as a File of a Table."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from blr_dask.arrays.block import Integers
from blr_dask.errors import BlrError
from blr_dask.locations import redact
from blr_dask.sources.column_types import REPEATED, Column
from blr_dask.sources.csv.columns import CsvColumn
from blr_dask.sources.csv.conventions import settled_scans
from blr_dask.sources.csv.query import MEMORY_BYTES, present_sql
from blr_dask.sources.csv.reader import BATCH_ROWS, ColumnQueries, CsvReader
from blr_dask.sources.csv.scan import CsvScan, scan_csv
from blr_dask.sources.formats import DataFile
from blr_dask.sources.grid.layout import ROW
from blr_dask.sources.opened import OpenedFile
from blr_dask.sources.options import ReadOptions
from blr_dask.sources.parquet.hive import Constants, partition_columns, partition_values
from blr_dask.sources.schema import ColumnSelection, Schema
from blr_dask.sources.storage import Version, concurrently, reading, version
from blr_dask.sources.table import Request, folded
from blr_dask.sources.traits import Traits
from blr_dask.sources.values import TEXT

_HEADER_HINT = (
    "If the header was misread, look for a ragged row, or set `read.separator` and `read.skip_rows`."
)


@dataclass(frozen=True)
class CsvFile:
    """A scanned file. `schema` has the types that the whole table gives its columns.

    `known_texts` are the columns that the model holds to be text.
    """

    name: str
    url: str
    seen: Version
    schema: Schema
    options: ReadOptions
    scan: CsvScan
    constants: Constants
    known_texts: frozenset[str]
    seekable: bool = False

    @property
    def location(self) -> str:
        """Where the file is, free of credentials."""
        return redact(self.url)

    @property
    def rows(self) -> int:
        """The rows of data."""
        return self.scan.rows

    def cuts(self, request: Request) -> Integers:
        """None, since the file has no chunks."""
        return np.empty(0, np.int64)

    def read_bytes(self, request: Request) -> int:
        """The most memory that a reader needs at once."""
        parsing = min(MEMORY_BYTES, 2**24 + 32 * self.rows * self.scan.dialect.width)
        return parsing + 3 * self.schema.select(request).row_bytes * min(self.rows, BATCH_ROWS)

    def reader(self, request: Request, start: int, stop: int) -> CsvReader:
        """The reader of rows start:stop."""
        selection = self.schema.select(request)
        return CsvReader(
            url=self.url,
            seen=self.seen,
            options=self.options,
            dialect=self.scan.dialect,
            has_empty_rows=self.scan.has_empty_rows,
            has_units_row=self.scan.has_units_row,
            selection=selection,
            outputs=self._outputs(selection),
            constants={name: value for name, value in self.constants.items() if name in selection.columns},
            notes=(*self.scan.notes(self.location, self.options), *self._doubt_notes(selection)),
            rows=range(start, stop),
        )

    def refuse_doubt(self, column: str) -> None:
        """Refuse a column whose cells have more than one reading."""
        if doubt := self._doubt(column):
            raise BlrError(
                f"The column {column!r} of {self.location} can be read in more than one way, {doubt}"
            )

    def _doubt(self, column: str) -> str | None:
        return self.scan.columns[self._positions[column]].doubt if column in self._positions else None

    def _doubt_notes(self, selection: ColumnSelection) -> Iterator[str]:
        for column in map(selection.stored.__getitem__, selection.request.levels):
            if (doubt := self._doubt(column)) and column not in self.known_texts:
                yield f"The CSV column {column!r} is read as text. It can be read in more than one way, {doubt}"

    @cached_property
    def _positions(self) -> dict[str, int]:
        return {name: position for position, name in enumerate(self.scan.header)}

    def _outputs(self, selection: ColumnSelection) -> ColumnQueries:
        request = selection.request
        stored = selection.stored
        as_number, as_level, as_raw = (
            {stored[name] for name in names} for names in (request.numbers, request.levels, request.raw)
        )
        own = {column: self._positions[column] for column in selection.columns if column in self._positions}
        numbers = {}
        levels = {}
        raw = {}
        faults = {}
        spellings = {}
        for column, position in own.items():
            found = self.scan.columns[position]
            shared = self.schema.columns[column]
            text = present_sql(f"t{position}", self.options, as_text=True)
            present = f"p{position}"
            value = found.value_sql(present, f"a{position}", self.options)
            is_text = shared.kind == "text" or found.column.raw == TEXT
            if column in as_number or shared.kind != "text":
                self.refuse_doubt(column)
            if column in as_number:
                numbers[column] = value
                if found.is_text:
                    faults[column] = f"CASE WHEN ({value}) IS NULL THEN {present} END"
            if column in as_raw:
                raw[column] = text if is_text else value
            if column not in as_level:
                continue
            if is_text and column in self.schema.spellings:
                levels[column] = _respelt_sql(found, value, present)
            elif is_text or shared.empty:  # a column of nothing but NA may be a level that the model knows
                levels[column] = text
            else:
                levels[column] = value
                if found.reading != "integer" and found.column.traits == Traits("number") and found.shapes:
                    spellings[column] = present
        affixed = tuple(position for position in own.values() if self.scan.columns[position].affixes)
        return ColumnQueries(
            tuple(own.values()),
            affixed,
            numbers=numbers,
            levels=levels,
            raw=raw,
            faults=faults,
            spellings=spellings,
        )


def _respelt_sql(found: CsvColumn, value: str, present: str) -> str:
    """Levels that were not text at the fit, in the standard spelling where the file has one of its own."""
    if found.reading in ("integer", "plain"):
        return present  # a float would lose the digits of a long integer
    return f"coalesce(({value})::VARCHAR, {present})"


def open_csv_files(
    files: Sequence[DataFile], options: ReadOptions, known: Mapping[str, Traits], as_text: Collection[str]
) -> list[OpenedFile]:
    """A source's CSV files, which are opened together because they share their conventions.

    Hive keys in `as_text` keep their spelling.
    """

    def scanned(file: DataFile) -> tuple[Version, CsvScan]:
        with reading(file.location, "CSV"):
            seen = version(file.location)
        return seen, scan_csv(file.location, seen, options)

    versions, scans = zip(*concurrently(files[0].location, scanned, files), strict=True)
    settled = zip(files, versions, settled_scans(scans, options, known), strict=True)
    return [_opened(file, seen, scan, options, known, as_text) for file, seen, scan in settled]


def _opened(
    found: DataFile,
    seen: Version,
    scan: CsvScan,
    options: ReadOptions,
    known: Mapping[str, Traits],
    as_text: Collection[str],
) -> OpenedFile:
    """A file whose columns are text if they are `known` as text, whatever their cells look like."""
    kinds = {name: traits.kind for name, traits in known.items() if not traits.is_vague}
    alike = {folded(name): kind for name, kind in kinds.items()}
    known_kinds = {name: kinds.get(name, alike.get(folded(name))) for name in scan.header}
    refused = dict.fromkeys(scan.repeated_names, REPEATED)
    columns = {
        name: _column(column, known_kinds[name])
        for name, column in zip(scan.header, scan.columns, strict=True)
        if name not in refused
    }
    constants = partition_values(found.location, scan.header, as_text=as_text)
    file = CsvFile(
        name=found.name,
        url=found.location,
        seen=seen,
        schema=Schema(
            redact(found.location), columns | partition_columns(constants), refused, hint=_HEADER_HINT
        ),
        options=options,
        scan=scan,
        constants=constants,
        known_texts=frozenset(name for name, kind in known_kinds.items() if kind == "text"),
    )
    return OpenedFile(file, {ROW: scan.rows}, size=seen and seen[0])


def _column(found: CsvColumn, known_kind: str | None) -> Column:
    if known_kind == "text":
        return Column("text", TEXT)
    if known_kind and found.doubt and not found.is_text:
        return found.column_as_read  # so that the reader names the doubt, which is the cause
    return found.column
