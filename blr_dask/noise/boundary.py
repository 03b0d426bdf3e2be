"""The first and last row of each series in a run of partitions, and how two adjacent runs join.

A partition cannot whiten the first row of a series, whose predecessor lies elsewhere. It hands that row up the
merge tree instead. So no partition reads another's rows, and its saved statistic outlives its neighbours.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from blr_dask.arrays.block import Flags, Floats, Integers

RESTART = 2**31  # rows that lie this many steps apart, or more, are in different series


class Pairs(NamedTuple):
    """Rows (count, width), each `gaps` steps after its predecessor in `before`.

    A gap of 0 marks the start of a series, and −1 a row whose predecessor lies in another partition.
    """

    rows: Floats
    before: Floats
    gaps: Integers


@dataclass(frozen=True)
class BoundaryRows:
    """The first and the last kept row, (series, width), of each series in a run of rows.

    `keys` name the series, and `groups` has the key of each one's `per` group, or 0. `leads` counts the steps
    up to and including the first kept row, and is 0 if none was kept. `trails` counts the steps after the last.
    """

    keys: Integers
    groups: Integers
    firsts: Floats
    lasts: Floats
    leads: Integers
    trails: Integers

    def __getitem__(self, chosen: Flags | Integers) -> "BoundaryRows":
        return BoundaryRows(**{name: values[chosen] for name, values in vars(self).items()})

    @property
    def nbytes(self) -> int:
        """The memory that it takes."""
        return sum(values.nbytes for values in vars(self).values())

    def then(self, later: "BoundaryRows") -> tuple["BoundaryRows", Integers, Pairs]:
        """The boundary of both runs as one; and the groups and the pairs of the rows that meet between them."""
        places = pd.Index(self.keys).get_indexer(later.keys)
        is_new = places < 0
        places[is_new] = np.arange(len(self.keys), len(self.keys) + np.count_nonzero(is_new))
        both = self._padded(int(is_new.sum()), later.firsts.shape[1])
        both.keys[places] = later.keys
        both.groups[places] = later.groups

        gaps = both.trails[places] + later.leads
        was_kept = both.leads[places] > 0
        is_kept = later.leads > 0
        meets = was_kept & is_kept
        pairs = Pairs(
            later.firsts[meets], both.lasts[places[meets]], np.where(gaps < RESTART, gaps, 0)[meets]
        )
        if is_kept.any():
            opens = is_kept & ~was_kept
            both.firsts[places[opens]] = later.firsts[opens]
            both.leads[places[opens]] = gaps[opens]
            both.lasts[places[is_kept]] = later.lasts[is_kept]
        both.trails[places] = np.where(is_kept, 0, both.trails[places]) + later.trails
        return both, later.groups[meets], pairs

    def _padded(self, count: int, width: int) -> "BoundaryRows":
        """A copy with `count` more series, and rows of at least this width: a run that kept none may have 0."""

        def padded(values: NDArray[Any]) -> NDArray[Any]:
            shape = (len(values) + count, max(width, values.shape[-1]))
            larger = np.zeros(shape[: values.ndim], values.dtype)
            larger[tuple(map(slice, values.shape))] = values
            return larger

        return BoundaryRows(**{name: padded(values) for name, values in vars(self).items()})

    def starts(self) -> tuple[Integers, Pairs]:
        """The groups and the rows that have no predecessor, once the run is the whole table."""
        is_kept = self.leads > 0
        rows = self.firsts[is_kept]
        return self.groups[is_kept], Pairs(rows, rows, np.zeros(len(rows), np.int64))
