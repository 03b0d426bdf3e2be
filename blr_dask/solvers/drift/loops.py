"""The compiled Kalman filter and smoother, in the notation of Durbin and Koopman.

A cell observes hᵀ·state, for h = (1, 0, 1). The data is in information form: a cell has a precision n, which
may be zero, and a sum b, which is n times its mean. `moves` (cells, 3) hold T₀₁, T₁₁ and T₂₂ of the step into
each cell, and `gains` (cells, 3) hold Ph for the predicted covariance P. `scales` are 1/(1 + n·hᵀPh).
The cells of series s are those from starts[s] up to starts[s + 1].
"""

import numpy as np

from blr_dask.arrays.block import Floats, Integers
from blr_dask.arrays.compiled import compiled

_CHUNK = 64  # columns, few enough for a series' rows of them to stay in cache


@compiled
def covariances(
    starts: Integers, gaps: Integers, table: Floats, initial: Floats, precisions: Floats
) -> tuple[Floats, Floats, Floats]:
    """The `moves`, `gains` and `scales`. Each cell's gap is a row of a `Process.transitions` table."""
    moves = np.empty((len(gaps), 3))
    gains = np.empty((len(gaps), 3))
    scales = np.empty(len(gaps))
    for series in range(len(starts) - 1):
        p00, p11, p22 = initial[0], initial[1], initial[2]
        p01 = p02 = p12 = 0.0
        for i in range(starts[series], starts[series + 1]):
            step = table[gaps[i]]
            reach, damped, faded = step[0], step[1], step[2]
            p00 += reach * (2 * p01 + reach * p11) + step[3]
            p01 = damped * (p01 + reach * p11) + step[4]
            p02 = faded * (p02 + reach * p12)
            p11 = damped * damped * p11 + step[5]
            p12 *= damped * faded
            p22 = faded * faded * p22 + step[6]
            g0, g1, g2 = p00 + p02, p01 + p12, p02 + p22
            n = precisions[i]
            scale = 1 / (1 + n * (g0 + g2))
            moves[i, 0], moves[i, 1], moves[i, 2] = reach, damped, faded
            gains[i, 0], gains[i, 1], gains[i, 2] = g0, g1, g2
            scales[i] = scale
            # P − n·scale·ggᵀ, arranged so that a huge variance of the level does not cancel.
            minor = n * (p00 * p22 - p02 * p02)
            mixed = n * (p01 * g2 - p12 * g0)
            p00 = (p00 + minor) * scale
            p22 = (p22 + minor) * scale
            p02 = (p02 - minor) * scale
            p01 = (p01 + mixed) * scale
            p12 = (p12 - mixed) * scale
            p11 -= n * scale * g1 * g1
    return moves, gains, scales


@compiled
def predict(
    starts: Integers,
    moves: Floats,
    gains: Floats,
    scales: Floats,
    precisions: Floats,
    sums: Floats,
    out: Floats,
) -> None:
    """Write each cell's one-step prediction, for every column of `sums`. Row 0 is the cell starts[0]."""
    width = sums.shape[1]
    level, slope, fading = np.empty(width), np.empty(width), np.empty(width)
    for series in range(len(starts) - 1):
        level[:] = slope[:] = fading[:] = 0.0
        for i in range(starts[series], starts[series + 1]):
            reach, damped, faded = moves[i, 0], moves[i, 1], moves[i, 2]
            g0, g1, g2 = gains[i, 0] * scales[i], gains[i, 1] * scales[i], gains[i, 2] * scales[i]
            n = precisions[i]
            given, predicted = sums[i - starts[0]], out[i - starts[0]]
            for j in range(width):
                moved = level[j] + reach * slope[j]
                left = faded * fading[j]
                predicted[j] = moved + left
                surprise = given[j] - n * (moved + left)
                level[j] = moved + g0 * surprise
                slope[j] = damped * slope[j] + g1 * surprise
                fading[j] = left + g2 * surprise


@compiled
def smooth(
    starts: Integers,
    moves: Floats,
    gains: Floats,
    scales: Floats,
    precisions: Floats,
    sums: Floats,
    out: Floats,
) -> None:
    """As `predict`, but each cell's mean given all the cells of its series."""
    predict(starts, moves, gains, scales, precisions, sums, out)
    width = sums.shape[1]
    r0, r1, r2 = np.empty(width), np.empty(width), np.empty(width)
    for series in range(len(starts) - 1):
        r0[:] = r1[:] = r2[:] = 0.0
        for i in range(starts[series + 1] - 1, starts[series] - 1, -1):
            reach, damped, faded = moves[i, 0], moves[i, 1], moves[i, 2]
            g0, g1, g2 = gains[i, 0], gains[i, 1], gains[i, 2]
            n, scale = precisions[i], scales[i]
            given, mean = sums[i - starts[0]], out[i - starts[0]]
            for j in range(width):
                later = g0 * r0[j] + g1 * r1[j] + g2 * r2[j]
                surprise = given[j] - n * mean[j]
                mean[j] += scale * ((g0 + g2) * surprise + later)
                pull = scale * (surprise - n * later)
                r0[j] += pull
                r1[j] = reach * r0[j] + damped * r1[j]
                r2[j] = faded * (r2[j] + pull)


@compiled
def add_sandwich(
    starts: Integers,
    moves: Floats,
    gains: Floats,
    scales: Floats,
    precisions: Floats,
    shares: Floats,
    shocks: Floats,
    links: tuple[Integers, Integers, Floats],
    lower: Floats,
) -> None:
    """Add CᵀWC to the lower triangle, for a sparse C. A series works only on the columns that it uses.

    W is the smoother between two factors `shares`, plus the diagonal shares·shocks.
    """
    pointers, columns, values = links
    places = np.zeros(len(lower), np.int64)
    longest = np.diff(starts).max()
    buffers = np.empty((2, longest * _CHUNK))
    for series in range(len(starts) - 1):
        first, stop = starts[series], starts[series + 1]
        places[:] = 0
        for entry in range(pointers[first], pointers[stop]):
            places[columns[entry]] = 1
        used = np.flatnonzero(places)
        places[used] = np.arange(len(used))
        cursors = pointers[first:stop].copy()  # each cell's first entry that is not left of the chunk
        for low in range(0, len(used), _CHUNK):
            width = min(_CHUNK, len(used) - low)
            begin = first
            while cursors[begin - first] == pointers[begin + 1]:
                begin += 1
            sums = buffers[0, : (stop - begin) * width].reshape(stop - begin, width)
            means = buffers[1, : (stop - begin) * width].reshape(stop - begin, width)
            sums[:] = 0.0
            for i in range(begin, stop):
                for entry in range(cursors[i - first], pointers[i + 1]):
                    if places[columns[entry]] >= low + width:
                        break
                    sums[i - begin, places[columns[entry]] - low] = shares[i] * values[entry]
            smooth(np.array([begin, stop]), moves, gains, scales, precisions, sums, means)
            product = np.zeros((len(used) - low, width))
            for i in range(begin, stop):
                given, mean = sums[i - begin], means[i - begin]
                share, shock = shares[i], shocks[i]
                for j in range(width):
                    mean[j] = share * mean[j] + shock * given[j]
                for entry in range(cursors[i - first], pointers[i + 1]):
                    row = places[columns[entry]] - low
                    cursors[i - first] += row < width
                    into, value = product[row], values[entry]
                    for j in range(width):
                        into[j] += value * mean[j]
            for row in range(len(product)):
                for j in range(min(width, row + 1)):
                    lower[used[low + row], used[low + j]] += product[row, j]


@compiled
def final_loadings(
    starts: Integers, moves: Floats, gains: Floats, scales: Floats, precisions: Floats
) -> Floats:
    """(cells, 3): what a cell's sum adds to the filtered state after the last cell of its series."""
    loadings = np.empty((len(scales), 3))
    for series in range(len(starts) - 1):
        for part in range(3):
            r0, r1, r2 = 1.0 * (part == 0), 1.0 * (part == 1), 1.0 * (part == 2)
            for i in range(starts[series + 1] - 1, starts[series] - 1, -1):
                loadings[i, part] = scales[i] * (gains[i, 0] * r0 + gains[i, 1] * r1 + gains[i, 2] * r2)
                pull = precisions[i] * loadings[i, part]
                r0 -= pull
                r1 = moves[i, 0] * r0 + moves[i, 1] * r1
                r2 = moves[i, 2] * (r2 - pull)
    return loadings


@compiled
def later_information(
    starts: Integers, moves: Floats, gains: Floats, scales: Floats, precisions: Floats
) -> Floats:
    """(cells, 6): the upper triangle of N, which is what the later cells of a series tell of a cell's state."""
    result = np.empty((len(scales), 6))
    for series in range(len(starts) - 1):
        n00 = n01 = n02 = n11 = n12 = n22 = 0.0
        for i in range(starts[series + 1] - 1, starts[series] - 1, -1):
            result[i, 0], result[i, 1], result[i, 2] = n00, n01, n02
            result[i, 3], result[i, 4], result[i, 5] = n11, n12, n22
            weight = precisions[i] * scales[i]
            k0, k1, k2 = weight * gains[i, 0], weight * gains[i, 1], weight * gains[i, 2]
            v0 = n00 * k0 + n01 * k1 + n02 * k2
            v1 = n01 * k0 + n11 * k1 + n12 * k2
            v2 = n02 * k0 + n12 * k1 + n22 * k2
            own = weight + k0 * v0 + k1 * v1 + k2 * v2
            n00 += own - 2 * v0
            n02 += own - v0 - v2
            n22 += own - 2 * v2
            n01 -= v1
            n12 -= v1
            reach, damped, faded = moves[i, 0], moves[i, 1], moves[i, 2]
            n11 = reach * reach * n00 + damped * (2 * reach * n01 + damped * n11)
            n01 = reach * n00 + damped * n01
            n12 = faded * (reach * n02 + damped * n12)
            n02 *= faded
            n22 *= faded * faded
    return result


@compiled
def quadratics(
    series: Integers,
    moves: Floats,
    gains: Floats,
    scales: Floats,
    precisions: Floats,
    later: Floats,
    sums: tuple[Integers, Integers, Floats],
) -> Floats:
    """bᵀWb for each row b of a sparse matrix with rising columns. `series` numbers each cell's series.

    It is the exponent of a Gaussian integral, which the filter adds up between b's first cell and its last.
    """
    pointers, cells, values = sums
    result = np.zeros(len(pointers) - 1)
    for row in range(len(result)):
        entry = pointers[row]
        while entry < pointers[row + 1]:
            level = slope = fading = 0.0
            i = cells[entry] - 1
            owner = series[i + 1]
            while entry < pointers[row + 1] and series[cells[entry]] == owner:
                i += 1
                given = 0.0
                if cells[entry] == i:
                    given = values[entry]
                    entry += 1
                level += moves[i, 0] * slope
                slope *= moves[i, 1]
                fading *= moves[i, 2]
                mean = level + fading
                surprise = scales[i] * (given - precisions[i] * mean)
                result[row] += (
                    scales[i] * given * (mean + given * (gains[i, 0] + gains[i, 2])) + surprise * mean
                )
                level += gains[i, 0] * surprise
                slope += gains[i, 1] * surprise
                fading += gains[i, 2] * surprise
            n = later[i]
            result[row] -= level * (n[0] * level + 2 * (n[1] * slope + n[2] * fading))
            result[row] -= slope * (n[3] * slope + 2 * n[4] * fading) + n[5] * fading * fading
    return result
