"""An output's rows as Arrow tables, and back."""

import json
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import xarray as xr
from numpy.typing import NDArray

from blr_dask.errors import BlrError
from blr_dask.sources.arrow import array_of_raw, values_of_array
from blr_dask.sources.values import TEXT, as_raw
from blr_dask.storage.columns import Columns, count_rows
from blr_dask.storage.outputs.layout import OutputLayout, RowVariable, decode_dates, plain_values
from blr_dask.storage.packing import jsonable
from blr_dask.storage.zarr.arrays import storable_type


def column_names(layout: OutputLayout, name: str) -> list[str]:
    """A variable's column, or its columns if it has a leading dimension, such as `T_quantile_0.1`."""
    if (leading := layout.variables[name].leading) is None:
        return [name]
    labels = layout.coordinates[leading].values.tolist()
    return [f"{name}_{str(each).removesuffix('.0') if isinstance(each, float) else each}" for each in labels]


def _as_arrow(values: NDArray[Any], kind: pa.DataType | None, categories: Sequence[str] = ()) -> pa.Array:
    """The values in the source's type `kind`, if they come from a source. NaN, NaT and empty text become null."""
    if kind is None and values.dtype == TEXT:
        kind = pa.string()
    if kind is None:
        dtype = values.dtype if values.dtype == "M8[D]" else storable_type(values.dtype)
        return pa.array(values.astype(dtype.newbyteorder("="), copy=False), from_pandas=True)
    if not pa.types.is_dictionary(kind):
        return array_of_raw(values, kind)
    plain = array_of_raw(values, kind.value_type)
    declared = array_of_raw(np.array(categories, TEXT), kind.value_type)
    dictionary = pa.concat_arrays([declared, plain.drop_null()]).unique()
    codes = pc.index_in(plain, dictionary).cast(kind.index_type)
    return pa.DictionaryArray.from_arrays(codes, dictionary, ordered=kind.ordered)


def _has_gaps_in_integers(variable: RowVariable) -> bool:
    """Whether a copied column holds integers or booleans, of which NumPy could not hold the missing ones."""
    kind = variable.source_type
    is_whole = kind is not None and (pa.types.is_integer(kind) or pa.types.is_boolean(kind))
    return is_whole and variable.dtype.kind not in "biu"


def _pandas_metadata(fields: Sequence[pa.Field]) -> dict[Any, Any]:
    """The metadata that has pandas read these columns into its nullable types, and not as floats."""
    frame = pd.DataFrame({each.name: pd.array(np.empty(0, each.type.to_pandas_dtype())) for each in fields})
    return pa.Schema.from_pandas(frame, preserve_index=False).metadata if fields else {}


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


class TableBuilder:
    """Makes tables of a layout's rows: first the coordinates of each row, then the variables."""

    def __init__(self, layout: OutputLayout) -> None:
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
        # Text stays text, since it may spell a date of another calendar, or label the missing values.
        self._types = {name: layout.coordinate_types.get(name) for name in own if own[name].dtype != TEXT}
        self.names = sorted(layout.variables, key=lambda name: not layout.variables[name].is_coordinate)
        self.nullable = [name for name in self.names if _has_gaps_in_integers(layout.variables[name])]
        counted = Counter(
            [*self.coordinates, *(each for name in self.names for each in column_names(layout, name))]
        )
        if clash := next((name for name, count in counted.items() if count > 1), None):
            raise BlrError(f"Two columns would be named {clash!r}. Rename one, or take it out of `keep`.")

    @cached_property
    def schema(self) -> pa.Schema:
        """The columns, with their attributes as metadata."""
        fields = []
        for name, coordinate in self.coordinates.items():
            kind = _as_arrow(np.empty(0, coordinate.dtype), self._types.get(name)).type
            fields.append(pa.field(name, kind, metadata=_metadata(coordinate.attrs)))
        for name in self.names:
            variable = self.layout.variables[name]
            kind = _as_arrow(np.empty(0, variable.dtype), variable.source_type).type
            metadata = _metadata(variable.attributes)
            fields += [pa.field(each, kind, metadata=metadata) for each in column_names(self.layout, name)]
        for_pandas = _pandas_metadata([each for each in fields if each.name in self.nullable])
        return pa.schema(fields, {**_metadata(self.layout.attributes), **for_pandas})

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
        for name, coordinate in self.coordinates.items():
            cells = np.ravel_multi_index([positions[str(dim)] for dim in coordinate.dims], coordinate.shape)
            values = coordinate.values.ravel()[np.broadcast_to(cells, rows)]
            found.append(_as_arrow(values, self._types.get(name)))
        for name in self.names:
            variable = self.layout.variables[name]
            for values in columns[name].reshape(-1, rows):
                found.append(_as_arrow(values, variable.source_type, variable.categories))
        return pa.Table.from_arrays(found, schema=self.schema)


def as_columns(table: pa.Table, layout: OutputLayout, names: Collection[str]) -> Columns:
    """Some variables' values, from a table that a TableBuilder made."""
    columns = {}
    for name in names:
        stored = [values_of_array(table[each].combine_chunks()) for each in column_names(layout, name)]
        values = np.stack([as_raw(each, layout.variables[name].dtype) for each in stored])
        columns[name] = values.reshape(*layout.leading_shape(name), -1)
    return columns
