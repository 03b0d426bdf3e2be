"""Compiled loops over many small matrices. A packed matrix is its upper triangle, row after row."""

import numpy as np

from blr_dask.arrays.block import Floats, Integers
from blr_dask.arrays.compiled import compiled

_ABSENT_IN_GRAM = 1e-13  # of a column's square; what earlier columns leave of it is then only rounding
_ABSENT_IN_QR = 1e-24
_MOST_UNROLLED = 6


@compiled
def _rotate_in(packed: Floats, which: int, row: Floats) -> None:
    """Give the R of a QR, packed[which], one more row, by Givens rotations. The row is overwritten."""
    size = len(row)
    at = 0
    for i in range(size):
        square = row[i] * row[i]
        if square != 0.0:
            length = np.sqrt(packed[which, at] * packed[which, at] + square)
            cosine = packed[which, at] / length
            sine = row[i] / length
            packed[which, at] = length
            for j in range(i + 1, size):
                old = packed[which, at + j - i]
                packed[which, at + j - i] = cosine * old + sine * row[j]
                row[j] = cosine * row[j] - sine * old
        at += size - i


def unrolled(size: int) -> tuple[int, ...]:
    """The `columns` of the loops below. A tuple's length is known to the compiler, which unrolls short loops."""
    return (0,) * size if size <= _MOST_UNROLLED else ()


@compiled
def add_squares(rows: Floats, groups: Integers, sums: Floats, columns: tuple[int, ...]) -> None:
    """Add zzᵀ to each row's group, and count it."""
    size = len(columns) if len(columns) else rows.shape[1]
    for row in range(len(rows)):
        # Unsigned spares the test for a negative index.
        own = sums[groups[row]]
        z = rows[row]
        at = np.uint64(0)
        for i in range(size):
            value = z[i]
            for j in range(np.uint64(i), np.uint64(size)):
                own[at] += value * z[j]
                at += np.uint64(1)
        own[at] += 1.0


@compiled
def add_lags(rows: Floats, before: Floats, entries: Integers, lags: Floats, columns: tuple[int, ...]) -> None:
    """Add zzᵀ + z′z′ᵀ and then (z − z′)(z − z′)ᵀ to each row's entry, and count it."""
    size = len(columns) if len(columns) else rows.shape[1]
    half = np.uint64(size * (size + 1) // 2)
    for row in range(len(rows)):
        own = lags[entries[row]]
        z = rows[row]
        earlier = before[row]
        at = np.uint64(0)
        for i in range(size):
            now = z[i]
            then = earlier[i]
            for j in range(np.uint64(i), np.uint64(size)):
                other_now = z[j]
                other_then = earlier[j]
                own[at] += now * other_now + then * other_then
                own[half + at] += (now - then) * (other_now - other_then)
                at += np.uint64(1)
        own[half + at] += 1.0


@compiled
def spread(features: Floats, bounds: Integers, targets: Floats, shifts: Floats) -> Floats:
    """[Φ | t − shift] as rows, where the rows between two `bounds` share a column of `features`."""
    size = len(features)
    matrix = np.empty((bounds[-1], size + len(targets)))
    for run in range(len(bounds) - 1):
        for row in range(np.uint64(bounds[run]), np.uint64(bounds[run + 1])):
            for column in range(size):
                matrix[row, column] = features[column, run]
            for target in range(len(targets)):
                matrix[row, size + target] = targets[target, row] - shifts[target]
    return matrix


@compiled
def add_roots(rows: Floats, groups: Integers, sums: Floats) -> None:
    """Rotate each row, which is overwritten, into its group's R."""
    for row in range(len(rows)):
        _rotate_in(sums, groups[row], rows[row])


@compiled
def merge_sums(others: Floats, groups: Integers, sums: Floats) -> None:
    """sums[groups] += others, without the copies."""
    for which, group in enumerate(groups):
        for at in range(others.shape[1]):
            sums[group, at] += others[which, at]


@compiled
def merge_roots(packed: Floats, size: int, groups: Integers, sums: Floats) -> None:
    """Rotate the rows of each packed R into its group's."""
    row = np.empty(size)
    for which in range(len(packed)):
        at = 0
        for i in range(size):
            for j in range(size):
                row[j] = packed[which, at + j - i] if j >= i else 0.0
            _rotate_in(sums, groups[which], row)
            at += size - i


@compiled
def whiten(
    groups: Integers,
    rhos: Floats,
    longest: int,
    starts: Integers,
    gaps: Integers,
    lags: Floats,
    size: int,
    uses_qr: bool,
    sums: Floats,
) -> None:
    """Take the lags of each group into its `sums`, at its rho. Gaps past the `longest` count as independent.

    With a = rho^gap, (z − az′)²/(1 − a²) = z² − a(z² + z′²)/(1 + a) + a(z − z′)²/(1 − a²).
    """
    row = np.empty(size)
    width = sums.shape[1] - 2
    for which, group in enumerate(groups):
        for entry in range(starts[group], starts[group + 1]):
            a = rhos[which] ** gaps[entry] if gaps[entry] <= longest else 0.0
            variance = (1 - a) * (1 + a)
            sums[which, width + 1] += lags[entry, -1] * np.log(variance)
            if not uses_qr:
                ends = a / (1 + a)
                change = a / variance
                for at in range(width):
                    sums[which, at] += change * lags[entry, width + at] - ends * lags[entry, at]
                continue
            at = 0
            scale = 1 / np.sqrt(variance)
            for i in range(2 * size):
                for j in range(size):
                    now = lags[entry, at + j - i] if j >= i else 0.0
                    earlier = lags[entry, at + size + j - i] if size + j >= i else 0.0
                    row[j] = (now - a * earlier) * scale
                _rotate_in(sums, which, row)
                at += 2 * size - i


@compiled
def cholesky(packed: Floats, size: int) -> Floats:
    """The R of each packed RᵀR. A column that adds nothing to those before it gets a row of zeros."""
    roots = np.zeros((len(packed), size, size))
    for which in range(len(packed)):
        at = 0
        for i in range(size):
            scale = 0.0
            for j in range(i, size):
                value = packed[which, at + j - i]
                for k in range(i):
                    value -= roots[which, k, i] * roots[which, k, j]
                if j == i:
                    if not value > _ABSENT_IN_GRAM * abs(packed[which, at]):
                        break
                    scale = 1 / np.sqrt(value)
                roots[which, i, j] = value * scale
            at += size - i
    return roots


@compiled
def unpacked_roots(packed: Floats, size: int, features: int) -> Floats:
    """Each packed R, which is overwritten, with a row of zeros for a feature that adds nothing to those before."""
    roots = np.zeros((len(packed), size, size))
    row = np.empty(size)
    for which in range(len(packed)):
        at = 0
        for i in range(size):
            square = 0.0
            for k in range(i):
                square += roots[which, k, i] ** 2
            is_absent = i < features and packed[which, at] ** 2 <= _ABSENT_IN_QR * square
            for j in range(size):
                row[j] = packed[which, at + j - i] if j > i else 0.0
                if j >= i and not is_absent:
                    roots[which, i, j] = packed[which, at + j - i]
            if is_absent:
                _rotate_in(packed, which, row)
            at += size - i
    return roots


@compiled
def inverses(upper: Floats) -> Floats:
    """The inverse of each upper triangle, in which a zero on the diagonal counts as a one."""
    result = np.zeros(upper.shape)
    size = upper.shape[1]
    for which in range(len(upper)):
        for i in range(size - 1, -1, -1):
            scale = 1 / upper[which, i, i] if upper[which, i, i] != 0.0 else 1.0
            result[which, i, i] = scale
            for j in range(i + 1, size):
                value = 0.0
                for k in range(i + 1, j + 1):
                    value += upper[which, i, k] * result[which, k, j]
                result[which, i, j] = -value * scale
    return result


@compiled
def squared_norms(packed: Floats, target: int, groups: Integers, features: Floats) -> Floats:
    """‖Rφ‖² for each column φ of `features`, under its group's R in `packed` (groups, targets, entries)."""
    size, rows = features.shape
    result = np.zeros(rows)
    for row in range(rows):
        group = groups[row]
        at = 0
        for i in range(size):
            value = 0.0
            for j in range(i, size):
                value += packed[group, target, at] * features[j, row]
                at += 1
            result[row] += value * value
    return result


def packed_roots(rows: Floats, ones: int = 0) -> Floats:
    """The packed R of a QR of each (count, size) matrix, below that many first rows of the identity."""
    groups, count, size = rows.shape
    packed = np.tile(np.diag(np.arange(size) < ones)[np.triu_indices(size)].astype(float), (groups, 1))
    add_roots(
        np.array(rows, order="C").reshape(groups * count, size), np.repeat(np.arange(groups), count), packed
    )
    return packed
