"""Compiled loops over the levels of C, a CSR matrix with k rows for each."""

import numpy as np

from blr_dask.core.block import Floats, Integers
from blr_dask.core.compiled import compiled


@compiled
def _gather(
    starts: Integers,
    indices: Integers,
    data: Floats,
    level: int,
    places: Integers,
    columns: Integers,
    values: Floats,
) -> int:
    """Write a level's columns, and their `values` (k, columns); return how many. `places` is −1 before and after."""
    width, count = len(values), 0
    for line in range(width):
        for entry in range(starts[level * width + line], starts[level * width + line + 1]):
            column = indices[entry]
            if places[column] < 0:
                places[column], columns[count] = count, column
                for other in range(width):
                    values[other, count] = 0.0
                count += 1
            values[line, places[column]] += data[entry]
    for at in range(count):
        places[columns[at]] = -1
    return count


@compiled
def add_sandwich(starts: Integers, indices: Integers, data: Floats, middle: Floats, half: Floats) -> None:
    """Make half + halfᵀ gain CᵀWC, for the symmetric blocks W in `middle` (k, k, levels)."""
    width, size = len(middle), len(half)
    places, columns, values = np.full(size, -1), np.empty(size, np.uint32), np.empty((width, size))
    sums = np.empty(size)
    for level in range(middle.shape[2]):
        for i in range(_gather(starts, indices, data, level, places, columns, values)):
            for j in range(i + 1):
                sums[j] = 0.0
            for a in range(width):
                weighted = 0.0
                for b in range(width):
                    weighted += middle[a, b, level] * values[b, i]
                for j in range(i + 1):
                    sums[j] += weighted * values[a, j]
            sums[i] *= 0.5
            for j in range(i + 1):
                half[columns[i], columns[j]] += sums[j]


@compiled
def add_quadratics(starts: Integers, indices: Integers, data: Floats, matrix: Floats, half: Floats) -> None:
    """Make each block of `half` (k, k, levels) plus its transpose gain that level's C·matrix·Cᵀ."""
    width, size = len(half), len(matrix)
    places, columns, values = np.full(size, -1), np.empty(size, np.uint32), np.empty((width, size))
    for level in range(half.shape[2]):
        for i in range(_gather(starts, indices, data, level, places, columns, values)):
            row = matrix[columns[i]]
            for a in range(width):
                total = 0.5 * row[columns[i]] * values[a, i]
                for j in range(i):
                    total += row[columns[j]] * values[a, j]
                for b in range(width):
                    half[a, b, level] += total * values[b, i]
