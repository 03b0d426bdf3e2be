"""Rows that need a weight which the fit never met: for a new level, a new cell, a first gap or a far value."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from blr_dask.arrays.block import Block, Floats, Integers
from blr_dask.features.basis import Value, as_matrix
from blr_dask.features.map import FeatureMap


@dataclass(frozen=True)
class Novelty:
    """Weights that the fit never met: the distinct `rows` that need them, and their `features` (rows, shrunk weights).

    Known weights stand in for the new ones: before the data, every level has the same prior. Rows share their
    new weights if they agree in the levels of `columns`, and in their `cells`. Novelties are independent.
    """

    label: str
    columns: tuple[str, ...]
    rows: Integers
    features: sparse.csr_array
    cells: Integers | None = None

    def variance(self, factor: sparse.csr_array) -> Floats:
        """What the unseen weights add to each row, under the prior with this factor."""
        return (self.features @ factor).power(2).sum(axis=1)

    def members(self, block: Block) -> dict[tuple[Value, ...], list[int]]:
        """The places in `rows` of those that share their weights, from the block as it was before encoding.

        With `label`, a key names the same weights in every block.
        """
        values: list[Sequence[Value]] = []
        for name in self.columns:
            codes = block.levels[name].codes[self.rows]
            labels = block.levels[name].labels
            values.append([labels[code] if code >= 0 else None for code in codes.tolist()])
        if self.cells is not None:
            values.append(self.cells.tolist())
        members = defaultdict(list)
        for place in range(len(self.rows)):
            members[tuple(each[place] for each in values)].append(place)
        return dict(members)


def novelties(features: FeatureMap, encoded: Block) -> Iterator[Novelty]:
    """Bases of the same categorical columns make one novelty, since a level's weights may be correlated."""
    alike: dict[tuple[str, ...], list[Novelty]] = defaultdict(list)
    for position, (basis, place) in enumerate(zip(features.bases, features.places, strict=True)):
        columns = tuple(sorted(basis.levels))
        for unseen in basis.unseen(encoded):
            matrix = _among_all(features, place, unseen.features)
            if unseen.cells is None:
                alike[columns].append(Novelty(f"levels of {list(columns)}", columns, unseen.rows, matrix))
            else:
                yield Novelty(f"cells of basis {position}", columns, unseen.rows, matrix, unseen.cells)
    yield from map(_summed, alike.values())


def extrapolations(features: FeatureMap, block: Block) -> Iterator[Novelty]:
    """The unknown slopes of cautious splines beyond their range. They add to a variance, and never to a mean.

    The rows beyond one end share a slope.
    """
    for position, (basis, place) in enumerate(zip(features.bases, features.places, strict=True)):
        for number, part in enumerate(basis.parts):
            if (overshoot := part.overshoot(block)) is None:
                continue
            rows = np.flatnonzero(overshoot)
            entries = basis.stand_in_beyond(features.encoded(block[rows]), number, np.abs(overshoot[rows]))
            matrix = _among_all(features, place, as_matrix(entries, basis.size))
            label = f"beyond part {number} of basis {position}"
            yield Novelty(label, tuple(sorted(basis.levels)), rows, matrix, (overshoot[rows] > 0).astype(int))


def _among_all(features: FeatureMap, place: slice, own: sparse.csr_array) -> sparse.csr_array:
    """The features of one basis, in the columns of all the weights but the intercept."""
    entries = (own.data, own.indices + (place.start - features.intercept), own.indptr)
    return sparse.csr_array(entries, (own.shape[0], features.size - features.intercept))


def _summed(parts: Sequence[Novelty]) -> Novelty:
    rows, places = np.unique(np.concatenate([each.rows for each in parts]), return_inverse=True)
    adder = sparse.csr_array((np.ones(len(places)), (places, np.arange(len(places)))))
    features = adder @ sparse.vstack([each.features for each in parts], format="csr")
    return Novelty(parts[0].label, parts[0].columns, rows, features)
