"""An xarray.Dataset, backed by NumPy or by Dask."""

import functools
import itertools
import math
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import xarray as xr
from dask.delayed import Delayed
from numpy.typing import NDArray

from blr_dask.core.block import Integers
from blr_dask.sources.grid.boxes import Box, Tile, assembled, slices
from blr_dask.sources.grid.file import GridFile, GridReader, longest
from blr_dask.sources.grid.layout import Variable, lay_out
from blr_dask.sources.memory.frame import column_of, values_of
from blr_dask.sources.memory.graphs import Graph
from blr_dask.sources.opened import Opened
from blr_dask.sources.schema import BLOCK_ROWS, TEXT_BYTES, Column
from blr_dask.sources.table import Request
from blr_dask.sources.values import TEXT, as_raw


@dataclass(frozen=True)
class Tiles:
    """The parts of an array that one reader needs."""

    tiles: Sequence[Tile]

    def cursor(self, bounds: Box) -> "Tiles":
        return self

    def read(self, box: Box, notes: list[str]) -> NDArray[Any]:
        return assembled(box, self.tiles)

    def version(self, boxes: Sequence[Box]) -> None:
        return None


@dataclass(frozen=True)
class MemoryReader(GridReader):
    def fingerprint(self) -> None:
        return None


@dataclass(frozen=True)
class Lazy:
    """A Dask array's name, and the positions where its chunks begin and end along each axis."""

    name: str
    edges: Sequence[Integers]

    def chunks(self, boxes: Sequence[Box]) -> dict[tuple[Any, ...], Box]:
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


def _completed(reader: GridReader, extents: Mapping[str, Sequence[Box]], chunks: list[Any]) -> GridReader:
    values = map(np.asarray, chunks)
    computed = {name: Tiles([(box, next(values)) for box in boxes]) for name, boxes in extents.items()}
    return replace(reader, arrays={**reader.arrays, **computed})


@dataclass(frozen=True)
class DatasetFile(GridFile):
    data: Mapping[str, xr.Variable]
    lazy: Mapping[str, Lazy]
    graph: Graph

    @functools.cached_property
    def _plan(self) -> Any:
        # Planning looks at every chunk's length, which must not happen once per range.
        return functools.cache(lambda request: MemoryReader(**vars(self.plan(request, 0, 0))))

    def read_bytes(self, request: Request) -> int:
        plan = self._plan(request)
        leading = self.leading_chunks(plan.feeds)
        total = plan.selection.row_bytes * min(plan.step, self.rows)
        for name in plan.feeds.keys() & self.lazy.keys():
            variable, cut = self.variables[name], leading[0] if leading else 0
            sides = zip(plan.feeds[name].axes, variable.chunks or (), variable.sizes.values(), strict=True)
            cells = math.prod(size if axis is None or axis > cut else longest(n) for axis, n, size in sides)
            total += cells * variable.item_bytes
        return total

    def reader(self, request: Request, start: int, stop: int) -> GridReader | Delayed:
        plan = replace(self._plan(request), rows=range(start, stop))
        held, chunks = {}, {}
        for name in plan.feeds:
            if name in self.lazy:
                chunks[name] = self.lazy[name].chunks(plan.boxes(name))
            else:
                held[name] = Tiles([(box, self.data[name][slices(box)].values) for box in plan.boxes(name)])
        reader = replace(plan, arrays=held)
        if not chunks:
            return reader
        extents = {name: list(own.values()) for name, own in chunks.items()}
        keys = [key for own in chunks.values() for key in own]
        return self.graph.apply(functools.partial(_completed, reader, extents), keys)


def _prepared(variable: xr.Variable) -> tuple[xr.Variable, Column | None]:
    if isinstance(variable, xr.IndexVariable) and variable.level_names:  # its levels are coordinates too
        return variable, None
    if variable.chunks is None and not variable._in_memory:  # opened from a file without Dask
        preferred = variable.encoding.get("preferred_chunks")
        variable = variable.chunk(preferred or (BLOCK_ROWS if variable.ndim == 1 else "auto"))
    if variable.chunks is not None or (isinstance(variable.dtype, np.dtype) and variable.dtype.kind != "O"):
        return variable, Column.of(variable.dtype)
    flat = variable.values.reshape(-1) if isinstance(variable.dtype, np.dtype) else variable.data
    column = column_of(flat)
    if column is None:
        return variable, None
    values = as_raw(values_of(flat), column.raw) if column.kind != "text" else variable.values
    return xr.Variable(variable.dims, values.reshape(variable.shape), variable.attrs), column


def open_dataset(dataset: xr.Dataset, request: Request, anchor: Sequence[str]) -> Opened:
    data, variables = {}, {}
    for key, given in dataset.variables.items():
        data[str(key)], column = variable, _ = _prepared(given)
        variables[str(key)] = Variable(
            {str(dim): size for dim, size in variable.sizes.items()},
            column,
            TEXT_BYTES if column is None or column.raw == TEXT else variable.dtype.itemsize,
            variable.chunks,
            key in dataset.coords,
        )
    layout = lay_out(variables, "the dataset", request.names, anchor)
    arrays = {name: variable.data for name, variable in data.items() if variable.chunks is not None}
    lazy = {
        name: Lazy(array.name, [np.cumsum([0, *lengths]) for lengths in array.chunks])
        for name, array in arrays.items()
    }
    location = f"memory:{uuid.uuid4().hex}"
    file = DatasetFile("", location, layout.schema, layout, variables, data, lazy, Graph(arrays.values()))
    if len(layout.sizes) == 1:
        return Opened(file, layout.sizes, tuple(name for name in layout.coordinates if data[name].ndim))
    coordinates = {
        name: xr.Variable(data[name].dims, data[name].values, data[name].attrs) for name in layout.coordinates
    }
    return Opened(file, layout.sizes, grid_coordinates=coordinates)
