"""A model's predictions for a source: their layout on the source's own grid, and the lazy dataset of them."""

import math
from collections import Counter
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import xarray as xr
from numpy.typing import NDArray

from blr_dask.errors import BlrError, BlrWarning
from blr_dask.execution import graph, plan
from blr_dask.execution.memory import Limits, Projection
from blr_dask.fitted import Fitted
from blr_dask.prediction.forecast import Forecaster, RowWork
from blr_dask.prediction.outcome import Outcome
from blr_dask.prediction.settings import PredictSettings
from blr_dask.rows.partition import PartitionInput, rows_of
from blr_dask.rows.pipeline import RowPipeline
from blr_dask.rows.series import FutureRows
from blr_dask.sources import Request, Table
from blr_dask.sources.arrow import array_of_raw
from blr_dask.sources.memory.records import is_records
from blr_dask.sources.values import TEXT
from blr_dask.storage.columns import Columns, join_rows
from blr_dask.storage.outputs.layout import OutputLayout, RowVariable, decode_dates

_LARGEST_SLAB = 2**21
_FEW_ROWS = 10_000  # a dict of up to so many is predicted at once, which costs less than making its tasks

_Work = Callable[[PartitionInput], Columns]


class Prediction:
    """A model's predictions for one source. Making it opens and checks the source, and reads no rows.

    `raw` asks for the copied columns.
    """

    def __init__(
        self, fitted: Fitted, source: Any, settings: PredictSettings, work: RowWork | None = None
    ) -> None:
        self.fitted = fitted
        self.source = source
        if isinstance(source, FutureRows):
            settings = settings.model_copy(update={"keep": (*source.columns, *settings.keep)})
        self.forecaster = work or Forecaster(fitted, settings)
        self.inputs = self.forecaster.inputs
        self.table = table = fitted.opened(source, self.inputs | Request(raw=tuple(settings.keep)))
        copied = (
            name for name in (*table.row_coordinates, *settings.keep) if name not in table.grid_coordinates
        )
        self.raw = Request(raw=tuple(dict.fromkeys(copied)))
        self.request = self.inputs | self.raw
        self.layout = self._lay_out()
        self._is_small = table.rows <= _FEW_ROWS and is_records(source)
        if not self._is_small:
            read_bytes = max(file.read_bytes(self.request) for file in table.files)
            Projection.of_reading(read_bytes).refuse_beyond(Limits.here())

    def _lay_out(self) -> OutputLayout:
        table = self.table
        variables = {}
        leading: dict[str, Any] = {}
        for name, output in self.forecaster.outputs.items():
            dim = None if output.leading is None else str(output.leading.dims[0])
            variables[name] = RowVariable(np.dtype(float), output.attributes, dim)
            if dim:
                leading[dim] = output.leading
        refuse_clash([*variables, *leading, *{*self.raw.raw, *table.grid_coordinates, *table.sizes}])
        for name in self.raw.raw:
            variables[name] = _copied_variable(table, name)
        return OutputLayout(
            table.sizes, variables, {**table.grid_coordinates, **leading}, self.forecaster.attributes
        )

    def dataset(self, version: str) -> xr.Dataset:
        """The predictions of a model's version, which are lazy unless the source is a small dict.

        Copied columns have tasks of their own, so loading an index predicts nothing.
        """
        variables_of = self._computed if self._is_small else self._lazy
        variables = variables_of(partial(_predict, self.forecaster), self.inputs, self.forecaster.outputs)
        if self.raw.raw:
            copied = variables_of(_copy, self.raw, self.raw.raw)
            variables |= {
                name: _as_in_source(each, self.layout.variables[name]) for name, each in copied.items()
            }
        coordinates = {
            name: decode_dates(each).drop_encoding() for name, each in self.layout.coordinates.items()
        }
        coordinates |= {
            name: variables.pop(name) for name in self.raw.raw if name in self.table.row_coordinates
        }
        return xr.Dataset(variables, coordinates, {**self.layout.attributes, "model_version": version})

    def _variable(self, name: str, values: Any) -> xr.Variable:
        variable = self.layout.variables[name]
        dims = [variable.leading, *self.table.sizes] if variable.leading else [*self.table.sizes]
        return xr.Variable(dims, values, variable.attributes, fastpath=True)

    def _computed(self, work: _Work, request: Request, names: Iterable[str]) -> dict[str, xr.Variable]:
        partitions = plan.plan(self.table, self.request, self.fitted.spec.chunk_rows)
        columns = join_rows(graph.here(work, self.table, request, partitions))
        return {name: self._variable(name, columns[name]) for name in names}

    def _lazy(self, work: _Work, request: Request, names: Iterable[str]) -> dict[str, xr.Variable]:
        import dask.array as da

        sizes = list(self.table.sizes.values())
        slabs = (math.prod(sizes[axis + 1 :]) for axis in range(len(sizes)))
        pieces = plan.plan(self.table, self.request, self.fitted.spec.chunk_rows)
        partitions = plan.aligned(pieces, next(slab for slab in slabs if slab <= _LARGEST_SLAB))
        label = "copy" if work is _copy else "predict"
        results: list[Any] = graph.tasks(label, work, self.table.snapshot(request), request, partitions)
        variables = {}
        for name in names:
            variable = self.layout.variables[name]
            labels = self.layout.leading_shape(name)
            meta = np.empty((0,) * (len(labels) + 1), variable.dtype)
            parts = [
                da.from_delayed(result[name], (*labels, rows_of(partition)), meta=meta)
                for result, partition in zip(results, partitions, strict=True)
            ]
            variables[name] = self._variable(name, da.concatenate(parts, axis=-1).reshape((*labels, *sizes)))
        return variables


def refuse_clash(names: Iterable[str]) -> None:
    """Refuse two variables, coordinates or dimensions of one name."""
    if clash := next((name for name, count in Counter(names).items() if count > 1), None):
        raise BlrError(
            f"Two outputs would be named {clash!r}. Rename a target or that column, or take it out of `keep`."
        )


def _copied_variable(table: Table, name: str) -> RowVariable:
    dtype = table.raw_types[name]
    kind = table.source_types[name]
    categories: tuple[str, ...] = ()
    if pa.types.is_dictionary(kind):
        if table.kinds[name] == "text" and table.rows:
            categories = table.categories(name)
        if len(table.files) > 1:  # together they may have more categories than one file's codes can count
            kind = pa.dictionary(pa.int32(), kind.value_type, kind.ordered)
    return RowVariable(
        dtype,
        attributes={} if dtype.kind in "mM" else table.attributes.get(name, {}),
        is_coordinate=name in table.row_coordinates,
        source_type=kind,
        categories=categories,
    )


def _as_in_source(raw: xr.Variable, variable: RowVariable) -> xr.Variable:
    """A copied column, as Python objects if NumPy has no type for its values.

    Those are instants with a time zone, decimals, and integers with gaps that are too large for a float.
    """
    kind: Any = variable.source_type
    if pa.types.is_dictionary(kind):
        kind = kind.value_type
    is_wide = pa.types.is_integer(kind) and variable.dtype == TEXT
    if not (is_wide or pa.types.is_decimal(kind) or getattr(kind, "tz", None)):
        return raw
    if isinstance(raw.data, np.ndarray):
        return raw.copy(data=_as_objects(kind, raw.data))
    meta = np.empty((0,) * raw.ndim, object)
    return raw.copy(data=raw.data.map_blocks(partial(_as_objects, kind), meta=meta))


def _as_objects(kind: pa.DataType, raw: NDArray[Any]) -> NDArray[Any]:
    series = array_of_raw(raw.ravel(), kind).to_pandas(integer_object_nulls=True)
    return series.to_numpy(object).reshape(raw.shape)


def _copy(part: PartitionInput) -> Columns:
    return join_rows([dict(block.raw) for block in RowPipeline(Request()).numbered(part)])


def _predict(forecaster: RowWork, part: PartitionInput) -> Columns:
    columns, outcomes = zip(*(forecaster(block) for block in forecaster.blocks(part)), strict=True)
    for message in sum(outcomes, Outcome()).warnings():
        from distributed import warn  # it reaches the client from a worker too

        warn(message, BlrWarning)
    return join_rows(columns)
