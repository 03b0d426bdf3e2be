"""The covariance of the shifted weights over the noise variance, S/σ², and the questions that it answers."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, ClassVar, TypeAlias

import numpy as np
from scipy import sparse

from blr_dask.arrays.block import Floats, Integers
from blr_dask.statistics.statistic import Statistic

Rows: TypeAlias = Floats | sparse.csr_array  # (rows, weights): features of rows, or sums of them
MOST_JOINT_ENTRIES = 2**27  # of a factor with a row for each eliminated weight
_BATCH_ENTRIES = 2**22


@dataclass(frozen=True)
class Covariance:
    """factor·factorᵀ, with a dense `factor` (weights, rank).

    If it `is_ill_conditioned`, φᵀSφ would cancel badly when summed from the entries of S.
    A subclass has its own `kind`, and its `factor` covers only the weights that were not eliminated.
    """

    kind: ClassVar[str] = "dense"
    factor: Floats
    is_ill_conditioned: bool = False

    @property
    def is_dense(self) -> bool:
        """Whether `factor` covers every weight."""
        return self.kind == Covariance.kind

    def as_tree(self) -> list[Any]:
        """As plain values and arrays, without what the model's statistic holds already."""
        return [self.factor, self.is_ill_conditioned]

    @classmethod
    def from_tree(cls, tree: list[Any], statistic: Statistic) -> "Covariance":
        """The inverse of `as_tree`, given the statistic that was solved."""
        return cls(*tree)

    def equals(self, other: "Covariance") -> bool:
        """Whether another of the same form has the same bits."""
        return np.array_equal(self.factor, other.factor)

    def root(self) -> Floats:
        """A dense factor."""
        return self.factor

    @property
    def eliminated(self) -> Integers:
        """The weights that `factor` does not cover."""
        return np.empty(0, int)

    def joint_factor(self) -> Floats:
        """`factor` with a row for every weight. An eliminated one's says how it moves with the others."""
        return self.factor

    def variances(self, rows: Rows, about: Floats | None = None) -> Floats:
        """The variance of (row − about)·w for each row."""
        centre = 0.0 if about is None else about @ self.factor
        result = np.empty(rows.shape[0])
        for batch in batches(len(result), self.factor.shape[1]):
            result[batch] = squares(rows[batch] @ self.factor - centre)
        return result

    def between(self, rows: Rows, others: Rows) -> Floats:
        """The covariance of each of `rows` with each of `others`."""
        spread = rows @ self.factor
        return spread @ (spread if others is rows else others @ self.factor).T

    def draws(self, random: np.random.Generator, count: int) -> Floats:
        """(weights, count), about zero."""
        return self.factor @ random.standard_normal((count, self.factor.shape[1])).T

    def dof(self, statistic: Statistic) -> Floats:
        """The diagonal of SG, for the statistic that was solved."""
        columns = np.arange(len(self.factor))
        return np.einsum("ij,ij->i", statistic.cross(columns, columns) @ self.factor, self.factor)


@dataclass(frozen=True)
class Sandwich:
    """A robust or clustered covariance, whose factor is the posterior's times `root`.

    `dof` are the degrees of freedom of its t intervals. It says nothing of the `lacking` weights.
    """

    root: Floats
    dof: float
    lacking: Integers

    def applied_to(self, covariance: Covariance) -> Covariance:
        """The sandwich in the form of this covariance."""
        return replace(covariance, factor=covariance.factor @ self.root)


def squares(matrix: Floats) -> Floats:
    """Each row's sum of squares."""
    return np.einsum("ij,ij->i", matrix, matrix)


def batches(rows: int, width: int) -> Iterator[slice]:
    """Runs of rows that take little memory as dense arrays of this width."""
    step = max(_BATCH_ENTRIES // max(width, 1), 1)
    return (slice(start, start + step) for start in range(0, rows, step))
