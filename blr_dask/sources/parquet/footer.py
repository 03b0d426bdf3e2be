"""Opening a Parquet file, and what its footer says of it."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from blr_dask.locations import is_url
from blr_dask.sources.arrow import column_of_type, is_text, is_whole
from blr_dask.sources.column_types import EMPTY, REPEATED, Column
from blr_dask.sources.parquet.wide_integers import readable_footer
from blr_dask.sources.storage import RemoteFile, reading


def buffer_bytes(location: str) -> int:
    """How much of a column is fetched at once."""
    return 2**22 if is_url(location) else 2**16


@contextmanager
def open_file(location: str, texts: Sequence[str] = ()) -> Iterator[pq.ParquetFile]:
    """The file, with `texts` read as dictionaries. Pages are streamed, so any row group fits in memory."""
    with (
        reading(location, "Parquet"),
        RemoteFile(location) if is_url(location) else pa.OSFile(location) as raw,
    ):
        parquet_file = partial(
            pq.ParquetFile,
            raw,
            read_dictionary=texts,
            pre_buffer=False,
            buffer_size=buffer_bytes(location),
            page_checksum_verification=True,
            coerce_int96_timestamp_unit="us",  # nanoseconds wrap round after 2262
        )
        try:
            file = parquet_file()
        except pa.ArrowNotImplementedError:
            file = parquet_file(metadata=readable_footer(location))
        yield file


def describe_parquet(location: str) -> dict[str, Any]:
    """The footer as plain JSON.

    `texts` can be read as dictionaries, `groups` has the rows of each row group, and `index` names the
    index that pandas stored.
    """
    with open_file(location) as file:
        return _described(file.schema_arrow, file.metadata)


def _described(fields: pa.Schema, metadata: pq.FileMetaData) -> dict[str, Any]:
    groups = [metadata.row_group(number) for number in range(metadata.num_row_groups)]
    leaves = {metadata.schema.column(number).path: number for number in range(metadata.num_columns)}
    repeats = Counter(fields.names)
    columns = {}
    refused = {}
    texts = []
    for field in fields:
        column = None
        chunks = []
        kind = str(field.type)
        if field.name in leaves and not pa.types.is_nested(field.type):
            chunks = [group.column(leaves[field.name]) for group in groups]
            if metadata.schema.column(leaves[field.name]).converted_type == "INTERVAL":
                kind = "interval"  # Arrow would give its twelve bytes as text
            elif field.type == pa.binary(16) and metadata.created_by.startswith("Polars"):
                kind = "Int128"  # polars has no other type of a fixed length
            else:
                column = _column(field, chunks)
        if repeats[field.name] > 1:
            refused[field.name] = REPEATED
        elif column is None:
            refused[field.name] = f"has the type {kind}, not a number, a date or text. Convert it."
        else:
            columns[field.name] = column.to_json()
            if is_text(field.type) and not any(map(_has_delta_pages, chunks)):
                texts.append(field.name)
    index = (fields.pandas_metadata or {}).get("index_columns", ())
    return {
        "columns": columns,
        "refused": refused,
        "texts": texts,
        "groups": [group.num_rows for group in groups],
        "index": [name for name in index if isinstance(name, str) and not name.startswith("__")],
    }


def _has_delta_pages(chunk: pq.ColumnChunkMetaData) -> bool:
    """Arrow cannot decode these into a dictionary."""
    return any(encoding.startswith("DELTA") for encoding in chunk.encodings)


def _column(field: pa.Field, chunks: Sequence[pq.ColumnChunkMetaData]) -> Column | None:
    """The footer's statistics say whether there are values, and whether integers can stay integers."""
    kind = field.type.value_type if pa.types.is_dictionary(field.type) else field.type
    figures = [chunk.statistics for chunk in chunks if chunk.num_values]
    if not all(each is not None and each.has_null_count for each in figures):
        return column_of_type(field.type, gaps=field.nullable)
    filled = [each for each in figures if each.num_values]
    is_counted = is_whole(kind) or pa.types.is_boolean(kind)
    if figures and not filled and (is_counted or pa.types.is_floating(kind)):
        return replace(EMPTY, declared_type=field.type)
    largest = None
    if is_counted and all(each.has_min_max for each in filled):
        largest = max((abs(int(end)) for each in filled for end in (each.min, each.max)), default=0)
    return column_of_type(field.type, gaps=any(each.null_count for each in figures), largest=largest)
