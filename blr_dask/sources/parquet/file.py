"""A Parquet file, read by row group and column."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from fsspec.spec import AbstractBufferedFile

from blr_dask.core.block import Block, Integers
from blr_dask.errors import BlrError
from blr_dask.locations import filesystem, is_url, redact
from blr_dask.sources.arrow import column_of_type, is_text, is_whole, values_of_array
from blr_dask.sources.grid.layout import ROW
from blr_dask.sources.opened import Opened
from blr_dask.sources.parquet.hive import Constants, partition_columns, partition_values, repeated
from blr_dask.sources.schema import EMPTY, Column, ColumnSelection, Schema
from blr_dask.sources.storage import digest, reading, retried, version
from blr_dask.sources.table import Request
from blr_dask.sources.values import Values

_BATCH_ROWS = 2**17
_REMOTE_BUFFER = 2**22
_LOCAL_BUFFER = 2**16
_PAGE_BYTES = 2**22  # allowed per column for a page and a dictionary, each stored and decoded


class _RemoteFile(AbstractBufferedFile):
    """Retries each request, so that a passing fault does not cost the rows read so far."""

    def __init__(self, location: str) -> None:
        self.location = location
        fs, path = filesystem(location)
        super().__init__(fs, path, cache_type="none", size=retried(location, fs.size, path))

    def _fetch_range(self, start: int, end: int) -> bytes:
        end = min(end, self.size)
        return (
            retried(self.location, self.fs.cat_file, self.path, start=start, end=end) if start < end else b""
        )


def _buffer_bytes(location: str) -> int:
    return _REMOTE_BUFFER if is_url(location) else _LOCAL_BUFFER


@contextmanager
def _opened(location: str, texts: Sequence[str] = ()) -> Iterator[pq.ParquetFile]:
    """With a buffer, pages are streamed, so that a row group of any size fits in memory."""
    with (
        reading(location, "Parquet"),
        _RemoteFile(location) if is_url(location) else pa.OSFile(location) as raw,
    ):
        yield pq.ParquetFile(
            raw, read_dictionary=texts, pre_buffer=False, buffer_size=_buffer_bytes(location)
        )


@dataclass(frozen=True)
class ParquetReader:
    """The row groups `groups` hold the file's rows `held`, of which `rows` are wanted."""

    url: str
    selection: ColumnSelection
    constants: Constants
    texts: Sequence[str]
    groups: range
    held: range
    rows: range
    file_rows: int

    def blocks(self) -> Iterator[Block]:
        if not self.rows:
            return
        start = self.held.start
        for batch in self._batches():
            first, stop = max(start, self.rows.start), min(start + batch.num_rows, self.rows.stop)
            if first < stop:
                wanted = batch.slice(first - start, stop - first)
                values: dict[str, Values] = {**repeated(self.constants, stop - first)}
                values |= {name: values_of_array(wanted[name]) for name in wanted.schema.names}
                yield self.selection.block(values, first, stop - first)
            start += batch.num_rows
            if start >= self.rows.stop:
                return
        raise BlrError(f"{self.selection.place} has fewer rows than its footer says. Write it again.")

    def _batches(self) -> Iterator[pa.RecordBatch]:
        columns = [name for name in self.selection.columns if name not in self.constants]
        with _opened(self.url, self.texts) as file:
            if file.metadata.num_rows != self.file_rows:
                raise BlrError(f"{self.selection.place} changed while it was being read. Run the job again.")
            yield from file.iter_batches(_BATCH_ROWS, list(self.groups), columns, use_threads=False)

    def fingerprint(self) -> str:
        with reading(self.url, "Parquet"):
            return digest(version(self.url), self.rows, self.selection.identity, self.constants)


@dataclass(frozen=True)
class ParquetFile:
    """`edges` are the rows where row groups begin and end. `texts` are best read as dictionaries."""

    name: str
    url: str
    schema: Schema
    constants: Constants
    texts: frozenset[str]
    edges: Integers
    seekable: bool = True

    @property
    def location(self) -> str:
        return redact(self.url)

    @property
    def rows(self) -> int:
        return int(self.edges[-1])

    def cuts(self, request: Request) -> Integers:
        return np.unique(self.edges[self.edges > 0])

    def read_bytes(self, request: Request) -> int:
        selection = self.schema.select(request)
        streams = min(_buffer_bytes(self.url) + _PAGE_BYTES, 32 * self.rows) * len(selection.columns)
        return 3 * selection.row_bytes * min(self.rows, _BATCH_ROWS) + streams

    def reader(self, request: Request, start: int, stop: int) -> ParquetReader:
        selection = self.schema.select(request)
        groups = range(self.edges.searchsorted(start, "right") - 1, self.edges.searchsorted(stop))
        return ParquetReader(
            self.url,
            selection,
            {name: value for name, value in self.constants.items() if name in selection.columns},
            [name for name in selection.columns if name in self.texts],
            groups,
            range(self.edges[groups.start], self.edges[groups.stop]),
            range(start, stop),
            self.rows,
        )


def _column(field: pa.Field, chunks: Sequence[pq.ColumnChunkMetaData]) -> Column | None:
    """The footer's statistics say whether integers can be kept as integers."""
    kind = field.type.value_type if pa.types.is_dictionary(field.type) else field.type
    if not (is_whole(kind) or pa.types.is_boolean(kind)):
        return column_of_type(kind, True, None)
    figures = [chunk.statistics for chunk in chunks if chunk.num_values]
    if not all(each is not None and each.has_null_count for each in figures):
        return column_of_type(kind, field.nullable, None)
    filled = [each for each in figures if each.num_values]
    if figures and not filled:
        return EMPTY
    bounded = all(each.has_min_max for each in filled)
    largest = (
        max((abs(int(end)) for each in filled for end in (each.min, each.max)), default=0)
        if bounded
        else None
    )
    return column_of_type(kind, any(each.null_count for each in figures), largest)


def _index_columns(pandas_metadata: Mapping[str, Any] | None) -> tuple[str, ...]:
    """The named index that pandas stored with the table."""
    listed = (pandas_metadata or {}).get("index_columns", ())
    return tuple(name for name in listed if isinstance(name, str) and not name.startswith("__"))


def open_parquet(name: str, location: str) -> Opened:
    columns, refused = {}, {}
    with _opened(location) as file:
        fields, metadata = file.schema_arrow, file.metadata
        groups = [metadata.row_group(number) for number in range(metadata.num_row_groups)]
        leaves = {metadata.schema.column(number).path: number for number in range(metadata.num_columns)}
        repeats = Counter(fields.names)
        for field in fields:
            is_flat = field.name in leaves and not pa.types.is_nested(field.type)
            column = (
                _column(field, [group.column(leaves[field.name]) for group in groups]) if is_flat else None
            )
            if repeats[field.name] > 1:
                refused[field.name] = "appears more than once. Give each column its own name."
            elif column is None:
                refused[field.name] = f"has the type {field.type}, not a number, a date or text. Convert it."
            else:
                columns[field.name] = column
    constants = partition_values(location, fields.names)
    schema = Schema(redact(location), columns | partition_columns(constants), refused)
    edges = np.cumsum([0, *(group.num_rows for group in groups)])
    texts = frozenset(field.name for field in fields if is_text(field.type))
    opened = ParquetFile(name, location, schema, constants, texts, edges)
    return Opened(opened, {ROW: opened.rows}, _index_columns(fields.pandas_metadata))
