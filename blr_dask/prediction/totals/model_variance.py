"""What the weights' error adds to the variance of a total: uᵀSu, where u is the weighted sum of its rows' features."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from blr_dask.arrays.block import Block, Floats, Integers
from blr_dask.arrays.keyed import KeyedSums, grouped
from blr_dask.errors import BlrError
from blr_dask.features.map import FeatureMap
from blr_dask.features.novelty import extrapolations, novelties
from blr_dask.fitted import Fitted
from blr_dask.per import GroupModels
from blr_dask.prediction.scoring import has_inputs, tiles
from blr_dask.prediction.totals.shares import RowShares, finite
from blr_dask.solvers.drift.sums import RowSums

MOST_FEATURE_SUMS = 50_000_000


@dataclass(frozen=True)
class FeatureSums:
    """The sums u, for all targets together or for each. They are empty for no rows.

    `known` has those of the fitted weights, by group and, under `per`, by model. `novel` has those of the weights
    that the fit never met, by group and by the level that owns them. In a model with a drift, `cells` has the
    rows' weights by group and cell.
    """

    known: Sequence[KeyedSums] = ()
    novel: Sequence[KeyedSums] = ()
    cells: Sequence[KeyedSums] = ()

    @staticmethod
    def of(
        features: FeatureMap, models: GroupModels | None, block: Block, groups: Integers, shares: RowShares
    ) -> "FeatureSums":
        """Those of a batch of rows, which lie in these groups."""
        whole = has_inputs(features, block)
        block = block.where(whole)
        groups = groups[whole]
        encoded = features.encoded(block)
        owners = np.column_stack([groups, models.places(block)]) if models else groups
        # The errors of the weights and of a drift cancel in part, so both must take the same factors.
        factors = finite((shares.novel if features.drift else shares.known)[:, whole])
        return FeatureSums(
            known=_known_sums(features, encoded, owners, factors),
            novel=_novel_sums(features, block, encoded, groups, finite(shares.novel[:, whole])),
            cells=_cell_sums(encoded, groups, factors),
        )

    def __add__(self, other: "FeatureSums") -> "FeatureSums":
        known = _joined([self.known, other.known])
        _refuse_large(known)
        return FeatureSums(known, _joined([self.novel, other.novel]), _joined([self.cells, other.cells]))

    def variances(self, fitted: Fitted, target: int, groups: Integers) -> Floats:
        """uᵀSu for each of these rising groups."""
        variances = np.zeros(len(groups))
        if self.known:
            known = self.known[target % len(self.known)]
            if fitted.groups:
                parts = fitted.groups.posteriors.variances(target, known.keys[:, 1], known.values)
            elif drift := fitted.posteriors[target].drift:
                sums = _with_levels(known, self.cells[target % len(self.cells)])
                parts = fitted.posteriors[target].noise_variance * drift.variances(sums)
            else:
                parts = fitted.posteriors[target].variances(known.values)
            variances += known.by_group(groups, parts)
        if self.novel and not fitted.groups and (prior := fitted.posteriors[target].level_prior):
            novel = self.novel[target % len(self.novel)]
            variances += novel.by_group(groups, (novel.values @ prior.factor).power(2).sum(axis=1))
        return variances


def _known_sums(features: FeatureMap, encoded: Block, owners: Integers, factors: Floats) -> list[KeyedSums]:
    parts = []
    for rows, tile in tiles(features, encoded):
        matrix = tile.matrix()
        parts.append([KeyedSums.of(owners[rows], matrix, each[rows]) for each in factors])
        _refuse_large([each for sums in parts for each in sums])
    return _joined(parts)


def _cell_sums(encoded: Block, groups: Integers, factors: Floats) -> list[KeyedSums]:
    if encoded.cells is None or not encoded.rows:
        return []
    return [KeyedSums.of(np.column_stack([groups, encoded.cells]), each[:, None]) for each in factors]


def _with_levels(known: KeyedSums, cells: KeyedSums) -> RowSums:
    """Each group's sum of features, with what it takes of the levels that drift."""
    return RowSums(known.values, cells.keys[:, 1:], grouped(cells.keys[:, :1], cells.values[:, 0])[1])


def _novel_sums(
    features: FeatureMap, block: Block, encoded: Block, groups: Integers, factors: Floats
) -> list[KeyedSums]:
    """Rows with the same new level share one draw from its prior, so they share a key."""
    parts = []
    for novelty in (*novelties(features, encoded), *extrapolations(features, block)):
        levels = np.empty(len(novelty.rows), np.int64)
        for level, members in novelty.members(block).items():
            levels[members] = _hashed((novelty.label, level))
        keys = np.column_stack([groups[novelty.rows], levels])
        parts.append([KeyedSums.of(keys, novelty.features, each[novelty.rows]) for each in factors])
    return _joined(parts)


def _joined(parts: Sequence[Sequence[KeyedSums]]) -> list[KeyedSums]:
    """For each target, the sum of the parts that are not empty."""
    return [KeyedSums.joined(each) for each in zip(*filter(None, parts), strict=True)]


def _hashed(name: object) -> int:
    return int.from_bytes(hashlib.blake2b(ascii(name).encode(), digest_size=8).digest(), signed=True)


def _refuse_large(known: Sequence[KeyedSums]) -> None:
    if sum(each.values.nnz for each in known) > MOST_FEATURE_SUMS:
        raise BlrError(
            f"The groups and the features that each one uses make more than {MOST_FEATURE_SUMS:,} sums, which "
            "is the limit. Total by fewer or coarser columns, or a part of the rows at a time."
        )
