"""A store that is about to be appended to, and whether new rows fit it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import zarr

from blr_dask.errors import BlrError, listing
from blr_dask.locations import redact
from blr_dask.sources import Request, Table, open_table
from blr_dask.sources.grid.stored import WHOLE_DAYS
from blr_dask.sources.schema import Names
from blr_dask.sources.storage import identity, reading, version
from blr_dask.sources.traits import Traits
from blr_dask.sources.values import TEXT
from blr_dask.sources.zarr.seals import verify_seals
from blr_dask.sources.zarr.store import WHOLE_ROWS, group_members
from blr_dask.storage.ingest.arrays import Document, document_of, stored_type

_START_AGAIN = "or ingest all the files together into a new store."


@dataclass(frozen=True)
class ExistingStore:
    """An ingested store of `rows` whole rows. `attributes` are the group's."""

    location: str
    attributes: Mapping[str, Any]
    arrays: Mapping[str, zarr.Array[Any]]
    traits: Mapping[str, Traits]
    rows: int

    def match(self, table: Table) -> dict[str, str]:
        """The store's name for each of the table's columns, if they all fit."""
        place = redact(self.location)
        if any(identity(file.location) == identity(self.location) for file in table.files):
            raise BlrError(f"{place} is both the source and the destination. Choose another.")
        names = Names(self.arrays, place, "An append needs the store's own columns.")
        stored = {name: names[name] for name in table.kinds}
        if lacking := sorted(self.arrays.keys() - stored.values()):
            raise BlrError(
                f"The new rows lack {listing(lacking)}, which {place} has. Add them, even if empty."
            )
        if len(stored) > len(self.arrays):
            raise BlrError(f"Two of the new columns match one column of {place}. Remove one of them.")
        for name, own in stored.items():
            if not _is_empty(table, name):
                _check_kind(name, table, stored_type(self.arrays[own]), self.traits[own])
        return stored

    def lengthened(self, own: str, table: Table, name: str) -> Document:
        """The metadata of the array `own` once it has taken the table's column `name`."""
        document = {**document_of(self.arrays[own]), "shape": [self.rows + table.rows]}
        if not (table.traits[name].whole_days or _is_empty(table, name)):
            document["attributes"].pop(WHOLE_DAYS, None)
        return document


def open_existing(location: str) -> ExistingStore:
    """The store, if `blr ingest` made it and it is sound where an append would touch it."""
    place = redact(location)
    with reading(location, "a Zarr store to append to"):
        verify_seals(location)
        attributes, members = group_members(location)
    if WHOLE_ROWS not in attributes:
        raise BlrError(f"{place} was not made by `blr ingest`. Ingest into a new store.")
    arrays = {name: each for name, each in members.items() if isinstance(each, zarr.Array) and each.ndim == 1}
    lengths = {array.shape[0] for array in arrays.values()}
    is_regular = len(arrays) == len(members) and len({array.chunks for array in arrays.values()}) == 1
    if not is_regular or (len(lengths) > 1 and min(lengths) != attributes[WHOLE_ROWS]):
        raise BlrError(f"{place} was changed by another program. Ingest into a new store.")
    rows = min(lengths)
    for name, array in arrays.items():
        _check_last_chunk(f"{location}/{name}", array, rows)
    return ExistingStore(location, attributes, arrays, open_table(location, Request()).traits, rows)


def _check_last_chunk(location: str, array: zarr.Array[Any], rows: int) -> None:
    """A chunk that is not full is written again, which would pass off a lost one as zeros."""
    index, filled = divmod(rows, array.chunks[0])
    if filled:
        chunk = f"{location}/{array.metadata.encode_chunk_key((index,))}"
        with reading(chunk, "a Zarr chunk"):
            if version(chunk) is None:
                raise BlrError(f"{redact(chunk)} is lost. Restore it, {_START_AGAIN}")
            array[rows - 1]


def _is_empty(table: Table, name: str) -> bool:
    files: list[Any] = list(table.files)
    return all(file.schema.columns[file.schema.find(name)].empty for file in files)


def _check_kind(name: str, table: Table, dtype: np.dtype[Any], traits: Traits) -> None:
    new = table.raw_types[name]
    are_numbers = {new.kind, dtype.kind} <= set("biuf")
    are_codes = dtype == TEXT and new.kind in "iu"  # one day's codes may happen to be all digits
    if not (are_numbers or are_codes or new.kind == dtype.kind):
        raise BlrError(
            f"The store holds the column {name!r} as {dtype}, but the new rows have {table.kinds[name]} "
            f"values there. Correct them, {_START_AGAIN}"
        )
    if not traits.admits(table.traits[name], as_number=True):
        raise BlrError(
            f"The column {name!r} is {traits.describe()} in the store, but {table.traits[name].describe()} "
            f"in the new rows. Convert them, {_START_AGAIN}"
        )
