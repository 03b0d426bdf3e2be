"""Compiled loops over the non-zeros of each row. `index` and `value` are a Tile's: (slots, rows)."""

import numpy as np
from numpy.typing import NDArray

from blr_dask.arrays.block import Floats
from blr_dask.arrays.compiled import compiled
from blr_dask.statistics.vectors import add_scaled

Index = NDArray[np.uint32]
FEW_DENSE = 4  # up to this many dense columns, one at a time beats a vector loop across them


@compiled
def add_pairs(index: Index, value: Floats, half: Floats) -> None:
    """Add each pair of slots once, so that half + halfᵀ gains the sparse columns' Gram matrix."""
    slots, rows = index.shape
    for a in range(slots):
        for row in range(rows):
            half[index[a, row], index[a, row]] += 0.5 * value[a, row] * value[a, row]
        # Four partners at a time share the loads of slot a, and the block they write stays in cache.
        b = a + 1
        while b + 4 <= slots:
            for row in range(rows):
                i = index[a, row]
                v = value[a, row]
                half[i, index[b, row]] += v * value[b, row]
                half[i, index[b + 1, row]] += v * value[b + 1, row]
                half[i, index[b + 2, row]] += v * value[b + 2, row]
                half[i, index[b + 3, row]] += v * value[b + 3, row]
            b += 4
        for c in range(b, slots):
            for row in range(rows):
                half[index[a, row], index[c, row]] += value[a, row] * value[c, row]


@compiled
def add_cross(index: Index, value: Floats, dense: Floats, cross: Floats) -> None:
    """cross (groups, size, 4) gains the products of the sparse columns with the dense ones, in groups of four."""
    slots, rows = index.shape
    fours = np.zeros((rows, 4))
    for group in range(len(cross)):
        sums = cross[group]
        for step in range(min(4, len(dense) - 4 * group)):
            for row in range(rows):
                fours[row, step] = dense[4 * group + step, row]
        whole = slots - slots % 4
        for a in range(0, whole, 4):
            for row in range(rows):
                for step in range(4):
                    add_scaled(sums, 4 * index[a + step, row], fours, 4 * row, value[a + step, row])
        for a in range(whole, slots):
            for row in range(rows):
                add_scaled(sums, 4 * index[a, row], fours, 4 * row, value[a, row])


@compiled
def add_products(index: Index, value: Floats, weights: Floats, out: Floats) -> None:
    """Add each row's product with the weights."""
    slots, rows = index.shape
    whole = slots - slots % 4
    for a in range(0, whole, 4):
        for row in range(rows):
            total = out[row]
            for step in range(4):
                total += value[a + step, row] * weights[index[a + step, row]]
            out[row] = total
    for a in range(whole, slots):
        for row in range(rows):
            out[row] += value[a, row] * weights[index[a, row]]


@compiled
def add_quadratic(index: Index, value: Floats, covariance: Floats, out: Floats) -> None:
    """Add φᵀSφ over the sparse columns."""
    slots, rows = index.shape
    inner = np.empty(rows)
    for a in range(slots):
        for row in range(rows):
            inner[row] = 0.5 * value[a, row] * covariance[index[a, row], index[a, row]]
        b = a + 1
        while b + 4 <= slots:
            for row in range(rows):
                i = index[a, row]
                inner[row] += (
                    covariance[i, index[b, row]] * value[b, row]
                    + covariance[i, index[b + 1, row]] * value[b + 1, row]
                ) + (
                    covariance[i, index[b + 2, row]] * value[b + 2, row]
                    + covariance[i, index[b + 3, row]] * value[b + 3, row]
                )
            b += 4
        for c in range(b, slots):
            for row in range(rows):
                inner[row] += covariance[index[a, row], index[c, row]] * value[c, row]
        for row in range(rows):
            out[row] += 2.0 * value[a, row] * inner[row]


@compiled
def add_cross_quadratic(index: Index, value: Floats, dense: Floats, cross: Floats, out: Floats) -> None:
    """Add the terms of φᵀSφ that join a sparse column to a dense one; `cross` is S[:, dense columns]."""
    slots, rows = index.shape
    mixed = np.empty(dense.shape[1])
    for row in range(rows):
        mixed[:] = 0.0
        for a in range(slots):
            i = index[a, row]
            v = value[a, row]
            for column in range(len(mixed)):
                mixed[column] += v * cross[i, column]
        for column in range(len(mixed)):
            out[row] += 2.0 * mixed[column] * dense[row, column]
