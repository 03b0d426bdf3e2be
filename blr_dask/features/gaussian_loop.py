"""The compiled evaluation of Gaussian bumps.

NumPy's float64 exp is vectorised only with AVX-512, and otherwise costs as much as the syrk that follows.
This one splits off a power of two and sums a Taylor series, which any vector unit can do, to within 2 ulp.
"""

import math

import numpy as np

from blr_dask.core.block import Floats
from blr_dask.core.compiled import compiled

_LOWEST_EXPONENT = -300.0  # zero for every purpose, and its square is no denormal, which would stall BLAS
_ROUNDER = 1.5 * 2.0**52  # adding it leaves the nearest integer in the low bits
_LOG_2_HEAD, _LOG_2_TAIL = float.fromhex("0x1.62e42feep-1"), float.fromhex("0x1.a39ef35793c76p-33")
_SERIES = tuple(1 / math.factorial(power) for power in range(13, -1, -1))


@compiled
def _exponentials(squares: Floats) -> None:
    """Replace each by exp(−square/2)."""
    for row in range(len(squares)):
        exponent = max(-0.5 * squares[row], _LOWEST_EXPONENT)
        rounded = np.float64(exponent * (1 / math.log(2.0)) + _ROUNDER)
        twos = rounded - _ROUNDER
        rest = exponent - twos * _LOG_2_HEAD - twos * _LOG_2_TAIL
        total = 0.0
        for coefficient in _SERIES:
            total = total * rest + coefficient
        squares[row] = total * np.int64((rounded.view(np.int64) + 1023) << 52).view(np.float64)


@compiled
def fill_bumps(points: Floats, centres: Floats, scales: Floats, value: Floats) -> None:
    """`value` (size, rows) from `points` (columns, rows), `centres` (size, columns) and reciprocal widths."""
    for bump in range(len(centres)):
        squares = value[bump]
        squares[:] = 0.0
        for column in range(len(points)):
            centre, scale, coordinates = centres[bump, column], scales[column], points[column]
            for row in range(len(squares)):
                distance = (coordinates[row] - centre) * scale
                squares[row] += distance * distance
        _exponentials(squares)
