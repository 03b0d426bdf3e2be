"""Cubic B-splines on even knots."""

from typing import Annotated, Literal, Self

import numpy as np
from pydantic import Field, model_validator
from scipy import sparse

from blr_dask.core.block import Block, Floats
from blr_dask.core.structure import Group, Scales
from blr_dask.features.base import Basis, ColumnTerm, Index, State, Survey
from blr_dask.spec import Positive


class BSplines(Basis):
    slots = 4

    def __init__(self, column: str, size: int, low: float, high: float, cyclic: bool) -> None:
        self.label, self.numbers, self.size = f"spline({column})", (column,), size
        self.low, self.span, self.cyclic = float(low), float(high - low), cyclic

    def fill(self, block: Block, value: Floats, index: Index) -> None:
        from blr_dask.features.spline_loop import fill_splines

        # Numba compiles again for a read-only array, so hand it one kind of array only.
        inputs = np.subtract(block.numbers[self.numbers[0]], self.low)
        fill_splines(inputs, self.span, self.size, self.cyclic, value, index)

    def groups(self, scales: Scales | None) -> list[Group]:
        """Independent second differences, and apart from them the functions that have none."""
        identity = np.eye(self.size)
        if self.cyclic:
            differences = np.diff(np.vstack([identity, identity[:2]]), 2, axis=0)
        else:
            differences = np.diff(identity, 2, axis=0)
        _, values, vectors = np.linalg.svd(differences)
        rank = self.size - (1 if self.cyclic else 2)
        line = np.linspace(-1, 1, self.size)[:, None]
        return [
            Group(self.label, sparse.csc_array(vectors[:rank].T / values[:rank])),
            *([] if self.cyclic else [Group(f"{self.label} slope", sparse.csc_array(line))]),
            Group(f"{self.label} level", sparse.csc_array(np.ones((self.size, 1))), is_constant=True),
        ]


class Spline(ColumnTerm):
    """`size` B-splines per column: linear beyond `range`, or repeating every `period`."""

    kind: Literal["spline"] = "spline"
    size: Annotated[int, Field(ge=4, le=2000)] = 10
    range: tuple[float, float] | None = None
    period: Positive | None = None

    @model_validator(mode="after")
    def _has_a_span(self) -> Self:
        if self.range:
            low, high = self.range
            if low >= high:
                raise ValueError(f"range must rise, but it is [{low:g}, {high:g}].")
            if self.period and not np.isclose(high - low, self.period):
                raise ValueError(f"range [{low:g}, {high:g}] is not one period of {self.period:g}. Drop it.")
        return self

    @property
    def needs_survey(self) -> bool:
        return self.range is None

    def learn(self, survey: Survey) -> State:
        ranges = [self.range or survey.span(name, self.kind) for name in self.columns]
        if self.period and not self.range:
            ranges = [(0.0, self.period)] * len(ranges)
        return {"ranges": [list(each) for each in ranges]}

    def bases(self, state: State, shifted: bool) -> list[Basis]:
        return [
            BSplines(name, self.size, low, high, self.period is not None)
            for name, (low, high) in zip(self.columns, state["ranges"], strict=True)
        ]
