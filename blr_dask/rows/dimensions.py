"""A grid whose dimensions serve as categorical columns, with each row's level taken from its position."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate

import numpy as np
import pyarrow as pa
from dask.delayed import Delayed, delayed

from blr_dask.arrays.axis import Axis
from blr_dask.arrays.block import Block, Levels
from blr_dask.errors import BlrError
from blr_dask.rows.wrapped import WrappedFile
from blr_dask.sources import Reader, Request, Table, Traits
from blr_dask.sources.values import label
from blr_dask.storage.packing import digest

DimensionLabels = tuple[str, ...]


def dimension_labels(table: Table, name: str) -> DimensionLabels:
    """The spelling of each value of a dimension's coordinate, or of its index if it has none."""
    if name not in table.grid_coordinates:
        return tuple(map(str, range(table.sizes[name])))
    labels = tuple(map(label, table.grid_coordinates[name].values))
    if len(set(labels) - {""}) < len(labels):
        raise BlrError(
            f"The coordinate {name!r} repeats a value or lacks one, so it cannot name the groups of `per`. "
            "Correct it, or drop it so that the groups are numbered."
        )
    return labels


@dataclass(frozen=True)
class _LabelledReader:
    """A reader that adds the labels of a grid's dimensions as columns.

    `dimensions` has each one's first index among these rows, and its labels from there on.
    """

    reader: Reader
    position: int
    dimensions: Mapping[Axis, tuple[int, DimensionLabels]]

    def blocks(self) -> Iterator[Block]:
        position = self.position
        for block in self.reader.blocks():
            levels = {
                axis.name: Levels(axis.run_of_steps(position, block.rows) - first, labels)
                for axis, (first, labels) in self.dimensions.items()
            }
            yield replace(block, levels={**block.levels, **levels})
            position += block.rows

    def fingerprint(self) -> str | None:
        stored = self.reader.fingerprint()
        return stored and digest([stored, list(self.dimensions.values())])


@dataclass(frozen=True)
class _LabelledFile(WrappedFile):
    offset: int
    labels: Mapping[Axis, DimensionLabels]

    def beneath(self, request: Request) -> Request:
        names = {axis.name for axis in self.labels}
        return replace(request, levels=tuple(name for name in request.levels if name not in names))

    def reader(self, request: Request, start: int, stop: int) -> Reader | Delayed:
        reader = self.file.reader(self.beneath(request), start, stop)
        dimensions = {}
        for axis, labels in self.labels.items():
            if axis.name in request.levels:
                first, last = axis.steps(self.offset + np.array([start, stop - 1])).tolist()
                dimensions[axis] = (0, labels) if axis.length else (first, labels[first : last + 1])
        if not dimensions:
            return reader
        wrap = partial(_LabelledReader, position=self.offset + start, dimensions=dimensions)
        return delayed(wrap, name="label")(reader) if isinstance(reader, Delayed) else wrap(reader)


def with_dimensions(table: Table, names: Sequence[str]) -> Table:
    """The grid, serving these dimensions as levels whether or not they have coordinates."""
    labels = {Axis.of(table.sizes, name): dimension_labels(table, name) for name in names}
    offsets = accumulate((file.rows for file in table.files), initial=0)
    bare = [name for name in names if name not in table.kinds]
    return replace(
        table,
        files=[
            _LabelledFile(file, offset, labels) for file, offset in zip(table.files, offsets, strict=False)
        ],
        kinds={**table.kinds, **dict.fromkeys(bare, "number")},
        raw_types={**table.raw_types, **dict.fromkeys(bare, np.dtype(np.int64))},
        source_types={**table.source_types, **dict.fromkeys(bare, pa.int64())},
        requested=tuple(dict.fromkeys((*table.requested, *names))),
        traits={**table.traits, **dict.fromkeys(bare, Traits("number", is_integer=True))},
    )
