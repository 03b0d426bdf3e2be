"""One indicator per level."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, Literal

import numpy as np

from blr_dask.arrays.block import Block, Flags, Floats, Integers, Levels
from blr_dask.features.base import ColumnTerm, State, Survey
from blr_dask.features.basis import Basis, Entries, Index, Labels
from blr_dask.features.spelling import KnownLevels
from blr_dask.solvers.structure import FEW_LEVELS, Scales, VarianceComponent

_MISSING = "\0missing"  # the missing level's label in an encoded block, which no table can hold


class Indicators(Basis):
    """An indicator for each level, and then one for a missing value if it `has_missing`. It reads `encoded` codes."""

    slots = 1
    sums_to_one = True
    is_local = True

    def __init__(self, column: str, labels: Sequence[str], has_missing: bool) -> None:
        self.label = column
        self.levels = {column: labels}
        self.key = ("categorical", column)
        self.missing = (column,) if has_missing else ()
        self.size = len(labels) + has_missing
        self.known = KnownLevels(labels)

    @cached_property
    def _labels(self) -> tuple[str, ...]:
        return (*self.levels[self.label], *(_MISSING for _ in self.missing))

    def encoded(self, column: Levels) -> Levels:
        """The column in this numbering, where −1 is an unseen level that matches none in spelling."""
        if column.labels is self._labels or column.labels == self._labels:
            return column
        codes = self.known.codes(column)
        if self.missing:
            codes[column.codes < 0] = self.size - 1
        return Levels(codes, self._labels)

    def names(self) -> list[str]:
        return [f"{self.label}[{'missing' if level is _MISSING else level}]" for level in self._labels]

    def labels(self, chosen: Integers) -> Labels:
        """The missing level's label is None."""
        levels = (self._labels[each] for each in chosen.tolist())
        return [[None if level is _MISSING else level for level in levels]]

    def find(self, labels: Labels) -> Integers:
        missing = self.size - 1 if self.missing else -1
        numbering = self.known.numbering
        return np.array(
            [missing if each is None else numbering.get(str(each), -1) for each in labels[0]], int
        )

    def fill(self, block: Block, value: Floats, index: Index) -> None:
        codes = block.levels[self.label].codes
        value[0] = codes >= 0
        index[0] = np.maximum(codes, 0)

    def components(self, scales: Scales | None) -> list[VarianceComponent]:
        return [replace(each, is_plain=self.size <= FEW_LEVELS) for each in super().components(scales)]

    def lacks(self, block: Block) -> Flags:
        return block.levels[self.label].codes < 0

    def stand_in(self, block: Block) -> Entries:
        index, value = self.entries(block)
        return index, np.ones_like(value)


def in_order(labels: Iterable[str]) -> list[str]:
    """By value if all are numbers, else by text."""
    texts = np.array(list(labels), object)
    try:
        values = texts.astype(float)
    except ValueError:
        return sorted(texts)
    order = np.argsort(values)
    if not (values[order[:-1]] < values[order[1:]]).all():  # equal values go by their text
        order = np.lexsort((texts, values))
    return texts[order].tolist()


class Categorical(ColumnTerm):
    """One feature per level of each column. An unseen level predicts from the prior."""

    kind: Literal["categorical"] = "categorical"

    @property
    def numbers(self) -> tuple[str, ...]:
        return ()

    @property
    def levels(self) -> tuple[str, ...]:
        return self.columns

    @property
    def needs_survey(self) -> bool:
        return True

    def extended(self, state: State, survey: Survey) -> State:
        return super().extended({"levels": [in_order(survey.levels[name]) for name in self.columns]}, survey)

    def identity(self, state: State) -> Any:
        return None

    def bases(self, state: State, shifted: bool, keeps_missing: bool = False) -> list[Basis]:
        return [
            Indicators(name, labels, keeps_missing and name in state["missing"])
            for name, labels in zip(self.columns, state["levels"], strict=True)
        ]
