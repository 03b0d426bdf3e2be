"""A run of rows in memory: what sources yield and feature maps consume."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, compress, repeat
from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Integers = NDArray[np.integer[Any]]
Flags = NDArray[np.bool_]


class IntegerLabels(Sequence[str]):
    """Labels that spell the integers `ids`. A fit merges and looks up the integers, which is far quicker than text."""

    def __init__(self, ids: Integers) -> None:
        self.ids = ids

    def __len__(self) -> int:
        return len(self.ids)

    def __getitem__(self, place: Any) -> Any:
        return IntegerLabels(self.ids[place]) if isinstance(place, slice) else str(self.ids[place])

    def __iter__(self) -> Iterator[str]:
        return map(str, self.ids.tolist())


@dataclass(frozen=True)
class Levels:
    """A categorical column. `codes` index the distinct `labels`, and -1 is a missing value.

    Labels may be in any order, and some may be unused.
    """

    codes: Integers
    labels: Sequence[str]

    def recoded(self, numbering: Mapping[str, int]) -> NDArray[np.int32]:
        """The codes under another numbering; -1 where it lacks the label."""
        numbers = chain(map(numbering.get, self.labels, repeat(-1)), [-1])
        return np.fromiter(numbers, np.int32, len(self.labels) + 1)[self.codes]

    def used(self) -> Flags:
        """Whether some row has each label."""
        used = np.zeros(len(self.labels) + 1, bool)
        used[self.codes] = True
        return used[:-1]

    def present(self) -> set[str]:
        """The labels that some row has."""
        return set(compress(self.labels, self.used().tolist()))

    @staticmethod
    def of_numbers(values: Floats) -> "Levels":
        """Whole numbers as labels."""
        labels, codes = np.unique(np.round(values) + 0.0, return_inverse=True)  # which adds away −0
        return Levels(np.where(np.isnan(values), -1, codes), tuple(f"{each:.0f}" for each in labels))

    @staticmethod
    def joined(parts: Sequence["Levels"]) -> "Levels":
        """Several runs of one column, end to end."""
        labels = tuple(dict.fromkeys(label for part in parts for label in part.labels))
        numbering = {label: code for code, label in enumerate(labels)}
        return Levels(np.concatenate([part.recoded(numbering) for part in parts]), labels)


@dataclass(frozen=True)
class Block:
    """Columns of equal length, which may be views of the user's arrays: never write to them.

    `numbers` are contiguous float64, with NaN for a missing value and dates and durations in days.
    `raw` columns keep their own type, to be copied to the output. `notes` are warnings from the reader.

    The row pipeline adds each row's `positions` in the table and, where the pass has them, its `folds` and
    whether it is set `aside`. A feature map with a drift adds the keys of their `cells`.
    """

    rows: int
    numbers: Mapping[str, Floats] = field(default_factory=dict)
    levels: Mapping[str, Levels] = field(default_factory=dict)
    raw: Mapping[str, NDArray[Any]] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    positions: Integers = field(default_factory=lambda: np.empty(0, int))
    folds: Integers | None = None
    aside: Flags | None = None
    cells: Integers | None = None

    def _marks(self) -> dict[str, Any]:
        marks = {"positions": self.positions, "folds": self.folds, "aside": self.aside, "cells": self.cells}
        return {name: values for name, values in marks.items() if values is not None and len(values)}

    def __getitem__(self, chosen: slice | Integers) -> "Block":
        return Block(
            len(range(self.rows)[chosen]) if isinstance(chosen, slice) else len(chosen),
            {name: values[chosen] for name, values in self.numbers.items()},
            {name: Levels(each.codes[chosen], each.labels) for name, each in self.levels.items()},
            {name: values[chosen] for name, values in self.raw.items()},
            **{name: values[chosen] for name, values in self._marks().items()},
        )

    def where(self, wanted: Flags) -> "Block":
        """The wanted rows: the block itself if that is all of them."""
        return self if wanted.all() else self[np.flatnonzero(wanted)]

    def having(self, name: str, values: Floats) -> "Block":
        """With these values in a numeric column."""
        return replace(self, numbers={**self.numbers, name: values})

    def with_levels(self, names: Iterable[str]) -> "Block":
        """With these columns as levels, if it has them only as whole numbers, which `auto` may take for labels."""
        lacking = [name for name in names if name in self.numbers and name not in self.levels]
        levels = {name: Levels.of_numbers(self.numbers[name]) for name in lacking}
        return replace(self, levels={**self.levels, **levels}) if levels else self

    def compacted(self) -> "Block":
        """Without the labels that no row uses, which for an identifier are most of the memory."""
        levels = {}
        for name, each in self.levels.items():
            used = np.unique(each.codes[each.codes >= 0])
            codes = np.where(each.codes >= 0, np.searchsorted(used, each.codes), -1)
            levels[name] = Levels(codes, tuple(each.labels[code] for code in used))
        return replace(self, levels=levels)

    @staticmethod
    def joined(parts: Sequence["Block"]) -> "Block":
        """The rows of several blocks with the same columns, end to end."""
        first = parts[0]
        if len(parts) == 1:
            return first
        marks = [part._marks() for part in parts if part.rows]
        return Block(
            sum(part.rows for part in parts),
            {name: np.concatenate([part.numbers[name] for part in parts]) for name in first.numbers},
            {name: Levels.joined([part.levels[name] for part in parts]) for name in first.levels},
            {name: np.concatenate([part.raw[name] for part in parts]) for name in first.raw},
            tuple(note for part in parts for note in part.notes),
            **{name: np.concatenate([each[name] for each in marks]) for name in (marks[0] if marks else ())},
        )
