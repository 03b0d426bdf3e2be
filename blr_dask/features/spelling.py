"""Levels that may be one level typed in several ways, such as `North` and `north `.

A fit keeps such levels apart, since codes can differ by case alone. A prediction for a spelling that the fit
never saw uses the level that it matches.
"""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property

import numpy as np
import pandas as pd

from blr_dask.arrays.block import IntegerLabels, Integers, Levels
from blr_dask.arrays.index import shared_index

MOST_MATCHED_LEVELS = 1000  # a larger factor holds codes, which may well differ only in case
_INTEGER = re.compile("0|-?[1-9][0-9]{0,17}")  # as Python spells it, and within 64 bits


def _by_normal_form(labels: Iterable[str]) -> dict[str, list[str]]:
    """The labels that are the same but for letter case, spacing, a final full stop and Unicode form."""
    spellings = defaultdict(list)
    for label in labels:
        words = unicodedata.normalize("NFKC", label).casefold().split()
        spellings[" ".join(words).rstrip(".")].append(label)
    return spellings


class KnownLevels:
    """The levels of one column in a fit, numbered in order."""

    def __init__(self, labels: Sequence[str]) -> None:
        self._labels = labels

    @cached_property
    def numbering(self) -> dict[str, int]:
        """Each level's number."""
        return {label: code for code, label in enumerate(self._labels)}

    @cached_property
    def _ids(self) -> pd.Index | None:
        """The levels as integers, if they are many and all spell one."""
        if len(self._labels) <= MOST_MATCHED_LEVELS or not all(map(_INTEGER.fullmatch, self._labels)):
            return None
        return shared_index(np.fromiter(map(int, self._labels), np.int64))

    @cached_property
    def _spellings(self) -> dict[str, list[str]]:
        return _by_normal_form(self._labels)

    def _matches(self, column: Levels) -> dict[str, str]:
        """For each unknown label that is another spelling of exactly one level, that level."""
        if len(self._labels) > MOST_MATCHED_LEVELS:
            return {}
        unknown = _by_normal_form(label for label in column.labels if label not in self.numbering)
        return {
            label: self._spellings[form][0]
            for form, labels in unknown.items()
            if form and len(self._spellings.get(form, ())) == 1
            for label in labels
        }

    def codes(self, column: Levels) -> Integers:
        """The number of each row's level, or of the one that it matches; −1 if there is none."""
        if isinstance(column.labels, IntegerLabels) and self._ids is not None:
            return np.append(self._ids.get_indexer(column.labels.ids), -1).astype(np.int32)[column.codes]
        matched = {label: self.numbering[level] for label, level in self._matches(column).items()}
        return column.recoded(self.numbering | matched if matched else self.numbering)

    def respelled(self, column: Levels) -> dict[tuple[str, str], int]:
        """How many rows have each unknown label that matches a level, by the label and the level."""
        if not (matches := self._matches(column)):
            return {}
        counts = np.bincount(column.codes[column.codes >= 0], minlength=len(column.labels)).tolist()
        found = zip(column.labels, counts, strict=True)
        return {(label, matches[label]): count for label, count in found if count and label in matches}


def spelling_warnings(levels: Mapping[str, Sequence[str]]) -> list[str]:
    """A warning for each column of a fit that has several spellings of what may be one level."""
    warnings = []
    for column, labels in levels.items():
        if (joined := "".join(labels)).isascii() and joined.isdigit():
            continue  # codes, of which there may be a million
        if alike := [each for each in _by_normal_form(labels).values() if len(each) > 1]:
            warnings.append(
                f"Column {column!r} has levels that differ only in letter case, spacing, a final full stop or "
                f"Unicode form, such as {alike[0][0]!a} and {alike[0][1]!a} ({sum(map(len, alike)):,} levels in "
                "all). Each gets its own weight. If they mean the same, spell them alike in the source."
            )
    return warnings
