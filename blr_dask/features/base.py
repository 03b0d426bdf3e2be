"""What a feature kind must do. A Term is what the user writes; with what it learns, it makes Bases."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from types import MappingProxyType
from typing import Annotated, Any, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, field_validator
from scipy import sparse

from blr_dask.core.block import Block, Floats
from blr_dask.core.structure import Group, Scales
from blr_dask.errors import BlrError
from blr_dask.spec import SomeNames, Spec

MOST_FEATURES = 30_000  # LAPACK's 32-bit indices end near 46,000, and a solve at this size takes hours
Size = Annotated[int, Field(ge=1, le=MOST_FEATURES)]
State = dict[str, Any]  # JSON values and arrays, stored with the model
Index = NDArray[np.uint32]
Entries = list[
    tuple[int, int, float]
]  # (i, j, c): feature j holds c times feature i, where i = −1 is a constant 1


@dataclass(frozen=True)
class Survey:
    """What the terms may learn from: the ranges and levels of the rows fitted, and a sample of them."""

    ranges: Mapping[str, Sequence[float]]
    levels: Mapping[str, frozenset[str]]
    sample: Block

    def span(self, column: str, kind: str) -> tuple[float, float]:
        low, high = self.ranges[column]
        if low == high:
            raise BlrError(
                f"Column {column!r} is {low:g} in every row that is fitted, so a {kind} term cannot be "
                "placed on it. Remove the term."
            )
        return low, high

    def middle(self, column: str) -> float:
        """A value that occurs, so that subtracting it from its neighbours is exact."""
        values = self.sample.numbers[column]
        return float(np.quantile(values, 0.5, method="lower")) if len(values) else self.ranges[column][0]

    def spread(self, column: str, kind: str) -> float:
        low, high = self.span(column, kind)
        values = self.sample.numbers[column]
        return (float(np.std(values)) if len(values) else 0.0) or (high - low) / 4


class Basis:
    """`size` features of some columns. A sparse one has `slots` non-zeros in each row; a dense one has 0.

    `unbounded` features grow with the data's units. `amplification` is how far their offset from zero
    magnifies rounding in ΦᵀΦ when no shift removes it.
    """

    label: str
    size: int
    numbers: tuple[str, ...] = ()
    levels: Mapping[str, Sequence[str]] = MappingProxyType({})  # each categorical column's labels
    slots = 0
    unbounded = False
    amplification = 1.0

    def names(self) -> list[str]:
        return [f"{self.label}[{j}]" for j in range(self.size)]

    def fill(self, block: Block, value: Floats, index: Index) -> None:
        """Write `value` (size, rows) if dense; else `value` and `index`, both (slots, rows)."""
        raise NotImplementedError

    def groups(self, scales: Scales | None) -> list[Group]:
        """The evidence prior's groups over this basis. There are no `scales` inside a product."""
        return [Group(self.label, sparse.eye_array(self.size, format="csc"))]

    def shift(self, sign: int) -> Entries | None:
        """The user's features as sums of the shifted ones, or with sign −1 the reverse."""
        return None

    def entries(self, block: Block) -> tuple[Index, Floats]:
        """The index and value of each row's entries, whether dense or sparse."""
        value = np.empty((self.slots or self.size, block.rows))
        index = np.empty(value.shape, np.uint32)
        if not self.slots:
            index[:] = np.arange(self.size)[:, None]
        self.fill(block, value, index)
        return index, value

    def matrix(self, block: Block) -> sparse.csr_array:
        """The features as (rows, size)."""
        index, value = self.entries(block)
        starts = np.arange(block.rows + 1) * len(index)
        return sparse.csr_array(
            (value.T.ravel(), index.T.ravel().astype(int), starts), (block.rows, self.size)
        )


class Term(Spec):
    @property
    def numbers(self) -> tuple[str, ...]:
        return ()

    @property
    def levels(self) -> tuple[str, ...]:
        return ()

    @property
    def needs_survey(self) -> bool:
        """Whether it must see every row first. If not, it learns from the first few."""
        return False

    @property
    def functions(self) -> tuple[Any, ...]:
        """The user's code that it runs, as callables or import names."""
        return ()

    def expanded(self, groups: Mapping[str, tuple[str, ...]]) -> Self:
        """With each (row, column) variable replaced by its columns."""
        return self

    def learn(self, survey: Survey) -> State:
        return {}

    def extended(self, state: State, survey: Survey) -> State:
        """The state after an update. It may add and drop features, but must leave the others as they are."""
        return state

    def identity(self, state: State) -> Any:
        """What decides the value of a feature with a given name, besides the term's keys."""
        return state

    def bases(self, state: State, shifted: bool) -> list[Basis]:
        """`shifted` says that an intercept is there to absorb a shift."""
        raise NotImplementedError


class ColumnTerm(Term):
    columns: SomeNames

    @field_validator("columns")
    @classmethod
    def _are_distinct(cls, columns: tuple[str, ...]) -> tuple[str, ...]:
        if len(set(columns)) < len(columns):
            raise ValueError(f"{max(columns, key=columns.count)!r} is listed twice. List it once.")
        return columns

    @property
    def numbers(self) -> tuple[str, ...]:
        return self.columns

    def expanded(self, groups: Mapping[str, tuple[str, ...]]) -> Self:
        columns = tuple(each for name in self.columns for each in groups.get(name, (name,)))
        return self.model_copy(update={"columns": columns})


def stacked(block: Block, columns: Sequence[str]) -> Floats:
    """A new (columns, rows) array."""
    return np.array([block.numbers[name] for name in columns])
