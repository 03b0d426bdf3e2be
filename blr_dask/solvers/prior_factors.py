"""The factors of the evidence prior for a batch of groups, each about the means of its own rows."""

from itertools import combinations_with_replacement

import numpy as np

from blr_dask.arrays.block import Floats, Integers
from blr_dask.solvers.structure import FeatureStructure, Scales

_MOST_MONOMIALS = 200
_HIGHEST_DEGREE = 8


class PriorFactors:
    """The structure's components for many scales at once, side by side. The components have these `sizes`.

    Asking the structure takes a millisecond or so. But most factors are constant, and those of polynomials and
    products are polynomials in a few means: these are found once, by interpolation. Others are asked for each.
    """

    def __init__(self, structure: FeatureStructure) -> None:
        self.structure = structure
        self._count = structure.shrunk_count
        random = np.random.default_rng(0)
        base = random.uniform(0.1, 0.9, self._count)
        self.components = structure.components(Scales(base, base))
        self.sizes = np.array([each.factor.shape[1] for each in self.components], int)
        self._monomials: list[tuple[int, ...]] = [()]
        self._coefficients: Floats | None = self._asked(base, base)[None]
        if not np.array_equal(self._asked(base / 2, base / 3), self._coefficients[0]):
            self._coefficients = self._interpolated(base, random)

    def __call__(self, means: Floats, spreads: Floats) -> Floats:
        """(groups, shrunk weights, columns), from each group's means and spreads of the features."""
        if self._coefficients is None:
            distinct, places = np.unique(np.hstack([means, spreads]), axis=0, return_inverse=True)
            factors = np.array([self._asked(*np.split(each, 2)) for each in distinct])
            return factors.reshape(len(distinct), self._count, self.sizes.sum())[places]
        return np.tensordot(self._values(means), self._coefficients, 1)

    def _asked(self, means: Floats, spreads: Floats) -> Floats:
        components = self.structure.components(Scales(means, spreads))
        return np.hstack([np.empty((self._count, 0)), *(each.factor.toarray() for each in components)])

    def _values(self, means: Floats) -> Floats:
        return np.column_stack([means[:, list(each)].prod(axis=1) for each in self._monomials])

    def _interpolated(self, base: Floats, random: np.random.Generator) -> Floats | None:
        """The coefficients of the polynomial that also fits the points to spare; None if there is none."""
        factor = self._asked(base, base)
        used = self._used_means(base)
        for degree in range(1, _HIGHEST_DEGREE + 1):
            self._monomials += combinations_with_replacement(used.tolist(), degree)
            if len(self._monomials) > _MOST_MONOMIALS:
                break
            points = random.uniform(-1, 1, (2 * len(self._monomials) + 2, self._count))
            found = np.array([self._asked(each, 2 + each).ravel() for each in points])
            coefficients = np.linalg.lstsq(self._values(points), found)[0]
            coefficients[np.abs(coefficients) < 1e-9] = 0.0  # or their rounding would grow with the means
            if np.allclose(self._values(points) @ coefficients, found, rtol=0, atol=1e-11):
                return coefficients.reshape(-1, *factor.shape)
        return None

    def _used_means(self, base: Floats) -> Integers:
        factor = self._asked(base, base)
        moved = base * (1 - np.eye(self._count) / 2)
        return np.flatnonzero([not np.array_equal(self._asked(each, base), factor) for each in moved])
