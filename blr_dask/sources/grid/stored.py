"""Arrays that are stored in chunks, as those of Zarr and NetCDF are, as a file of rows."""

import hashlib
import math
from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

import numpy as np
import pyarrow as pa
import xarray as xr
from numpy.typing import NDArray

from blr_dask.sources.column_types import TEXT_BYTES
from blr_dask.sources.grid.boxes import Box, assembled, covers, overlap, shape_of
from blr_dask.sources.grid.coordinates import decode_coordinate
from blr_dask.sources.grid.decoding import Decoding, meaningful
from blr_dask.sources.grid.file import GridFile, GridReader
from blr_dask.sources.grid.layout import GridVariable, lay_out
from blr_dask.sources.opened import OpenedFile
from blr_dask.sources.schema import NameMatcher
from blr_dask.sources.storage import reading
from blr_dask.sources.table import Request

WHOLE_DAYS = "blr_whole_days"  # the attribute of ingested dates that are not instants

_MOST_HELD_BYTES = 2**26
_MOST_HASHED_CELLS = 2**22


class ArrayStorage(Protocol):
    """Where one array's values lie, before any decoding."""

    @property
    def location(self) -> str:
        """The array or its file, for messages."""

    @property
    def dtype(self) -> np.dtype[Any]:
        """The type that `read` gives."""

    @property
    def chunk(self) -> tuple[int, ...]:
        """The shape that is decompressed at once."""

    @property
    def chunks_at_once(self) -> int:
        """How many chunks may be in flight in one `read`."""

    def read(self, box: Box, notes: list[str]) -> NDArray[Any]:
        """The stored values in the box. Warnings are added to `notes`."""

    def version(self, boxes: Sequence[Box]) -> Any:
        """Changes when the values in the boxes may have."""

    def check_unchanged(self) -> None:
        """Refuse an array that has been replaced since it was opened."""


@dataclass(frozen=True)
class StoredArray:
    """A `GridArray` in storage. One that `is_rewritten` by every append is known by its values instead."""

    storage: ArrayStorage
    decoding: Decoding
    is_rewritten: bool = False

    @property
    def item_bytes(self) -> int:
        """The memory that one stored value takes."""
        return TEXT_BYTES if self.storage.dtype.kind == "O" else self.storage.dtype.itemsize

    @property
    def most_held_cells(self) -> int:
        """The most values that a cursor keeps."""
        return max(math.prod(self.storage.chunk), _MOST_HELD_BYTES // self.item_bytes)

    def cursor(self, bounds: Box) -> "ChunkCursor":
        return ChunkCursor(self, bounds)

    def version(self, boxes: Sequence[Box]) -> Any:
        if self.is_rewritten and sum(math.prod(shape_of(box)) for box in boxes) <= _MOST_HASHED_CELLS:
            return self.decoding, [_hash_values(self.storage.read(box, notes=[])) for box in boxes]
        return self.decoding, self.storage.version(boxes)

    def check_unchanged(self) -> None:
        if not self.is_rewritten:
            self.storage.check_unchanged()


def _hash_values(values: NDArray[Any]) -> tuple[str, str]:
    data = repr(values.tolist()).encode() if values.dtype.kind in "OT" else values.tobytes()
    return str(values.dtype), hashlib.sha256(data).hexdigest()


class ChunkCursor:
    """A `Cursor` that keeps the chunks that it last read, since the next block is often in them too."""

    def __init__(self, array: StoredArray, bounds: Box) -> None:
        self.array = array
        self.bounds = bounds
        self.held: tuple[Box, NDArray[Any]] | None = None

    def read(self, box: Box, notes: list[str]) -> NDArray[Any]:
        if self.held is None or not covers(self.held[0], box):
            self.held = None
            extent = self._extent(box)
            self.held = extent, self.array.storage.read(extent, notes)
        with reading(self.array.storage.location, "CF-encoded values"):
            return self.array.decoding.apply(assembled(box, [self.held]))

    def _extent(self, box: Box) -> Box:
        """The box grown to the ends of its chunks, or as far along its first axis as memory allows."""
        sides = zip(box, self.array.storage.chunk, strict=True)
        whole = overlap(tuple(range(side.start, -(-side.stop // n) * n) for side, n in sides), self.bounds)
        room = self.array.most_held_cells
        if math.prod(shape_of(whole)) <= room:
            return whole
        length = max(len(box[0]), room // math.prod(shape_of(box[1:])))
        return (whole[0][:length], *box[1:])


@dataclass(frozen=True)
class StoredFile(GridFile):
    """A `File` of stored arrays."""

    arrays: Mapping[str, StoredArray]
    has_chunk_versions = True  # so a fingerprint may take many requests, which workers should make

    def read_bytes(self, request: Request) -> int:
        plan = self.plan(request, 0, 0)
        rows = min(plan.step, self.rows)
        held = in_flight = 0
        for name, feed in plan.feeds.items():
            array = self.arrays[name]
            sizes = self.variables[name].sizes.values()
            storage = array.storage
            chunk = math.prod(storage.chunk)
            across = zip(feed.axes, storage.chunk, sizes, strict=True)
            band = math.prod(n if axis == 0 else size for axis, n, size in across)
            block = rows * len(feed.span)
            cells = max(block, min(array.most_held_cells, band) if band > chunk else chunk)
            held += cells * array.item_bytes
            if not array.decoding.is_plain or len(feed.axes) > 1 or storage.dtype != np.float64:
                held += 8 * block
            chunks = 1 + min(storage.chunks_at_once, -(-cells // chunk))
            in_flight = max(in_flight, chunks * chunk * array.item_bytes)
        # The consumer still holds one block while the next is read.
        return held + in_flight + plan.selection.row_bytes * rows

    def reader(self, request: Request, start: int, stop: int) -> GridReader:
        plan = self.plan(request, start, stop)
        return replace(plan, arrays={name: self.arrays[name] for name in plan.feeds})


@dataclass(frozen=True)
class GroupMember:
    """One array of a store or a file. Without `is_chunked`, any range is as cheap to read as another."""

    storage: ArrayStorage
    sizes: Mapping[str, int]
    attributes: Mapping[str, Any]
    is_chunked: bool = True


@dataclass(frozen=True)
class ArrayGroup:
    """The arrays of a store or a file. If it `grows_in_place`, an append writes its coordinates anew.

    `coordinates` are the arrays that attributes declare to be such, and `size` is as in `OpenedFile`. `refused`
    has the reason why an array cannot be opened.
    """

    place: str
    coordinates: Collection[str]
    members: Mapping[str, GroupMember]
    grows_in_place: bool
    size: Hashable
    refused: Mapping[str, str] = field(default_factory=dict)

    def renamed(self, rename: Mapping[str, str]) -> "ArrayGroup":
        """The group with the names that `read.rename` gives its arrays and dimensions."""
        dims = (dim for member in self.members.values() for dim in member.sizes)
        new_names = NameMatcher([*self.members, *dims], self.place).renamed(rename)

        def keyed(values: Mapping[str, Any]) -> dict[str, Any]:
            return {new_names.get(name, name): value for name, value in values.items()}

        members = {name: replace(member, sizes=keyed(member.sizes)) for name, member in self.members.items()}
        return replace(
            self, members=keyed(members), coordinates={new_names.get(name, name) for name in self.coordinates}
        )


def declared_coordinates(attributes: Mapping[str, Any], members: Mapping[str, GroupMember]) -> set[str]:
    """The arrays that a `coordinates` attribute of the group, or of a member, lists."""
    listed = [attributes, *(member.attributes for member in members.values())]
    return {word for each in listed for word in str(each.get("coordinates", "")).split()}


def open_group(group: ArrayGroup, name: str, request: Request, anchor: Sequence[str]) -> OpenedFile:
    """The group's arrays as rows."""
    place = group.place
    members = group.members
    arrays = {}
    variables = {key: GridVariable({}, None, 0, refusal=reason) for key, reason in group.refused.items()}
    for key, member in members.items():
        is_index = list(member.sizes) == [key]
        decoding = Decoding.of(meaningful(member.attributes, is_index=is_index), member.storage.dtype)
        is_coordinate = is_index or key in group.coordinates
        if (
            is_coordinate
            and decoding.is_limited_to_2262(member.storage.dtype)
            and _passes_2262(member, decoding)
        ):
            decoding = decoding.with_own_clock()
        arrays[key] = StoredArray(member.storage, decoding)
        column = decoding.column(member.storage.dtype)
        if column and column.kind == "date" and member.attributes.get(WHOLE_DAYS):
            column = replace(column, whole_days=True)
        elif column and column.raw.kind == "M" and (zone := _zone_of(member.attributes)):
            column = replace(column, declared_type=pa.timestamp(np.datetime_data(column.raw)[0], zone))
        variables[key] = GridVariable(
            sizes=member.sizes,
            column=column,
            item_bytes=arrays[key].item_bytes,
            chunks=member.storage.chunk if member.is_chunked else None,
            is_coordinate=is_coordinate,
        )
    layout = lay_out(variables, place, request.names, anchor)
    for key, member in members.items():
        if group.grows_in_place and not layout.sizes.keys() <= member.sizes.keys():
            arrays[key] = replace(arrays[key], is_rewritten=True)
    file = StoredFile(name, place, layout.schema, layout, variables, arrays)
    by_row, held = file.split_coordinates({key for key, array in arrays.items() if array.decoding.clock})
    return OpenedFile(
        file,
        layout.sizes,
        by_row,
        {key: _load(members[key], arrays[key].decoding) for key in held},
        group.size,
    )


def _zone_of(attributes: Mapping[str, Any]) -> str | None:
    """The zone in which an array's instants are shown. Other writers use the attribute for free text."""
    zone = str(attributes.get("timezone", ""))
    try:
        pa.scalar(0, pa.timestamp("s", zone)).as_py()
    except (ValueError, LookupError, OSError):
        return None
    return zone


def _passes_2262(member: GroupMember, decoding: Decoding) -> bool:
    """Whether the first or the last date is beyond the reach of nanoseconds."""
    if not all(sizes := member.sizes.values()):
        return False
    ends = tuple(range(1) for _ in sizes), tuple(range(size - 1, size) for size in sizes)
    try:
        for end in ends:
            decoding.apply(member.storage.read(end, notes=[]).reshape(-1))
    except (ValueError, OverflowError):
        return True
    return False


def _load(member: GroupMember, decoding: Decoding) -> xr.Variable:
    shape = tuple(member.sizes.values())
    stored = np.empty(shape, member.storage.dtype)
    if stored.size:
        stored = member.storage.read(tuple(map(range, shape)), notes=[])
    with reading(member.storage.location, "CF-encoded values"):
        return decode_coordinate(stored, list(member.sizes), member.attributes, decoding)
