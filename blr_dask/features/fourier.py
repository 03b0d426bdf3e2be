"""Sine and cosine pairs of a known period."""

from typing import Literal

import numpy as np

from blr_dask.arrays.block import Block, Floats
from blr_dask.features.base import ColumnTerm, Period, Size, State
from blr_dask.features.basis import Basis, Index
from blr_dask.times import Timezone, local, span


class Harmonics(Basis):
    """A sine and a cosine for each of the first `order` harmonics."""

    def __init__(self, column: str, period: float, order: int, timezone: str | None) -> None:
        self.label = f"fourier({column})"
        self.numbers = (column,)
        self.size = 2 * order
        self.periods = {column: period}
        self.timezone = timezone

    def names(self) -> list[str]:
        return [f"{self.label}[{('sin', 'cos')[j % 2]}{j // 2 + 1}]" for j in range(self.size)]

    def fill(self, block: Block, value: Floats, index: Index) -> None:
        ((column, period),) = self.periods.items()
        turn = np.exp(2j * np.pi * (np.fmod(local(block.numbers[column], self.timezone), period) / period))
        wave = turn
        for place in range(0, self.size, 2):
            value[place], value[place + 1] = wave.imag, wave.real
            wave = wave * turn
        # A harmonic that vanishes on the data's grid leaves rounding, which a flat prior would fit.
        value[np.abs(value) < 2e-15 * self.size] = 0.0


class Fourier(ColumnTerm):
    """sin(2πka/period) and then the cosine, for k = 1 to `order`, per column."""

    kind: Literal["fourier"] = "fourier"
    period: Period
    order: Size = 3
    timezone: Timezone | None = None

    def plain_bases(self, state: State, shifted: bool) -> list[Basis]:
        return [Harmonics(name, span(self.period), self.order, self.timezone) for name in self.columns]
