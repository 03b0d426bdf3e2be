"""A CSV file, streamed from its first row."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from blr_dask.core.block import Block, Integers
from blr_dask.errors import BlrError
from blr_dask.locations import redact
from blr_dask.sources.arrow import values_of_array
from blr_dask.sources.csv.profile import Cells, Profile, profile, trimmed
from blr_dask.sources.csv.scan import MEMORY_BYTES, USUAL_MISSING, Dialect, connected
from blr_dask.sources.grid.layout import ROW
from blr_dask.sources.opened import Opened
from blr_dask.sources.options import ReadOptions
from blr_dask.sources.parquet.hive import Constants, partition_columns, partition_values, repeated
from blr_dask.sources.schema import ColumnSelection, Schema
from blr_dask.sources.storage import digest, reading, version
from blr_dask.sources.table import Request
from blr_dask.sources.values import TEXT, Values

BATCH_ROWS = 2**16
_HEADER_HINT = (
    "If the header was misread, look for a ragged row or a line of spaces, "
    "or set `read.separator` and `read.skip_rows`."
)
_VALUE_HINT = (
    "If it is a number, a date or a gap in another spelling, set `read.decimal`, `read.date_format` "
    "or `read.missing_values`."
)


@dataclass(frozen=True)
class CsvReader:
    """`as_text` are the columns whose levels and raw values are their text, and not its meaning."""

    url: str
    options: ReadOptions
    dialect: Dialect
    has_empty_rows: bool
    selection: ColumnSelection
    cells: Mapping[str, Cells]
    as_text: frozenset[str]
    constants: Constants
    rows: range

    def _outputs(self) -> dict[tuple[str, str], str]:
        """The SQL to select, by column and form."""
        request, stored = self.selection.request, self.selection.stored
        numbers = {stored[name] for name in request.numbers}
        others = {stored[name] for name in request.levels + request.raw}
        outputs = {}
        for column, cells in self.cells.items():
            if column in numbers or column not in self.as_text:
                outputs[column, "value"] = cells.value
            if column in numbers and column in self.as_text:
                outputs[column, "fault"] = f"CASE WHEN ({cells.value}) IS NULL THEN {cells.present} END"
            if column in others and column in self.as_text:
                outputs[column, "text"] = cells.text
        return outputs

    def blocks(self) -> Iterator[Block]:
        outputs, start = self._outputs(), self.rows.start
        for batch in self._batches(", ".join((*outputs.values(), "1"))) if self.rows else ():
            yield self._block(dict(zip(outputs, batch.columns, strict=False)), start, batch.num_rows)
            start += batch.num_rows
        if start != self.rows.stop:
            raise BlrError(f"{self.selection.place} changed while it was being read. Run the job again.")

    def _batches(self, outputs: str) -> Iterator[pa.RecordBatch]:
        with connected(self.url, self.options.encoding) as (connection, path):
            source = trimmed(self.dialect, path, filtered=self.has_empty_rows)
            query = f"SELECT {outputs} FROM {source} LIMIT {len(self.rows)} OFFSET {self.rows.start}"
            yield from connection.sql(query).to_arrow_reader(BATCH_ROWS)

    def _block(self, arrays: Mapping[tuple[str, str], pa.Array], start: int, rows: int) -> Block:
        selection, request = self.selection, self.selection.request
        for name in request.numbers:
            faults = arrays.get((selection.stored[name], "fault"))
            if faults is not None and faults.null_count < rows:
                row = pc.index(faults.is_valid(), True).as_py()
                raise selection.not_a_number(name, start + row, faults[row].as_py(), _VALUE_HINT)
        values: dict[str, Values] = {**repeated(self.constants, rows)}
        values |= {
            column: values_of_array(array) for (column, form), array in arrays.items() if form == "value"
        }
        numbers = replace(selection, request=Request(request.numbers), raw_types={}).block(
            values, start, rows
        )
        values |= {
            column: values_of_array(array) for (column, form), array in arrays.items() if form == "text"
        }
        block = replace(selection, request=replace(request, numbers=())).block(values, start, rows)
        return replace(block, numbers=numbers.numbers, notes=tuple(self._notes(block)))

    def _notes(self, block: Block) -> Iterator[str]:
        if self.options.missing_values is None:
            for name, levels in block.levels.items():
                for marker in sorted(set(USUAL_MISSING).intersection(levels.labels)):
                    yield (
                        f"{marker!r} in the CSV column {name!r} is read as a level. If it means a missing "
                        "value, list it in `read.missing_values`; if not, set that key without it."
                    )

    def fingerprint(self) -> str:
        with reading(self.url, "CSV"):
            stored = version(self.url)
        names = sorted(self.selection.stored.items())
        decoding = self.dialect, self.options.encoding, sorted(self._outputs().items()), self.constants
        return digest(stored, self.rows, names, decoding)


@dataclass(frozen=True)
class CsvFile:
    name: str
    url: str
    schema: Schema
    options: ReadOptions
    profile: Profile
    constants: Constants
    seekable: bool = False

    @property
    def location(self) -> str:
        return redact(self.url)

    @property
    def rows(self) -> int:
        return self.profile.rows

    def cuts(self, request: Request) -> Integers:
        return np.empty(0, np.int64)

    def read_bytes(self, request: Request) -> int:
        parsing = min(MEMORY_BYTES, 2**24 + 32 * self.rows * self.profile.dialect.width)
        return parsing + 3 * self.schema.select(request).row_bytes * min(self.rows, BATCH_ROWS)

    def reader(self, request: Request, start: int, stop: int) -> CsvReader:
        selection, found = self.schema.select(request), self.profile
        for name in request.numbers:
            if formats := found.ambiguous_dates.get(selection.stored[name]):
                raise BlrError(
                    f"The dates in the column {name!r} of {self.location} can be read in more than one way, "
                    f"such as {formats}. Set `read.date_format`."
                )
        own = [column for column in selection.columns if column in found.cells]
        # A column of nothing but NA may be a level that the model knows.
        levels = {selection.stored[name] for name in request.levels}
        as_text = frozenset(
            column
            for column in own
            if self.schema.columns[column].kind == "text"
            or found.columns[column].raw == TEXT
            or (self.schema.columns[column].empty and column in levels)
        )
        return CsvReader(
            self.url,
            self.options,
            found.dialect,
            found.has_empty_rows,
            selection,
            {column: found.cells[column] for column in own},
            as_text,
            {name: value for name, value in self.constants.items() if name in selection.columns},
            range(start, stop),
        )


def open_csv(name: str, location: str, options: ReadOptions) -> Opened:
    with reading(location, "CSV"):
        found = profile(location, version(location), options)
    constants = partition_values(location, found.cells)
    columns = {**found.columns, **partition_columns(constants)}
    schema = Schema(redact(location), columns, found.refused, hint=_HEADER_HINT)
    return Opened(CsvFile(name, location, schema, options, found, constants), {ROW: found.rows})
