"""The covariance of the weights with a huge factor eliminated."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
from scipy import sparse

from blr_dask.arrays.block import Floats, Integers
from blr_dask.errors import BlrError
from blr_dask.solvers.covariance import MOST_JOINT_ENTRIES, Covariance, Rows, batches, squares
from blr_dask.solvers.levels.algebra import applied, product, quadratics, sandwich, transposed
from blr_dask.statistics.by_level import LevelStatistic, block_diagonal
from blr_dask.statistics.layout import LevelLayout
from blr_dask.statistics.statistic import Statistic

_FEWEST_DRAWS = 32
_MOST_DRAWS = 128
_ROOT_ENTRIES = 2**24
_CROWDED = 0.05  # past this share of non-zeros, BLAS beats the sparse product
_FULL = 0.2  # and past this one it beats the sum over pairs of them


@dataclass(frozen=True, kw_only=True)
class LevelCovariance(Covariance):
    """The weights' covariance, with one factor's levels eliminated by a Schur complement.

    `factor` is that of the rest. Given those, a level's weights are −WC·rest with the covariance W = UUᵀ. `roots` (k,
    columns, levels) are the U, and `links` are C with the targets' columns after it.
    """

    kind: ClassVar[str] = "by_level"
    layout: LevelLayout
    links: sparse.csr_array
    roots: Floats

    @property
    def _size(self) -> int:
        return len(self.factor) + self.links.shape[0]

    @cached_property
    def _of_rest(self) -> Floats:
        """The covariance of the weights that were not eliminated."""
        return self.factor @ self.factor.T

    def as_tree(self) -> list[Any]:
        return [*super().as_tree(), self.roots]

    @classmethod
    def from_tree(cls, tree: list[Any], statistic: Statistic) -> "LevelCovariance":
        assert isinstance(statistic, LevelStatistic)
        factor, is_ill_conditioned, roots = tree
        return cls(factor, is_ill_conditioned, layout=statistic.layout, links=statistic.links, roots=roots)

    def equals(self, other: Covariance) -> bool:
        assert isinstance(other, LevelCovariance)
        return self.links is other.links and super().equals(other) and np.array_equal(self.roots, other.roots)

    def root(self) -> Floats:
        """Seeded draws stand in for one, since it would be as large as the covariance."""
        count = int(np.clip(_ROOT_ENTRIES // self._size, _FEWEST_DRAWS, _MOST_DRAWS))
        return self.draws(np.random.default_rng(0), count) / np.sqrt(count)

    @property
    def eliminated(self) -> Integers:
        return self.layout.owned().ravel()

    def joint_factor(self) -> Floats:
        size = len(self.factor)
        if self._size * self.factor.shape[1] > MOST_JOINT_ENTRIES:
            raise BlrError(
                f"`standard_errors` relates each of {self._size - size:,} eliminated weights to {size:,} others, which "
                f"is over the limit of {MOST_JOINT_ENTRIES:,} pairs. Use fewer other features, or `model` errors."
            )
        roots = block_diagonal(self.roots.transpose(2, 0, 1))
        joint = np.empty((self._size, self.factor.shape[1]))
        joint[self.layout.rest[:size]] = self.factor
        joint[self.eliminated] = -(roots @ (roots.T @ (self.links[:, :size] @ self.factor)))
        return joint

    def _divided(self, rows: Rows) -> tuple[sparse.csr_array, sparse.csr_array, Integers]:
        """For rows (x, z): x − zWC, zU over the levels that they touch, and those levels."""
        entries = sparse.coo_array(rows)
        width = self.layout.width
        places = self.layout.places[entries.col]
        count = entries.shape[0]
        own = places < 0
        other = places >= 0
        rest = sparse.csr_array(
            (entries.data[other], (entries.row[other], places[other])), (count, self.links.shape[1])
        )
        levels, members = np.unique(~places[own] // width, return_inverse=True)
        where = (entries.row[own], members * width + ~places[own] % width)
        roots = block_diagonal(self.roots[:, :, levels].transpose(2, 0, 1))
        local = sparse.csr_array((entries.data[own], where), (count, len(levels) * width)) @ roots
        rest = rest - local @ roots.T @ self.links[self.layout.lines(levels)]
        return rest[:, : len(self.factor)], local, levels

    def variances(self, rows: Rows, about: Floats | None = None) -> Floats:
        centre = np.zeros(self.factor.shape[1])
        own_centre = None
        own_square = 0.0
        if about is not None:
            own_centre = applied(transposed(self.roots), about[self.layout.owned()].T)
            carried = self.links.T @ applied(self.roots, own_centre).T.ravel()
            rest = self.layout.rest[: len(self.factor)]
            centre = (about[rest] - carried[: len(rest)]) @ self.factor
            own_square = np.sum(own_centre**2)
        result = np.empty(rows.shape[0])
        for batch in batches(len(result), max(len(centre), 64)):
            reduced, local, levels = self._divided(rows[batch])
            share = reduced.nnz / max(np.prod(reduced.shape), 1)
            if share < _FULL and about is None and not self.is_ill_conditioned:
                result[batch] = quadratics(reduced, self._of_rest, 1)[0, 0]
            else:
                result[batch] = squares(
                    (reduced.toarray() if share > _CROWDED else reduced) @ self.factor - centre
                )
            result[batch] += local.multiply(local).sum(axis=1)
            if own_centre is not None:
                result[batch] += own_square - 2 * local @ own_centre[:, levels].T.ravel()
        return np.maximum(result, 0.0)

    def between(self, rows: Rows, others: Rows) -> Floats:
        count = rows.shape[0]
        stacked = (
            rows if others is rows else sparse.vstack([sparse.csr_array(rows), sparse.csr_array(others)])
        )
        reduced, local, _ = self._divided(stacked)
        spread = reduced @ self.factor
        first = 0 if others is rows else count
        result = spread[:count] @ spread[first:].T
        shared = sparse.coo_array(local[:count] @ local[first:].T)
        result[shared.row, shared.col] += shared.data
        return result

    def draws(self, random: np.random.Generator, count: int) -> Floats:
        rest = self.layout.rest[: len(self.factor)]
        owned = self.layout.owned().T
        roots = self.roots
        result = np.empty((count, self._size))
        padded = np.zeros(self.links.shape[1])
        for draw in result:
            draw[rest] = padded[: len(rest)] = self.factor @ random.standard_normal(self.factor.shape[1])
            carried = applied(transposed(roots), (self.links @ padded).reshape(-1, len(roots)).T)
            draw[owned] = applied(roots, random.standard_normal(carried.shape) - carried)
        return result.T

    def dof(self, statistic: Statistic) -> Floats:
        assert isinstance(statistic, LevelStatistic)
        size = len(self.factor)
        covariance = self._of_rest
        blocks = statistic.on_levels(np.arange(self.layout.count)).blocks.transpose(1, 2, 0)
        inner = product(self.roots, transposed(self.roots))
        result = np.empty(self._size)
        reduced = (statistic.matrix - sandwich(self.links, inner))[:size, :size]
        result[self.layout.rest[:size]] = np.einsum("ij,ij->i", covariance, reduced)
        alone = product(inner, blocks)
        lost = product(inner, quadratics(self.links, covariance, self.layout.width))
        result[self.layout.owned()] = np.einsum("iil->li", alone - lost + product(lost, alone))
        return result
