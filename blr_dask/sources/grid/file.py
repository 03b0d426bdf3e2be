"""Reading named arrays as rows, whether they are in Zarr, in Dask or in memory."""

import math
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from blr_dask.arrays.block import Block, Integers
from blr_dask.sources.grid.boxes import Box, hull, shape_of, slabs
from blr_dask.sources.grid.layout import GridLayout, GridVariable
from blr_dask.sources.schema import BLOCK_ROWS, ColumnSelection, Schema
from blr_dask.sources.storage import repr_digest
from blr_dask.sources.table import Request
from blr_dask.sources.values import Values


class Cursor(Protocol):
    """A reader of one array's boxes, which come in order."""

    def read(self, box: Box, notes: list[str]) -> NDArray[Any]:
        """The decoded values in the box. Warnings are added to `notes`."""


class GridArray(Protocol):
    """The values of one variable."""

    def cursor(self, bounds: Box) -> Cursor:
        """A way to read boxes that lie within `bounds`."""

    def version(self, boxes: Sequence[Box]) -> Any:
        """Changes when the values in the boxes may have. None in memory."""

    def check_unchanged(self) -> None:
        """Refuse an array that has been replaced since it was opened."""


@dataclass(frozen=True)
class VariableColumns:
    """The columns that one variable supplies, each with its position in the matrix, if there is one.

    `axes` has the grid's axis for each of the variable's, and None for the axis of columns.
    """

    axes: tuple[int | None, ...]
    columns: Mapping[str, int | None]

    @property
    def span(self) -> range:
        """The positions in the matrix that hold the columns."""
        positions = [position or 0 for position in self.columns.values()]
        return range(min(positions), max(positions) + 1)

    def box(self, slab: Box) -> Box:
        """The part of the variable that a slab of the grid needs."""
        return tuple(self.span if axis is None else slab[axis] for axis in self.axes)

    def spread(self, values: NDArray[Any], slab: Box) -> dict[str, NDArray[Any]]:
        """Each column, with one value per row of the slab."""
        if self.axes == (0,) and len(slab) == 1:
            return dict.fromkeys(self.columns, values)
        if isinstance(values, np.ma.MaskedArray):
            data = self.spread(values.data, slab)
            mask = self.spread(np.ma.getmaskarray(values), slab)
            return {name: np.ma.MaskedArray(data[name], mask[name]) for name in data}
        order = np.argsort([-1 if axis is None else axis for axis in self.axes])
        own = [len(side) if axis in self.axes else 1 for axis, side in enumerate(slab)]
        span = self.span
        table = _by_column(values.transpose(order).reshape(len(span), -1)).reshape(len(span), *own)
        return {
            name: np.broadcast_to(table[(position or 0) - span.start], shape_of(slab)).reshape(-1)
            for name, position in self.columns.items()
        }


def _by_column(table: NDArray[Any]) -> NDArray[Any]:
    """A C-order copy, made in strips that stay in the cache: several times faster for a transpose."""
    if table.strides[1] == table.itemsize or len(table) == 1:
        return table
    copy = np.empty(table.shape, table.dtype)
    strip = max(64, 2**14 // len(table))
    for first in range(0, table.shape[1], strip):
        copy[:, first : first + strip] = table[:, first : first + strip]
    return copy


@dataclass(frozen=True)
class GridReader:
    """A `Reader` of the `rows` of a grid of that `shape`, in blocks of at most `step`."""

    selection: ColumnSelection
    shape: tuple[int, ...]
    rows: range
    step: int
    feeds: Mapping[str, VariableColumns]
    arrays: Mapping[str, GridArray]

    def boxes(self, variable: str) -> list[Box]:
        """The parts of a variable that these rows need."""
        every = slabs(self.shape, self.rows.start, self.rows.stop)
        return list(dict.fromkeys(map(self.feeds[variable].box, every)))

    def blocks(self) -> Iterator[Block]:
        if not self.rows:
            return
        cursors = {name: array.cursor(hull(self.boxes(name))) for name, array in self.arrays.items()}
        start = self.rows.start
        while start < self.rows.stop:
            stop = min(self.rows.stop, (start // self.step + 1) * self.step)
            for slab in slabs(self.shape, start, stop):
                rows = math.prod(shape_of(slab))
                yield self._block(cursors, slab, start, rows)
                start += rows
        for array in self.arrays.values():
            array.check_unchanged()

    def _block(self, cursors: Mapping[str, Cursor], slab: Box, start: int, rows: int) -> Block:
        values: dict[str, Values] = {}
        notes: list[str] = []
        for name, feed in self.feeds.items():
            values |= feed.spread(cursors[name].read(feed.box(slab), notes), slab)
        return self.selection.block(values, start, rows, notes)

    def fingerprint(self) -> str | None:
        versions = [array.version(self.boxes(name)) for name, array in sorted(self.arrays.items())]
        if None in versions:
            return None
        axes = [(name, feed.axes) for name, feed in sorted(self.feeds.items())]
        return repr_digest(self.shape[1:], self.rows, self.selection.identity, axes, versions)


@dataclass(frozen=True)
class GridFile:
    """What files of named arrays share. Each kind adds `reader` and `read_bytes`."""

    name: str
    location: str
    schema: Schema
    layout: GridLayout
    variables: Mapping[str, GridVariable]

    @property
    def seekable(self) -> bool:
        return True

    @property
    def shape(self) -> tuple[int, ...]:
        """The lengths of the grid's dimensions."""
        return tuple(self.layout.sizes.values())

    @property
    def rows(self) -> int:
        return math.prod(self.shape)

    def split_coordinates(self, counted: Collection[str]) -> tuple[tuple[str, ...], tuple[str, ...]]:
        """The coordinates that are read with the rows, and those that the calling process holds.

        It holds all of a grid's, and dates that must stay `counted` as they were stored.
        """
        if len(self.shape) > 1:
            return (), self.layout.coordinates
        along = [name for name in self.layout.coordinates if self.variables[name].sizes]
        return tuple(name for name in along if name not in counted), tuple(
            name for name in along if name in counted
        )

    def feeds(self, selection: ColumnSelection) -> dict[str, VariableColumns]:
        """The variables that supply the selected columns."""
        columns: dict[str, dict[str, int | None]] = {}
        for column in selection.columns:
            variable, position = self.layout.origins[column]
            columns.setdefault(variable, {})[column] = position
        axis = {dim: axis for axis, dim in enumerate(self.layout.sizes)}
        return {
            name: VariableColumns(tuple(map(axis.get, self.variables[name].sizes)), own)
            for name, own in columns.items()
        }

    def leading_chunks(
        self, feeds: Mapping[str, VariableColumns]
    ) -> tuple[int, int | tuple[int, ...]] | None:
        """The first axis along which chunks span several positions, and their lengths along it.

        Variables may be chunked differently; the chunking of the most columns leads.
        """
        weights: Counter[tuple[int, int | tuple[int, ...]]] = Counter()
        for name, feed in feeds.items():
            variable = self.variables[name]
            along = dict(zip(feed.axes, variable.chunks or (), strict=False))
            if all(axis in along for axis in range(len(self.shape))):
                spans = (axis for axis in range(len(self.shape)) if longest(along[axis]) > 1)
                axis = next(spans, len(self.shape) - 1)
                weights[axis, along[axis]] += len(feed.columns)
        return max(weights, key=lambda key: (weights[key], longest(key[1]), -key[0]), default=None)

    def cuts(self, request: Request) -> Integers:
        leading = self.leading_chunks(self.feeds(self.schema.select(request)))
        if leading is None or not self.rows:
            return np.empty(0, np.int64)
        axis, lengths = leading
        size = self.shape[axis]
        inner = math.prod(self.shape[axis + 1 :])
        if isinstance(lengths, int):
            ends = np.arange(lengths, size + 1, lengths)
        else:
            ends = np.cumsum([length for length in lengths if length])
        if axis:
            ends = (np.arange(math.prod(self.shape[:axis]))[:, None] * size + np.union1d(ends, size)).ravel()
        return ends * inner

    def step(self, selection: ColumnSelection, feeds: Mapping[str, VariableColumns]) -> int:
        """Rows per block: some whole chunks, or an even share of one. Wide tables get shorter blocks."""
        most = min(BLOCK_ROWS, max(1024, 2**28 // max(1, selection.row_bytes)))
        leading = self.leading_chunks(feeds)
        chunk = longest(leading[1]) * math.prod(self.shape[leading[0] + 1 :]) if leading else 1
        if chunk <= most:
            return most // max(1, chunk) * max(1, chunk)
        fewest = -(-chunk // most)
        return chunk // next((n for n in range(fewest, 4 * fewest) if chunk % n == 0), fewest)

    def plan(self, request: Request, start: int, stop: int) -> GridReader:
        """A reader that still lacks its arrays."""
        selection = self.schema.select(request)
        feeds = self.feeds(selection)
        return GridReader(selection, self.shape, range(start, stop), self.step(selection, feeds), feeds, {})


def longest(lengths: int | tuple[int, ...]) -> int:
    """The longest of an axis's chunks."""
    return lengths if isinstance(lengths, int) else max(lengths, default=0)
