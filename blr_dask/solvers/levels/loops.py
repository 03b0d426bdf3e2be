"""Compiled loops over the levels of C, whose `links` are the arrays of a CSR matrix with k rows for each.

`lines` is a tuple of k numbers. Its length is part of its type, so the compiler unrolls the loops over k.
"""

import numpy as np

from blr_dask.arrays.block import Floats, Integers
from blr_dask.arrays.compiled import compiled

# Where each row starts, the entries' unsigned columns, and their values.
Links = tuple[Integers, Integers, Floats]


@compiled
def _gather(
    links: Links, lines: tuple[int, ...], level: int, places: Integers, columns: Integers, values: Floats
) -> int:
    """Write a level's columns, and their `values` (columns, k); return how many. `places` is −1 before and after."""
    starts, indices, data = links
    width = len(lines)
    count = 0
    for line in range(width):
        for entry in range(starts[level * width + line], starts[level * width + line + 1]):
            column = indices[entry]
            if places[column] < 0:
                places[column] = count
                columns[count] = column
                for other in range(width):
                    values[count, other] = 0.0
                count += 1
            values[places[column], line] += data[entry]
    for at in range(count):
        places[columns[at]] = -1
    return count


@compiled
def add_sandwich(links: Links, lines: tuple[int, ...], middle: Floats, half: Floats) -> None:
    """Make half + halfᵀ gain CᵀWC, for the symmetric blocks W in `middle` (k, k, levels)."""
    width = len(lines)
    size = len(half)
    places = np.full(size, -1)
    columns = np.empty(size, np.uint32)
    values = np.empty((size, width))
    weighted = np.empty(width)
    for level in range(middle.shape[2]):
        for i in range(_gather(links, lines, level, places, columns, values)):
            own = 0.0
            row = columns[i]
            for a in range(width):
                total = 0.0
                for b in range(width):
                    total += middle[a, b, level] * values[i, b]
                weighted[a] = total
                own += total * values[i, a]
            half[row, row] += 0.5 * own
            for j in range(i):
                total = 0.0
                for a in range(width):
                    total += weighted[a] * values[j, a]
                half[row, columns[j]] += total


@compiled
def add_quadratics(links: Links, lines: tuple[int, ...], matrix: Floats, half: Floats) -> None:
    """Make each block of `half` (k, k, levels) plus its transpose gain that level's C·matrix·Cᵀ."""
    width = len(lines)
    size = len(matrix)
    places = np.full(size, -1)
    columns = np.empty(size, np.uint32)
    values = np.empty((size, width))
    for level in range(half.shape[2]):
        for i in range(_gather(links, lines, level, places, columns, values)):
            row = columns[i]
            for a in range(width):
                total = 0.5 * matrix[row, row] * values[i, a]
                for j in range(i):
                    total += matrix[row, columns[j]] * values[j, a]
                for b in range(width):
                    half[a, b, level] += total * values[i, b]
