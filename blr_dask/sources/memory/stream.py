"""A table that gives its rows as Arrow batches, as often as it is asked, and is never held whole."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import pyarrow as pa

from blr_dask.arrays.block import Block
from blr_dask.sources.arrow import column_of_array, column_of_type, values_of_array
from blr_dask.sources.column_types import REPEATED, UNREADABLE, Column, common
from blr_dask.sources.grid.layout import ROW
from blr_dask.sources.opened import OpenedFile
from blr_dask.sources.schema import ColumnSelection, NameMatcher, Schema
from blr_dask.sources.storage import changed_error, reading
from blr_dask.sources.table import PiecedFile, Request, memory_location

BATCH_ROWS = 2**17


class BatchSource(Protocol):
    """A run of a table's rows that can be read only from its start. It is pickled to a worker."""

    def batches(self, columns: Sequence[str]) -> Iterator[pa.RecordBatch]:
        """The rows in order, in batches of bounded size."""


def _batches(piece: BatchSource, columns: Sequence[str], place: str) -> Iterator[pa.RecordBatch]:
    with reading(place, "a table"):
        yield from piece.batches(columns)


@dataclass(frozen=True)
class StreamReader:
    """A `Reader` of the `rows` that lie in `pieces`, each given with the rows that it holds."""

    selection: ColumnSelection
    pieces: Sequence[tuple[BatchSource, range]]
    rows: range

    def blocks(self) -> Iterator[Block]:
        columns = self.selection.columns
        for piece, held in self.pieces:
            start = held.start
            for batch in _batches(piece, columns, self.selection.place):
                first = max(start, self.rows.start)
                stop = min(start + batch.num_rows, self.rows.stop)
                if first < stop:
                    wanted = batch.slice(first - start, stop - first)
                    values = {name: values_of_array(wanted[name]) for name in columns}
                    yield self.selection.block(values, first, stop - first)
                start += batch.num_rows
                if self.rows.stop <= start < held.stop:
                    return
            if start != held.stop:
                raise changed_error(self.selection.place.capitalize())

    def fingerprint(self) -> None:
        return


@dataclass(frozen=True)
class StreamFile(PiecedFile):
    """A `File` of `pieces` that are streamed."""

    location: str
    schema: Schema
    pieces: Sequence[BatchSource]
    seekable: bool
    name: str = ""

    def read_bytes(self, request: Request) -> int:
        """A few batches, and for Parquet the stored bytes of a whole row group."""
        stored = int(np.diff(self.edges).max(initial=0)) if self.seekable else 0
        return self.schema.select(request).row_bytes * (stored + 4 * min(self.rows, BATCH_ROWS))

    def reader(self, request: Request, start: int, stop: int) -> StreamReader:
        met = self.pieces_met(start, stop)
        pieces = [(self.pieces[at], range(self.edges[at], self.edges[at + 1])) for at in met]
        return StreamReader(self.schema.select(request), pieces, range(start, stop))


def open_stream(
    pieces: Sequence[BatchSource], fields: pa.Schema, requested: Sequence[str], *, place: str, seekable: bool
) -> OpenedFile:
    """One pass over the `requested` columns counts the rows, and finds whether integers have gaps."""
    repeats = Counter(fields.names)
    columns = {}
    refused = {}
    for field in fields:
        column = column_of_type(field.type, gaps=field.nullable)
        if repeats[field.name] > 1 or column is None:
            refused[field.name] = REPEATED if column else UNREADABLE
        else:
            columns[field.name] = column
    names = NameMatcher(columns, place)
    seen: dict[str, set[Column]] = {stored: set() for name in requested if (stored := names.get(name))}
    edges = [0]
    for piece in pieces:
        edges.append(edges[-1])
        for batch in _batches(piece, list(seen), place):
            edges[-1] += batch.num_rows
            for name, parts in seen.items():
                parts.add(column_of_array(batch[name]) or columns[name])
    columns |= {name: common(list(parts)) or columns[name] for name, parts in seen.items() if parts}
    file = StreamFile(np.array(edges), memory_location(), Schema(place, columns, refused), pieces, seekable)
    return OpenedFile(file, {ROW: file.rows})
