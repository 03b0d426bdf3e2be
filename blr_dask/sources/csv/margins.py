"""Whether a CSV file starts with a row of units, or ends in a row of totals."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from blr_dask.sources.csv.census import CellCensus, CellTally, count_cells

_ROUNDING = 1e-3
_THOUSANDS = ("1.234", "1,234")


@dataclass(frozen=True)
class _ColumnSum:
    """A column whose last number is the sum of the `terms` above it that are not zero."""

    terms: int
    is_one_sided: bool


def has_units_row(census: CellCensus) -> bool:
    """Whether the first row has no value, but has text above several columns that otherwise hold only values."""
    first_row = census.first_row
    units = 0
    for tallies in census.columns if census.rows > 1 else ():
        first = next(tally for tally in tallies if tally.first_row == first_row)
        if first.shape not in ("text", "missing"):
            return False
        has_values = any(tally.shape not in ("text", "missing") for tally in tallies)
        units += first.shape == "text" and has_values and count_cells(tallies, {"text"}) == 1
    return units > 1


def find_totals(census: CellCensus) -> Literal["certain", "likely"] | None:
    """How sure it is that the last row is one of totals, if there is any sign of that.

    Small tables add up by chance, as 0, 1, 2, 3 does. So a row without a word such as Total needs a long
    column of one sign that adds up, or all of its numbers to.
    """
    if census.rows < 3:
        return None
    last_row = census.last_row
    cells = [
        (next(each for each in tallies if each.last_row == last_row), tallies) for tallies in census.columns
    ]
    numbers = [_adds_up(tallies, cell) for cell, tallies in cells if cell.last]
    sums = [each for each in numbers if each]
    labelled = [tallies for cell, tallies in cells if cell.shape == "total" and cell.count == 1]
    if labelled and 2 * len(sums) > len(numbers):
        return "certain"
    is_misplaced = any(not count_cells(tallies, {"text"}) for tallies in labelled)
    has_long_sum = any(each.is_one_sided and each.terms >= 8 for each in sums)
    all_add_up = len(sums) == len(numbers) and any(
        each.terms >= 3 and (each.is_one_sided or len(sums) > 1) for each in sums
    )
    return "likely" if (labelled and sums) or is_misplaced or has_long_sum or all_add_up else None


def _adds_up(tallies: Sequence[CellTally], cell: CellTally) -> _ColumnSum | None:
    """Cells such as 1,234 are tried with a decimal mark, and then as thousands of either spelling."""
    terms = sum(tally.nonzero for tally in tallies) - 1
    for thousands in (None, *_THOUSANDS):
        scales = {tally.shape: 1000 if tally.shape == thousands else 1 for tally in tallies}
        last = (cell.last or 0) * scales[cell.shape]
        total = sum((tally.total or 0) * scales[tally.shape] for tally in tallies)
        magnitude = sum((tally.total_magnitude or 0) * scales[tally.shape] for tally in tallies)
        if terms and math.isclose(last, total - last, rel_tol=_ROUNDING):
            return _ColumnSum(terms, is_one_sided=math.isclose(abs(total), magnitude))
    return None
