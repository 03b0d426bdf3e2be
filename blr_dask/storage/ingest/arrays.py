"""How a column becomes a Zarr array: its name, its type and its metadata."""

import json
import re
from collections.abc import Mapping
from typing import Any

import numpy as np
import zarr
from zarr.codecs import BloscCodec, Crc32cCodec
from zarr.core.buffer import default_buffer_prototype
from zarr.storage import StorePath

from blr_dask.errors import BlrError
from blr_dask.locations import is_url
from blr_dask.sources.grid.layout import ROW
from blr_dask.sources.grid.stored import WHOLE_DAYS
from blr_dask.sources.traits import Traits
from blr_dask.sources.values import TEXT
from blr_dask.sources.zarr.chunks import store_at

_UNITS = {"s": "seconds", "ms": "milliseconds", "us": "microseconds", "ns": "nanoseconds"}
_NOT_A_TIME = np.iinfo(np.int64).min
_FILL_VALUES = {"f": np.nan, "T": "", "b": False, "m": _NOT_A_TIME, "M": _NOT_A_TIME}
_NO_FOLDER_NAME = re.compile(r"^(\.*|zarr\.json|\.z(array|group|attrs|metadata))\Z|[/\\\0\ud800-\udfff]")
_NO_OBJECT_NAME = re.compile(r"::|\?.*versionId=|[\0-\x1f]")  # fsspec reads the first two as part of the URL
_LONGEST_NAME_BYTES = 255

Document = dict[str, Any]


def check_name(name: str, location: str) -> None:
    """Refuse a column whose name cannot be that of a folder in the store."""
    is_unfit = _NO_FOLDER_NAME.search(name) or (is_url(location) and _NO_OBJECT_NAME.search(name))
    if is_unfit or len(name.encode()) > _LONGEST_NAME_BYTES:
        raise BlrError(f"Zarr cannot name an array {name!r}. Rename that column.")


def new_document(dtype: np.dtype[Any], traits: Traits, rows: int, chunk_rows: int) -> Document:
    """The metadata of a new array. Dates and durations follow the CF conventions, as xarray writes them."""
    attributes: dict[str, Any] = dict(traits.attributes)
    if dtype.kind in "mM":
        attributes = _time_attributes(dtype)
    if traits.whole_days:
        attributes[WHOLE_DAYS] = True
    blosc = BloscCodec(cname="lz4", clevel=5, shuffle="noshuffle" if dtype == TEXT else "shuffle")
    array = zarr.create_array(
        {},
        shape=(rows,),
        chunks=(chunk_rows,),
        dimension_names=[ROW],
        dtype=np.int64 if dtype.kind in "mM" else str if dtype == TEXT else dtype,
        fill_value=_FILL_VALUES.get(dtype.kind, 0),
        attributes=attributes,
        compressors=[blosc, Crc32cCodec()],
    )
    return document_of(array)


def _time_attributes(dtype: np.dtype[Any]) -> dict[str, str]:
    units = _UNITS[np.datetime_data(dtype)[0]]
    if dtype.kind == "M":
        return {"units": f"{units} since 1970-01-01", "calendar": "proleptic_gregorian"}
    return {"units": units, "dtype": str(dtype)}


def stored_type(array: zarr.Array[Any]) -> np.dtype[Any]:
    """The type of the column that an ingested array holds."""
    times = (np.dtype(f"{kind}8[{unit}]") for kind in "mM" for unit in _UNITS)
    return next(
        (each for each in times if _time_attributes(each).items() <= array.attrs.items()), array.dtype
    )


def document_of(array: zarr.Array[Any]) -> Document:
    """The content of the array's zarr.json."""
    return json.loads(array.metadata.to_buffer_dict(default_buffer_prototype())["zarr.json"].to_bytes())


def unpublished_array(location: str, name: str, document: Mapping[str, Any]) -> zarr.Array[Any]:
    """An array to write chunks through, with metadata that the store does not show yet."""
    array = zarr.Array.from_dict(StorePath(store_at(location, read_only=False), name), dict(document))
    # An absent chunk must mean a lost one, so chunks of zeros are written too.
    return array.with_config({"write_empty_chunks": True})
