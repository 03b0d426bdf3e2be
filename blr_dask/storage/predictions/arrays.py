"""One Zarr array as plain values: its metadata document, and its chunks as bytes."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import zarr
from numpy.typing import NDArray
from zarr.core.buffer import default_buffer_prototype
from zarr.storage import MemoryStore, StorePath

from blr_dask.storage.packing import jsonable
from blr_dask.storage.predictions.base import stored_bytes
from blr_dask.storage.records import DamagedError
from blr_dask.storage.versions import CODECS

Document = dict[str, Any]
_UNITS = {"s": "seconds", "ms": "milliseconds", "us": "microseconds", "ns": "nanoseconds"}


def stored_type(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """The type, with a time counted in seconds if its own unit is longer."""
    if dtype.kind in "mM" and np.datetime_data(dtype)[0] not in _UNITS:
        return np.dtype(f"{dtype.kind}8[s]")
    return dtype


def _time_attributes(dtype: np.dtype[Any]) -> dict[str, str]:
    """They depend on the type alone, so that later rows are encoded as the first were."""
    unit = _UNITS[np.datetime_data(dtype)[0]]
    if dtype.kind == "M":
        return {"units": f"{unit} since 1970-01-01", "calendar": "proleptic_gregorian"}
    return {"units": unit, "dtype": str(dtype)}


def describe_array(
    sizes: Mapping[Any, int], chunks: Sequence[int], dtype: np.dtype[Any], attributes: Mapping[str, Any]
) -> Document:
    """An array's zarr.json. Times follow the CF conventions."""
    if dtype.kind in "mM":
        attributes = {**attributes, **_time_attributes(stored_type(dtype))}
        dtype = np.dtype(np.int64)
    array = zarr.create_array(
        {},
        shape=tuple(sizes.values()),
        chunks=tuple(chunks),
        dtype=dtype,
        compressors=CODECS,
        fill_value=np.nan if dtype.kind == "f" else None,
        dimension_names=list(sizes),
        attributes=jsonable(attributes),
        zarr_format=3,
    )
    return json.loads(array.metadata.to_buffer_dict(default_buffer_prototype())["zarr.json"].to_bytes())


def chunk_shape(document: Document) -> list[int]:
    """The shape of each of an array's chunks."""
    return document["chunk_grid"]["configuration"]["chunk_shape"]


def chunk_key(index: Sequence[int]) -> str:
    """A chunk's path within its array."""
    return "/".join(["c", *map(str, index)])


def chunk_keys(document: Document) -> list[str]:
    """The paths of all an array's chunks."""
    counts = (
        -(-size // length) for size, length in zip(document["shape"], chunk_shape(document), strict=True)
    )
    return list(map(chunk_key, np.ndindex(*counts)))


def _in_memory(document: Document, shape: Sequence[int], chunks: dict[str, Any]) -> zarr.Array[Any]:
    array = zarr.Array.from_dict(StorePath(MemoryStore(chunks)), {**document, "shape": list(shape)})
    return array.with_config({"write_empty_chunks": True})  # an absent chunk must mean a lost one


def encode(document: Document, values: NDArray[Any]) -> dict[str, bytes]:
    """By key, the chunks of such an array if it held just these values."""
    if values.dtype.kind in "mM":
        values = values.astype(stored_type(values.dtype)).view(np.int64)
    chunks: dict[str, Any] = {}
    _in_memory(document, values.shape, chunks)[...] = values
    return {key: buffer.to_bytes() for key, buffer in chunks.items()}


def read_chunk(document: Document, location: str) -> NDArray[Any]:
    """One chunk's values as they are stored, flat. Raises DamagedError."""
    shape = chunk_shape(document)
    buffer = default_buffer_prototype().buffer.from_bytes(stored_bytes(location))
    try:
        return np.ravel(_in_memory(document, shape, {chunk_key([0] * len(shape)): buffer})[...])
    except (ValueError, RuntimeError):
        raise DamagedError(location) from None
