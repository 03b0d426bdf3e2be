"""What a run of rows contributes to the fit, and how two contributions merge."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import lapack, qr

from blr_dask.core.block import Floats, Integers


def stack_qr(triangle: Floats, rows: Floats, *, triangular: bool = False) -> Floats:
    """The R of a QR of `triangle` (K, K) stacked on `rows` (n, K). Fortran-ordered inputs are overwritten."""
    if not len(rows):
        return triangle
    size = len(triangle)
    trapezoid = size if triangular else 0
    return lapack.dtpqrt(trapezoid, min(size, 32), triangle, rows, overwrite_a=True, overwrite_b=True)[0]


@dataclass(frozen=True)
class Statistic:
    """Of the whitened Z = C^(-1/2)[Φ | t], where Σe = σ²C: ZᵀZ, or if `is_root` the R of Z = QR.

    `log_det` is log|C| for these rows.
    """

    matrix: Floats
    is_root: bool
    rows: int = 0
    log_det: float = 0.0

    @staticmethod
    def empty(size: int, is_root: bool) -> "Statistic":
        return Statistic(np.zeros((size, size)), is_root)

    def __add__(self, other: "Statistic") -> "Statistic":
        if self.is_root:
            ours, theirs = (np.array(each.matrix, order="F") for each in (self, other))
            matrix = stack_qr(ours, theirs, triangular=True)
        else:
            matrix = self.matrix + other.matrix
        return Statistic(matrix, self.is_root, self.rows + other.rows, self.log_det + other.log_det)

    def gram(self) -> Floats:
        return self.matrix.T @ self.matrix if self.is_root else self.matrix

    def moved(self, places: Integers, size: int) -> "Statistic":
        """With column j at places[j] among `size` columns; the others are zero."""
        if size == len(places) and (places == np.arange(size)).all():
            return self
        matrix = np.zeros((size, size))
        matrix[np.ix_(places, places)] = self.matrix
        if self.is_root and (np.diff(places) < 0).any():
            matrix = qr(matrix, mode="r")[0]
        return replace(self, matrix=matrix)
