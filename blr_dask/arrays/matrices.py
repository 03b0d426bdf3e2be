"""Checks on the matrices that users give."""

import numpy as np

from blr_dask.arrays.block import Floats


def spectrum(matrix: Floats, name: str, *, definite: bool) -> tuple[Floats, Floats, Floats]:
    """Scales s, and the positive eigenvalues and their vectors of matrix/ssᵀ. ValueError if no covariance.

    Scaling first keeps a weight in small units from being taken for a singular direction.
    """
    if matrix.ndim != 2 or matrix.shape[0] != matrix.shape[1]:
        raise ValueError(f"{name} must be a square matrix, but its shape is {matrix.shape}.")
    scale = np.sqrt(np.abs(np.diag(matrix)))
    divisor = np.where(scale > 0, scale, 1.0)
    scaled = matrix / divisor / divisor[:, None]
    if (skew := np.abs(scaled - scaled.T)).max() > 1e-8:
        i, j = np.unravel_index(np.argmax(skew), skew.shape)
        raise ValueError(
            f"{name} must be symmetric, but entry [{i}, {j}] is {matrix[i, j]:g} "
            f"and entry [{j}, {i}] is {matrix[j, i]:g}."
        )
    values, vectors = np.linalg.eigh((scaled + scaled.T) / 2)
    positive = values > 4e-16 * len(values) * values.max()
    if values.min() < -1e-10 * max(values.max(), 1.0) or (definite and not positive.all()):
        need = "positive definite" if definite else "positive semi-definite"
        raise ValueError(
            f"{name} must be {need}, but it has the eigenvalue {np.linalg.eigvalsh(matrix).min():.3g}. "
            "Check its entries, or add a little to its diagonal."
        )
    return scale, values[positive], vectors[:, positive]
