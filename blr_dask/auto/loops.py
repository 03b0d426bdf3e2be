"""The compiled loops of the search. An `index` and its `value` are (slots, rows), as in a Design."""

import numpy as np
from numpy.typing import NDArray

from blr_dask.arrays.block import Floats
from blr_dask.arrays.compiled import compiled

Cells = NDArray[np.uint16]
Values = NDArray[np.float32]
_LEAST_UNSPANNED = 0.003
_CLASSES = 12


@compiled
def add_cross(index: Cells, value: Values, other_index: Cells, other_value: Values, out: Floats) -> None:
    """`out` (cells, other cells) gains the inner products of two designs' features."""
    for a in range(len(index)):
        cells = index[a]
        values = value[a]
        for b in range(0, len(other_index) - 1, 2):
            first = other_index[b]
            second = other_index[b + 1]
            first_values = other_value[b]
            second_values = other_value[b + 1]
            for row in range(len(cells)):
                cell = cells[row]
                size = np.float64(values[row])
                out[cell, first[row]] += size * first_values[row]
                out[cell, second[row]] += size * second_values[row]
        if len(other_index) % 2:
            last = other_index[-1]
            last_values = other_value[-1]
            for row in range(len(cells)):
                out[cells[row], last[row]] += np.float64(values[row]) * last_values[row]


@compiled
def add_moments(index: Cells, value: Values, responses: Floats, out: Floats) -> None:
    """`out` (cells, 4) gains Φᵀ·responses, which is (rows, 4)."""
    for a in range(len(index)):
        for row in range(len(responses)):
            for column in range(4):
                out[index[a, row], column] += value[a, row] * responses[row, column]


@compiled
def subtract_fit(index: Cells, value: Values, weights: Floats, residuals: Floats) -> None:
    """`residuals` (rows, 4) loses Φ·weights, which is (cells, 4)."""
    runs = residuals.reshape(-1, 4)
    table = weights.reshape(-1, 4)
    for a in range(len(index)):
        cells = index[a]
        values = value[a]
        for row in range(len(cells)):
            cell = cells[row]
            feature = np.float64(values[row])
            for column in range(4):
                runs[row, column] -= feature * table[cell, column]


@compiled
def cell_sums(
    index: Cells, value: Values, last_index: Cells, last_value: Values, residuals: Floats, out: Floats
) -> None:
    """`out` (cells, last cells, 6) gains, for a product's features φ, Σφr of each residual, Σφ² and Σφ²r₀²."""
    flat = out.reshape(-1, 6)
    width = np.uint64(out.shape[1])
    runs = residuals.reshape(-1, 4)
    for a in range(len(index)):
        for b in range(len(last_index)):
            cells = index[a]
            values = value[a]
            last_cells = last_index[b]
            last_values = last_value[b]
            for row in range(len(cells)):
                cell = cells[row] * width + last_cells[row]
                feature = np.float64(values[row] * last_values[row])
                share = feature * runs[row, 0]
                first = feature * runs[row, 1]
                second = feature * runs[row, 2]
                third = feature * runs[row, 3]
                flat[cell, 0] += share
                flat[cell, 1] += first
                flat[cell, 2] += second
                flat[cell, 3] += third
                flat[cell, 4] += feature * feature
                flat[cell, 5] += share * share


@compiled
def uneven_noise(
    sums: Floats, masses: Floats, unspanned: Floats, squares: Floats, ratio: float
) -> tuple[float, float]:
    """How far noisy rows flatter a term's gain in evidence: an excess to subtract, and a factor on its price.

    By cell, in units of the noise: `sums` is Σφr, `masses` Σφ², `squares` Σφ²r², and `unspanned` the part
    of the mass that the model does not span yet. The excess is what rows add by agreeing with themselves,
    so one outlier earns nothing. The factor is the noise variance where the term acts, taken midway
    between before and after it is fitted, so that a few rows that agree are still weak grounds.
    """
    excess = 0.0
    left = 0.0
    expected = 1e-300
    for cell in range(len(sums)):
        if masses[cell] > 0.0:
            variance = ratio / (1.0 + ratio * unspanned[cell])
            reach = variance * unspanned[cell] / masses[cell]
            excess += 0.5 * reach * (squares[cell] - masses[cell])
            left += reach * max(squares[cell] - 0.5 * variance * sums[cell] * sums[cell], 0.0)
            expected += reach * masses[cell]
    return max(excess, 0.0), max(left / expected, 1.0)


@compiled
def _estimate_unspanned(masses: Floats, probes: Floats) -> None:
    """Turn the probes' mean squared sums into unspanned masses, pooling cells of like mass: heavy ones go first."""
    totals = np.zeros(_CLASSES)
    counts = np.zeros(_CLASSES)
    classes = np.zeros(len(masses))
    heaviest = 0.0
    overall = 0.0
    for cell in range(len(masses)):
        heaviest = max(heaviest, masses[cell])
        overall += probes[cell] / masses[cell] / len(masses)
    for cell in range(len(masses)):
        classes[cell] = min(np.log2(heaviest / masses[cell]) / 2.0, _CLASSES - 1.0)
        totals[int(classes[cell])] += probes[cell] / masses[cell]
        counts[int(classes[cell])] += 1.0
    for cell in range(len(masses)):
        share = (totals[int(classes[cell])] + 0.5 * overall) / (counts[int(classes[cell])] + 0.5)
        probes[cell] = masses[cell] * min(max(share, _LEAST_UNSPANNED), 1.0)


@compiled
def _best_ratio(sums: Floats, unspanned: Floats) -> tuple[float, float]:
    """The gain in evidence from independent cells, and the prior ratio on a coarse grid that gives it."""
    total = 0.0
    total_square = 1e-300
    for mass in unspanned:
        total = total + mass
        total_square = total_square + mass * mass
    ratio = 0.03 * total / total_square
    best = 0.0
    best_ratio = ratio
    for step in range(14):
        gain = 0.0
        determinant = 1.0
        for cell in range(len(sums)):
            growth = 1.0 + ratio * unspanned[cell]
            gain += 0.5 * sums[cell] * sums[cell] * ratio / growth
            determinant *= growth
            if determinant > 1e200:
                gain = gain - 0.5 * np.log(determinant)
                determinant = 1.0
        gain -= 0.5 * np.log(determinant)
        if gain > best:
            best = gain
            best_ratio = ratio
        elif step > 2:
            break
        ratio *= 3.0
    return best, best_ratio


@compiled
def rough_gain(table: Floats) -> tuple[float, float, int]:
    """A term's gain in evidence if its cells were independent, the factor on its price, and its cell count.

    `table` (cells, 6) is from `cell_sums`. The three probes are residuals of pure chance, so the size of
    their sums shows how much of the term the model does not span yet.
    """
    sums = np.zeros(len(table))
    masses = np.zeros(len(table))
    unspanned = np.zeros(len(table))
    squares = np.zeros(len(table))
    used = 0
    for cell in range(len(table)):
        if table[cell, 4] > 0.0:
            sums[used] = table[cell, 0]
            masses[used] = table[cell, 4]
            squares[used] = table[cell, 5]
            for probe in range(1, 4):
                unspanned[used] += table[cell, probe] * table[cell, probe] / 3.0
            used += 1
    _estimate_unspanned(masses[:used], unspanned[:used])
    gain, ratio = _best_ratio(sums[:used], unspanned[:used])
    excess, inflation = uneven_noise(sums[:used], masses[:used], unspanned[:used], squares[:used], ratio)
    return gain - excess, inflation, used
