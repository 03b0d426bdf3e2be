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
        """By column, the rows of a block that lie far outside."""
        counts: Counter[str] = Counter()
        for name, (low, high) in self.ranges.items():
            values = block.numbers[name]
            width = high - low
            counts[name] = int(
                np.count_nonzero(values < low - width) + np.count_nonzero(values > high + width)
            )
        return counts

    def check(self, counts: Mapping[str, int], rows: int) -> None:
        """Raise GateError if too many of these rows lie far outside."""
        if self.limit is None or rows < FEWEST_ROWS:
            return
        failures = [
            f"{count:,} of the {rows:,} rows to predict have a value of {name!r} far outside its training range, "
            f"{self.ranges[name][0]:g} to {self.ranges[name][1]:g}"
            for name, count in counts.items()
            if count > self.limit * rows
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
            counts = rows.reduced(
                "Checking ranges", partial(self._count_partition, rows.pipeline), operator.add
            )
            total = counts.pop(None, 0)
            self.check(counts, total)

    def _count_partition(self, pipeline: RowPipeline, part: PartitionInput) -> Counter[str | None]:
        """The counts by column, and under None the number of rows."""
        counts: Counter[str | None] = Counter()
        for block in pipeline.numbered(part):
            used = block if block.aside is None else block.where(~block.aside)
            counts.update({None: used.rows, **self.count(used)})
        return counts


def _time_columns(fitted: Fitted, clocks: Collection[str]) -> set[str]:
    """The columns that the next rows are expected to leave the range of: times, and what is derived from them."""
    spec = fitted.spec
    times = {*clocks, *fitted.dates, *(name for name, own in fitted.traits.items() if own.kind == "date")}
    times.update(name for basis in fitted.features.bases for name in basis.periods)
    times.update(name for term in spec.features if term.kind == "drift" for name in term.numbers)
    if spec.held and spec.held.time:
        times.add(spec.held.time)
    derived = (name for name in spec.derive or () if times.intersection(spec.derivation.of([name]).inputs))
    sources = spec.derivation.of(times).inputs
    return {*times, *derived, *sources}
