"""Which series each row belongs to, and which kept row precedes it there. Import this lazily: it compiles.

The rows of many series may be interleaved in any way. Each row of a series is one step, whether or not the
fit keeps it, so a row that is dropped leaves a gap.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from blr_dask.arrays.axis import Axis
from blr_dask.arrays.block import Block, Flags, Floats, Integers, Levels
from blr_dask.arrays.compiled import compiled
from blr_dask.arrays.hashing import hashed
from blr_dask.arrays.numbering import Numbering, with_room
from blr_dask.noise.boundary import RESTART, BoundaryRows, Pairs
from blr_dask.noise.packed_tiles import TilePairs, packed, packed_parts, packed_width
from blr_dask.statistics.tile import Tile

# A series' clocks: the steps of its latest row, and of its first and last kept.
_NOW, _FIRST, _LAST = range(3)


@compiled
def _count_steps(series: Integers, clocks: Integers, steps: Integers) -> None:
    """`steps` comes in as each row's increment, and goes out as the running total of its series."""
    for row in range(len(series)):
        clocks[series[row], _NOW] += steps[row]
        steps[row] = clocks[series[row], _NOW]


@compiled
def _find_gaps(series: Integers, steps: Integers, clocks: Integers, gaps: Integers) -> None:
    """The steps since each row's predecessor: 0 if its series restarts, and −1 if it has none here."""
    for row in range(len(series)):
        own = series[row]
        if clocks[own, _LAST]:
            gap = steps[row] - clocks[own, _LAST]
            gaps[row] = gap if gap < RESTART else 0
        else:
            gaps[row] = -1
            clocks[own, _FIRST] = steps[row]
        clocks[own, _LAST] = steps[row]


@compiled
def _exchange_rows(series: Integers, rows: Floats, lasts: Floats, before: Floats) -> None:
    """Each row takes the last row of its series as its predecessor, and becomes the last itself."""
    for row in range(len(rows)):
        for column in range(rows.shape[1]):
            before[row, column] = lasts[series[row], column]
            lasts[series[row], column] = rows[row, column]


@compiled
def _exchange_columns(
    series: Integers, runs: Integers, waits: Flags, values: Floats, lasts: Floats, pairs: Floats
) -> None:
    """The same for `values` (columns, rows), in which `runs` bound the runs of rows of one series.

    `pairs` (2, columns, rows) gets the rows that do not wait, and then their predecessors.
    """
    for column in range(len(values)):
        own = values[column]
        now = pairs[0, column]
        before = pairs[1, column]
        place = 0
        for run in range(len(runs) - 1):
            start, stop = runs[run], runs[run + 1]
            if not waits[start]:
                now[place] = own[start]
                before[place] = lasts[series[start], column]
                place += 1
            for step in range(stop - start - 1):  # unsigned indices let this run on vectors
                now[np.uintp(place + step)] = own[np.uintp(start + step + 1)]
                before[np.uintp(place + step)] = own[np.uintp(start + step)]
            place += stop - start - 1
            lasts[series[start], column] = own[stop - 1]


class SeriesTracker:
    """Follows the series through one partition. `marked` sees each block whole, and `pair` its kept rows.

    A series is a line of a grid along `axis`, or else the rows that share their labels in `columns`. Under
    `per`, `group_of` gives each row's group, and no series crosses groups.
    """

    def __init__(
        self, columns: tuple[str, ...], axis: Axis | None, group_of: Callable[[Block], Integers] | None = None
    ) -> None:
        self._columns = columns
        self._axis = axis
        self._group_of = group_of
        self._numbering = Numbering()
        self._clocks = np.zeros((0, 3), np.int64)
        self._groups = np.zeros(0, np.int64)
        self._firsts = np.zeros((0, 0))
        self._lasts = np.zeros((0, 0))
        # Of the latest block: its first position, and each row's series and step.
        self._start = 0
        self._series: Integers = np.empty(0, np.int64)
        self._steps: Integers = np.empty(0, np.int64)

    def marked(self, block: Block) -> Block:
        """The same block, once each of its rows has a series and a step."""
        self._start = int(block.positions[0])
        self._steps = np.ones(block.rows, np.int64)
        if self._group_of:
            self._series = self._numbering(self._keys_within(self._group_of, block))
        elif self._axis:
            # Lines that follow one another share a key, so only as many are held as are under way at once.
            self._series = self._numbering(block.positions % self._axis.stride)
            if self._axis.length:
                self._steps[self._axis.run_of_steps(self._start, block.rows) == 0] = RESTART
        else:
            self._series = self._table_series(block)
        self._clocks = with_room(self._clocks, self._numbering.count)
        self._groups = with_room(self._groups, self._numbering.count)
        _count_steps(self._series, self._clocks, self._steps)
        if self._group_of and len(new := np.flatnonzero(self._steps == 1)):
            self._groups[self._series[new]] = self._group_of(block[new])
        return block

    def _keys_within(self, group_of: Callable[[Block], Integers], block: Block) -> Integers:
        if self._axis:
            return self._axis.lines(block.positions)
        groups = group_of(block)
        return hashed([block.levels[name] for name in self._columns], groups) if self._columns else groups

    def _table_series(self, block: Block) -> Integers:
        """Each row's series. Only the first row of each run of equal labels is looked up."""
        opens = np.zeros(block.rows, bool)
        opens[0] = True
        columns = [block.levels[name] for name in self._columns]
        for each in columns:
            opens[1:] |= each.codes[1:] != each.codes[:-1]
        starts = np.flatnonzero(opens)
        heads = [Levels(each.codes[starts], each.labels) for each in columns]
        keys = hashed(heads) if heads else np.zeros(1, np.int64)
        return np.repeat(self._numbering(keys), np.diff(starts, append=block.rows))

    def located(self, positions: Integers) -> tuple[Integers, Integers]:
        """The key of the series, and the step within this partition, of some rows of the latest block."""
        places = positions - self._start
        return self._numbering.keys[self._series[places]], self._steps[places]

    def pair(self, positions: Integers, rows: Floats) -> Pairs:
        """The `rows` (count, width) at these positions of the latest block, each beside its predecessor."""
        series, gaps = self._linked(positions, rows.shape[1])
        waiting = np.flatnonzero(gaps < 0)
        self._firsts[series[waiting]] = rows[waiting]
        before = np.empty_like(rows)
        _exchange_rows(series, rows, self._lasts, before)
        return Pairs(rows, before, gaps)

    def pair_tile(self, block: Block, tile: Tile) -> TilePairs:
        """The same for a sparse tile of the rows of `block`, but without those that wait for another partition."""
        series, gaps = self._linked(block.positions, packed_width(tile))
        waits = gaps < 0
        waiting = np.flatnonzero(waits)
        folds = block.folds
        self._firsts[series[waiting]] = packed(tile[waiting], None if folds is None else folds[waiting])
        runs = np.flatnonzero(np.diff(series, prepend=-1, append=-1))
        arrays: list[NDArray[Any]] = [tile.dense, tile.value, tile.index]
        found = []
        for values, lasts in zip(arrays, packed_parts(self._lasts, tile), strict=False):
            found.append(np.empty((2, len(values), tile.rows - len(waiting)), values.dtype))
            _exchange_columns(series, runs, waits, values, lasts, found[-1])
        dense, value, index = found
        rows, before = (replace(tile, dense=dense[k], value=value[k], index=index[k]) for k in range(2))
        return TilePairs(rows, before, gaps[~waits], None if folds is None else folds[~waits])

    def _linked(self, positions: Integers, width: int) -> tuple[Integers, Integers]:
        """The series of some kept rows of the latest block, and their gaps."""
        self._reserve(width)
        places = positions - self._start
        series = self._series[places]
        gaps = np.empty(len(series), np.int64)
        _find_gaps(series, self._steps[places], self._clocks, gaps)
        return series, gaps

    def _reserve(self, width: int) -> None:
        if not self._firsts.size:
            self._firsts = np.zeros((0, width))
            self._lasts = np.zeros((0, width))
        self._firsts = with_room(self._firsts, self._numbering.count)
        self._lasts = with_room(self._lasts, self._numbering.count)

    def boundary(self) -> BoundaryRows:
        """What the neighbouring partitions need, once this one has been read."""
        self._reserve(self._firsts.shape[1])
        count = self._numbering.count
        clocks = self._clocks[:count]
        return BoundaryRows(
            keys=self._numbering.keys.copy(),
            groups=self._groups[:count],
            firsts=self._firsts[:count],
            lasts=self._lasts[:count],
            leads=clocks[:, _FIRST].copy(),
            trails=clocks[:, _NOW] - clocks[:, _LAST],
        )
