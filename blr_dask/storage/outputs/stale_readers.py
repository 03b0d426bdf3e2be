"""Making sure that a reader who opened a Zarr output before its replacement gets an error, and not other rows.

Such a reader holds the old metadata, and goes on fetching chunks by their paths. A new chunk must therefore fail
to decode under the old metadata, so each replacement takes a size of chunk that no recent one had. And Zarr reads
an absent chunk as fill values, so an old path that the new output does not need gets a tombstone: a few bytes that
fail their checksum.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from blr_dask.sources.zarr.manifest import ArrayMetadata
from blr_dask.storage.zarr import arrays

REMEMBERED_OUTPUTS = 50
# BLAS rounds the last few rows of a block differently, so the same rows should stay the last
_TABLE_STEP = 16
TOMBSTONE = b"This chunk belonged to an output that has been replaced. Open the output again."


def chunking_of(metadata: Mapping[str, ArrayMetadata]) -> dict[str, list[Any]]:
    """For each array, the cells in a chunk, the number of its codecs, and the number of chunks along each axis."""
    return {
        name: [math.prod(arrays.chunk_shape(each)), len(each["codecs"]), arrays.chunk_counts(each)]
        for name, each in metadata.items()
    }


@dataclass(frozen=True)
class ReplacedOutputs:
    """The `chunking_of` each output that was at a path before the coming one, oldest first."""

    chunkings: Sequence[Mapping[str, Sequence[Any]]]

    def _forms(self) -> set[tuple[int, int]]:
        return {(cells, codecs) for chunking in self.chunkings for cells, codecs, _ in chunking.values()}

    def unused_shape(self, chunk: Sequence[int]) -> list[int]:
        """The chunk shape, made longer along its longest axis until none of those outputs had its size."""
        used = {cells for cells, _ in self._forms()}
        shape = list(chunk)
        step = _TABLE_STEP if len(shape) == 1 else 1
        while shape and math.prod(shape) in used:
            shape[shape.index(max(shape))] += step
        return shape

    def made_distinct(self, metadata: ArrayMetadata) -> ArrayMetadata:
        """The metadata, with more checksums if its chunks are single values, whose size nothing else can change."""
        serializer, *others = metadata["codecs"]
        cells = math.prod(arrays.chunk_shape(metadata))
        used = self._forms()
        while (cells, 1 + len(others)) in used:
            others.insert(0, {"name": "crc32c"})
        return {**metadata, "codecs": [serializer, *others]}

    def remembered(self, coming: Mapping[str, ArrayMetadata]) -> list[dict[str, Sequence[Any]]]:
        """What the coming output must record of these. An array that it lacks is forgotten, and so leaves in time."""
        recent = self.chunkings[-REMEMBERED_OUTPUTS:]
        return [{name: each for name, each in chunking.items() if name in coming} for chunking in recent]

    def names(self) -> set[str]:
        """The arrays that those outputs had."""
        return {name for chunking in self.chunkings for name in chunking}

    def chunk_paths(self, coming: Mapping[str, ArrayMetadata]) -> Iterator[str]:
        """Their chunks' paths, but for arrays whose number of axes changes, where a file would need a folder's name."""
        for name in self.names():
            grids = {tuple(chunking[name][2]) for chunking in self.chunkings if name in chunking}
            last = next(chunking[name][2] for chunking in reversed(self.chunkings) if name in chunking)
            axes = len(coming[name]["shape"] if name in coming else last)
            for counts in grids:
                if len(counts) == axes:
                    yield from arrays.chunk_paths(name, counts)
