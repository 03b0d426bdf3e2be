"""The check behind `gate.max_outside`: it refuses to predict rows whose inputs are far from those of the fit."""

import operator
from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import partial

import numpy as np

from blr_dask.arrays.block import Block
from blr_dask.errors import GateError
from blr_dask.execution.row_sets import RowSet
from blr_dask.fitted import Fitted
from blr_dask.rows.partition import PartitionInput
from blr_dask.rows.pipeline import RowPipeline

FEWEST_ROWS = 100
_ALL_ROWS = ""  # the key that counts every row; no column has this name


@dataclass(frozen=True)
class RangeGate:
    """The training `ranges` of the columns to check, and the largest share of rows that may lie far outside one.

    A value is far outside if its distance from the range is more than the range's whole width.
    """

    ranges: Mapping[str, tuple[float, float]]
    limit: float | None

    @staticmethod
    def of(fitted: Fitted, limit: float | None, clocks: Collection[str] = ()) -> "RangeGate":
        """The gate on a model's numeric inputs, but for times and constants. `clocks` name other times."""
        times = _time_columns(fitted, clocks)
        ranges = {
            name: (low, high)
            for name, (low, high) in fitted.counts.ranges.items()
            if name in fitted.spec.inputs().numbers and name not in times and low < high
        }
        return RangeGate({} if limit is None else ranges, limit)

    def count(self, block: Block) -> Counter[str]:
        """By column, the rows of a block that lie far outside. Counts of several blocks add up."""
        counts = Counter({_ALL_ROWS: block.rows})
        for name, (low, high) in self.ranges.items():
            values = block.numbers[name]
            width = high - low
            counts[name] = int(
                np.count_nonzero(values < low - width) + np.count_nonzero(values > high + width)
            )
        return counts

    def check(self, counts: Counter[str]) -> None:
        """Raise GateError if too many of the rows that were counted lie far outside."""
        rows = counts[_ALL_ROWS]
        if self.limit is None or rows < FEWEST_ROWS:
            return
        failures = [
            f"{counts[name]:,} of the {rows:,} rows to predict have a value of {name!r} far outside its training "
            f"range, {low:g} to {high:g}"
            for name, (low, high) in self.ranges.items()
            if counts[name] > self.limit * rows
        ]
        if failures:
            raise GateError(
                f"The gate failed: {'; '.join(failures)}. Nothing was written. Check the units of the input. If "
                f"the values are right, fit on rows like them, or raise `gate.max_outside` from {self.limit:g} "
                "(null turns this check off)."
            )

    def check_rows(self, rows: RowSet) -> None:
        """Read some rows, and check those that their pipeline does not set aside."""
        if self.ranges and rows.rows >= FEWEST_ROWS:
            self.check(rows.reduced("Checking ranges", partial(self._count_all, rows.pipeline), operator.add))

    def _count_all(self, pipeline: RowPipeline, part: PartitionInput) -> Counter[str]:
        counts: Counter[str] = Counter()
        for block in pipeline.numbered(part):
            counts += self.count(block if block.aside is None else block.where(~block.aside))
        return counts


def _time_columns(fitted: Fitted, clocks: Collection[str]) -> set[str]:
    """The columns that the next rows are expected to leave the range of: times, and what is derived from them."""
    spec = fitted.spec
    times = {*clocks, *fitted.dates, *(name for name, own in fitted.traits.items() if own.kind == "date")}
    times.update(name for basis in fitted.features.bases for name in basis.periods)
    times.update(name for term in spec.drifts for name in term.numbers)
    if spec.held and spec.held.time:
        times.add(spec.held.time)
    derived = (name for name in spec.derive or () if times.intersection(spec.derivation.of([name]).inputs))
    sources = spec.derivation.of(times).inputs
    return {*times, *derived, *sources}
