"""A column of ones."""

from typing import Literal

from blr_dask.core.block import Block, Floats
from blr_dask.features.base import Basis, Index, State, Term


class Ones(Basis):
    size = 1

    def __init__(self, label: str) -> None:
        self.label = label

    def names(self) -> list[str]:
        return [self.label]

    def fill(self, block: Block, value: Floats, index: Index) -> None:
        value[:] = 1.0


class Constant(Term):
    """A column of ones that, unlike the intercept, takes the prior."""

    kind: Literal["constant"] = "constant"

    def bases(self, state: State, shifted: bool) -> list[Basis]:
        return [Ones("constant")]
