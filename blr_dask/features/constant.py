"""A column of ones."""

from typing import Literal

from blr_dask.arrays.block import Block, Floats
from blr_dask.features.base import State, Term
from blr_dask.features.basis import Basis, Index


class Ones(Basis):
    """The feature that is 1 in every row."""

    size = 1
    sums_to_one = True

    def __init__(self, label: str) -> None:
        self.label = self.key = label

    def names(self) -> list[str]:
        return [self.label]

    def fill(self, block: Block, value: Floats, index: Index) -> None:
        value[:] = 1.0


class Constant(Term):
    """A column of ones that, unlike the intercept, takes the prior."""

    kind: Literal["constant"] = "constant"

    def bases(self, state: State, shifted: bool, keeps_missing: bool = False) -> list[Basis]:
        return [Ones("constant")]
