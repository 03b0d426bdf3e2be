"""Linear algebra on a small matrix for every level, and on the links C between the levels and the rest."""

import numpy as np
from scipy import sparse

from blr_dask.arrays.block import Floats, Integers


def product(left: Floats, right: Floats) -> Floats:
    """Level by level, for (a, b, levels) and (b, c, levels)."""
    return np.einsum("ijl,jkl->ikl", left, right)


def transposed(blocks: Floats) -> Floats:
    """Level by level."""
    return blocks.transpose(1, 0, 2)


def applied(blocks: Floats, vectors: Floats) -> Floats:
    """Level by level, for (a, b, levels) and (b, levels)."""
    return np.einsum("ijl,jl->il", blocks, vectors)


def inverse_roots(blocks: Floats) -> tuple[Floats, float] | None:
    """Triangular X with XXᵀ = each block's inverse, and the sum of the log determinants; None if not definite."""
    roots = np.zeros(blocks.shape)
    log_det = 0.0
    for j in range(len(blocks)):
        earlier = roots[:j, :j]
        column = roots[: j + 1, j]
        overlaps = applied(transposed(earlier), blocks[:j, j])
        pivots = blocks[j, j] - np.sum(overlaps**2, axis=0)
        if not (pivots > 0).all():
            return None
        column[:j] = -applied(earlier, overlaps)
        column[j] = 1.0
        column /= np.sqrt(pivots)
        log_det += float(np.log(pivots).sum())
    return roots, log_det


def _arrays(links: sparse.csr_array) -> tuple[Integers, Integers, Floats]:
    """With unsigned columns, which spare the loops a check for negative ones."""
    return links.indptr, links.indices.view(f"u{links.indices.itemsize}"), links.data


def sandwich(links: sparse.csr_array, middle: Floats) -> Floats:
    """CᵀWC, for symmetric blocks W (k, k, levels)."""
    from blr_dask.solvers.levels import loops

    half = np.zeros((links.shape[1],) * 2)
    loops.add_sandwich(_arrays(links), (0,) * len(middle), np.ascontiguousarray(middle), half)
    return half + half.T


def quadratics(links: sparse.csr_array, matrix: Floats, width: int) -> Floats:
    """Each level's C·matrix·Cᵀ, as (k, k, levels). A symmetric `matrix` leaves out the targets."""
    from blr_dask.solvers.levels import loops

    half = np.zeros((width, width, links.shape[0] // width))
    if len(matrix) < links.shape[1]:
        matrix = np.pad(matrix, (0, links.shape[1] - len(matrix)))
    loops.add_quadratics(_arrays(links), (0,) * width, np.ascontiguousarray(matrix), half)
    return half + transposed(half)
