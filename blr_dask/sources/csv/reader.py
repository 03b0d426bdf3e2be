"""A range of a CSV file's rows, streamed from its first row."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from blr_dask.arrays.block import Block
from blr_dask.sources.arrow import values_of_array
from blr_dask.sources.csv.affixes import affix_sql, bare_sql
from blr_dask.sources.csv.copies import local_copy
from blr_dask.sources.csv.dialect import Dialect
from blr_dask.sources.csv.query import (
    USUAL_MISSING,
    cells_sql,
    connect,
    explaining,
    filled_sql,
    present_sql,
    trimmed_sql,
)
from blr_dask.sources.options import ReadOptions
from blr_dask.sources.parquet.hive import Constants, repeated
from blr_dask.sources.schema import ColumnSelection
from blr_dask.sources.storage import Version, reading, repr_digest, unchanged, version
from blr_dask.sources.table import Request
from blr_dask.sources.values import Values

BATCH_ROWS = 2**16
_VALUE_HINT = (
    "If it is a number, a date or a gap in another spelling, set `read.decimal`, `read.date_format` "
    "or `read.missing_values`. If the first row holds the columns' units, set `read.units_row`."
)


@dataclass(frozen=True)
class ColumnQueries:
    """SQL for what is read, by the file's name for a column.

    It is over the trimmed cells t0, t1 and so on, and p0, p1, in which missing values are NULL. At the
    `affixed` positions, p0 lacks the cell's affix, which is a0. `faults` are the cells that should be numbers
    and are not. `spellings` are the cells as written, for levels that are read as numbers.
    """

    positions: tuple[int, ...]
    affixed: tuple[int, ...]
    numbers: Mapping[str, str]
    levels: Mapping[str, str]
    raw: Mapping[str, str]
    faults: Mapping[str, str]
    spellings: Mapping[str, str]

    @property
    def expressions(self) -> list[str]:
        """Each piece of SQL, once."""
        forms = (self.numbers, self.levels, self.raw, self.faults, self.spellings)
        return list(dict.fromkeys(sql for form in forms for sql in form.values()))


@dataclass(frozen=True)
class CsvReader:
    """The Reader of a CSV file, as it was in the version `seen`. Every block carries the `notes`."""

    url: str
    seen: Version
    options: ReadOptions
    dialect: Dialect
    has_empty_rows: bool
    has_units_row: bool
    selection: ColumnSelection
    outputs: ColumnQueries
    constants: Constants
    notes: tuple[str, ...]
    rows: range

    def blocks(self) -> Iterator[Block]:
        """The rows in order."""
        if not self.rows:
            return
        expressions = self.outputs.expressions
        start = self.rows.start
        with unchanged(self.url, self.seen):
            for batch in self._batches(expressions):
                yield self._block(dict(zip(expressions, batch.columns, strict=False)), start, batch.num_rows)
                start += batch.num_rows

    def fingerprint(self) -> str:
        """Changes with the file, and with the way that it is read."""
        decoding = self.dialect, self.options.written(), self.outputs.expressions, self.constants
        with reading(self.url, "CSV"):
            return repr_digest(version(self.url), self.rows, self.selection.identity, decoding)

    def _batches(self, expressions: list[str]) -> Iterator[pa.RecordBatch]:
        with (
            explaining(self.url),
            local_copy(self.url, self.options.encoding, tidy=self.dialect.untidy) as path,
            connect() as connection,
        ):
            yield from connection.sql(self._query(path, expressions)).to_arrow_reader(BATCH_ROWS)

    def _query(self, path: Path, expressions: list[str]) -> str:
        positions = self.outputs.positions
        where = f"WHERE {filled_sql(self.dialect)}" if self.has_empty_rows else ""
        first = self.rows.start + self.has_units_row
        rows = f"{cells_sql(self.dialect, path)} {where} LIMIT {len(self.rows)} OFFSET {first}"
        query = _select([f"{trimmed_sql(f'c{each}')} AS t{each}" for each in positions], rows)
        present = [f"t{each}, {present_sql(f't{each}', self.options)} AS p{each}" for each in positions]
        query = _select(present, f"({query})")
        if affixed := self.outputs.affixed:
            affixes = [f"{affix_sql(f'p{each}', self.options.date_format)} AS a{each}" for each in affixed]
            bare = [f"{bare_sql(f'p{each}', f'a{each}')} AS p{each}" for each in affixed]
            query = (
                f"SELECT * REPLACE ({', '.join(bare)}) FROM (SELECT *, {', '.join(affixes)} FROM ({query}))"
            )
        return _select(expressions, f"({query})")

    def _block(self, arrays: Mapping[str, pa.Array], start: int, rows: int) -> Block:
        selection = self.selection
        request = self.selection.request
        for name in request.numbers:
            faults = arrays.get(self.outputs.faults.get(selection.stored[name], ""))
            if faults is not None and faults.null_count < rows:
                row = pc.index(faults.is_valid(), True).as_py()
                raise selection.not_a_number(name, start + row, faults[row].as_py(), _VALUE_HINT)

        def part(asked: Request, outputs: Mapping[str, str]) -> Block:
            values: dict[str, Values] = {**repeated(self.constants, rows)}
            values |= {column: values_of_array(arrays[sql]) for column, sql in outputs.items()}
            raw_types = {name: selection.raw_types[name] for name in asked.raw}
            return replace(selection, request=asked, raw_types=raw_types).block(values, start, rows)

        block = replace(
            part(Request(levels=request.levels), self.outputs.levels),
            numbers=part(Request(numbers=request.numbers), self.outputs.numbers).numbers,
            raw=part(Request(raw=request.raw), self.outputs.raw).raw,
        )
        return replace(block, notes=(*self.notes, *self._marker_notes(block), *self._merger_notes(arrays)))

    def _marker_notes(self, block: Block) -> Iterator[str]:
        if self.options.missing_values is None:
            for name, levels in block.levels.items():
                for marker in sorted(set(USUAL_MISSING).intersection(levels.labels)):
                    yield (
                        f"{marker!r} in the CSV column {name!r} is read as a level. If it means a missing "
                        "value, list it in `read.missing_values`; if not, set that key without it."
                    )

    def _merger_notes(self, arrays: Mapping[str, pa.Array]) -> Iterator[str]:
        """Codes such as 250.1 and 250.10 are one number. 1 and 1.0 are too, but nobody means two by them."""
        for column, sql in self.outputs.spellings.items():
            numbers = arrays[self.outputs.levels[column]]
            is_fraction = pc.not_equal(numbers, pc.floor(numbers))
            if len(arrays[sql].filter(is_fraction).unique()) > len(numbers.filter(is_fraction).unique()):
                yield (
                    f"The CSV column {column!r} holds only numbers, and some differ only in their spelling, "
                    "as 1.1 and 1.10 do. Each such pair is one level. If they are codes, store them as text "
                    "in Parquet."
                )


def _select(expressions: list[str], source: str) -> str:
    """A query for the expressions and a constant, since a request may name no column of the file."""
    return f"SELECT {', '.join([*expressions, '1'])} FROM {source}"
