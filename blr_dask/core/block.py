"""A run of rows in memory: what sources yield and feature maps consume."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Integers = NDArray[np.integer[Any]]
Flags = NDArray[np.bool_]

# Bookkeeping travels with the rows as numeric columns, under names that no table can have.
POSITION = "\0position"  # counted from the start of the partition, dropped rows included
FOLD = "\0fold"


@dataclass(frozen=True)
class Levels:
    """A categorical column. `codes` index the distinct `labels`, and -1 is a missing value.

    Labels may be in any order, and some may be unused.
    """

    codes: Integers
    labels: tuple[str, ...]

    def recoded(self, numbering: Mapping[str, int]) -> NDArray[np.int32]:
        """The codes under another numbering; -1 where it lacks the label."""
        return np.array([*(numbering.get(label, -1) for label in self.labels), -1], np.int32)[self.codes]

    def present(self) -> set[str]:
        used = np.zeros(len(self.labels) + 1, bool)
        used[self.codes] = True
        return {self.labels[code] for code in np.flatnonzero(used[:-1])}

    @staticmethod
    def joined(parts: Sequence["Levels"]) -> "Levels":
        labels = tuple(dict.fromkeys(label for part in parts for label in part.labels))
        numbering = {label: code for code, label in enumerate(labels)}
        return Levels(np.concatenate([part.recoded(numbering) for part in parts]), labels)


@dataclass(frozen=True)
class Block:
    """Columns of equal length, which may be views of the user's arrays: never write to them.

    `numbers` are contiguous float64, with NaN for a missing value and dates and durations in days.
    `raw` columns keep their own type, to be copied to the output. `notes` are warnings from the reader.
    """

    rows: int
    numbers: Mapping[str, Floats] = field(default_factory=dict)
    levels: Mapping[str, Levels] = field(default_factory=dict)
    raw: Mapping[str, NDArray[Any]] = field(default_factory=dict)
    notes: tuple[str, ...] = ()

    def __getitem__(self, chosen: slice | Integers) -> "Block":
        return Block(
            len(range(self.rows)[chosen]) if isinstance(chosen, slice) else len(chosen),
            {name: values[chosen] for name, values in self.numbers.items()},
            {name: Levels(each.codes[chosen], each.labels) for name, each in self.levels.items()},
            {name: values[chosen] for name, values in self.raw.items()},
        )

    def where(self, wanted: Flags) -> "Block":
        return self if wanted.all() else self[np.flatnonzero(wanted)]

    def having(self, name: str, values: Floats) -> "Block":
        return replace(self, numbers={**self.numbers, name: values})

    @staticmethod
    def joined(parts: Sequence["Block"]) -> "Block":
        first = parts[0]
        if len(parts) == 1:
            return first
        return Block(
            sum(part.rows for part in parts),
            {name: np.concatenate([part.numbers[name] for part in parts]) for name in first.numbers},
            {name: Levels.joined([part.levels[name] for part in parts]) for name in first.levels},
            {name: np.concatenate([part.raw[name] for part in parts]) for name in first.raw},
            tuple(note for part in parts for note in part.notes),
        )
