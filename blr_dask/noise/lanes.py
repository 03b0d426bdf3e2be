"""Each kept row beside the one before it in its lane, where the rows of many lanes are interleaved.

A lane is a cell of a grid, or a group of a table. Its clock ticks for each of its rows, kept or not, and leaps
where its series restarts. A partition's first kept row of each lane waits for the merge tree to bring it its
predecessor. Import this lazily: it compiles.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from blr_dask.arrays.block import Flags, Floats, Integers
from blr_dask.arrays.compiled import compiled
from blr_dask.arrays.numbering import Numbering, with_room

_LEAP = 2**31
_NOW, _FIRST, _LAST, _HEAD, _TAIL = range(5)  # a lane's clocks, and the names of its first and last series


class Pairs(NamedTuple):
    """`rows` (count, width), each `gaps` steps after the row `before`. A gap of 0 starts a series; −1 waits."""

    rows: Floats
    before: Floats
    gaps: Integers

    def only(self, chosen: Flags) -> "Pairs":
        """The chosen pairs."""
        return self if chosen.all() else Pairs(self.rows[chosen], self.before[chosen], self.gaps[chosen])


@compiled
def _tick(lanes: Integers, series: Integers, restarts: Flags, marks: Integers, clocks: Integers) -> None:
    for row in range(len(lanes)):
        lane = lanes[row]
        leaps = len(restarts) > 0 and restarts[row]
        if len(series) and series[row]:
            if marks[lane, _TAIL]:
                leaps = marks[lane, _TAIL] != series[row]
            else:
                marks[lane, _HEAD] = series[row]
            marks[lane, _TAIL] = series[row]
        marks[lane, _NOW] += _LEAP if leaps else 1
        clocks[row] = marks[lane, _NOW]


@compiled
def _pair(
    places: Integers,
    lanes: Integers,
    clocks: Integers,
    marks: Integers,
    firsts: Floats,
    lasts: Floats,
    pairs: Pairs,
) -> None:
    rows, before, gaps = pairs
    for row in range(len(rows)):
        lane = lanes[places[row]]
        clock = clocks[places[row]]
        if marks[lane, _LAST]:
            gap = clock - marks[lane, _LAST]
            gaps[row] = gap if gap < _LEAP else 0
        else:
            gaps[row], marks[lane, _FIRST] = -1, clock
            for column in range(rows.shape[1]):
                firsts[lane, column] = rows[row, column]
        marks[lane, _LAST] = clock
        for column in range(rows.shape[1]):
            before[row, column] = lasts[lane, column]
            lasts[lane, column] = rows[row, column]


@dataclass(frozen=True)
class Ends:
    """The first and last kept row of each lane in a run of rows, and the names of its first and last series.

    `leads` are the steps up to the first, or 0 if no row was kept, and `trails` the steps after the last.
    """

    keys: Integers
    firsts: Floats
    lasts: Floats
    leads: Floats
    trails: Floats
    heads: Integers
    tails: Integers

    def __getitem__(self, chosen: Flags | Integers) -> "Ends":
        return Ends(**{name: values[chosen] for name, values in vars(self).items()})

    def _spread(self, keys: Integers, places: Integers) -> "Ends":
        def spread(values: NDArray[Any]) -> NDArray[Any]:
            result = np.zeros((len(keys), *values.shape[1:]), values.dtype)
            result[places] = values
            return result

        if np.array_equal(keys, self.keys):
            return self
        fields: dict[str, Any] = {name: spread(values) for name, values in vars(self).items()}
        fields["keys"] = keys
        return Ends(**fields)

    def then(self, later: "Ends") -> tuple["Ends", Integers, Pairs]:
        """The ends of both runs as one, and the lanes and rows that have met their predecessors."""
        numbering = Numbering()
        own = numbering(self.keys)
        other = numbering(later.keys)
        keys = numbering.keys.copy()
        left, right = self._spread(keys, own), later._spread(keys, other)
        has_left = left.leads > 0
        has_right = right.leads > 0
        between = left.trails + _LEAP * ((left.tails != right.heads) & (left.tails != 0) & (right.heads != 0))
        gaps = between + right.leads
        ends = Ends(
            keys=keys,
            firsts=np.where(has_left[:, None], left.firsts, right.firsts),
            lasts=np.where(has_right[:, None], right.lasts, left.lasts),
            leads=np.where(has_left, left.leads, gaps * has_right),
            trails=np.where(has_right, right.trails, between + right.trails),
            heads=np.where(left.heads != 0, left.heads, right.heads),
            tails=np.where(right.tails != 0, right.tails, left.tails),
        )
        pairs = Pairs(right.firsts, left.lasts, np.where(gaps < _LEAP, gaps, 0).astype(np.int64))
        return ends, keys[has_left & has_right], pairs.only(has_left & has_right)

    def delays(self, later: "Ends") -> Integers:
        """For each lane of a later run, the steps that it has taken before. Neither run has kept a row."""
        joined = self.then(later)[0]
        return (joined.trails[pd.Index(joined.keys).get_indexer(later.keys)] - later.trails).astype(np.int64)

    def starts(self) -> tuple[Integers, Pairs]:
        """Once the run is the whole table: the lanes and rows that have no predecessor."""
        rows = self.firsts[self.leads > 0]
        return self.keys[self.leads > 0], Pairs(rows, rows, np.zeros(len(rows), np.int64))


class Lanes:
    """One partition's lanes. `mark` sees each block whole, and `pair` then gets the rows that were kept of it."""

    def __init__(self) -> None:
        self._numbering = Numbering()
        self._marks = np.zeros((0, 5), np.int64)
        self._firsts = self._lasts = np.zeros((0, 0))
        self._start = 0
        self.clocks = np.empty(0, np.int64)
        self._lanes: Integers = np.empty(0, np.int64)

    def mark(
        self, start: int, keys: Integers, series: Integers | None = None, restarts: Flags | None = None
    ) -> None:
        """The lane of each row from position `start` on. `series` names each row's, or is 0 if it has none."""
        self._start, self._lanes, self.clocks = start, self._numbering(keys), np.empty(len(keys), np.int64)
        self._marks = with_room(self._marks, self._numbering.count)
        series = np.empty(0, np.int64) if series is None else series
        _tick(
            self._lanes,
            series,
            np.empty(0, bool) if restarts is None else restarts,
            self._marks,
            self.clocks,
        )

    def pair(self, positions: Integers, rows: Floats) -> Pairs:
        """The rows at these positions of the last block, each beside its predecessor."""
        self._reserve(rows.shape[1])
        places = positions - self._start
        pairs = Pairs(rows, np.empty_like(rows), np.empty(len(rows), np.int64))
        _pair(places, self._lanes, self.clocks, self._marks, self._firsts, self._lasts, pairs)
        return pairs

    def _reserve(self, width: int) -> None:
        if not self._firsts.size:
            self._firsts = np.zeros((0, width))
            self._lasts = np.zeros((0, width))
        count = self._numbering.count
        self._firsts, self._lasts = with_room(self._firsts, count), with_room(self._lasts, count)

    def ends(self, width: int) -> Ends:
        """What the neighbouring partitions need, for rows of this width."""
        self._reserve(width)
        count = self._numbering.count
        marks = self._marks[:count]
        return Ends(
            keys=self._numbering.keys,
            firsts=self._firsts[:count],
            lasts=self._lasts[:count],
            leads=marks[:, _FIRST].astype(float),
            trails=(marks[:, _NOW] - marks[:, _LAST]).astype(float),
            heads=marks[:, _HEAD].copy(),
            tails=marks[:, _TAIL].copy(),
        )
