"""`blr ingest`: a table streamed into a Zarr store."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

from dask.delayed import Delayed
from numpy.typing import NDArray

from blr_dask.errors import BlrError, warn
from blr_dask.locations import absolute
from blr_dask.sources.csv.file import CsvFile
from blr_dask.sources.csv.query import USUAL_MISSING
from blr_dask.sources.opening import open_table
from blr_dask.sources.options import DEFAULTS, ReadOptions
from blr_dask.sources.table import Request, Table
from blr_dask.sources.values import TEXT
from blr_dask.storage.ingest.existing import open_existing
from blr_dask.storage.ingest.store import appending, creating, holding

CHUNK_ROWS = 500_000
_MOST_BUFFERED_CELLS = 2**25

Columns = Mapping[str, NDArray[Any]]


def ingest(
    source: Any,
    destination: Any,
    *,
    append: bool = False,
    options: ReadOptions = DEFAULTS,
    chunk_rows: int | None = None,
    progress: Callable[[int], object] | None = None,
) -> int:
    """Copy every column of `source` into a new store, or onto the end of one. Returns the rows written.

    With `append`, a store that does not exist yet is created. `progress` gets the rows written so far.
    """
    if chunk_rows is not None and chunk_rows < 1:
        raise BlrError(f"chunk_rows must be at least 1, but it is {chunk_rows}.")
    written = 0
    with holding(absolute(destination), append=append) as place:
        store = open_existing(place.location) if append and place.is_taken else None
        table = open_table(source, Request(), options, known=store.traits if store else None)
        _check(table)
        if store:
            writing = appending(place, store, table)
        else:
            writing = creating(place, table, chunk_rows or _chunk_rows(len(table.kinds)))
        with writing as writer:
            for columns in _columns(table, options):
                written += writer.add(columns)
                if progress:
                    progress(written)
    return written


def _chunk_rows(columns: int) -> int:
    return min(CHUNK_ROWS, max(1000, _MOST_BUFFERED_CELLS // columns // 1000 * 1000))


def _check(table: Table) -> None:
    """Refuse a table of which some column would be lost or guessed at."""
    if len(table.sizes) > 1 or table.groups:
        raise BlrError("Only a flat table can be ingested. Use this source as it is.")
    files: list[Any] = list(table.files)
    for file in files:
        shared = {file.schema.find(name) for name in table.kinds}
        for name in (*file.schema.refused, *file.schema.columns):
            if file.schema.find(name) not in shared:
                raise BlrError(
                    f"The column {name!r} of {file.location} is absent from other files of the source, or "
                    "has another type there. Give every file the same columns."
                )
        for name in file.schema.columns if isinstance(file, CsvFile) else ():
            file.refuse_doubt(name)
    if not table.rows or not table.kinds:
        raise BlrError(f"{table.files[0].location} has no rows, so there is nothing to ingest.")


def _columns(table: Table, options: ReadOptions) -> Iterator[Columns]:
    """The table's rows in runs, with each warning about them given once."""
    request = Request(raw=tuple(table.kinds))
    unwarned = {
        name for name in table.kinds if table.raw_types[name] == TEXT and options.missing_values is None
    }
    told: set[str] = set()
    for file in table.files:
        reader = file.reader(request, 0, file.rows)
        if isinstance(reader, Delayed):
            raise BlrError(
                "A Dask collection cannot be ingested. Write it with its own `to_zarr` or `to_parquet`."
            )
        for block in reader.blocks():
            for note in block.notes:
                if note not in told:
                    told.add(note)
                    warn(note)
            for name in sorted(unwarned) if isinstance(file, CsvFile) else ():
                if markers := set(USUAL_MISSING).intersection(block.raw[name].tolist()):
                    unwarned.remove(name)
                    warn(
                        f"{min(markers)!r} in the text column {name!r} is stored as text. If it means a "
                        "missing value, list it in `read.missing_values`."
                    )
            yield block.raw
