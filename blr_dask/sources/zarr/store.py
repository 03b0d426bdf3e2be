"""A Zarr group as a file of rows."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import xarray as xr
import zarr

from blr_dask.errors import BlrError, listing
from blr_dask.locations import is_url, redact
from blr_dask.sources.grid.file import GridFile, GridReader
from blr_dask.sources.grid.layout import ROW, Variable, lay_out
from blr_dask.sources.opened import Opened
from blr_dask.sources.options import ReadOptions
from blr_dask.sources.storage import REQUESTS_AT_ONCE, reading, retried
from blr_dask.sources.table import Request
from blr_dask.sources.values import as_raw
from blr_dask.sources.zarr.array import DECODING_KEYS, TIME_KEYS, StoredArray
from blr_dask.sources.zarr.chunks import store_at

WHOLE_ROWS = "blr_whole_rows"


@dataclass(frozen=True)
class ZarrFile(GridFile):
    arrays: Mapping[str, StoredArray]

    def read_bytes(self, request: Request) -> int:
        plan = self.plan(request, 0, 0)
        rows = min(plan.step, self.rows)
        held = decoding = 0
        for name, feed in plan.feeds.items():
            array, sizes = self.arrays[name], self.variables[name].sizes.values()
            chunk = math.prod(array.chunks.chunk)
            across = zip(feed.axes, array.chunks.chunk, sizes, strict=True)
            band = math.prod(n if axis == 0 else size for axis, n, size in across)
            cells = min(array.most_held_cells(), band) if band > chunk else chunk
            copies = array.decoding or len(feed.axes) > 1 or array.chunks.dtype != np.float64
            block = rows * len(feed.span)
            held += max(cells, block) * array.item_bytes + (8 * block if copies else 0)
            at_once = REQUESTS_AT_ONCE if is_url(array.chunks.location) or array.chunks.codecs is None else 1
            decoding = max(
                decoding, (1 + min(at_once, -(-max(cells, block) // chunk))) * chunk * array.item_bytes
            )
        # The consumer still holds one block while the next is read.
        return held + decoding + plan.selection.row_bytes * rows

    def reader(self, request: Request, start: int, stop: int) -> GridReader:
        plan = self.plan(request, start, stop)
        return replace(plan, arrays={name: self.arrays[name] for name in plan.feeds})


def group_members(location: str) -> tuple[dict[str, Any], dict[str, Any]]:
    """The group's attributes and members. Consolidated metadata is ignored: it may predate an append."""
    group = zarr.open_group(store_at(location), mode="r", use_consolidated=False)
    return dict(group.attrs), dict(sorted(group.members()))


def _named_dims(array: zarr.Array[Any]) -> Sequence[Any]:
    names: Any = getattr(array.metadata, "dimension_names", None) or array.attrs.get("_ARRAY_DIMENSIONS")
    return names if names and len(names) == array.ndim else [None] * array.ndim


def _sizes(arrays: Mapping[str, zarr.Array[Any]]) -> dict[str, dict[str, int]]:
    """Each array's dimensions. A first axis without a name is the rows."""
    named = {
        array.shape[0]: _named_dims(array)[0] for array in arrays.values() if any(_named_dims(array)[:1])
    }
    found = {}
    for name, array in arrays.items():
        sizes: dict[str, int] = {}
        for axis, (dim, size) in enumerate(zip(_named_dims(array), array.shape, strict=True)):
            if not dim or dim in sizes:
                dim = f"axis_{axis}_of_{size}" if axis else named.get(size, next(iter(named.values()), ROW))
            sizes[dim] = size
        found[name] = sizes
    return found


def _whole(sizes: dict[str, dict[str, int]], attributes: Mapping[str, Any]) -> dict[str, dict[str, int]]:
    """An ingest killed while it lengthened the arrays left some as they were; those say what counts."""
    lengths = {own[ROW] for own in sizes.values() if ROW in own}
    if len(lengths) < 2 or attributes.get(WHOLE_ROWS) != min(lengths):
        return sizes
    return {name: own | {ROW: min(lengths)} if ROW in own else own for name, own in sizes.items()}


def open_zarr(
    name: str, location: str, request: Request, options: ReadOptions, anchor: Sequence[str]
) -> Opened:
    if options.group:
        location = f"{location}/{options.group.strip('/')}"
    place = redact(location)
    with reading(location, "a Zarr group"):
        attributes, members = retried(location, group_members, location)
        found = {key: member for key, member in members.items() if isinstance(member, zarr.Array)}
        arrays = {key: StoredArray.of(array, f"{location}/{key}", options) for key, array in found.items()}
    if members and not found:
        raise BlrError(f"{place} holds only groups: {listing(members)}. Name one in `read.group`.")
    listed = [attributes, *(array.attrs for array in found.values())]
    coordinates = {word for each in listed for word in str(each.get("coordinates", "")).split()}
    variables = {
        key: Variable(
            sizes,
            arrays[key].column(),
            arrays[key].item_bytes,
            arrays[key].chunks.chunk,
            key in coordinates or list(sizes) == [key],
        )
        for key, sizes in _whole(_sizes(found), attributes).items()
    }
    layout = lay_out(variables, place, request.names, anchor)
    file = ZarrFile(name, place, layout.schema, layout, variables, arrays)
    if len(layout.sizes) == 1:
        return Opened(file, layout.sizes, tuple(key for key in layout.coordinates if variables[key].sizes))
    grid = {key: _loaded(arrays[key], variables[key], found[key].attrs) for key in layout.coordinates}
    return Opened(file, layout.sizes, grid_coordinates=grid)


def _loaded(array: StoredArray, variable: Variable, attributes: Mapping[str, Any]) -> xr.Variable:
    assert variable.column is not None
    shape = tuple(variable.sizes.values())
    values = np.empty(shape, variable.column.raw)
    if values.size:
        stored = array.chunks.read(tuple(map(range, shape)), absent=[])
        values = as_raw(array.decoded(stored.reshape(-1)), values.dtype).reshape(shape)
    spent = {
        *DECODING_KEYS,
        "_ARRAY_DIMENSIONS",
        "coordinates",
        *(TIME_KEYS if values.dtype.kind in "mM" else ()),
    }
    return xr.Variable(list(variable.sizes), values, {k: v for k, v in attributes.items() if k not in spent})
