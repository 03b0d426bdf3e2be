"""Which series each row belongs to, and which kept row precedes it there. Import this lazily: it compiles.

The rows of many series may be interleaved in any way. Each row of a series is one step, whether or not the
fit keeps it, so a row that is dropped leaves a gap.
"""

from collections.abc import Callable

import numpy as np

from blr_dask.arrays.axis import Axis
from blr_dask.arrays.block import Block, Floats, Integers
from blr_dask.arrays.compiled import compiled
from blr_dask.arrays.hashing import hashed
from blr_dask.arrays.numbering import Numbering, with_room
from blr_dask.noise.boundary import RESTART, BoundaryRows, Pairs

_NOW, _FIRST, _LAST = range(
    3
)  # a series' clocks: the steps of its latest row, and of its first and last kept


@compiled
def _count_steps(series: Integers, clocks: Integers, steps: Integers) -> None:
    """`steps` comes in as each row's increment, and goes out as the running total of its series."""
    for row in range(len(series)):
        clocks[series[row], _NOW] += steps[row]
        steps[row] = clocks[series[row], _NOW]


@compiled
def _find_gaps(
    series: Integers, steps: Integers, rows: Floats, clocks: Integers, firsts: Floats, gaps: Integers
) -> None:
    """The steps since each row's predecessor. A row that has none here is copied to `firsts`."""
    for row in range(len(series)):
        own = series[row]
        if clocks[own, _LAST]:
            gap = steps[row] - clocks[own, _LAST]
            gaps[row] = gap if gap < RESTART else 0
        else:
            gaps[row] = -1
            clocks[own, _FIRST] = steps[row]
            for column in range(rows.shape[1]):
                firsts[own, column] = rows[row, column]
        clocks[own, _LAST] = steps[row]


@compiled
def _exchange(series: Integers, rows: Floats, lasts: Floats, before: Floats) -> None:
    """Each row takes the last row of its series as its predecessor, and becomes the last itself."""
    count, width = rows.shape
    if rows.flags.c_contiguous:  # the loops follow the memory
        for row in range(count):
            for column in range(width):
                before[row, column] = lasts[series[row], column]
                lasts[series[row], column] = rows[row, column]
    else:
        for column in range(width):
            for row in range(count):
                before[row, column] = lasts[series[row], column]
                lasts[series[row], column] = rows[row, column]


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
        if self._axis and not self._group_of:
            # Lines that follow one another share a key, so only as many are held as are under way at once.
            keys = block.positions % self._axis.stride
            if self._axis.length:
                self._steps[self._axis.run_of_steps(self._start, block.rows) == 0] = RESTART
        else:
            keys = self._keys(block)
        self._series = self._numbering(keys)
        self._clocks = with_room(self._clocks, self._numbering.count)
        self._groups = with_room(self._groups, self._numbering.count)
        _count_steps(self._series, self._clocks, self._steps)
        if self._group_of and len(new := np.flatnonzero(self._steps == 1)):
            self._groups[self._series[new]] = self._group_of(block[new])
        return block

    def _keys(self, block: Block) -> Integers:
        if self._axis:
            return self._axis.lines(block.positions)
        groups = self._group_of(block) if self._group_of else np.zeros(block.rows, np.int64)
        return hashed([block.levels[name] for name in self._columns], groups) if self._columns else groups

    def located(self, positions: Integers) -> tuple[Integers, Integers]:
        """The key of the series, and the step within this partition, of some rows of the latest block."""
        places = positions - self._start
        return self._numbering.keys[self._series[places]], self._steps[places]

    def pair(self, positions: Integers, rows: Floats) -> Pairs:
        """The `rows` (count, width) at these positions of the latest block, each beside its predecessor."""
        self._reserve(rows.shape[1])
        places = positions - self._start
        series = self._series[places]
        pairs = Pairs(rows, np.empty_like(rows), np.empty(len(rows), np.int64))
        _find_gaps(series, self._steps[places], rows, self._clocks, self._firsts, pairs.gaps)
        _exchange(series, rows, self._lasts, pairs.before)
        return pairs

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
