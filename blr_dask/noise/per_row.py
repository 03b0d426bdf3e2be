"""Independent noise whose variance, or weight, is a column."""

from collections.abc import Iterator
from typing import Literal, Self

import numpy as np
from pydantic import model_validator

from blr_dask.arrays.block import Block, Flags, Floats
from blr_dask.features.base import State
from blr_dask.noise.base import Noise, Variances, Whitened, Whitener
from blr_dask.statistics.tile import Tile


class _Weighing(Whitener):
    def __init__(self, variances: Variances) -> None:
        self.variances = variances

    def whitened(self, tile: Tile, block: Block) -> Iterator[Whitened]:
        (variances,) = self.variances(block)
        yield Whitened(tile.scaled(1 / np.sqrt(variances)), block.folds, np.log(variances))


class PerRowNoise(Noise):
    """Known variances from the column `variance`, or a common scale divided by the column `weight`."""

    kind: Literal["per_row"] = "per_row"
    variance: str | None = None
    weight: str | None = None

    @model_validator(mode="after")
    def _names_one_column(self) -> Self:
        if (self.variance is None) == (self.weight is None):
            raise ValueError("name a column in either `variance` or `weight`.")
        return self

    @property
    def numbers(self) -> tuple[str, ...]:
        return tuple(name for name in (self.variance, self.weight) if name is not None)

    @property
    def known_variance(self) -> float | None:
        return 1.0 if self.weight is None else None

    def faults(self, block: Block) -> Iterator[tuple[str, Flags, str]]:
        (name,) = self.numbers
        if self.weight is None:
            yield name, block.numbers[name] <= 0, "a noise variance must be positive"
        else:
            yield name, block.numbers[name] < 0, "a weight must not be negative"

    def weightless(self, block: Block) -> Flags | None:
        return None if self.weight is None else block.numbers[self.weight] == 0

    def _of_rows(self, block: Block) -> Floats:
        values = block.numbers[self.numbers[0]][None]
        with np.errstate(divide="ignore"):
            return values if self.weight is None else 1 / np.abs(values)

    def whitener(self, state: State) -> Whitener:
        return _Weighing(self._of_rows)

    def variances(self, state: State) -> Variances:
        return self._of_rows
