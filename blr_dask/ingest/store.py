"""Writing an ingested store so that a failure leaves what was there before.

Chunks are written first and the metadata that reveals them last.
"""

import json
import shutil
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import filelock
import numpy as np
import zarr
from numpy.typing import NDArray
from zarr.codecs import BloscCodec
from zarr.core.buffer import default_buffer_prototype
from zarr.core.sync import sync
from zarr.storage import StorePath

from blr_dask.errors import BlrError, listing
from blr_dask.locations import filesystem, is_url, redact
from blr_dask.sources.grid.layout import ROW
from blr_dask.sources.schema import Names
from blr_dask.sources.storage import first_line, reading
from blr_dask.sources.table import Table
from blr_dask.sources.values import TEXT, as_raw
from blr_dask.sources.zarr.chunks import store_at
from blr_dask.sources.zarr.store import WHOLE_ROWS, group_members

_UNITS = {"s": "seconds", "ms": "milliseconds", "us": "microseconds", "ns": "nanoseconds"}
_NOT_A_TIME = np.iinfo(np.int64).min


class Writer:
    """Takes runs of rows of any length and writes whole chunks, from row `start` on.

    `arrays` and `types` are keyed by the source's names. The arrays already have their final length.
    """

    def __init__(
        self, arrays: Mapping[str, zarr.Array[Any]], types: Mapping[str, np.dtype[Any]], start: int
    ) -> None:
        self.arrays, self.types, self.start = arrays, types, start
        first = next(iter(arrays.values()))
        self.length, self.stop = first.chunks[0], first.shape[0]
        self.buffers = {name: np.empty(min(self.length, self.stop - start), types[name]) for name in arrays}
        self.held = 0

    def add(self, columns: Mapping[str, NDArray[Any]]) -> int:
        fitted = {name: _fitted(name, values, self.types[name]) for name, values in columns.items()}
        rows, taken = len(next(iter(fitted.values()))), 0
        while taken < rows:
            end = min(self.stop, (self.start // self.length + 1) * self.length)
            count = min(rows - taken, end - self.start - self.held)
            for name, values in fitted.items():
                self.buffers[name][self.held : self.held + count] = values[taken : taken + count]
            self.held, taken = self.held + count, taken + count
            if self.start + self.held == end:
                for name, array in self.arrays.items():
                    chunk = self.buffers[name][: self.held]
                    array[self.start : end] = chunk.view(np.int64) if chunk.dtype.kind in "mM" else chunk
                self.start, self.held = end, 0
        return rows


def _fitted(name: str, values: NDArray[Any], dtype: np.dtype[Any]) -> NDArray[Any]:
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


def _encoding(dtype: np.dtype[Any]) -> dict[str, Any]:
    """Keys for zarr.create_array. Dates and durations follow the CF conventions, as xarray writes them."""
    attributes: dict[str, Any] = {}
    if dtype.kind in "mM":
        units = _UNITS[np.datetime_data(dtype)[0]]
        dates = {"units": f"{units} since 1970-01-01", "calendar": "proleptic_gregorian"}
        attributes = dates if dtype.kind == "M" else {"units": units, "dtype": str(dtype)}
    return {
        "dtype": np.int64 if dtype.kind in "mM" else str if dtype == TEXT else dtype,
        "fill_value": {"f": np.nan, "T": "", "b": False, "m": _NOT_A_TIME, "M": _NOT_A_TIME}.get(
            dtype.kind, 0
        ),
        "attributes": attributes,
        "compressors": BloscCodec(cname="lz4", clevel=5, shuffle="noshuffle" if dtype == TEXT else "shuffle"),
    }


def _detached(location: str, name: str, document: Mapping[str, Any], rows: int) -> zarr.Array[Any]:
    """The array at its coming length, which the store does not show yet."""
    path = StorePath(store_at(location, read_only=False), name)
    array = zarr.Array.from_dict(path, {**document, "shape": [rows]})
    # An absent chunk must mean a lost one, so chunks of zeros are written too.
    return array.with_config({"write_empty_chunks": True})


def _document(array: zarr.Array[Any]) -> bytes:
    return array.metadata.to_buffer_dict(default_buffer_prototype())["zarr.json"].to_bytes()


def _put(location: str, data: bytes) -> None:
    store = store_at(location.rpartition("/")[0], read_only=False)
    buffer = default_buffer_prototype().buffer.from_bytes(data)
    sync(store.set(location.rpartition("/")[2], buffer))


@contextmanager
def _writing(location: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise BlrError(
            f"Cannot write {redact(location)}: {first_line(error)}. Check the free space and the permissions."
        ) from None


def _is_taken(location: str) -> bool:
    fs, path = filesystem(location)
    try:
        return fs.info(path)["type"] != "directory" or bool(fs.ls(path))
    except FileNotFoundError:
        return False


@contextmanager
def creating(location: str, table: Table, chunk_rows: int) -> Iterator[Writer]:
    """On disk the store is built beside its place. An object store is no group until the last write."""
    for name in table.kinds:
        if not name.strip(".") or name == "zarr.json" or any(mark in name for mark in "/\\"):
            raise BlrError(f"Zarr cannot name an array {name!r}. Rename that column.")
    place = Path(location)
    building = location if is_url(location) else str(place.with_name(f".{place.name}.{uuid.uuid4().hex[:8]}"))
    with _writing(location):
        if _is_taken(location):
            raise BlrError(f"{redact(location)} exists already. Choose another path, or append to it.")
        try:
            arrays = {}
            for name in table.kinds:
                keys = _encoding(table.raw_types[name])
                blank = zarr.create_array({}, shape=(0,), chunks=(chunk_rows,), dimension_names=[ROW], **keys)
                arrays[name] = _detached(building, name, json.loads(_document(blank)), table.rows)
            yield Writer(arrays, table.raw_types, 0)
            for name, array in arrays.items():
                _put(f"{building}/{name}/zarr.json", _document(array))
            _mark(building, table.rows, {})
            if not is_url(location):
                Path(building).rename(location)
        except BaseException:
            if not is_url(location):
                shutil.rmtree(building, ignore_errors=True)
            elif _is_taken(location):
                fs, path = filesystem(location)
                fs.rm(path, recursive=True)
            raise


def _mark(location: str, rows: int, attributes: Mapping[str, Any]) -> None:
    """Write the group's metadata, with the rows that count should its arrays differ in length."""
    group = {"zarr_format": 3, "node_type": "group", "attributes": {**attributes, WHOLE_ROWS: rows}}
    _put(f"{location}/zarr.json", json.dumps(group).encode())


@contextmanager
def appending(location: str, table: Table, chunk_rows: int) -> Iterator[Writer]:
    with _writing(location), _locked(location):
        if not _is_taken(location):
            with creating(location, table, chunk_rows) as writer:
                yield writer
            return
        with reading(location, "a Zarr store to append to"):
            attributes, members = group_members(location)
        if WHOLE_ROWS not in attributes:
            raise BlrError(f"{redact(location)} was not made by `blr ingest`. Ingest into a new store.")
        if any(file.location == redact(location) for file in table.files):
            raise BlrError(f"{redact(location)} is both the source and the destination. Choose another.")
        start = _length(members, attributes[WHOLE_ROWS], redact(location))
        stored = _matched(table, members, redact(location))
        types = {name: _type_for(name, table, members[own]) for name, own in stored.items()}
        before = {own: _document(members[own]) for own in stored.values()}
        arrays = {
            name: _detached(location, own, json.loads(before[own]), start + table.rows)
            for name, own in stored.items()
        }
        yield Writer(arrays, types, start)
        _mark(location, start, attributes)
        try:
            for name, own in stored.items():
                _put(f"{location}/{own}/zarr.json", _document(arrays[name]))
        except BaseException:
            for own, document in before.items():
                _put(f"{location}/{own}/zarr.json", document)
            raise


@contextmanager
def _locked(location: str) -> Iterator[None]:
    """Two appends at once would write the same chunks. Object stores have no lock to take."""
    if is_url(location):
        yield
        return
    place = Path(location)
    try:
        with filelock.FileLock(place.with_name(f".{place.name}.lock"), timeout=0):
            yield
    except filelock.Timeout:
        raise BlrError(f"Another ingest is appending to {location}. Try again when it has ended.") from None


def _length(members: Mapping[str, Any], whole_rows: int, place: str) -> int:
    arrays = [member for member in members.values() if isinstance(member, zarr.Array) and member.ndim == 1]
    lengths = {array.shape[0] for array in arrays}
    is_regular = len(arrays) == len(members) and len({array.chunks for array in arrays}) == 1
    if not is_regular or (len(lengths) > 1 and min(lengths) != whole_rows):
        raise BlrError(f"{place} was changed by another program. Ingest into a new store.")
    return min(lengths)


def _matched(table: Table, members: Mapping[str, Any], place: str) -> dict[str, str]:
    """The store's name for each of the source's columns."""
    names = Names(members, place, "An append needs the store's own columns.")
    stored = {name: names[name] for name in table.kinds}
    if lacking := [name for name in members if name not in stored.values()]:
        raise BlrError(f"The new rows lack {listing(lacking)}, which {place} has. Add them, even if empty.")
    if len(stored) > len(members):
        raise BlrError(f"Two of the new columns match one column of {place}. Remove one of them.")
    return stored


def _type_for(name: str, table: Table, array: zarr.Array[Any]) -> np.dtype[Any]:
    """The type in which the store holds a column, if the new column is of a kind to go there."""
    dtype = array.dtype
    for unit, word in _UNITS.items():
        if array.attrs.get("units") == f"{word} since 1970-01-01":
            dtype = np.dtype(f"M8[{unit}]")
        elif array.attrs.get("dtype") == f"timedelta64[{unit}]":
            dtype = np.dtype(f"m8[{unit}]")
    new = table.raw_types[name]
    files: list[Any] = list(table.files)
    is_empty = all(file.schema.columns[file.schema.find(name)].empty for file in files)
    numeric = {new.kind, dtype.kind} <= set("biuf")
    codes = dtype == TEXT and new.kind in "iu"  # one day's codes may happen to be all digits
    if not (is_empty or numeric or new.kind == dtype.kind or codes):
        raise BlrError(
            f"The store holds the column {name!r} as {dtype}, but the new rows have {table.kinds[name]} "
            "values there. Correct them, or ingest all the files together into a new store."
        )
    return dtype
