"""Rows with a level that the fit never saw."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from blr_dask.core.block import Block, Floats, Integers, Levels
from blr_dask.features.map import FeatureMap


@dataclass(frozen=True)
class Novelty:
    """The `rows` with an unseen level in one basis, and their `features` (rows, shrunk weights).

    A seen level stands in for the unseen one: before the data, every level has the same prior.
    """

    label: str
    columns: tuple[str, ...]
    rows: Integers
    features: sparse.csr_array

    def variance(self, factor: sparse.csr_array) -> Floats:
        """What the unseen weights add to each row, under the prior with this factor."""
        return (self.features @ factor).power(2).sum(axis=1)


def novelties(features: FeatureMap, encoded: Block) -> Iterator[Novelty]:
    for basis, place in zip(features.bases, features.places, strict=True):
        if not basis.levels:
            continue
        rows = np.flatnonzero(np.any([encoded.levels[name].codes < 0 for name in basis.levels], axis=0))
        if len(rows):
            novel = encoded[rows]
            levels = {
                name: Levels(np.maximum(each.codes, 0), each.labels) for name, each in novel.levels.items()
            }
            own = basis.matrix(replace(novel, levels=levels))
            entries = (own.data, own.indices + (place.start - features.intercept), own.indptr)
            shape = (len(rows), features.size - features.intercept)
            yield Novelty(basis.label, tuple(basis.levels), rows, sparse.csr_array(entries, shape))
