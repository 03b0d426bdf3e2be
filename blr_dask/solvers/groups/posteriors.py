"""The posteriors of many groups, as arrays."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from blr_dask.arrays.block import Flags, Floats, Integers
from blr_dask.solvers.covariance import batches
from blr_dask.statistics.tile import Tile

_ROUNDING = 1e-7  # what may be left of the terms of a row's product with a probe


@dataclass(frozen=True)
class GroupPosteriors:
    """The posteriors of many groups.

    Arrays of (groups, targets, …), but for `rows` and `rho`. A group without enough rows has NaN. The shifted weights
    are N(mean, RᵀR), with R packed in `root`; `weights` and `weight_std` are in the user's units. Where no prior
    helps, a row is estimable only if it is orthogonal to its group's `probes`, which are (groups, features, 2), or
    (groups, features, 0) if every group determines all its weights.
    """

    rows: Integers
    rho: Floats
    mean: Floats
    root: Floats
    weights: Floats
    weight_std: Floats
    noise_variance: Floats
    effective_dof: Floats
    r_squared: Floats
    probes: Floats

    @staticmethod
    def gathered(
        parts: Sequence["GroupPosteriors"], places: Sequence[Integers], count: int
    ) -> "GroupPosteriors":
        """`count` groups, with each part's at its places. The others have no rows."""
        arrays: dict[str, NDArray[Any]] = {}
        for name in vars(parts[0]):
            own = [getattr(part, name) for part in parts]
            largest = max(own, key=lambda each: each.shape[1:])
            blank = 0 if name in ("rows", "probes") else np.nan
            arrays[name] = np.full((count, *largest.shape[1:]), blank, largest.dtype)
            for values, place in zip(own, places, strict=True):
                if values.size:
                    arrays[name][place] = values
        return GroupPosteriors(**arrays)

    def variances(self, target: int, groups: Integers, rows: sparse.csr_array) -> Floats:
        """The variance of row·w for each row, which may be a sum of rows, under its group's posterior."""
        result = np.empty(len(groups))
        for batch in batches(*rows.shape):
            predictor = GroupPredictor(self, target, groups[batch])
            result[batch] = predictor.variances(Tile.of(rows[batch].T.toarray("C")))[0]
        return result

    def figure(self, name: str) -> Floats:
        """One of the arrays, as it is reported.

        A group has no `effective_dof` if its noise cannot be told from a term. Its noise variance then serves
        to predict, but is not reported.
        """
        if name == "noise_variance":
            return np.where(np.isnan(self.effective_dof), np.nan, self.noise_variance)
        return getattr(self, name)

    @property
    def is_fitted(self) -> Any:
        """Which groups had enough rows."""
        return ~np.isnan(self.noise_variance[:, 0])


@dataclass(frozen=True)
class GroupPredictor:
    """As a `Predictor`, for one target and for a tile whose rows are in these `groups`."""

    posteriors: GroupPosteriors
    target: int
    groups: Integers

    def mean(self, tile: Tile) -> Floats:
        """φᵀm for each row."""
        return np.einsum(
            "rf,fr->r", self.posteriors.mean.take(self.groups, axis=0)[:, self.target], tile.full()
        )

    def estimable(self, tile: Tile) -> Flags:
        """Whether the rows of its group, or the prior, determine each row's mean."""
        if not self.posteriors.probes.size:
            return np.ones(tile.rows, bool)
        terms = self.posteriors.probes[self.groups] * tile.full().T[:, :, None]
        return np.asarray((np.abs(terms.sum(axis=1)) <= _ROUNDING * np.abs(terms).sum(axis=1)).all(axis=1))

    def variances(self, tile: Tile) -> Floats:
        """(2, rows): φᵀSφ, and the zeros that stand for a drift's part."""
        from blr_dask.statistics.packed import squared_norms  # which loads the compiler

        known = squared_norms(
            self.posteriors.root, self.target, self.groups.copy(), np.ascontiguousarray(tile.full())
        )
        return np.array([known, np.zeros(tile.rows)])
