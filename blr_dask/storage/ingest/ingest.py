"""`blr ingest`: a table streamed into a Zarr store."""

from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from typing import Any

from dask.delayed import Delayed

from blr_dask.errors import BlrError, warn
from blr_dask.locations import absolute
from blr_dask.sources.csv.file import CsvFile
from blr_dask.sources.csv.query import USUAL_MISSING
from blr_dask.sources.grid.layout import ROW
from blr_dask.sources.grid.stored import WHOLE_DAYS
from blr_dask.sources.opening import open_table
from blr_dask.sources.options import DEFAULTS, ReadOptions
from blr_dask.sources.table import Request, Table
from blr_dask.sources.values import TEXT
from blr_dask.sources.zarr.manifest import ArrayMetadata
from blr_dask.storage.columns import Columns, count_rows
from blr_dask.storage.ingest.destination import Destination, holding
from blr_dask.storage.ingest.existing import INGESTED_ROWS, IngestedStore, cast_exactly
from blr_dask.storage.zarr.arrays import describe_array, refuse_names, value_type, zone_attributes
from blr_dask.storage.zarr.chunk_grid import ChunkGrid
from blr_dask.storage.zarr.group import ZarrGroup

CHUNK_ROWS = 500_000
_MOST_BUFFERED_CELLS = 2**25
_COMPRESSION_LEVEL = 5  # a table is written once and read every night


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
    with holding(absolute(destination), append=append) as place:
        store = IngestedStore.at(place.location) if append and place.is_taken else None
        table = open_table(source, Request(), options, known=store.traits if store else None)
        _check(table)
        parts = _reporting(_columns(table, options), place, progress)
        if store:
            _append(place, store, table, parts)
        else:
            _create(place, table, parts, chunk_rows or _chunk_rows(len(table.kinds)))
    return table.rows


def _create(place: Destination, table: Table, parts: Iterable[Columns], chunk_rows: int) -> None:
    refuse_names(table.kinds, place.location, "Rename that column.")
    arrays = {name: _describe_column(table, name, chunk_rows) for name in table.kinds}
    with place.building(arrays) as location:
        group = ZarrGroup(location, arrays, ChunkGrid([table.rows], [chunk_rows]))
        group.create()
        group.write_rows(range(table.rows), parts)
        place.check_lock()
        group.commit({INGESTED_ROWS: table.rows}, {})


def _describe_column(table: Table, name: str, chunk_rows: int) -> ArrayMetadata:
    dtype = table.raw_types[name]
    traits = table.traits[name]
    attributes: dict[str, Any] = zone_attributes(table.source_types[name])
    if dtype.kind not in "mM":
        attributes |= traits.attributes
    if traits.whole_days:
        attributes[WHOLE_DAYS] = True
    return describe_array({ROW: table.rows}, [chunk_rows], dtype, attributes, _COMPRESSION_LEVEL)


def _append(place: Destination, store: IngestedStore, table: Table, parts: Iterable[Columns]) -> None:
    stored = store.match(table)
    group = store.lengthened(table, stored)
    types = {name: value_type(group.arrays[own]) for name, own in stored.items()}
    new = ({stored[name]: cast_exactly(name, part[name], types[name]) for name in part} for part in parts)
    last = store.last_rows()
    rows = range(store.rows - sum(map(count_rows, last)), store.rows + table.rows)
    group.write_rows(rows, chain(last, new))
    place.check_lock()
    group.commit({**store.attributes, INGESTED_ROWS: rows.stop}, {})


def _reporting(
    parts: Iterable[Columns], place: Destination, progress: Callable[[int], object] | None
) -> Iterator[Columns]:
    """The same rows, for as long as the lock is held."""
    rows = 0
    for part in parts:
        place.check_lock()
        yield part
        rows += count_rows(part)
        if progress:
            progress(rows)


def _chunk_rows(columns: int) -> int:
    return min(CHUNK_ROWS, max(1000, _MOST_BUFFERED_CELLS // columns // 1000 * 1000))


def _check(table: Table) -> None:
    """Refuse a table of which some column would be lost or guessed at."""
    if len(table.sizes) > 1 or table.matrices:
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
            yield dict(block.raw)
