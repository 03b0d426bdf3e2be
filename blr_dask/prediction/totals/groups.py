"""The groups of a total: each combination of the values of some columns, or of places along a grid."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray

from blr_dask.arrays.block import Block, Integers
from blr_dask.errors import BlrError, listing
from blr_dask.execution.row_sets import RowSet
from blr_dask.fitted import Fitted
from blr_dask.prediction.segments import MISSING
from blr_dask.prediction.settings import TotalSettings
from blr_dask.rows.partition import PartitionInput
from blr_dask.rows.pipeline import RowPipeline
from blr_dask.sources import Request, Table

MOST_GROUPS = 2_000_000
Distinct = Mapping[str, NDArray[Any]]  # each column's values, sorted, with a missing number or date last


def _dimensions(table: Table) -> set[str]:
    """The dimensions along which a row's place follows from its position."""
    return set(table.sizes) - set(table.row_coordinates) - (set(table.kinds) - set(table.grid_coordinates))


def total_request(settings: TotalSettings, table: Table | None) -> Request:
    """The columns that give a row its weight and its group."""
    raw = tuple(name for name in settings.by if not table or name not in _dimensions(table))
    return Request((settings.weight,) if settings.weight else (), raw=raw)


def open_for_totals(fitted: Fitted, source: Any, settings: TotalSettings) -> Table:
    """The source, with the model's inputs and the total's own columns."""
    inputs = fitted.spec.inputs() | Request(levels=fitted.spec.noise.ordering)
    try:
        return fitted.opened(source, inputs | total_request(settings, None))
    except BlrError:  # a dimension without a coordinate is no column
        return fitted.opened(source, inputs | total_request(settings, fitted.opened(source, inputs)))


@dataclass(frozen=True)
class TotalGroups:
    """The cells, in C order, of a grid with these `sizes`.

    An axis is a column with `distinct` values, or a dimension of the table, on which neighbours are `steps`
    rows apart.
    """

    sizes: Mapping[str, int]
    distinct: Distinct
    steps: Mapping[str, int]

    @staticmethod
    def of(rows: RowSet, settings: TotalSettings) -> "TotalGroups":
        """The groups of some rows. It takes a pass over the columns that are not dimensions."""
        table = rows.table
        columns = total_request(settings, rows.table).raw
        distinct: Distinct = {}
        if columns:
            reading = RowSet(table, rows.partitions, RowPipeline(Request(raw=columns)))
            whole = reading.within(reading.pipeline.split, (0.0, 1.0))
            distinct = whole.reduced("Grouping", partial(_distinct, columns), _united)
        sizes = {name: len(distinct[name]) if name in columns else table.sizes[name] for name in settings.by}
        _refuse_many(sizes)
        lengths = list(table.sizes.values())
        steps = {name: math.prod(lengths[axis + 1 :]) for axis, name in enumerate(table.sizes)}
        return TotalGroups(sizes, distinct, steps)

    @property
    def count(self) -> int:
        """How many there are, with those that have no row."""
        return math.prod(self.sizes.values())

    def __call__(self, block: Block) -> Integers:
        groups = np.zeros(block.rows, np.int64)
        for name, size in self.sizes.items():
            if name in self.distinct:
                places = pd.Index(self.distinct[name]).get_indexer(pd.Index(_plain(block.raw[name])))
                if places.min() < 0:
                    raise OSError(f"The column {name!r} changed while it was being read. Run the job again.")
            else:
                places = block.positions // self.steps[name] % size
            groups = groups * size + places
        return groups

    def coordinates(self, table: Table) -> dict[str, xr.Variable]:
        """Each column's values, and the table's coordinates along the dimensions that remain."""
        kept = set(self.sizes) - set(self.distinct)
        found = {name: each for name, each in table.grid_coordinates.items() if kept.issuperset(each.dims)}
        for name, values in self.distinct.items():
            labels = np.where(values == "", MISSING, values) if values.dtype == object else values
            found[name] = xr.Variable(name, labels, table.attributes.get(name))
        return found


def _plain(values: NDArray[Any]) -> NDArray[Any]:
    """In a type that pandas can hash."""
    return values.astype(
        object if values.dtype.kind in "OSTU" else values.dtype.newbyteorder("="), copy=False
    )


def _distinct(columns: Sequence[str], part: PartitionInput) -> Distinct:
    found: Distinct = {}
    for block in RowPipeline(Request()).numbered(part):
        found = _united(found, {name: pd.unique(_plain(block.raw[name])) for name in columns})
    return found


def _united(first: Distinct, second: Distinct) -> Distinct:
    united = {name: np.unique(np.append(first.get(name, own[:0]), own)) for name, own in second.items()}
    _refuse_many({name: len(values) for name, values in united.items()})
    return united


def _refuse_many(sizes: Mapping[str, int]) -> None:
    if (count := math.prod(sizes.values())) > MOST_GROUPS:
        shape = listing(f"{name} {size:,}" for name, size in sizes.items())
        raise BlrError(
            f"`by` makes {count:,} groups or more ({shape}), and the limit is {MOST_GROUPS:,}. Total by fewer "
            "or coarser columns, or a part of the rows at a time."
        )
