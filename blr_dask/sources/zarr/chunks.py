"""The stored values of one Zarr array, before any unpacking.

Common codecs are called directly. That spares zarr's copy of every chunk, its threads and its half a
millisecond per chunk. Shards and other codecs go through zarr itself.
"""

import json
import math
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

from blr_dask.errors import BlrError, listing
from blr_dask.locations import is_url, redact
from blr_dask.sources.grid.boxes import Box, FilledBox, assembled, chunk_box, chunks_met, overlap, slices
from blr_dask.sources.storage import (
    REQUESTS_AT_ONCE,
    Version,
    changed_error,
    concurrently,
    content,
    has_changed,
    read_range,
    reading,
    retried,
    version,
)

_DIRECT = ("bytes", "vlen-utf8", "zstd", "blosc", "gzip", "crc32c")
_NOT_IN_SHARD = 2**64 - 1


def store_at(location: str, *, read_only: bool = True) -> LocalStore | FsspecStore:
    """zarr's store for a path or a URL."""
    if is_url(location):
        return FsspecStore.from_url(location, {"use_listings_cache": False}, read_only=read_only)
    return LocalStore(location, read_only=read_only)


@dataclass(frozen=True)
class ZarrChunks:
    """The `ArrayStorage` of a Zarr array.

    `chunk` is the unit of decoding, and `stored` that of storage: a shard, or the chunk again. `key` is a
    template for an index, `document` the array's metadata, and `codecs` the steps that turn bytes into
    values, or None where zarr must do it. `seen` is the version that the first chunk had on opening.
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
    refuses_absent: bool
    seen: Version

    @staticmethod
    def of(array: zarr.Array[Any], location: str, *, refuses_absent: bool) -> "ZarrChunks":
        """The chunks of the array at that location."""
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
        blank = "" if dtype.kind in "OSU" else 0
        return ZarrChunks(
            location=location,
            document=json.dumps(document, sort_keys=True),
            chunk=array.chunks,
            stored=array.shards or array.chunks,
            key=metadata.encode_chunk_key((7,) * array.ndim).replace("7", "{}"),
            dtype=dtype,
            fill=blank if array.fill_value is None else array.fill_value,
            order=document.get("order", "C"),
            codecs=codecs,
            refuses_absent=refuses_absent,
            seen=version(f"{location}/{metadata.encode_chunk_key((0,) * array.ndim)}"),
        )

    @property
    def chunks_at_once(self) -> int:
        return REQUESTS_AT_ONCE if is_url(self.location) or self.codecs is None else 1

    def version(self, boxes: Sequence[Box]) -> Any:
        """The array's layout but for its shape, which an append changes, and the versions of the chunks."""
        indices = dict.fromkeys(index for box in boxes for index in chunks_met(box, self.stored))
        with reading(self.location, "a Zarr array"):
            versions = list(concurrently(self.location, version, [self._place(index) for index in indices]))
        layout = {key: value for key, value in json.loads(self.document).items() if key != "shape"}
        return layout, self.refuses_absent, list(indices), versions

    def check_unchanged(self) -> None:
        """Writing the array again touches its first chunk, which an append leaves alone once it is full."""
        if has_changed(self._place((0,) * len(self.chunk)), self.seen):
            raise changed_error(self.location)

    def read(self, box: Box, notes: list[str]) -> NDArray[Any]:
        absent: list[str] = []
        with reading(self.location, "a Zarr array"):
            if self.codecs is None:
                values = self._read_by_zarr(box)
                indices = list(chunks_met(box, self.stored))
                for names in concurrently(
                    self.location, lambda index: self._absent_from(index, box), indices
                ):
                    absent += names
            else:
                values = assembled(box, self._pieces(box, absent))
        if absent:
            fact = (
                f"The Zarr array {redact(self.location)} has no chunk {listing(absent)}. Either it was "
                f"lost, or it held nothing but the fill value, {self.fill!s:.20}"
            )
            if self.refuses_absent:
                raise BlrError(f"{fact}. Restore it, or set `read.absent_chunks` to warn.")
            notes.append(
                f"{fact}. It is read as that value. Set `read.absent_chunks` to error to refuse this."
            )
        return values

    def _place(self, index: Sequence[int]) -> str:
        return f"{self.location}/{self.key.format(*index)}"

    @cached_property
    def _array(self) -> zarr.Array[Any]:
        return zarr.Array.from_dict(StorePath(store_at(self.location)), json.loads(self.document))

    def _read_by_zarr(self, box: Box) -> NDArray[Any]:
        try:
            return np.asarray(retried(self.location, self._array.__getitem__, slices(box)))
        except (ValueError, RuntimeError):  # zarr does not say which file is damaged
            for index in chunks_met(box, self.stored):
                with reading(self._place(index), "a Zarr chunk"):
                    self._array[slices(overlap(box, chunk_box(index, self.stored)))]
            raise

    def _absent_from(self, index: tuple[int, ...], box: Box) -> list[str]:
        """The names of the box's chunks that the file at `index` should hold, and does not."""
        key = self.key.format(*index)
        if version(self._place(index)) is None:
            return [key]
        sharding = json.loads(self.document).get("codecs", [{}])[0]
        if sharding.get("name") != "sharding_indexed":
            return []
        counts = [size // n for size, n in zip(self.stored, self.chunk, strict=True)]
        offsets = _shard_offsets(self._place(index), sharding["configuration"], counts)
        met = chunks_met(overlap(box, chunk_box(index, self.stored)), self.chunk)
        inner = (tuple(at % count for at, count in zip(own, counts, strict=True)) for own in met)
        return [f"{list(own)} in the shard {key}" for own in inner if offsets[own] == _NOT_IN_SHARD]

    def _pieces(self, box: Box, absent: list[str]) -> Iterator[FilledBox]:
        steps = [numcodecs.get_codec(dict(config)) for config in self.codecs or ()]
        indices = list(chunks_met(box, self.chunk))
        places = [self._place(index) for index in indices]
        # A look at a table's first rows need not wait for whole chunks to be decoded.
        is_glance = len(box) == 1 and 16 * box[0].stop < self.chunk[0] and self.dtype.kind != "O"
        is_glance &= [(step.codec_id, bool(getattr(step, "checksum", 0))) for step in steps] == [
            ("zstd", False)
        ]
        for index, place, data in zip(
            indices, places, concurrently(self.location, content, places), strict=True
        ):
            if data is None:
                absent.append(self.key.format(*index))
                yield (
                    chunk_box(index, self.chunk),
                    np.broadcast_to(np.array(self.fill, self.dtype), self.chunk),
                )
                continue
            with reading(place, "a Zarr chunk"):
                piece = self._head(data, box[0].stop) if is_glance else self._decode(data, steps, index)
            yield piece

    def _head(self, data: bytes, length: int) -> FilledBox:
        stream = pa.input_stream(pa.py_buffer(data), compression="zstd")
        return (range(length),), np.frombuffer(stream.read(length * self.dtype.itemsize), self.dtype, length)

    def _decode(self, data: Any, steps: Sequence[Any], index: Sequence[int]) -> FilledBox:
        for step in steps:
            data = step.decode(data)
        flat = ensure_ndarray(data).reshape(-1, order="A")
        values = flat if self.dtype.kind == "O" else flat.view(self.dtype)
        return chunk_box(index, self.chunk), values.reshape(self.chunk, order=self.order)


def _shard_offsets(location: str, sharding: Mapping[str, Any], counts: Sequence[int]) -> NDArray[np.uint64]:
    """Where each chunk starts in a shard. The marker of an absent one is the same in either byte order."""
    cells = 2 * math.prod(counts)  # an offset and a length for each chunk
    size = 8 * cells + 4 * sum(codec["name"] == "crc32c" for codec in sharding["index_codecs"])
    is_first = sharding.get("index_location") == "start"
    data = read_range(location, 0, size) if is_first else read_range(location, -size, None)
    return np.frombuffer(data, np.uint64, cells).reshape(*counts, 2)[..., 0]


def _direct_codecs(
    listed: Sequence[Mapping[str, Any]], dtype: np.dtype[Any]
) -> tuple[list[Any] | None, np.dtype[Any]]:
    """Format 3's codecs as numcodecs steps, in the order of decoding, and the type that they yield."""
    if any(codec["name"] not in _DIRECT for codec in listed):
        return None, dtype
    if listed[0]["name"] == "bytes":
        is_big = listed[0].get("configuration", {}).get("endian") == "big"
        dtype = dtype.newbyteorder(">" if is_big else "<")
    steps = []
    for codec in reversed(listed):
        has_checksum = codec.get("configuration", {}).get("checksum")
        if codec["name"] != "bytes":
            steps.append({"id": codec["name"], "checksum": True} if has_checksum else {"id": codec["name"]})
    return steps, dtype
