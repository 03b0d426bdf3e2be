"""An xarray.Dataset, backed by NumPy or by Dask."""

import functools
import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import xarray as xr
from dask.delayed import Delayed
from numpy.typing import NDArray

from blr_dask.arrays.block import Integers
from blr_dask.sources.column_types import TEXT_BYTES, Column
from blr_dask.sources.grid.boxes import Box, FilledBox, assembled, slices
from blr_dask.sources.grid.coordinates import decode_coordinate
from blr_dask.sources.grid.decoding import Decoding, meaningful
from blr_dask.sources.grid.file import GridFile, GridReader, longest
from blr_dask.sources.grid.layout import GridVariable, lay_out
from blr_dask.sources.memory.frame import column_of, values_of
from blr_dask.sources.memory.graphs import TaskGraph
from blr_dask.sources.opened import OpenedFile
from blr_dask.sources.schema import BLOCK_ROWS
from blr_dask.sources.table import Request, memory_location
from blr_dask.sources.values import TEXT, as_raw


@dataclass(frozen=True)
class MemoryArray:
    """A `GridArray` in memory, and its own `Cursor`: the parts of a variable that one reader needs."""

    pieces: Sequence[FilledBox]
    decoding: Decoding

    def cursor(self, bounds: Box) -> "MemoryArray":
        return self

    def read(self, box: Box, notes: list[str]) -> NDArray[Any]:
        return self.decoding.apply(assembled(box, self.pieces))

    def version(self, boxes: Sequence[Box]) -> None:
        return

    def check_unchanged(self) -> None:
        """Memory has no versions to compare."""


@dataclass(frozen=True)
class MemoryReader(GridReader):
    """A `GridReader` that has no fingerprint, even when it reads no variable."""

    def fingerprint(self) -> None:
        return


@dataclass(frozen=True)
class DaskChunks:
    """A Dask array's name, and the positions where its chunks begin and end along each axis."""

    name: str
    edges: Sequence[Integers]

    def chunks(self, boxes: Sequence[Box]) -> dict[tuple[Any, ...], Box]:
        """The keys of the chunks that the boxes meet, with their extents."""
        found = {}
        for box in boxes:
            spans = [
                range(edges.searchsorted(side.start, "right") - 1, edges.searchsorted(side.stop))
                for side, edges in zip(box, self.edges, strict=True)
            ]
            for index in itertools.product(*spans):
                sides = zip(index, self.edges, strict=True)
                found[self.name, *index] = tuple(range(edges[at], edges[at + 1]) for at, edges in sides)
        return found


def _with_chunks(reader: GridReader, extents: Mapping[str, Sequence[Box]], chunks: list[Any]) -> GridReader:
    values = map(np.asarray, chunks)
    arrays: dict[str, Any] = dict(reader.arrays)
    for name, boxes in extents.items():
        arrays[name] = replace(arrays[name], pieces=[(box, next(values)) for box in boxes])
    return replace(reader, arrays=arrays)


@dataclass(frozen=True)
class DatasetFile(GridFile):
    """A `File` of a dataset's variables. Those that are `lazy` are computed from `graph`."""

    data: Mapping[str, xr.Variable]
    decodings: Mapping[str, Decoding]
    lazy: Mapping[str, DaskChunks]
    graph: TaskGraph

    @functools.cached_property
    def _plan(self) -> Any:
        # Planning looks at every chunk's length, which must not happen once per range.
        return functools.cache(lambda request: MemoryReader(**vars(self.plan(request, 0, 0))))

    def read_bytes(self, request: Request) -> int:
        plan = self._plan(request)
        leading = self.leading_chunks(plan.feeds)
        total = plan.selection.row_bytes * min(plan.step, self.rows)
        for name in plan.feeds.keys() & self.lazy.keys():
            variable = self.variables[name]
            cut = leading[0] if leading else 0
            sides = zip(plan.feeds[name].axes, variable.chunks or (), variable.sizes.values(), strict=True)
            cells = math.prod(size if axis is None or axis > cut else longest(n) for axis, n, size in sides)
            total += cells * variable.item_bytes
        return total

    def snapshot(self, request: Request) -> "DatasetFile":
        """The file with its own copy of the requested variables."""
        return replace(self, data={name: self.data[name].copy() for name in self._plan(request).feeds})

    def reader(self, request: Request, start: int, stop: int) -> GridReader | Delayed:
        plan = replace(self._plan(request), rows=range(start, stop))
        held = {}
        chunks = {}
        for name in plan.feeds:
            pieces = []
            if name in self.lazy:
                chunks[name] = self.lazy[name].chunks(plan.boxes(name))
            else:
                pieces = [(box, self.data[name][slices(box)].values) for box in plan.boxes(name)]
            held[name] = MemoryArray(pieces, self.decodings[name])
        reader = replace(plan, arrays=held)
        if not chunks:
            return reader
        extents = {name: list(own.values()) for name, own in chunks.items()}
        keys = [key for own in chunks.values() for key in own]
        return self.graph.apply(functools.partial(_with_chunks, reader, extents), keys)


def _holds_cftime(variable: xr.Variable, as_number: bool) -> bool:
    """Lazy objects are taken for text, unless they were decoded as dates or the job wants them `as_number`."""
    may_look = variable.chunks is None or "calendar" in variable.encoding or as_number
    if variable.dtype != object or not variable.size or not may_look:
        return False
    return hasattr(variable[(0,) * variable.ndim].values.item(), "calendar")


def _prepare(
    name: str, variable: xr.Variable, as_number: bool
) -> tuple[xr.Variable, Column | None, Decoding]:
    """The variable on NumPy's or Dask's arrays, the column that it makes, and the way to decode it."""
    if isinstance(variable, xr.IndexVariable) and variable.level_names:  # its levels are coordinates too
        return variable, None, Decoding()
    if variable.chunks is None and not variable._in_memory:  # opened from a file without Dask
        preferred = variable.encoding.get("preferred_chunks")
        is_text = variable.dtype == object  # whose size Dask cannot guess
        variable = variable.chunk(preferred or (BLOCK_ROWS if variable.ndim == 1 or is_text else "auto"))
    if _holds_cftime(variable, as_number):
        variable = xr.coders.CFDatetimeCoder().encode(variable.to_base_variable())
        decoding = Decoding.of(meaningful(variable.attrs, is_index=True), variable.dtype)
        return variable, decoding.column(variable.dtype), decoding
    if variable.chunks is not None or (isinstance(variable.dtype, np.dtype) and variable.dtype.kind != "O"):
        decoding = Decoding.of_decoded(
            variable, meaningful(variable.attrs, is_index=variable.dims == (name,))
        )
        return variable, decoding.column(variable.dtype), decoding
    flat = variable.values.reshape(-1) if isinstance(variable.dtype, np.dtype) else variable.data
    column = column_of(flat)
    if column is None:
        return variable, None, Decoding()
    values = as_raw(values_of(flat), column.raw) if column.kind != "text" else variable.values
    return xr.Variable(variable.dims, values.reshape(variable.shape), variable.attrs), column, Decoding()


def open_dataset(dataset: xr.Dataset, request: Request, anchor: Sequence[str]) -> OpenedFile:
    """A dataset, of which nothing is computed or copied but a grid's coordinates, and the first of cftime's dates."""
    data = {}
    decodings = {}
    variables = {}
    for key, given in dataset.variables.items():
        name = str(key)
        variable, column, decodings[name] = _prepare(name, given, name in request.numbers)
        data[name] = variable
        variables[name] = GridVariable(
            sizes={str(dim): size for dim, size in variable.sizes.items()},
            column=column,
            item_bytes=TEXT_BYTES if column is None or column.raw == TEXT else variable.dtype.itemsize,
            chunks=variable.chunks,
            is_coordinate=key in dataset.coords,
        )
    layout = lay_out(variables, "the dataset", request.names, anchor)
    arrays = {name: variable.data for name, variable in data.items() if variable.chunks is not None}
    file = DatasetFile(
        name="",
        location=memory_location(),
        schema=layout.schema,
        layout=layout,
        variables=variables,
        data=data,
        decodings=decodings,
        lazy={
            name: DaskChunks(array.name, [np.cumsum([0, *lengths]) for lengths in array.chunks])
            for name, array in arrays.items()
        },
        graph=TaskGraph(arrays.values()),
    )
    by_row, held = file.split_coordinates({name for name, decoding in decodings.items() if decoding.clock})
    return OpenedFile(
        file, layout.sizes, by_row, {name: _coordinate(data[name], decodings[name]) for name in held}
    )


def _coordinate(variable: xr.Variable, decoding: Decoding) -> xr.Variable:
    if decoding.unpacking:  # cftime's dates, which are Gregorian after all
        return decode_coordinate(variable.values, list(map(str, variable.dims)), variable.attrs, decoding)
    return xr.Variable(variable.dims, variable.values.copy(), variable.attrs)
