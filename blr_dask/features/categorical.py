"""One indicator per level."""

import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any, Literal

import numpy as np

from blr_dask.core.block import Block, Floats
from blr_dask.features.base import Basis, ColumnTerm, Index, State, Survey


class Indicators(Basis):
    """Reads codes in its own numbering (see FeatureMap.encoded), where −1 is an unseen level."""

    slots = 1

    def __init__(self, column: str, labels: list[str]) -> None:
        self.label, self.levels, self.size = column, {column: labels}, len(labels)

    def names(self) -> list[str]:
        return [f"{self.label}[{level}]" for level in self.levels[self.label]]

    def fill(self, block: Block, value: Floats, index: Index) -> None:
        codes = block.levels[self.label].codes
        value[0] = codes >= 0
        index[0] = np.maximum(codes, 0)


def in_order(labels: Iterable[str]) -> list[str]:
    """By value if all are numbers, else by text."""
    ordered = sorted(labels)
    try:
        return [ordered[place] for place in np.argsort([float(each) for each in ordered], kind="stable")]
    except ValueError:
        return ordered


def spelling_warnings(levels: Mapping[str, Iterable[str]]) -> list[str]:
    """Levels that may be one level typed in several ways. They stay apart, since codes can differ by case."""
    warnings = []
    for column, labels in levels.items():
        spellings = defaultdict(list)
        for label in labels:
            words = unicodedata.normalize("NFKC", label).casefold().split()
            spellings[" ".join(words).rstrip(".")].append(label)
        if alike := [group for group in spellings.values() if len(group) > 1]:
            warnings.append(
                f"Column {column!r} has levels that differ only in letter case, spacing, a final full stop or "
                f"Unicode form, such as {alike[0][0]!a} and {alike[0][1]!a} ({sum(map(len, alike)):,} levels in "
                "all). Each gets its own weight. If they mean the same, spell them alike in the source."
            )
    return warnings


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

    def learn(self, survey: Survey) -> State:
        return {"levels": [in_order(survey.levels[name]) for name in self.columns]}

    def extended(self, state: State, survey: Survey) -> State:
        return self.learn(survey)

    def identity(self, state: State) -> Any:
        return None

    def bases(self, state: State, shifted: bool) -> list[Basis]:
        return [Indicators(*each) for each in zip(self.columns, state["levels"], strict=True)]
