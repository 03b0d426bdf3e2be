"""One Zarr array as plain values: its name, its metadata, and its chunks as bytes."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import zarr
from numpy.typing import NDArray
from zarr.codecs import BloscCodec, Crc32cCodec
from zarr.core.buffer import default_buffer_prototype
from zarr.storage import MemoryStore, StorePath

from blr_dask.errors import BlrError
from blr_dask.locations import is_url
from blr_dask.sources.zarr.manifest import METADATA, ArrayMetadata
from blr_dask.storage.packing import jsonable

_UNITS = {"s": "seconds", "ms": "milliseconds", "us": "microseconds", "ns": "nanoseconds"}
_NOT_A_TIME = np.iinfo(np.int64).min
_FILL_VALUES = {"f": np.nan, "m": _NOT_A_TIME, "M": _NOT_A_TIME}
_NO_FOLDER_NAME = re.compile(
    r"^(\.*|zarr\.json|\.z(array|group|attrs|metadata))\Z|[/\\\0\ud800-\udfff]", re.I
)
_NO_OBJECT_NAME = re.compile(r"::|\?.*versionId=|[\0-\x1f]")  # fsspec reads the first two as part of the URL
_LONGEST_NAME_BYTES = 255


def refuse_names(names: Iterable[str], location: str, remedy: str, reserved: str = "(?!)") -> None:
    """Refuse a name that cannot be a folder of the store at `location`, or that has the pattern `reserved`."""
    for name in names:
        is_unfit = _NO_FOLDER_NAME.search(name) or (is_url(location) and _NO_OBJECT_NAME.search(name))
        if is_unfit or re.search(reserved, name) or len(name.encode()) > _LONGEST_NAME_BYTES:
            raise BlrError(f"Zarr cannot hold an array named {name[:300]!r}. {remedy}")


def compressors(level: int = 1) -> tuple[BloscCodec, Crc32cCodec]:
    """The codecs of every array: a quick compression, and then a checksum."""
    return BloscCodec(cname="lz4", clevel=level, shuffle="shuffle"), Crc32cCodec()


def storable_type(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """The type, with a time counted in seconds if its own unit is longer."""
    if dtype.kind in "mM" and np.datetime_data(dtype)[0] not in _UNITS:
        return np.dtype(f"{dtype.kind}8[s]")
    return dtype


def _time_attributes(dtype: np.dtype[Any]) -> dict[str, str]:
    """The CF attributes of a time. They depend on its type alone, so later rows are encoded as the first were."""
    unit = _UNITS[np.datetime_data(dtype)[0]]
    if dtype.kind == "M":
        return {"units": f"{unit} since 1970-01-01", "calendar": "proleptic_gregorian"}
    return {"units": unit, "dtype": str(dtype)}


def zone_attributes(source_type: pa.DataType | None) -> dict[str, str]:
    """The attribute that names a column's time zone, if it has one. Zarr itself holds instants in UTC."""
    zone = getattr(source_type, "tz", None)
    return {"timezone": zone} if zone else {}


def describe_array(
    sizes: Mapping[Any, int],
    chunk: Sequence[int],
    dtype: np.dtype[Any],
    attributes: Mapping[str, Any],
    compression_level: int = 1,
) -> ArrayMetadata:
    """The metadata of a new array. Times are stored as integers, by the CF conventions."""
    is_time = dtype.kind in "mM"
    if is_time:
        attributes = {**attributes, **_time_attributes(storable_type(dtype))}
    array = zarr.create_array(
        {},
        shape=tuple(sizes.values()),
        chunks=tuple(chunk),
        dtype=np.int64 if is_time else dtype,
        compressors=compressors(compression_level),
        fill_value=_FILL_VALUES.get(dtype.kind),
        dimension_names=list(sizes),
        attributes=jsonable(attributes),
        zarr_format=3,
    )
    return metadata_of(array)


def metadata_of(array: zarr.Array[Any]) -> ArrayMetadata:
    """The content of an array's zarr.json."""
    return json.loads(array.metadata.to_buffer_dict(default_buffer_prototype())[METADATA].to_bytes())


def _in_memory(metadata: ArrayMetadata, shape: Sequence[int], chunks: dict[str, Any]) -> zarr.Array[Any]:
    array = zarr.Array.from_dict(StorePath(MemoryStore(chunks)), {**metadata, "shape": list(shape)})
    return array.with_config({"write_empty_chunks": True})  # an absent chunk must mean a lost one


def value_type(metadata: ArrayMetadata) -> np.dtype[Any]:
    """The type of the values that an array holds, which for times follows from its attributes."""
    for dtype in (np.dtype(f"{kind}8[{unit}]") for kind in "mM" for unit in _UNITS):
        if (
            metadata["data_type"] == "int64"
            and _time_attributes(dtype).items() <= metadata["attributes"].items()
        ):
            return dtype
    return _in_memory(metadata, metadata["shape"], {}).dtype


def chunk_shape(metadata: ArrayMetadata) -> list[int]:
    """The shape of each of an array's chunks."""
    return metadata["chunk_grid"]["configuration"]["chunk_shape"]


def chunk_counts(metadata: ArrayMetadata) -> list[int]:
    """The number of chunks along each axis."""
    return [-(-size // length) for size, length in zip(metadata["shape"], chunk_shape(metadata), strict=True)]


def chunk_path(name: str, index: Sequence[int]) -> str:
    """The path within a store of one chunk of the named array."""
    return "/".join([name, "c", *map(str, index)])


def chunk_paths(name: str, counts: Sequence[int]) -> Iterator[str]:
    """The paths of all the chunks of an array that has so many along each axis."""
    return (chunk_path(name, index) for index in np.ndindex(*counts))


def encode(metadata: ArrayMetadata, values: NDArray[Any]) -> dict[str, bytes]:
    """The chunks that such an array would have if it held just these values, by their paths within it."""
    if values.dtype.kind in "mM":
        values = values.astype(storable_type(values.dtype)).view(np.int64)
    chunks: dict[str, Any] = {}
    _in_memory(metadata, values.shape, chunks)[...] = values
    return {key: buffer.to_bytes() for key, buffer in chunks.items()}


def decode(metadata: ArrayMetadata, data: bytes) -> NDArray[Any]:
    """The values of one chunk, in the chunk's full shape."""
    shape = chunk_shape(metadata)
    chunks = {"c" + "/0" * len(shape): default_buffer_prototype().buffer.from_bytes(data)}
    values = np.asarray(_in_memory(metadata, shape, chunks)[...])
    dtype = value_type(metadata)
    return values.view(dtype) if dtype.kind in "mM" else values
