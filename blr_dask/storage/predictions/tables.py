"""An output's rows as Arrow tables, and back."""

import json
from collections import Counter
from collections.abc import Collection, Mapping
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xarray as xr
from numpy.typing import NDArray

from blr_dask.errors import BlrError
from blr_dask.sources.values import TEXT
from blr_dask.storage.packing import jsonable
from blr_dask.storage.predictions.arrays import stored_type
from blr_dask.storage.predictions.layout import Columns, Layout, count_rows, decode_dates, plain_values


def column_names(layout: Layout, name: str) -> list[str]:
    """A variable's column, or its columns if it has a leading dimension, such as `T_quantile_0.1`."""
    if (leading := layout.variables[name].leading) is None:
        return [name]
    labels = layout.coordinates[leading].values.tolist()
    return [f"{name}_{str(each).removesuffix('.0') if isinstance(each, float) else each}" for each in labels]


def _as_arrow(values: NDArray[Any]) -> pa.Array:
    """NaN, NaT and empty text become null."""
    if values.dtype == TEXT:
        return pa.array(values.astype(object), pa.string(), mask=values == "")
    dtype = values.dtype if values.dtype == "M8[D]" else stored_type(values.dtype)
    return pa.array(values.astype(dtype.newbyteorder("="), copy=False), from_pandas=True)


def _metadata(attributes: Mapping[str, Any]) -> dict[str, str]:
    return {
        key: each if isinstance(each, str) else json.dumps(each) for key, each in jsonable(attributes).items()
    }


def _readable(coordinate: xr.Variable) -> xr.Variable:
    """Dates of a calendar that Parquet lacks, as ISO text."""
    if (decoded := decode_dates(coordinate)) is coordinate:
        return xr.Variable(coordinate.dims, plain_values(coordinate.values), coordinate.attrs)
    dates = decoded.values
    texts = np.array([each.isoformat() for each in dates.ravel()], TEXT).reshape(dates.shape)
    return xr.Variable(coordinate.dims, texts, {"calendar": coordinate.attrs["calendar"]})


class Tabulator:
    """Makes tables of a layout's rows: first the coordinates of each row, then the variables."""

    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        own = {
            name: _readable(each)
            for name, each in layout.coordinates.items()
            if {*each.dims} <= {*layout.sizes}
        }
        self.coordinates: dict[str, xr.Variable] = {}
        if len(layout.sizes) > 1:
            self.coordinates = {
                dim: xr.Variable([dim], np.arange(size)) for dim, size in layout.sizes.items()
            }
        self.coordinates |= own
        self.names = sorted(layout.variables, key=lambda name: not layout.variables[name].is_coordinate)
        counted = Counter(
            [*self.coordinates, *(each for name in self.names for each in column_names(layout, name))]
        )
        if clash := next((name for name, count in counted.items() if count > 1), None):
            raise BlrError(f"Two columns would be named {clash!r}. Rename one, or take it out of `keep`.")

    @cached_property
    def schema(self) -> pa.Schema:
        """The columns, with their attributes as metadata."""
        described: list[tuple[str, Any, Mapping[str, Any]]] = [
            (name, each.dtype, each.attrs) for name, each in self.coordinates.items()
        ]
        for name in self.names:
            variable = self.layout.variables[name]
            described += [
                (each, variable.dtype, variable.attributes) for each in column_names(self.layout, name)
            ]
        fields = [
            pa.field(name, _as_arrow(np.empty(0, dtype)).type, metadata=_metadata(attributes))
            for name, dtype, attributes in described
        ]
        return pa.schema(fields, _metadata(self.layout.attributes))

    def table(self, start: int, columns: Columns) -> pa.Table:
        """The rows that begin at row `start`."""
        rows = count_rows(columns)
        sizes = self.layout.sizes
        found = []
        positions = {}
        if self.coordinates and sizes:
            positions = dict(
                zip(sizes, np.unravel_index(np.arange(start, start + rows), [*sizes.values()]), strict=True)
            )
        for coordinate in self.coordinates.values():
            cells = np.ravel_multi_index([positions[str(dim)] for dim in coordinate.dims], coordinate.shape)
            found.append(coordinate.values.ravel()[np.broadcast_to(cells, rows)])
        for name in self.names:
            found += list(columns[name].reshape(-1, rows))
        return pa.Table.from_arrays(list(map(_as_arrow, found)), schema=self.schema)


def as_columns(table: pa.Table, layout: Layout, names: Collection[str]) -> Columns:
    """Some variables' values, from a table that a Tabulator made."""

    def values(column: pa.ChunkedArray) -> NDArray[Any]:
        if pa.types.is_string(column.type):
            return pc.fill_null(column, "").to_numpy().astype(TEXT)
        return column.to_numpy()

    stacked = {name: np.stack([values(table[each]) for each in column_names(layout, name)]) for name in names}
    return {name: each.reshape(*layout.leading_shape(name), -1) for name, each in stacked.items()}
