"""The coverage in each of a model's own groups and levels, which every evaluation checks unasked.

A calm overall figure can hide one store whose intervals fail, and nobody knows beforehand which to ask about.
"""

from bisect import bisect_right
from collections.abc import Collection
from itertools import accumulate
from typing import Any

import numpy as np
from scipy import sparse
from scipy.special import bdtr

from blr_dask.arrays.block import Block, Integers
from blr_dask.fitted import Fitted
from blr_dask.prediction.losses import LOSSES, RowLosses

_MOST_LEVELS = 10_000
_MOST_LISTED = 5


class LevelCoverage:
    """Counts rows by cell. The cells are the levels of each factor in turn, and then the groups of `per`.

    The columns that are `segmented` already have their own figures, and are left out.
    """

    def __init__(self, fitted: Fitted, segmented: Collection[str]) -> None:
        drift = fitted.features.drift
        series = dict(zip(drift.by, drift.levels[0].series, strict=True)) if drift else {}
        self._factors = {
            column: {label: place for place, label in enumerate(distinct)}
            for column, labels in {**series, **fitted.features.levels}.items()
            if len(distinct := dict.fromkeys(labels)) <= _MOST_LEVELS and column not in segmented
        }
        is_segmented = len(fitted.spec.per) == 1 and fitted.spec.per[0] in segmented
        self._groups = None if is_segmented else fitted.groups
        self._starts = [0, *accumulate(map(len, self._factors.values()))]
        self._shape = (2 * len(fitted.spec.target), self._starts[-1] + len(self._groups or ()))

    def empty(self) -> sparse.csr_array:
        """The counts of no rows. For each target there is a row of rows scored, and one of rows covered."""
        return sparse.csr_array(self._shape)

    def counts(self, block: Block, found: RowLosses) -> sparse.csr_array:
        """The counts of a batch."""
        codes: list[Integers] = [
            block.levels[column].recoded(numbering) for column, numbering in self._factors.items()
        ]
        if self._groups:
            codes.append(self._groups.places(block))
        values = np.stack([found.is_predicted, found.losses[LOSSES.index("coverage")]], axis=1)
        counts = self.empty()
        for start, own in zip(self._starts, codes, strict=False):
            is_known = own >= 0
            cells, inverse = np.unique(own[is_known], return_inverse=True)
            sums = [np.bincount(inverse, each[is_known]) for each in values.reshape(-1, block.rows)]
            ends = len(cells) * np.arange(len(sums) + 1)
            counts += sparse.csr_array((np.ravel(sums), np.tile(start + cells, len(sums)), ends), self._shape)
        return counts

    def _where(self, cell: int) -> str:
        factor = bisect_right(self._starts, cell) - 1
        place = cell - self._starts[factor]
        if self._groups and factor == len(self._factors):
            return f"the group is {self._groups.name(place)}"
        column, numbering = list(self._factors.items())[factor]
        return f"{column} is {list(numbering)[place]}"

    def lowest(self, counts: sparse.csr_array, target: int, level: float) -> dict[str, Any]:
        """How many cells have rows, and those whose coverage is least likely to be so low by chance."""
        rows, covered = counts[2 * target : 2 * target + 2].toarray()
        cells = np.flatnonzero((rows > 0) & np.isfinite(covered))
        chances = bdtr(np.round(covered[cells]), rows[cells].astype(int), level)
        chosen = cells[np.lexsort((covered[cells] / rows[cells], chances))[:_MOST_LISTED]]
        return {
            "checked": len(cells),
            "lowest": {
                self._where(cell): {"rows": int(rows[cell]), "coverage": covered[cell] / rows[cell]}
                for cell in chosen
            },
        }
