"""Random features whose inner product approximates exp(−‖a − a′‖² / 2s²) (Rahimi and Recht, 2007)."""

from typing import Literal

import numpy as np
from pydantic import NonNegativeInt

from blr_dask.arrays.block import Block, Floats
from blr_dask.features.base import ColumnTerm, Size, State, Survey, stacked
from blr_dask.features.basis import Basis, Index
from blr_dask.spec import Positive


class RandomFourierBasis(Basis):
    """A cosine for each of the `frequencies` (size, columns)."""

    is_smoother = True

    def __init__(self, columns: tuple[str, ...], frequencies: Floats, phases: Floats) -> None:
        self.label = f"random_fourier({','.join(columns)})"
        self.numbers = columns
        self.size = len(phases)
        self.frequencies = frequencies
        self.phases = phases[:, None]

    def fill(self, block: Block, value: Floats, index: Index) -> None:
        np.matmul(self.frequencies, stacked(block, self.numbers), out=value)
        value += self.phases
        np.cos(value, out=value)
        value *= np.sqrt(2 / self.size)


class RandomFourier(ColumnTerm):
    """`size` random cosines over the columns jointly. A width left out is each column's spread."""

    kind: Literal["random_fourier"] = "random_fourier"
    size: Size = 100
    width: Positive | None = None
    seed: NonNegativeInt = 0

    @property
    def needs_survey(self) -> bool:
        return self.width is None

    def placed(self, survey: Survey) -> State:
        widths = [self.width or survey.spread(name, self.kind) for name in self.columns]
        random = np.random.default_rng(self.seed)
        frequencies = random.standard_normal((self.size, len(widths))) / widths
        phases = random.uniform(0, 2 * np.pi, self.size)
        if survey.origin_free:
            phases -= frequencies @ [survey.middle(name) for name in self.columns]
        return {"frequencies": frequencies, "phases": phases}

    def plain_bases(self, state: State, shifted: bool) -> list[Basis]:
        return [RandomFourierBasis(self.columns, state["frequencies"], state["phases"])]
