"""Runs: four slots that fill four adjacent columns in every row, as a spline's do.

A product with a run is one vector operation. The sixteen products of two short runs are summed in a table
with a cell for each pair of first columns, since stores that partly overlap would stall the processor.
"""

import numpy as np

from blr_dask.arrays.block import Flags, Floats, Integers
from blr_dask.arrays.compiled import compiled
from blr_dask.statistics.sparse import Index
from blr_dask.statistics.vectors import add_outer, add_scaled

_MOST_CELLS = 1024  # of a table, which then stays in the nearest caches


@compiled
def _mark_followers(index: Index, follows: Flags) -> None:
    """For each slot but the last, whether the next one has the next column in every row."""
    for slot in range(len(follows)):
        differences = np.uint32(0)
        for row in range(index.shape[1]):
            differences |= np.uint32(index[slot + 1, row] - index[slot, row]) ^ np.uint32(1)
        follows[slot] = differences == 0


def divided(index: Index) -> tuple[Integers, Integers]:
    """The first slot of each run, and the slots that are in none."""
    _mark_followers(index, marks := np.empty(len(index[1:]), bool))
    follows = marks.tolist()
    runs = []
    singles = []
    slot = 0
    while slot < len(index):
        if follows[slot : slot + 3] == [True] * 3:
            runs.append(slot)
            slot += 4
        else:
            singles.append(slot)
            slot += 1
    return np.array(runs, int), np.array(singles, int)


def add_runs(index: Index, value: Floats, runs: Integers, singles: Integers, half: Floats) -> None:
    """As sparse.add_pairs, for the pairs of slots of which at least one is in a run."""
    firsts = index[runs]
    lows = firsts.min(axis=1).astype(int)
    room = np.empty(16 * _MOST_CELLS + 8)
    # From the start of a cache line: a store across two costs double.
    table = room[-(room.ctypes.data // 8) % 8 :]
    fours = np.empty((len(runs), index.shape[1], 4))
    _add_runs(index, value, runs, singles, lows, firsts.max(axis=1) + 1 - lows, fours, table, half)


@compiled
def _add_blocks(
    down: Index,
    left: Floats,
    across: Index,
    right: Floats,
    bounds: tuple,
    share: float,
    table: Floats,
    sums: Floats,
) -> None:
    """Add `share` of each row's outer product to the 4 × 4 block of `sums` whose corner is (down, across).

    `bounds` has the lowest value of `down`, how many it can take, and the same for `across`.
    """
    top, height, start, length = bounds
    width = sums.shape[1]
    if height * length > min(_MOST_CELLS, len(down) // 2):
        for row in range(len(down)):
            for step in range(4):
                add_scaled(
                    sums, (down[row] + step) * width + across[row], right, 4 * row, share * left[row, step]
                )
        return
    table[: 16 * height * length] = 0.0
    for row in range(len(down)):
        add_outer(
            table, 16 * ((down[row] - top) * length + across[row] - start), left, 4 * row, right, 4 * row
        )
    for step in range(4):
        for j in range(length):
            for i in range(height):
                add_scaled(
                    sums, (top + i + step) * width + start + j, table, 16 * (i * length + j) + 4 * step, share
                )


@compiled
def _add_runs(
    index: Index,
    value: Floats,
    runs: Integers,
    singles: Integers,
    lows: Integers,
    counts: Integers,
    fours: Floats,
    table: Floats,
    half: Floats,
) -> None:
    """Each run's first column takes `counts` values from `lows`. `fours` and `table` are room to work in."""
    width = half.shape[1]
    for p, a in enumerate(runs):
        for row in range(index.shape[1]):
            for step in range(4):
                fours[p, row, step] = value[a + step, row]
    for p, a in enumerate(runs):
        for q in range(p, len(runs)):
            bounds = (lows[q], counts[q], lows[p], counts[p])
            share = 0.5 if p == q else 1.0
            _add_blocks(index[runs[q]], fours[q], index[a], fours[p], bounds, share, table, half)
        own = fours[p]
        for b in singles:
            for row in range(index.shape[1]):
                add_scaled(half, np.intp(index[b, row]) * width + index[a, row], own, 4 * row, value[b, row])


@compiled
def add_run_quadratic(
    index: Index, value: Floats, runs: Integers, singles: Integers, covariance: Floats, out: Floats
) -> None:
    """As sparse.add_quadratic, for the pairs of slots of which at least one is in a run."""
    rows = index.shape[1]
    width = covariance.shape[1]
    inner = np.empty((rows, 4))
    for p, a in enumerate(runs):
        inner[:] = 0.0
        for b in runs[p:]:
            share = 1.0 if a == b else 2.0
            for row in range(rows):
                corner = np.intp(index[b, row]) * width + index[a, row]
                for step in range(4):
                    add_scaled(
                        inner, 4 * row, covariance, corner + step * width, share * value[b + step, row]
                    )
        for b in singles:
            for row in range(rows):
                add_scaled(
                    inner,
                    4 * row,
                    covariance,
                    np.intp(index[b, row]) * width + index[a, row],
                    2.0 * value[b, row],
                )
        for step in range(4):
            for row in range(rows):
                out[row] += inner[row, step] * value[a + step, row]
