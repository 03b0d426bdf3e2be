"""What a run of rows contributes to the fit, and how two contributions merge."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np
from scipy.linalg import lapack, qr
from scipy.sparse import csr_array

from blr_dask.arrays.block import Floats, Integers


def stack_qr(triangle: Floats, rows: Floats, *, triangular: bool = False) -> Floats:
    """The R of a QR of `triangle` (K, K) stacked on `rows` (n, K). Fortran-ordered inputs are overwritten."""
    if not len(rows):
        return triangle
    size = len(triangle)
    trapezoid = size if triangular else 0
    return lapack.dtpqrt(trapezoid, min(size, 32), triangle, rows, overwrite_a=True, overwrite_b=True)[0]


@dataclass(frozen=True)
class Statistic:
    """All that a solve needs of some rows: ZᵀZ, or if `uses_qr` the R of Z = QR.

    Z = C^(-1/2)[Φ | t], where Σe = σ²C. `log_det` is log|C| for these rows.
    """

    kind: ClassVar[str] = "dense"
    matrix: Floats
    uses_qr: bool
    rows: int = 0
    log_det: float = 0.0

    @staticmethod
    def empty(size: int, uses_qr: bool) -> "Statistic":
        """The statistic of no rows."""
        return Statistic(np.zeros((size, size)), uses_qr)

    def as_tree(self) -> list[Any]:
        """As plain values and arrays, for a stored model."""
        return [self.matrix, self.uses_qr, self.rows, self.log_det]

    @classmethod
    def from_tree(cls, tree: list[Any]) -> "Statistic":
        """The inverse of `as_tree`."""
        return cls(*tree)

    def __add__(self, other: "Statistic") -> "Statistic":
        if self.uses_qr:
            ours, theirs = (np.array(each.matrix, order="F") for each in (self, other))
            matrix = stack_qr(ours, theirs, triangular=True)
        else:
            matrix = self.matrix + other.matrix
        return Statistic(matrix, self.uses_qr, self.rows + other.rows, self.log_det + other.log_det)

    @property
    def size(self) -> int:
        """How many columns Z has."""
        return len(self.matrix)

    @property
    def arrays(self) -> list[np.ndarray]:
        """All that it holds."""
        return [self.matrix]

    def scaled(self, factor: float) -> "Statistic":
        """With ZᵀZ times a number, in the Gram form."""
        return replace(self, matrix=factor * self.matrix)

    def cross(self, rows: Integers, columns: Integers) -> Floats | csr_array:
        """A part of ZᵀZ. It is sparse if the statistic is kept by level."""
        if self.uses_qr:
            return self.matrix[:, rows].T @ self.matrix[:, columns]
        return self.matrix[np.ix_(rows, columns)]

    def times(self, vectors: Floats) -> Floats:
        """ZᵀZ·vectors, for (size,) or (size, count)."""
        product = self.matrix @ vectors
        return self.matrix.T @ product if self.uses_qr else product

    def means(self) -> Floats:
        """Each column's weighted mean over the rows, if the first is the intercept."""
        sums = self.times(np.eye(1, self.size)[0])
        return sums / sums[0]

    def variances(self, weights: Floats) -> Floats:
        """The weighted variance over the rows of Φ·weights, for (features, count), if Φ has the intercept."""
        centred = np.zeros((self.size, weights.shape[1]))
        centred[1 : len(weights)] = weights[1:]
        sums = self.times(np.eye(1, self.size)[0])
        centred[0] = -(sums @ centred) / sums[0]
        if self.uses_qr:
            return np.sum((self.matrix @ centred) ** 2, axis=0) / sums[0]
        return np.maximum(np.sum(centred * self.times(centred), axis=0), 0.0) / sums[0]

    def moved(self, places: Integers, size: int) -> "Statistic":
        """With column j at places[j] among `size` columns; the others are zero."""
        if size == len(places) and (places == np.arange(size)).all():
            return self
        matrix = np.zeros((size, size))
        matrix[np.ix_(places, places)] = self.matrix
        if self.uses_qr and (np.diff(places) < 0).any():
            matrix = qr(matrix, mode="r")[0]
        return replace(self, matrix=matrix)
