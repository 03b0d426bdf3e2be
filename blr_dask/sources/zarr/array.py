"""One Zarr array as its writer meant it: missing values, CF packing, dates and absent chunks."""

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr
import zarr
from numpy.typing import NDArray
from xarray.backends.zarr import FillValueCoder

from blr_dask.errors import BlrError, listing
from blr_dask.locations import redact
from blr_dask.sources.grid.boxes import Box, assembled, covers, overlap, shape_of
from blr_dask.sources.options import ReadOptions
from blr_dask.sources.schema import TEXT_BYTES, Column
from blr_dask.sources.storage import reading
from blr_dask.sources.zarr.chunks import Chunks

DECODING_KEYS = ("scale_factor", "add_offset", "_FillValue", "missing_value", "_Unsigned", "dtype")
TIME_KEYS = ("units", "calendar")
_MOST_HELD_BYTES = 2**26


def _decoding(array: zarr.Array[Any], options: ReadOptions) -> dict[str, Any]:
    """The attributes that change the meaning of stored values; none for plain numbers."""
    given: dict[str, Any] = dict(array.attrs)
    kind = array.dtype.kind
    keys = {key: given[key] for key in DECODING_KEYS if given.get(key) is not None}
    if " since " in str(given.get("units")) or str(keys.get("dtype")).startswith("timedelta64"):
        keys |= {key: given[key] for key in TIME_KEYS if key in given}
    elif keys.get("dtype") != "bool":
        keys.pop("dtype", None)
    if kind == "f" and isinstance(fill := keys.get("_FillValue"), str):
        keys["_FillValue"] = FillValueCoder.decode(fill, array.dtype) if fill.endswith("=") else float(fill)
    # Format 2 cannot tell a fill value of 0 that was meant from the one that zarr gives by default.
    fill = array.fill_value if array.metadata.zarr_format == 2 else None
    if fill is not None and kind in "iufTUO" and (options.zero_is_missing or fill not in (0, "0", "")):
        keys.setdefault("_FillValue", fill.item() if isinstance(fill, np.generic) else fill)
    if kind not in "iuf":
        return {key: keys[key] for key in ("_FillValue", "missing_value") if key in keys and kind in "TUO"}
    return {key: value for key, value in keys.items() if not (isinstance(value, float) and math.isnan(value))}


@dataclass(frozen=True)
class StoredArray:
    chunks: Chunks
    decoding: Mapping[str, Any]
    refuses_absent: bool

    @staticmethod
    def of(array: zarr.Array[Any], location: str, options: ReadOptions) -> "StoredArray":
        return StoredArray(
            Chunks.of(array, location), _decoding(array, options), options.absent_chunks == "error"
        )

    @property
    def item_bytes(self) -> int:
        return TEXT_BYTES if self.chunks.dtype.kind == "O" else self.chunks.dtype.itemsize

    def column(self) -> Column | None:
        try:
            example = self.decoded(np.zeros(1, self.chunks.dtype))
        except (ValueError, TypeError, OverflowError):  # such as a calendar that NumPy's dates cannot hold
            return None
        # A float would hold the gaps of 64-bit integers but not their values, so those keep their marker.
        gaps = isinstance(example, np.ma.MaskedArray) and example.dtype.itemsize < 8
        return Column.of(example.dtype, gaps=gaps)

    def decoded(self, stored: NDArray[Any]) -> NDArray[Any]:
        if not stored.dtype.isnative:
            stored = stored.astype(stored.dtype.newbyteorder("="))
        if not self.decoding:
            return stored
        markers = [self.decoding[key] for key in ("_FillValue", "missing_value") if key in self.decoding]
        if len(markers) == len(self.decoding):
            if stored.dtype.kind in "OTU":
                return np.where(np.isin(stored.astype(object), np.hstack(markers)), "", stored.astype(object))
            marked = np.hstack(markers)
            missing = np.isin(stored, marked.astype(stored.dtype) if stored.dtype.kind == "f" else marked)
            if stored.dtype.kind == "f":
                return np.where(missing, np.nan, stored)
            return np.ma.MaskedArray(stored, missing)
        unit: Any = "ns" if stored.dtype.kind == "f" else "us"
        variable = xr.conventions.decode_cf_variable(
            "values",
            xr.Variable(["cell"], stored.reshape(-1), dict(self.decoding)),
            decode_times=xr.coders.CFDatetimeCoder(use_cftime=False, time_unit=unit),
            decode_timedelta=xr.coders.CFTimedeltaCoder(decode_via_units=False),
        )
        return variable.values.reshape(stored.shape)

    def read(self, box: Box, notes: list[str]) -> NDArray[Any]:
        """The stored values in the box."""
        absent: list[str] = []
        with reading(self.chunks.location, "a Zarr array"):
            values = self.chunks.read(box, absent)
        if absent:
            fact = (
                f"The Zarr array {redact(self.chunks.location)} has no chunk {listing(absent)}. Either it "
                f"was lost, or it held nothing but the fill value, {self.chunks.fill!s:.20}"
            )
            if self.refuses_absent:
                raise BlrError(f"{fact}. Restore it, or set `read.absent_chunks` to warn.")
            notes.append(f"{fact}, as which it is read. Set `read.absent_chunks` to error to refuse this.")
        return values

    def cursor(self, bounds: Box) -> "ChunkCursor":
        return ChunkCursor(self, bounds)

    def version(self, boxes: Sequence[Box]) -> Any:
        keys = list(dict.fromkeys(key for box in boxes for key in self.chunks.keys(box)))
        with reading(self.chunks.location, "a Zarr array"):
            versions = self.chunks.versions(keys)
        layout = {key: value for key, value in json.loads(self.chunks.document).items() if key != "shape"}
        return layout, sorted(self.decoding.items()), self.refuses_absent, keys, versions

    def most_held_cells(self) -> int:
        return max(math.prod(self.chunks.chunk), _MOST_HELD_BYTES // self.item_bytes)


class ChunkCursor:
    """Keeps the chunks that it last decoded, since the next block is often in them too."""

    def __init__(self, array: StoredArray, bounds: Box) -> None:
        self.array, self.bounds = array, bounds
        self.held: tuple[Box, NDArray[Any]] | None = None

    def read(self, box: Box, notes: list[str]) -> NDArray[Any]:
        if self.held is None or not covers(self.held[0], box):
            self.held = None
            extent = self._extent(box)
            self.held = extent, self.array.read(extent, notes)
        with reading(self.array.chunks.location, "CF-encoded values"):
            return self.array.decoded(assembled(box, [self.held]))

    def _extent(self, box: Box) -> Box:
        """The box grown to the ends of its chunks, or as far along its first axis as memory allows."""
        sides = zip(box, self.array.chunks.chunk, strict=True)
        whole = overlap(tuple(range(side.start, -(-side.stop // n) * n) for side, n in sides), self.bounds)
        room = self.array.most_held_cells()
        if math.prod(shape_of(whole)) <= room:
            return whole
        length = max(len(box[0]), room // math.prod(shape_of(box[1:])))
        return (whole[0][:length], *box[1:])
