"""Every product of two terms' features: surfaces, and slopes or curves per level."""

from collections.abc import Mapping
from typing import Any, Literal, Self

import numpy as np
from scipy import sparse

from blr_dask.core.block import Block, Floats
from blr_dask.core.structure import Group, Scales
from blr_dask.features.base import Basis, Index, State, Survey, Term
from blr_dask.features.registry import AnyTerm


class Products(Basis):
    def __init__(self, left: Basis, right: Basis) -> None:
        self.left, self.right = left, right
        self.label, self.size = f"{left.label}*{right.label}", left.size * right.size
        self.numbers = tuple(dict.fromkeys(left.numbers + right.numbers))
        self.levels = {**left.levels, **right.levels}
        if left.slots or right.slots:
            self.slots = (left.slots or left.size) * (right.slots or right.size)
        self.unbounded = left.unbounded or right.unbounded
        self.amplification = left.amplification * right.amplification

    def names(self) -> list[str]:
        seconds = self.right.names()
        return [f"{first}*{second}" for first in self.left.names() for second in seconds]

    def fill(self, block: Block, value: Floats, index: Index) -> None:
        (left_index, left_value), (right_index, right_value) = (
            self.left.entries(block),
            self.right.entries(block),
        )
        shape = (len(left_index), len(right_index), block.rows)
        np.multiply(left_value[:, None], right_value, out=value.reshape(shape))
        if self.slots:
            np.add(left_index[:, None] * np.uint32(self.right.size), right_index, out=index.reshape(shape))

    def groups(self, scales: Scales | None) -> list[Group]:
        seconds = self.right.groups(None)
        return [
            Group(
                f"{first.label}*{second.label}",
                sparse.kron(first.factor, second.factor, format="csc"),
                first.is_constant and second.is_constant,
            )
            for first in self.left.groups(None)
            for second in seconds
        ]


class Product(Term):
    """Each feature of the first term times each of the second, column by column."""

    kind: Literal["product"] = "product"
    of: tuple[AnyTerm, AnyTerm]

    @property
    def numbers(self) -> tuple[str, ...]:
        return self.of[0].numbers + self.of[1].numbers

    @property
    def levels(self) -> tuple[str, ...]:
        return self.of[0].levels + self.of[1].levels

    @property
    def needs_survey(self) -> bool:
        return any(term.needs_survey for term in self.of)

    @property
    def functions(self) -> tuple[Any, ...]:
        return self.of[0].functions + self.of[1].functions

    def expanded(self, groups: Mapping[str, tuple[str, ...]]) -> Self:
        return self.model_copy(update={"of": tuple(term.expanded(groups) for term in self.of)})

    def learn(self, survey: Survey) -> State:
        return {"of": [term.learn(survey) for term in self.of]}

    def extended(self, state: State, survey: Survey) -> State:
        return {"of": [term.extended(each, survey) for term, each in zip(self.of, state["of"], strict=True)]}

    def identity(self, state: State) -> Any:
        return [term.identity(each) for term, each in zip(self.of, state["of"], strict=True)]

    def bases(self, state: State, shifted: bool) -> list[Basis]:
        lefts, rights = (term.bases(each, False) for term, each in zip(self.of, state["of"], strict=True))
        return [Products(left, right) for left in lefts for right in rights]
