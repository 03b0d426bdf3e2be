"""Linear algebra on one matrix, or on a batch of small ones along a leading axis.

One matrix goes to LAPACK. A batch goes to compiled loops, which are imported only then.
"""

import itertools
from typing import Any

import numpy as np
from scipy.linalg import lapack, solve_triangular
from scipy.optimize import nnls

from blr_dask.arrays.block import Flags, Floats
from blr_dask.statistics.statistic import stack_qr

# After these, an entry that is held at its bound stays there, so that no cycle forms.
_ROUNDS_WITH_RELEASE = 10


def times(matrices: Any, vectors: Floats) -> Floats:
    """Each matrix times its vector. A single matrix may be sparse."""
    return matrices @ vectors if vectors.ndim == 1 else np.einsum("...ij,...j->...i", matrices, vectors)


def dots(left: Floats, right: Floats) -> Any:
    """Each pair of vectors' inner product."""
    return left @ right if left.ndim == 1 else np.einsum("...i,...i->...", left, right)


def outers(vectors: Floats | Flags) -> Any:
    """Each vector's outer product with itself."""
    return vectors[..., :, None] * vectors[..., None, :]


def diagonals(matrices: Floats) -> Floats:
    """Each matrix's diagonal."""
    return np.diagonal(matrices, axis1=-2, axis2=-1)


def column_squares(matrices: Floats) -> Floats:
    """The sum of squares of each column of each matrix."""
    return np.einsum("...ij,...ij->...j", matrices, matrices)


def log_det_of_root(upper: Floats) -> Any:
    """log|RᵀR| for each triangular R."""
    return 2 * np.einsum("...i->...", np.log(np.abs(diagonals(upper))))


def triangular_inverse(upper: Floats) -> Floats:
    """The inverse of each upper triangle, which may be empty. In a batch, a zero on the diagonal counts as a one."""
    if upper.ndim == 2:
        return lapack.dtrtri(upper)[0] if len(upper) else upper
    from blr_dask.statistics import packed

    return packed.inverses(np.ascontiguousarray(upper))


def solve_definite(matrices: Floats, vectors: Floats) -> tuple[Floats, Flags]:
    """The solutions of a batch of symmetric systems, and which were positive definite. The others' are junk."""
    if len(matrices) == 1:
        _, solution, failed = lapack.dposv(matrices[0], vectors[0])
        return solution[None], np.array([not failed])
    from blr_dask.statistics import packed

    size = vectors.shape[1]
    roots = packed.cholesky(np.ascontiguousarray(matrices[:, *np.triu_indices(size)]), size)
    inverses = packed.inverses(roots)
    return times(inverses, times(inverses.mT, vectors)), np.asarray(diagonals(roots).all(axis=1))


def bounded_minimum(curvature: Floats, slope: Floats, lowest: Floats) -> tuple[Floats, Flags]:
    """The x ≥ lowest that minimise a batch of slope·x + ½·xᵀ·curvature·x, and which of those were convex.

    Both ways are active-set methods: an entry that passes its bound is held there, until the rest pull it back.
    """
    if len(slope) == 1:
        upper, failed = lapack.dpotrf(curvature[0])
        if failed:
            return np.zeros(slope.shape), np.array([False])
        goal = -solve_triangular(upper, slope[0], trans="T") - upper @ lowest[0]
        return lowest + nnls(upper, goal, maxiter=30 * len(upper))[0], np.array([True])
    solution, is_convex = solve_definite(curvature, slope)
    least = -solution * is_convex[:, None]
    held = least < lowest
    pending = np.flatnonzero(held.any(axis=1))
    for rounds in itertools.count():
        if not len(pending):
            break
        own = curvature[pending]
        moves = ~held[pending]
        fixed = lowest[pending] * held[pending]
        pull = (slope[pending] + times(own, fixed)) * moves
        solution, _ = solve_definite(np.where(outers(moves), own, np.eye(slope.shape[1])), pull)
        found = np.subtract(fixed, solution)
        changes = moves & (found < lowest[pending])
        if rounds < _ROUNDS_WITH_RELEASE:
            changes |= ~moves & (slope[pending] + times(own, found) < 0)
        least[pending] = found
        held[pending] ^= changes
        pending = pending[changes.any(axis=1)]
    return least, is_convex


def regularised_root(design: Floats, response: Floats) -> Floats:
    """The R of a QR of [design | response] below [I | 0], which is ridge regression as plain least squares."""
    size = design.shape[-1]
    if design.ndim == 2:
        prior = np.eye(size + 1, order="F")
        prior[size, size] = 0.0
        rows = np.empty((len(design), size + 1), order="F")
        rows[:, :size] = design
        rows[:, size] = response
        return stack_qr(prior, rows)
    from blr_dask.statistics import packed

    rows = np.concatenate([design, response[..., None]], axis=2)
    return packed.unpacked_roots(packed.packed_roots(rows, size), size + 1, 0)


def regularised(design: Floats, response: Floats) -> tuple[Floats, Floats, Any]:
    """Minimise ‖response − design·u‖² + ‖u‖² by QR: the R of designᵀdesign + I, u, and the minimum."""
    root = regularised_root(design, response)
    upper = root[..., :-1, :-1]
    if design.ndim == 2:
        upper = np.asfortranarray(upper)
        modes = solve_triangular(upper, root[:-1, -1])
    else:
        modes = times(triangular_inverse(upper), root[:, :-1, -1])
    # The root's last entry is the minimum too, but has an error of the first order in a huge response's rounding.
    residual = response - times(design, modes)
    return upper, modes, dots(residual, residual) + dots(modes, modes)
