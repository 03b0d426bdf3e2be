"""The compiled evaluation of Gaussian bumps.

NumPy's float64 exp is vectorised only with AVX-512, and otherwise costs as much as the syrk that follows.
This one splits off a power of two and sums a Taylor series, which any vector unit can do, to within 2 ulp.
"""

import math

import numpy as np

from blr_dask.arrays.block import Floats
from blr_dask.arrays.compiled import compiled
from blr_dask.statistics.vectors import prefer_wide_vectors

_LOWEST_EXPONENT = -300.0  # zero for every purpose, and its square is no denormal, which would stall BLAS
_RUN = 256  # rows, whose inputs stay in the nearest cache while every bump is evaluated
_ROUNDER = 1.5 * 2.0**52  # adding it leaves the nearest integer in the low bits
_LOG_2_HEAD = float.fromhex("0x1.62e42feep-1")
_LOG_2_TAIL = float.fromhex("0x1.a39ef35793c76p-33")
_SERIES = tuple(1 / math.factorial(power) for power in range(13, -1, -1))


@compiled
def _exponentials(squares: Floats, out: Floats) -> None:
    """exp(−square/2) for each. It overwrites the `squares`."""
    prefer_wide_vectors()
    for row in range(len(squares)):
        exponent = max(-0.5 * squares[row], _LOWEST_EXPONENT)
        rounded = np.float64(exponent * (1 / math.log(2.0)) + _ROUNDER)
        twos = rounded - _ROUNDER
        squares[row] = exponent - twos * _LOG_2_HEAD - twos * _LOG_2_TAIL
        out[row] = np.int64((rounded.view(np.int64) + 1023) << 52).view(np.float64)
    # Short chains let the processor work on many at once: so a second loop, and even and odd powers apart.
    for row in range(len(squares)):
        rest = squares[row]
        square = rest * rest
        odd = _SERIES[0]
        even = _SERIES[1]
        for power in range(2, len(_SERIES), 2):
            odd = odd * square + _SERIES[power]
            even = even * square + _SERIES[power + 1]
        out[row] *= even + odd * rest


@compiled
def _four(values: Floats, first: int) -> tuple[float, float, float, float]:
    return values[first], values[first + 1], values[first + 2], values[first + 3]


@compiled
def _squared_distances(points: Floats, centre: Floats, scales: Floats, squares: Floats) -> None:
    prefer_wide_vectors()
    whole = len(points) - len(points) % 4
    squares[:] = 0.0
    for first in range(0, whole, 4):  # four columns for each load and store of the sums
        at = _four(centre, first)
        by = _four(scales, first)
        for row in range(len(squares)):
            one = (points[first, row] - at[0]) * by[0]
            two = (points[first + 1, row] - at[1]) * by[1]
            three = (points[first + 2, row] - at[2]) * by[2]
            four = (points[first + 3, row] - at[3]) * by[3]
            squares[row] = squares[row] + one * one + two * two + three * three + four * four
    for column in range(whole, len(points)):
        middle = centre[column]
        scale = scales[column]
        for row in range(len(squares)):
            distance = (points[column, row] - middle) * scale
            squares[row] += distance * distance


@compiled
def fill_bumps(points: Floats, centres: Floats, scales: Floats, value: Floats) -> None:
    """`value` (size, rows) from `points` (columns, rows), `centres` (size, columns) and reciprocal widths."""
    prefer_wide_vectors()
    for start in range(0, points.shape[1], _RUN):
        near = points[:, start : start + _RUN].copy()
        squares = np.empty(near.shape[1])
        for bump in range(len(centres)):
            _squared_distances(near, centres[bump], scales, squares)
            _exponentials(squares, value[bump, start : start + _RUN])
