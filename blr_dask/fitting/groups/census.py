"""What a run of rows holds, with the groups of a table that it has met."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from operator import add
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from blr_dask.arrays.block import Block, Integers
from blr_dask.arrays.hashing import hashed
from blr_dask.fitting.survey import Findings


def _first_of_each(keys: Integers) -> Integers:
    return np.flatnonzero(~pd.Index(keys).duplicated() & (keys != 0))


@dataclass(frozen=True)
class GroupCensus:
    """The survey's `findings`, and each group's key and its `labels` (groups, columns)."""

    findings: Findings
    keys: Integers
    labels: NDArray[np.object_]

    @staticmethod
    def of_findings(findings: Findings, per: Sequence[str]) -> "GroupCensus":
        """With no groups."""
        return GroupCensus(findings, np.empty(0, np.int64), np.empty((0, len(per)), object))

    @staticmethod
    def of_groups(block: Block, per: Sequence[str]) -> "GroupCensus":
        """With no findings."""
        columns = [block.levels[name] for name in per]
        rows = _first_of_each(keys := hashed(columns))
        labels = [np.array(each.labels, object)[each.codes[rows]] for each in columns]
        return GroupCensus(Findings(), keys[rows], np.column_stack(labels))

    @staticmethod
    def joined(parts: Sequence["GroupCensus"]) -> "GroupCensus":
        """Of several runs."""
        rows = _first_of_each(keys := np.concatenate([part.keys for part in parts]))
        findings = reduce(add, (part.findings for part in parts))
        return GroupCensus(findings, keys[rows], np.vstack([part.labels for part in parts])[rows])

    def as_tree(self) -> dict[str, Any]:
        """As plain values, in which an update's survey finds the findings."""
        return {"findings": self.findings.as_tree(), "keys": self.keys, "labels": self.labels.T.tolist()}

    @staticmethod
    def from_tree(tree: dict[str, Any]) -> "GroupCensus":
        """The inverse of `as_tree`."""
        return GroupCensus(
            Findings.from_tree(tree["findings"]), tree["keys"], np.array(tree["labels"], object).T
        )
