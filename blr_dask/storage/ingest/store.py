"""Writing an ingested store so that a failure leaves what was there before.

Chunks are written first and the metadata that reveals them last.
"""

import shutil
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import zarr

from blr_dask.errors import BlrError, listing
from blr_dask.locations import is_url, redact
from blr_dask.sources.storage import first_line
from blr_dask.sources.table import Table
from blr_dask.sources.zarr.seals import COLUMNS, seal
from blr_dask.sources.zarr.store import WHOLE_ROWS
from blr_dask.storage import files
from blr_dask.storage.claims import Claims
from blr_dask.storage.ingest.arrays import (
    check_name,
    document_of,
    new_document,
    stored_type,
    unpublished_array,
)
from blr_dask.storage.ingest.existing import ExistingStore
from blr_dask.storage.ingest.writer import Writer
from blr_dask.storage.locks import locked

_AT_BUCKET_TOP = ".blr-ingest"


@dataclass(frozen=True)
class Destination:
    """The place of a store. `check_lock` raises if another ingest has taken it over."""

    location: str
    check_lock: Callable[[], None]

    @property
    def is_taken(self) -> bool:
        """Whether anything is there."""
        if not is_url(self.location) and Path(self.location).is_file():
            return True
        return any(not name.startswith(_AT_BUCKET_TOP) for name in files.entries(self.location))


@contextmanager
def holding(location: str, *, append: bool) -> Iterator[Destination]:
    """The destination, kept from other ingests and cleared of what a killed one had recorded as its own."""
    # A new store on a disk appears by one rename, which fails if another came first.
    needs_lock = append or is_url(location)
    lock = (
        locked(_beside(location, "lock"), location, who="ingest") if needs_lock else nullcontext(lambda: None)
    )
    try:
        with lock as check_lock:
            if is_url(location):
                _claims(location).settle(in_use=())
            yield Destination(location, check_lock)
    except OSError as error:
        raise BlrError(
            f"Cannot write {redact(location)}: {first_line(error)}. Check the free space and the permissions."
        ) from None


def _beside(location: str, suffix: str) -> str:
    """A hidden name next to the store, which is the same through any link to it."""
    parent, _, name = (location if is_url(location) else str(Path(location).resolve())).rpartition("/")
    if parent.endswith(":/"):  # nothing is next to a bucket
        return f"{location}/{_AT_BUCKET_TOP}.{suffix}"
    return f"{parent}/.{name}.{suffix}"


def _claims(location: str) -> Claims:
    return Claims(_beside(location, "claims"), location.rpartition("/")[0])


@contextmanager
def creating(destination: Destination, table: Table, chunk_rows: int) -> Iterator[Writer]:
    """A writer of the table's rows into a new store, which appears if the block succeeds."""
    for name in table.kinds:
        check_name(name, destination.location)
    if destination.is_taken:
        raise BlrError(
            f"{redact(destination.location)} exists already. Choose another path, or append to it."
        )
    documents = {
        name: new_document(table.raw_types[name], table.traits[name], table.rows, chunk_rows)
        for name in table.kinds
    }
    group = _group({WHOLE_ROWS: table.rows, COLUMNS: list(documents)})
    if is_url(destination.location):
        build = _building_in_place(destination, list(documents), group)
    else:
        build = _building_aside(destination.location, group)
    with build as building:
        arrays = {name: unpublished_array(building, name, document) for name, document in documents.items()}
        yield Writer(arrays, table.raw_types, 0, destination.check_lock)
        for name, document in documents.items():
            _put(f"{building}/{name}/zarr.json", seal(document))
        # Some file systems take two spellings of a name for one.
        if absent := sorted(documents.keys() - files.entries(building)):
            raise BlrError(
                f"The store cannot hold {listing(map(repr, absent))} by name. Rename those columns."
            )


@contextmanager
def _building_aside(location: str, group: bytes) -> Iterator[str]:
    place = Path(location).resolve()
    building = place.with_name(f".{place.name}.{uuid.uuid4().hex[:8]}")
    building.mkdir(parents=True)
    try:
        yield str(building)
        _put(f"{building}/zarr.json", group)
        files.flush_tree(str(building))
        building.rename(place)
    finally:
        shutil.rmtree(building, ignore_errors=True)


@contextmanager
def _building_in_place(destination: Destination, names: list[str], group: bytes) -> Iterator[str]:
    """An object store cannot rename, but its arrays are no group until the last write."""
    location = destination.location
    claims = _claims(destination.location)
    folder = location.rpartition("/")[2]
    claims.add({folder: names})
    try:
        yield location
    except BaseException:
        destination.check_lock()
        claims.settle(in_use=())
        raise
    destination.check_lock()
    claims.settle(in_use=[folder])  # first, so that no claim ever lies on a finished store
    _put(f"{location}/zarr.json", group)


@contextmanager
def appending(destination: Destination, store: ExistingStore, table: Table) -> Iterator[Writer]:
    """A writer of the table's rows onto the end of a store, which shows them if the block succeeds."""
    location = destination.location
    stored = store.match(table)
    documents = {own: store.lengthened(own, table, name) for name, own in stored.items()}
    arrays = {name: unpublished_array(location, own, documents[own]) for name, own in stored.items()}
    types = {name: stored_type(store.arrays[own]) for name, own in stored.items()}
    yield Writer(arrays, types, store.rows, destination.check_lock)
    if not is_url(location):
        _flush_chunks(location, arrays.values(), store.rows)
    destination.check_lock()
    # Readers go by WHOLE_ROWS for as long as the arrays differ in length.
    attributes = {**store.attributes, WHOLE_ROWS: store.rows, COLUMNS: list(store.arrays)}
    _put(f"{location}/zarr.json", _group(attributes))
    try:
        for own, document in documents.items():
            _put(f"{location}/{own}/zarr.json", seal(document))
    except BaseException:
        for own, array in store.arrays.items():
            _put(f"{location}/{own}/zarr.json", seal(document_of(array)))
        raise


def _flush_chunks(location: str, arrays: Iterable[zarr.Array[Any]], start: int) -> None:
    """Have the rows from `start` on the disk before the metadata shows them, in case the power fails."""
    for array in arrays:
        folder = Path(location, array.path, "c")
        files.flush(
            *(folder / str(index) for index in range(start // array.chunks[0], array.nchunks)), folder
        )


def _group(attributes: Mapping[str, Any]) -> bytes:
    return seal({"zarr_format": 3, "node_type": "group", "attributes": attributes})


def _put(location: str, data: bytes) -> None:
    files.write(location, data)
