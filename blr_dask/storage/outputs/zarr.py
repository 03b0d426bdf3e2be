"""Outputs as a Zarr store."""

import json
import math
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Self

from blr_dask.checksums import DamagedError
from blr_dask.locations import is_url
from blr_dask.migration import upgrade_output
from blr_dask.sources.storage import content
from blr_dask.sources.zarr.manifest import (
    FORMAT_ATTRIBUTE,
    METADATA,
    ArrayMetadata,
    ZarrManifest,
    differing_metadata,
)
from blr_dask.storage import files
from blr_dask.storage.columns import Columns
from blr_dask.storage.outputs.base import OutputSegment, OutputWriter, PublishedOutput
from blr_dask.storage.outputs.layout import OutputLayout, plain_values
from blr_dask.storage.outputs.stale_readers import TOMBSTONE, ReplacedOutputs, chunking_of
from blr_dask.storage.packing import jsonable
from blr_dask.storage.zarr import arrays
from blr_dask.storage.zarr.chunk_grid import ChunkGrid
from blr_dask.storage.zarr.group import ZarrGroup

_WRITTEN = "written"  # the attribute that lists the folders which are ours to replace
_USUAL_CHUNK = 2**16
_LARGEST_CHUNK = 2**20
_MOST_CELLS = 2**25  # in one chunk of every variable together, which a worker holds


def _choose_chunk(layout: OutputLayout, segments: Sequence[OutputSegment]) -> list[int]:
    """A shape for chunks that are runs of adjacent rows, and if possible divide the segments."""
    if not (sizes := [max(size, 1) for size in layout.sizes.values()]):
        return []
    width = sum(math.prod(layout.leading_shape(name)) for name in layout.variables)
    largest = max(1024, min(_LARGEST_CHUNK, _MOST_CELLS // width))
    longest = max((len(each.rows) for each in segments), default=1)
    rows = math.gcd(*(each.rows.start for each in segments)) or longest
    if layout.grows and rows < _USUAL_CHUNK // 2:
        rows = _USUAL_CHUNK
    elif rows < min(longest, _USUAL_CHUNK // 2):
        rows = min(longest, _USUAL_CHUNK)
    if rows > largest:
        parts = -(-rows // largest)
        rows = next((rows // n for n in range(parts, 16 * parts) if rows % n == 0), largest // 4)
    axis = next(axis for axis in range(len(sizes)) if math.prod(sizes[axis + 1 :]) <= 2 * largest)
    length = max(rows // math.prod(sizes[axis + 1 :]), 1)
    if axis or not layout.grows:
        length = min(length, sizes[axis])
    return [*[1] * axis, length, *sizes[axis + 1 :]]


def _coordinate_chunk(layout: OutputLayout, name: str) -> list[int]:
    lengths = {dim: max(size, 1) for dim, size in layout.coordinates[name].sizes.items()}
    first = next(iter(layout.sizes), None)
    if first in lengths:
        fitting = max(1, _USUAL_CHUNK // (math.prod(lengths.values()) // lengths[first]))
        lengths[first] = fitting if layout.grows else min(fitting, lengths[first])
    return list(lengths.values())


def _describe_arrays(
    layout: OutputLayout, chunk: Sequence[int], replaced: ReplacedOutputs
) -> dict[str, ArrayMetadata]:
    own = [name for name, variable in layout.variables.items() if variable.is_coordinate]
    dims = {*layout.sizes, *(variable.leading for variable in layout.variables.values())}
    listed = " ".join(name for name in (*own, *layout.coordinates) if name not in dims)
    described = {}
    for name, variable in layout.variables.items():
        leading = {variable.leading: layout.leading_shape(name)[0]} if variable.leading else {}
        attributes = {**variable.attributes, **arrays.zone_attributes(variable.source_type)}
        if listed and not variable.is_coordinate:
            attributes["coordinates"] = listed
        shape = [*[1] * len(leading), *chunk]
        described[name] = arrays.describe_array(
            leading | dict(layout.sizes), shape, variable.dtype, attributes
        )
    for name, coordinate in layout.coordinates.items():
        shape = replaced.unused_shape(_coordinate_chunk(layout, name))
        dtype = plain_values(coordinate.values).dtype
        attributes = coordinate.attrs | arrays.zone_attributes(layout.coordinate_types.get(name))
        described[name] = arrays.describe_array(coordinate.sizes, shape, dtype, attributes)
    return {name: replaced.made_distinct(metadata) for name, metadata in described.items()}


def _meanings(described: Mapping[str, ArrayMetadata]) -> dict[str, Any]:
    """What the arrays hold, whatever their length and their encoding."""
    keys = ("data_type", "dimension_names", "attributes")
    return {name: [metadata.get(key) for key in keys] for name, metadata in described.items()}


def _unverified_root(location: str) -> dict[str, Any] | None:
    """The root's metadata if it is that of an output, even one whose manifest is damaged or absent."""
    try:
        root = json.loads(content(f"{location}/{METADATA}") or b"null")
        return root if {FORMAT_ATTRIBUTE, _WRITTEN} <= root["attributes"].keys() else None
    except (ValueError, TypeError, KeyError, AttributeError, IsADirectoryError):
        return None


@dataclass(frozen=True)
class PublishedZarr(PublishedOutput):
    """A Zarr output, and what it remembers of those that it `replaced`."""

    group: ZarrGroup
    replaced: ReplacedOutputs

    @classmethod
    def at(cls, location: str) -> Self | None:
        """The output there, if it has a manifest."""
        if _unverified_root(location) is None:
            return None
        if (
            manifest := ZarrManifest.decode(files.required_content(f"{location}/{METADATA}"), location)
        ) is None:
            return None
        record = upgrade_output(manifest.record)
        attributes = {key: value for key, value in manifest.attributes.items() if key != _WRITTEN}
        chunk = record["chunks"]
        shape = next(iter(manifest.arrays.values()))["shape"]
        return cls(
            location=location,
            rows=record["rows"],
            attributes=attributes,
            coordinates=record["coordinates"],
            source_record=record["ledger"],
            group=ZarrGroup(location, manifest.arrays, ChunkGrid(shape[len(shape) - len(chunk) :], chunk)),
            replaced=ReplacedOutputs(record.get("replaced", [])),
        )

    @staticmethod
    def members(location: str) -> list[str]:
        """The root, and the folders that it lists as `written`."""
        root = _unverified_root(location)
        return [METADATA, *root["attributes"][_WRITTEN]] if root else []

    def paths(self) -> list[str]:
        """The root and every chunk."""
        return [METADATA, *self.group.chunk_paths()]

    def verify_file(self, path: str) -> None:
        """Decode one chunk."""
        self.group.read_chunk(path)

    def is_settled(self) -> bool:
        """Whether each array's own metadata is that in the manifest."""
        return not differing_metadata(self.location, self.group.arrays)

    def read(self, rows: range, layout: OutputLayout, names: Collection[str]) -> Iterator[Columns]:
        """The rows, a chunk at a time."""
        return self.group.read_rows(rows, names)


@dataclass(frozen=True)
class ZarrWriter(OutputWriter):
    """Writes a Zarr output in `runs` of whole chunks.

    An addition writes the chunks past the published rows, and the last chunk again with its old rows unchanged.
    Unless that is done in place, the chunks before those are linked from the store at `linked`.
    """

    described: Mapping[str, ArrayMetadata]
    grid: ChunkGrid
    replaced: ReplacedOutputs
    linked: str | None = None

    @staticmethod
    def held_by_readers(location: str) -> Any:
        """The chunking of the output there and of those before it. In an object store, no path is used twice."""
        if is_url(location) or (root := _unverified_root(location)) is None:
            return []
        chunkings: list[Any] = []
        with suppress(DamagedError):
            if published := PublishedZarr.at(location):
                chunkings += published.replaced.chunkings
        with suppress(LookupError, TypeError, ValueError):  # then no reader could open it either
            chunkings.append(chunking_of(root["consolidated_metadata"]["metadata"]))
        return chunkings

    @classmethod
    def adding_to(
        cls, earlier: PublishedZarr, layout: OutputLayout, segments: Sequence[OutputSegment], key: str
    ) -> Self | None:
        """Possible if the arrays differ only in length, and the earlier rows' coordinates are the same.

        On a disk, the longer store is swapped in whole, so that the arrays' own metadata never disagree.
        """
        grid = ChunkGrid(list(layout.sizes.values()), earlier.group.grid.shape)
        if len(grid.sizes) != len(grid.shape) or list(grid.sizes[1:]) != list(earlier.group.grid.sizes[1:]):
            return None
        longer = _describe_arrays(layout, grid.shape, ReplacedOutputs([]))
        if _meanings(longer) != _meanings(earlier.group.arrays):
            return None
        if layout.digest_of_coordinates(range(earlier.rows)) != earlier.coordinates:
            return None
        in_place = is_url(earlier.location)
        return cls(
            location=earlier.location,
            layout=layout,
            runs=_whole_chunks([each for each in segments if each.earlier_start is None], grid),
            is_in_place=in_place,
            described={
                name: {**earlier.group.arrays[name], "shape": longer[name]["shape"]} for name in longer
            },
            grid=grid,
            replaced=earlier.replaced,
            linked=None if in_place else earlier.location,
        )

    @classmethod
    def anew(
        cls, earlier: Any, layout: OutputLayout, segments: Sequence[OutputSegment], key: str, held: Any
    ) -> Self:
        """Every row is written, in chunks that suit the segments."""
        replaced = ReplacedOutputs(held)
        grid = ChunkGrid(list(layout.sizes.values()), replaced.unused_shape(_choose_chunk(layout, segments)))
        return cls(
            location="",
            layout=layout,
            runs=_whole_chunks(segments, grid),
            is_in_place=False,
            described=_describe_arrays(layout, grid.shape, replaced),
            grid=grid,
            replaced=replaced,
        )

    @property
    def _group(self) -> ZarrGroup:
        return ZarrGroup(self.location, self.described, self.grid)

    def _folders(self) -> list[str]:
        return [*self.described, *sorted(self.replaced.names() - self.described.keys())]

    def members(self) -> list[str]:
        """The root, the arrays, and the folders of tombstones."""
        return [METADATA, *self._folders()]

    def begin(self) -> None:
        """Create the arrays of a new store."""
        if not self.is_in_place:
            self._group.create()

    def write(self, run: range, parts: Iterable[Columns]) -> str:
        """Write a run's chunks. Each has its own checksum, so the receipt is empty."""
        variables = self.layout.variables
        self._group.write_rows(run, ({name: part[name] for name in variables} for part in parts))
        return ""

    def _paths_of(self, rows: range) -> Iterator[str]:
        for number in self.grid.numbers(rows):
            for name in self.layout.variables:
                yield from self._group.paths_of(name, number)

    def verify(self, run: range, receipt: str) -> None:
        """Decode a run's chunks."""
        for path in self._paths_of(run):
            self._group.read_chunk(path)

    def finish(self, receipts: Sequence[str], source_record: Mapping[str, Any]) -> None:
        """Bring in the linked chunks, and write the coordinates, the tombstones and then the manifest."""
        layout = self.layout
        group = self._group
        if self.linked:
            for path in self._paths_of(range(self.runs[0].start if self.runs else layout.rows)):
                files.link(f"{self.linked}/{path}", f"{self.location}/{path}")
        for name, coordinate in layout.coordinates.items():
            group.write_whole(name, plain_values(coordinate.values))
        paths = group.chunk_paths()
        for path in set(self.replaced.chunk_paths(self.described)).difference(paths):
            files.write(f"{self.location}/{path}", TOMBSTONE, durable=False)
        self.tidy(paths)
        record = {
            "rows": layout.rows,
            "ledger": source_record,
            "chunks": self.grid.shape,
            "coordinates": layout.digest_of_coordinates(),
            "replaced": self.replaced.remembered(self.described),
        }
        group.commit(jsonable(layout.attributes) | {_WRITTEN: self._folders()}, record)


def _whole_chunks(segments: Sequence[OutputSegment], grid: ChunkGrid) -> list[range]:
    """Runs of whole chunks that cover adjacent segments, and are about as long as they."""
    if not (filled := [each.rows for each in segments if each.rows]):
        return []
    start = grid.rows(grid.number_at(filled[0][0])).start
    stops = {grid.rows(grid.number_at(rows[-1])).stop for rows in filled}
    return [range(*pair) for pair in pairwise([start, *sorted(stops)])]
