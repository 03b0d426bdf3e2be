"""What an output holds, whatever its format: variables with a value for each row, and coordinates."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from importlib.util import find_spec
from typing import Any

import numpy as np
import pyarrow as pa
import xarray as xr
from numpy.typing import NDArray

from blr_dask.sources.values import TEXT
from blr_dask.storage.packing import digest, jsonable


@dataclass(frozen=True)
class RowVariable:
    """A value for each row, or with `leading`, one for each row and each label of that coordinate.

    A column that is copied from the source comes as NumPy values of `dtype`, which cannot always express its
    `source_type`. A categorical one has the source's `categories`, in their order.
    """

    dtype: np.dtype[Any]
    attributes: Mapping[str, Any] = field(default_factory=dict)
    leading: str | None = None
    is_coordinate: bool = False
    source_type: pa.DataType | None = None
    categories: Sequence[str] = ()


@dataclass(frozen=True)
class OutputLayout:
    """The rows are the cells of a grid of `sizes`, in C order. `coordinates` are small enough to hold.

    An output that `grows` is expected to get longer along the first dimension. `coordinate_types` are the types
    in the source of those coordinates that hold a column's values, as the groups of totals do.
    """

    sizes: Mapping[str, int]
    variables: Mapping[str, RowVariable]
    coordinates: Mapping[str, xr.Variable]
    attributes: Mapping[str, Any]
    grows: bool = False
    coordinate_types: Mapping[str, pa.DataType] = field(default_factory=dict)

    @property
    def rows(self) -> int:
        """The number of cells."""
        return math.prod(self.sizes.values())

    def leading_shape(self, name: str) -> tuple[int, ...]:
        """The shape of one row's values in a variable."""
        leading = self.variables[name].leading
        return self.coordinates[leading].shape if leading else ()

    def describe(self, name: str) -> Any:
        """All that defines a variable but its type, as plain values."""
        variable = self.variables[name]
        labels = self.coordinates[variable.leading].values if variable.leading else None
        return jsonable([variable.attributes, variable.leading, labels, variable.is_coordinate])

    def digest_of_coordinates(self, rows: range | None = None) -> str:
        """Changes when the coordinates of these rows, or of all, do. A grid's positions stand in for one it lacks."""
        rows = range(self.rows) if rows is None else rows
        first, *inner = self.sizes or [""]
        slab = max(1, math.prod(self.sizes[dim] for dim in inner))
        along = slice(rows.start // slab, -(-rows.stop // slab))
        found: list[Any] = [along.start if inner and first not in self.coordinates else None]
        for name, coordinate in self.coordinates.items():
            values = plain_values(coordinate.isel({first: along}, missing_dims="ignore").values)
            exact = values.view(np.int64) if values.dtype.kind in "mM" else values
            found.append([name, coordinate.dims, jsonable(coordinate.attrs), str(values.dtype), exact])
        return digest(found)


def plain_values(values: NDArray[Any]) -> NDArray[Any]:
    """The values, with every kind of text in the one type."""
    return values.astype(TEXT) if values.dtype.kind in "OSU" else values


def decode_dates(coordinate: xr.Variable) -> xr.Variable:
    """The numbers of a calendar's dates as cftime objects, if cftime is installed. Any other is returned as it is."""
    if "calendar" not in coordinate.attrs or coordinate.dtype.kind not in "iuf" or not find_spec("cftime"):
        return coordinate
    return xr.coders.CFDatetimeCoder(use_cftime=True).decode(coordinate.to_base_variable())
