"""A store that is about to be appended to, and whether new rows fit it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import zarr
from numpy.typing import NDArray

from blr_dask.checksums import DamagedError
from blr_dask.errors import BlrError, listing
from blr_dask.locations import redact
from blr_dask.migration.ingested import upgrade_ingested_attributes
from blr_dask.sources import Request, Table, open_table
from blr_dask.sources.grid.stored import WHOLE_DAYS
from blr_dask.sources.schema import NameMatcher
from blr_dask.sources.storage import identity, reading
from blr_dask.sources.traits import Traits
from blr_dask.sources.values import TEXT, as_raw
from blr_dask.sources.zarr.manifest import ArrayMetadata
from blr_dask.sources.zarr.store import group_members
from blr_dask.storage.columns import Columns
from blr_dask.storage.zarr.arrays import chunk_shape, metadata_of, value_type
from blr_dask.storage.zarr.chunk_grid import ChunkGrid
from blr_dask.storage.zarr.group import ZarrGroup

INGESTED_ROWS = "blr_whole_rows"  # the attribute by which we know a store that `blr ingest` made
_START_AGAIN = "or ingest all the files together into a new store."


@dataclass(frozen=True)
class IngestedStore:
    """A store that `blr ingest` made. `attributes` are the root's, and `traits` are its columns'."""

    group: ZarrGroup
    attributes: Mapping[str, Any]
    traits: Mapping[str, Traits]

    @staticmethod
    def at(location: str) -> "IngestedStore":
        """The store there, if its arrays are still as an ingest leaves them."""
        place = redact(location)
        with reading(location, "a Zarr store to append to"):
            attributes, members = group_members(location)
        if INGESTED_ROWS not in attributes:
            raise BlrError(f"{place} was not made by `blr ingest`. Ingest into a new store.")
        changed = BlrError(f"{place} was changed by another program. Ingest into a new store.")
        if not all(map(_is_column, members.values())):
            raise changed
        arrays = {name: metadata_of(array) for name, array in members.items()}
        if len({(*each["shape"], *chunk_shape(each)) for each in arrays.values()}) != 1:
            raise changed
        for metadata in arrays.values():
            metadata["attributes"] = upgrade_ingested_attributes(metadata["attributes"])
        first = next(iter(arrays.values()))
        group = ZarrGroup(location, arrays, ChunkGrid(first["shape"], chunk_shape(first)))
        return IngestedStore(
            group, upgrade_ingested_attributes(attributes), open_table(location, Request()).traits
        )

    @property
    def rows(self) -> int:
        """The number of rows that it holds."""
        return self.group.grid.sizes[0]

    def last_rows(self) -> list[Columns]:
        """The rows of the last chunk if that is not full, since an append writes it again."""
        filled = self.rows % self.group.grid.shape[0]
        try:
            return list(self.group.read_rows(range(self.rows - filled, self.rows), self.group.arrays))
        except DamagedError as error:
            raise BlrError(f"{error.fault}. Restore it, {_START_AGAIN}") from None

    def match(self, table: Table) -> dict[str, str]:
        """The store's name for each of the table's columns, if they all fit."""
        arrays = self.group.arrays
        place = redact(self.group.location)
        if any(identity(file.location) == identity(self.group.location) for file in table.files):
            raise BlrError(f"{place} is both the source and the destination. Choose another.")
        names = NameMatcher(arrays, place, "An append needs the store's own columns.")
        stored = {name: names[name] for name in table.kinds}
        if lacking := sorted(arrays.keys() - stored.values()):
            raise BlrError(
                f"The new rows lack {listing(lacking)}, which {place} has. Add them, even if empty."
            )
        if len(stored) > len(arrays):
            raise BlrError(f"Two of the new columns match one column of {place}. Remove one of them.")
        for name, own in stored.items():
            if not _is_empty(table, name):
                _check_kind(name, table, value_type(arrays[own]), self.traits[own])
        return stored

    def lengthened(self, table: Table, stored: Mapping[str, str]) -> ZarrGroup:
        """The store once it has taken the table's rows. `stored` is what `match` gives."""
        rows = self.rows + table.rows
        arrays: dict[str, ArrayMetadata] = {}
        for name, own in stored.items():
            attributes = dict(self.group.arrays[own]["attributes"])
            if not (table.traits[name].whole_days or _is_empty(table, name)):
                attributes.pop(WHOLE_DAYS, None)
            arrays[own] = {**self.group.arrays[own], "shape": [rows], "attributes": attributes}
        return ZarrGroup(self.group.location, arrays, ChunkGrid([rows], self.group.grid.shape))


def _is_column(member: Any) -> bool:
    """Whether a member of the group is an array of one axis, with its chunks at the paths that we write."""
    return (
        isinstance(member, zarr.Array)
        and member.ndim == 1
        and member.metadata.encode_chunk_key((0,)) == "c/0"
    )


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


def cast_exactly(name: str, values: NDArray[Any], dtype: np.dtype[Any]) -> NDArray[Any]:
    """The values in the store's type, if not one of them changes."""
    if values.dtype == dtype:
        return values
    if dtype == TEXT or (dtype.kind in "mM" and values.dtype.kind == "f"):
        return as_raw(values, dtype)
    with np.errstate(invalid="ignore", over="ignore"):
        cast = values.astype(dtype)
        back = cast.astype(values.dtype)
    changed = (back != values) & ~((back != back) & (values != values))
    if dtype.kind in "iu" and values.dtype.kind in "iu":
        changed |= (cast < 0) != (values < 0)
    if changed.any():
        raise BlrError(
            f"The store holds the column {name!r} as {dtype}, which cannot take the value "
            f"{values[changed][0]}. Ingest all the files together into a new store."
        )
    return cast
