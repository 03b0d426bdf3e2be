"""The posteriors of many groups, as arrays."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from blr_dask.arrays.block import Floats, Integers
from blr_dask.solvers.covariance import batches


@dataclass(frozen=True)
class GroupPosteriors:
    """Arrays of (groups, targets, …), but for `rows` and `rho`. A group without enough rows has NaN.

    The shifted weights are N(mean, RᵀR), with R packed in `root`; `weights` and `weight_std` are in the user's
    units. Where no prior helps, a row is estimable only if it is orthogonal to its group's `probes`, which
    are (groups, features, 2), or (groups, features, 0) if every group determines all its weights.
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
        from blr_dask.statistics.packed import squared_norms  # which loads the compiler

        result = np.empty(len(groups))
        root = np.ascontiguousarray(self.root[:, target : target + 1])
        for batch in batches(*rows.shape):
            result[batch] = squared_norms(root, groups[batch].copy(), rows[batch].T.toarray("C"))[0]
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
