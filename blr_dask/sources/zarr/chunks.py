"""The stored values of one Zarr array, before any unpacking.

Common codecs are called directly. That spares zarr's copy of every chunk, its threads and its half a
millisecond per chunk. Shards and other codecs go through zarr itself.
"""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numcodecs
import numpy as np
import pyarrow as pa
import zarr
from numcodecs.compat import ensure_ndarray
from numpy.typing import NDArray
from zarr.core.buffer import default_buffer_prototype
from zarr.storage import FsspecStore, LocalStore, StorePath

from blr_dask.locations import is_url
from blr_dask.sources.grid.boxes import Box, Tile, assembled, chunk_box, chunks_met, slices
from blr_dask.sources.storage import content, each, retried, version

_DIRECT = ("bytes", "vlen-utf8", "zstd", "blosc", "gzip")


def store_at(location: str, *, read_only: bool = True) -> LocalStore | FsspecStore:
    if is_url(location):
        return FsspecStore.from_url(location, {"use_listings_cache": False}, read_only=read_only)
    return LocalStore(location, read_only=read_only)


@dataclass(frozen=True)
class Chunks:
    """`chunk` is the unit of decoding, and `stored` that of storage: a shard, or the chunk again.

    `key` is a template for an index, `document` the array's metadata, and `codecs` the steps that turn
    bytes into values, or None where zarr must do it.
    """

    location: str
    document: str
    chunk: tuple[int, ...]
    stored: tuple[int, ...]
    key: str
    dtype: np.dtype[Any]
    fill: Any
    order: Any
    codecs: Sequence[Mapping[str, Any]] | None

    @staticmethod
    def of(array: zarr.Array[Any], location: str) -> "Chunks":
        metadata = array.metadata
        files = metadata.to_buffer_dict(default_buffer_prototype())
        document = json.loads(files["zarr.json" if metadata.zarr_format == 3 else ".zarray"].to_bytes())
        document.pop("attributes", None)
        dtype = np.dtype(object) if array.dtype.kind == "T" else array.dtype
        codecs: list[Any] | None
        if metadata.zarr_format == 2:
            codecs = [step for step in (*(document["filters"] or ()), document["compressor"]) if step][::-1]
        else:
            codecs, dtype = _direct_codecs(document["codecs"], dtype)
        fill = array.fill_value
        return Chunks(
            location,
            json.dumps(document, sort_keys=True),
            array.chunks,
            array.shards or array.chunks,
            metadata.encode_chunk_key((7,) * array.ndim).replace("7", "{}"),
            dtype,
            fill if fill is not None else "" if dtype.kind in "OSU" else 0,
            document.get("order", "C"),
            codecs,
        )

    def keys(self, box: Box) -> list[str]:
        return [self.key.format(*index) for index in chunks_met(box, self.stored)]

    def versions(self, keys: Sequence[str]) -> list[Any]:
        return list(each(self.location, version, [f"{self.location}/{key}" for key in keys]))

    def read(self, box: Box, absent: list[str]) -> NDArray[Any]:
        """The values in the box. The keys of chunks that are not stored are added to `absent`."""
        if self.codecs is not None:
            return assembled(box, self._tiles(box, absent))
        keys = self.keys(box)
        absent += [key for key, found in zip(keys, self.versions(keys), strict=True) if found is None]
        return np.asarray(retried(self.location, self._array.__getitem__, slices(box)))

    @cached_property
    def _array(self) -> zarr.Array[Any]:
        return zarr.Array.from_dict(StorePath(store_at(self.location)), json.loads(self.document))

    def _tiles(self, box: Box, absent: list[str]) -> Iterator[Tile]:
        steps = [numcodecs.get_codec(dict(config)) for config in self.codecs or ()]
        indices = list(chunks_met(box, self.chunk))
        keys = [self.key.format(*index) for index in indices]
        contents = each(self.location, content, [f"{self.location}/{key}" for key in keys])
        # A look at a table's first rows need not wait for whole chunks to be decoded.
        is_glance = len(box) == 1 and 16 * box[0].stop < self.chunk[0] and self.dtype.kind != "O"
        is_glance &= [step.codec_id for step in steps] == ["zstd"]
        for index, key, data in zip(indices, keys, contents, strict=True):
            if data is None:
                absent.append(key)
                values = np.broadcast_to(np.array(self.fill, self.dtype), self.chunk)
            elif is_glance:
                stream = pa.input_stream(pa.py_buffer(data), compression="zstd")
                head = stream.read(box[0].stop * self.dtype.itemsize)
                yield (range(box[0].stop),), np.frombuffer(head, self.dtype, box[0].stop)
                continue
            else:
                for step in steps:
                    data = step.decode(data)
                flat = ensure_ndarray(data).reshape(-1, order="A")
                values = flat if self.dtype.kind == "O" else flat.view(self.dtype)
                values = values.reshape(self.chunk, order=self.order)
            yield chunk_box(index, self.chunk), values


def _direct_codecs(
    listed: Sequence[Mapping[str, Any]], dtype: np.dtype[Any]
) -> tuple[list[Any] | None, np.dtype[Any]]:
    """Format 3's codecs as numcodecs steps, in the order of decoding, and the type that they yield."""
    if any(codec["name"] not in _DIRECT for codec in listed):
        return None, dtype
    if listed[0]["name"] == "bytes":
        is_big = listed[0].get("configuration", {}).get("endian") == "big"
        dtype = dtype.newbyteorder(">" if is_big else "<")
    return [{"id": codec["name"]} for codec in reversed(listed) if codec["name"] != "bytes"], dtype
