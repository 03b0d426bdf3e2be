"""A Parquet file, read by row group and column."""

import json
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
import pyarrow as pa

from blr_dask.arrays.block import Block
from blr_dask.errors import BlrError
from blr_dask.locations import redact
from blr_dask.sources.arrow import values_of_array
from blr_dask.sources.catalog import recall_each
from blr_dask.sources.column_types import Column
from blr_dask.sources.formats import DataFile
from blr_dask.sources.grid.layout import ROW
from blr_dask.sources.opened import OpenedFile
from blr_dask.sources.parquet.footer import buffer_bytes, describe_parquet, open_file
from blr_dask.sources.parquet.hive import Constants, partition_columns, partition_values, repeated
from blr_dask.sources.schema import ColumnSelection, Schema
from blr_dask.sources.storage import Version, concurrently, reading, repr_digest, unchanged, version
from blr_dask.sources.table import PiecedFile, Request
from blr_dask.sources.values import Values

_BATCH_ROWS = 2**17
_PAGE_BYTES = 2**22  # allowed per column for a page and a dictionary, each stored and decoded


@dataclass(frozen=True)
class ParquetReader:
    """A range of a Parquet file's rows. The row groups `groups`, from row `first`, hold the `rows`."""

    url: str
    seen: Version
    selection: ColumnSelection
    constants: Constants
    texts: Sequence[str]
    groups: range
    first: int
    rows: range

    def blocks(self) -> Iterator[Block]:
        if not self.rows:
            return
        start = self.first
        with unchanged(self.url, self.seen):
            for batch in self._batches():
                first = max(start, self.rows.start)
                stop = min(start + batch.num_rows, self.rows.stop)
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
        with open_file(self.url, self.texts) as file:
            yield from file.iter_batches(_BATCH_ROWS, list(self.groups), columns, use_threads=False)

    def fingerprint(self) -> str:
        """It names the version that was opened, which is the only one that `blocks` will read."""
        return repr_digest(self.seen, self.rows, self.selection.identity, self.constants)


@dataclass(frozen=True)
class ParquetFile(PiecedFile):
    """A `File` of Parquet row groups, in the version `seen`. `texts` are best read as dictionaries."""

    name: str
    url: str
    seen: Version
    schema: Schema
    constants: Constants
    texts: frozenset[str]
    seekable: bool = True

    @property
    def location(self) -> str:
        return redact(self.url)

    def read_bytes(self, request: Request) -> int:
        selection = self.schema.select(request)
        streams = min(buffer_bytes(self.url) + _PAGE_BYTES, 32 * self.rows) * len(selection.columns)
        return 3 * selection.row_bytes * min(self.rows, _BATCH_ROWS) + streams

    def reader(self, request: Request, start: int, stop: int) -> ParquetReader:
        selection = self.schema.select(request)
        groups = self.pieces_met(start, stop)
        return ParquetReader(
            url=self.url,
            seen=self.seen,
            selection=selection,
            constants={name: value for name, value in self.constants.items() if name in selection.columns},
            texts=[name for name in selection.columns if name in self.texts],
            groups=groups,
            first=int(self.edges[groups.start]),
            rows=range(start, stop),
        )


def open_parquet_files(files: Sequence[DataFile], as_text: Collection[str]) -> list[OpenedFile]:
    """The files, from their footers or the catalog. Hive keys in `as_text` keep their spelling."""
    locations = [file.location for file in files]
    versions = list(concurrently(locations[0], _version, locations))
    footers = recall_each("parquet", describe_parquet, list(zip(locations, versions, locations, strict=True)))
    return [_opened(*each, as_text) for each in zip(files, versions, footers, strict=True)]


def _version(location: str) -> Version:
    with reading(location, "Parquet"):
        return version(location)


@lru_cache(maxsize=64)  # the files of a source have few layouts
def _columns(described: str) -> dict[str, Column]:
    return {name: Column.from_json(column) for name, column in json.loads(described).items()}


def _opened(found: DataFile, seen: Version, footer: dict[str, Any], as_text: Collection[str]) -> OpenedFile:
    location = found.location
    columns = _columns(json.dumps(footer["columns"]))
    stored = {*columns, *footer["refused"]}
    constants = dict(partition_values(location, stored, as_text))
    constants |= {name: value for name, value in (found.constants or {}).items() if name not in stored}
    file = ParquetFile(
        name=found.name,
        url=location,
        seen=seen,
        schema=Schema(redact(location), columns | partition_columns(constants), footer["refused"]),
        constants=constants,
        texts=frozenset(footer["texts"]),
        edges=np.cumsum([0, *footer["groups"]]),
    )
    return OpenedFile(file, {ROW: file.rows}, tuple(footer["index"]), size=seen and seen[0])
