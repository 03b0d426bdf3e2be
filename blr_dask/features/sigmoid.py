"""Logistic steps: 1 / (1 + exp(−(a − μ)/s))."""

from typing import Literal

import numpy as np
from scipy.special import expit

from blr_dask.arrays.block import Block, Floats
from blr_dask.errors import BlrError
from blr_dask.features.base import State, Survey
from blr_dask.features.basis import Basis, Index
from blr_dask.features.gaussian import CentredTerm, evenly, spacing


class SigmoidBasis(Basis):
    """A step at each of the `centres`."""

    is_smoother = True

    def __init__(self, column: str, centres: Floats, width: float) -> None:
        self.label = f"sigmoid({column})"
        self.numbers = (column,)
        self.size = len(centres)
        self.centres = centres[:, None]
        self.width = width

    def fill(self, block: Block, value: Floats, index: Index) -> None:
        np.subtract(block.numbers[self.numbers[0]], self.centres, out=value)
        expit(np.divide(value, self.width, out=value), out=value)


class Sigmoid(CentredTerm):
    """One step per centre and column. A width left out is half the distance between centres."""

    kind: Literal["sigmoid"] = "sigmoid"

    def placed(self, survey: Survey) -> State:
        if self.centers is not None and self.centers.ndim > 1:
            raise BlrError(
                f"The sigmoid term's centers have shape {self.centers.shape}. Give a list of numbers."
            )
        centres = []
        widths = []
        for name in self.columns:
            if self.centers is None:
                centres.append(evenly(*survey.span(name, self.kind), self.size or 1))
            else:
                centres.append(np.atleast_1d(self.centers))
            if self.width:
                widths.append(self.width)
            else:
                spread = survey.spread(name, self.kind)
                widths.append(spread * spacing(centres[-1][:, None] / spread) / 2)
        return {"centres": np.array(centres), "widths": widths}

    def plain_bases(self, state: State, shifted: bool) -> list[Basis]:
        return [
            SigmoidBasis(*each) for each in zip(self.columns, state["centres"], state["widths"], strict=True)
        ]
