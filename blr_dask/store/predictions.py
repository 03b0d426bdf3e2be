"""A prediction store's arrays, which workers fill a whole chunk at a time."""

import math
import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr
import zarr
from numpy.typing import NDArray

from blr_dask.store.claims import remove_ours
from blr_dask.store.outputs import MARK
from blr_dask.store.records import read_cached_record, write_record
from blr_dask.store.versions import CODECS

_UNITS = {"s": "seconds", "ms": "milliseconds", "us": "microseconds", "ns": "nanoseconds"}


def _time_type(dtype: np.dtype[Any]) -> np.dtype[Any]:
    return dtype if np.datetime_data(dtype)[0] in _UNITS else np.dtype(f"{dtype.kind}8[s]")


def _time_attributes(dtype: np.dtype[Any]) -> dict[str, Any]:
    unit = _UNITS[np.datetime_data(_time_type(dtype))[0]]
    if dtype.kind == "M":
        return {"units": f"{unit} since 1970-01-01", "calendar": "proleptic_gregorian"}
    return {"units": unit, "dtype": str(_time_type(dtype))}


@dataclass(frozen=True)
class PredictionStore:
    """Each chunk is a run of `prod(chunks)` rows in C order. The root group is written last, so that
    nothing opens the store before it is whole."""

    location: str
    sizes: Mapping[str, int]
    chunks: tuple[int, ...]
    types: Mapping[str, np.dtype[Any]]

    def create(self, attributes: Mapping[str, Mapping[str, Any]]) -> None:
        if read_cached_record(f"{self.location}/.progress/zarr.json"):
            return
        remove_ours(self.location, [*self.types, "zarr.json", ".progress"])
        for name, dtype in self.types.items():
            is_time = dtype.kind in "mM"
            zarr.create_array(
                f"{self.location}/{name}",
                shape=tuple(self.sizes.values()),
                chunks=self.chunks,
                dtype=np.dtype("int64") if is_time else dtype,
                compressors=CODECS,
                fill_value=np.nan if dtype.kind == "f" else None,
                dimension_names=list(self.sizes),
                attributes={**attributes.get(name, {}), **(_time_attributes(dtype) if is_time else {})},
                zarr_format=3,
            )
        write_record(f"{self.location}/.progress/zarr.json", {"created": True})

    def write(self, start: int, columns: Mapping[str, NDArray[Any]]) -> None:
        """One chunk of every array, from row `start`."""
        corner = np.unravel_index(start, tuple(self.sizes.values()))
        for name, values in columns.items():
            if (dtype := self.types[name]).kind in "mM":
                values = values.astype(_time_type(dtype)).view(np.int64)
            values = values.reshape(len(values) // math.prod(self.chunks[1:]), *self.chunks[1:])
            region = tuple(
                slice(int(at), int(at) + size) for at, size in zip(corner, values.shape, strict=True)
            )
            array = zarr.open_array(f"{self.location}/{name}", mode="r+", zarr_format=3)
            array.with_config({"write_empty_chunks": True})[region] = values

    def done(self, partition: int) -> Any:
        try:
            return read_cached_record(f"{self.location}/.progress/{partition}")
        except ValueError:
            return None

    def mark(self, partition: int, record: Any) -> None:
        write_record(f"{self.location}/.progress/{partition}", record or {}, durable=False)

    def finish(self, coordinates: Mapping[str, xr.Variable], attributes: Mapping[str, Any]) -> None:
        remove_ours(self.location, [".progress"])
        written = [*self.types, *coordinates]
        root = xr.Dataset(
            coords=coordinates, attrs={**attributes, MARK: 1, "written": written}
        ).drop_encoding()
        with warnings.catch_warnings(action="ignore"):  # format 3 has yet to standardise consolidation
            root.to_zarr(self.location, mode="a", zarr_format=3, consolidated=True, write_empty_chunks=True)
