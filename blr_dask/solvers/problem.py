"""A statistic as a least-squares problem on at most M pseudo-rows."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy.linalg import lapack, solve_triangular

from blr_dask.arrays.block import Floats
from blr_dask.solvers.matrices import column_squares, diagonals, dots, times
from blr_dask.solvers.structure import Scales
from blr_dask.statistics.statistic import Statistic

EPSILON = float(np.finfo(float).eps)


Figure = Any  # a number, or an array with one for each problem of a batch


@dataclass(frozen=True)
class Problem:
    """One target's RSS, with the intercept at its best, is ‖response − design·w‖² + rest.

    `lead` is the intercept's own pseudo-row over [features | target], or has no rows when there is none.
    `rank` counts the pseudo-rows that are not known to be zero, that one included. `log_det` is log|C|.
    `variance` is σ² where it is known. `target_shift` was taken from the target before accumulating.

    In a batch of problems, every array and every figure has one more axis in front.
    """

    lead: Floats
    design: Floats
    response: Floats
    rest: Figure
    rank: Figure
    rows: Figure
    log_det: Figure
    uses_qr: bool
    variance: float | None
    target_shift: float

    @property
    def totals(self) -> "Problem":
        """Itself. A problem of another structure has a dense one under this name."""
        return self

    @property
    def first(self) -> int:
        """The first weight that takes the prior: 1 with an intercept, and 0 without."""
        return self.lead.shape[-2]

    @property
    def free_rows(self) -> Figure:
        """The rows, less the one that the intercept uses up."""
        return self.rows - self.first

    @cached_property
    def total(self) -> Figure:
        """The sum of squares about the intercept."""
        return dots(self.response, self.response) + self.rest

    @cached_property
    def accumulated(self) -> Figure:
        """The target's sum of squares as it was accumulated."""
        return self.total + (self.lead[..., 0, -1] ** 2 if self.first else 0.0)

    @cached_property
    def resolution(self) -> Figure:
        """An RSS below this is rounding error."""
        shift = np.abs(self.target_shift * self.lead[..., 0, 0]) if self.first else 0.0
        squared = 0.0 if self.uses_qr else 16 * EPSILON * self.accumulated
        return np.maximum((8 * EPSILON * (np.sqrt(self.accumulated) + shift)) ** 2 + squared, 1e-200)

    def is_exact(self, rss: Figure) -> Figure:
        """Whether the noise variance has to be estimated from a residual that is only rounding."""
        return (rss <= 4 * self.resolution) & (self.variance is None)

    def noise_variance(self, misfit: Figure) -> Figure:
        """σ², given or at its best for this penalised RSS, under a prior that σ² scales."""
        return self.variance or np.maximum(misfit, self.resolution) / np.maximum(self.free_rows, 1)

    def log_evidence(self, variance: Figure, misfit: Figure, log_det: Figure) -> Figure:
        """From the penalised RSS, and the log determinant that the shrunk weights add."""
        intercept = np.log(self.lead[..., 0, 0] ** 2) if self.first else 0.0
        noise = self.free_rows * np.log(2 * np.pi * variance) + self.log_det
        return -0.5 * (noise + misfit / variance + log_det + intercept)

    def pseudo_rows(self) -> tuple[Floats, Floats]:
        """The design and the response for all the features, the intercept included."""
        padded = np.pad(self.design, [(0, 0)] * (self.design.ndim - 1) + [(self.first, 0)])
        return (
            np.concatenate([self.lead[..., :-1], padded], axis=-2),
            np.concatenate([self.lead[..., -1], self.response], axis=-1),
        )

    def column_norms(self) -> Floats:
        """Of every feature as it was accumulated, the intercept included."""
        squares = column_squares(self.lead[..., :-1])
        squares[..., self.first :] += column_squares(self.design)
        return np.sqrt(squares)

    def scales(self) -> Scales:
        """Of the features that take the prior."""
        spreads = np.sqrt(column_squares(self.design) / np.expand_dims(self.rows, -1))
        means = self.lead[..., 0, 1:-1] / self.lead[..., 0, :1] if self.first else np.zeros(spreads.shape)
        return Scales(means, spreads)

    def rss(self, weights: Floats) -> Figure:
        """The residual sum of squares at these weights and their best intercept."""
        residual = self.response - times(self.design, weights)
        return dots(residual, residual) + self.rest

    def with_intercept(self, weights: Floats) -> Floats:
        """The weights after their best intercept, for the shifted target."""
        best = (self.lead[..., -1] - times(self.lead[..., self.first : -1], weights)) / self.lead[..., 0]
        return np.concatenate([best, weights], axis=-1)


def problems(
    statistic: Statistic, intercept: bool, variance: float | None, target_shifts: Floats
) -> list[Problem]:
    """One for each target, which are the statistic's last columns."""
    size = statistic.size - len(target_shifts)
    first = int(intercept)
    if statistic.uses_qr:
        parts = _from_root(statistic.matrix, first, size)
    else:
        parts = _from_gram(statistic.matrix, first, size, statistic.rows)
    shared = (first + len(parts[1]), statistic.rows, statistic.log_det, statistic.uses_qr, variance)
    return _of_each_target(parts, shared, target_shifts)


def batch_problems(
    roots: Floats,
    rows: Floats,
    log_det: Floats,
    uses_qr: bool,
    intercept: bool,
    variance: float | None,
    target_shifts: Floats,
) -> list[Problem]:
    """A batch for each target, from triangles that have a row of zeros for each feature that adds nothing."""
    size = roots.shape[1] - len(target_shifts)
    rank = np.einsum("gi->g", diagonals(roots)[:, :size] != 0, dtype=np.int64)
    shared = (rank, rows, log_det, uses_qr, variance)
    return _of_each_target(_from_root(roots, int(intercept), size), shared, target_shifts)


def _of_each_target(
    parts: tuple[Floats, Floats, Floats, Floats],
    shared: tuple[Figure, Figure, Figure, bool, float | None],
    target_shifts: Floats,
) -> list[Problem]:
    lead, design, responses, rests = parts
    size = lead.shape[-1] - len(target_shifts)
    leads = (
        [lead]
        if len(target_shifts) == 1
        else [lead[..., [*range(size), at]] for at in range(size, lead.shape[-1])]
    )
    return [
        Problem(own, design, responses[..., target], rests.T[target], *shared, float(shift))
        for target, (own, shift) in enumerate(zip(leads, target_shifts, strict=True))
    ]


def _from_root(root: Floats, first: int, size: int) -> tuple[Floats, Floats, Floats, Floats]:
    rests = column_squares(root[..., size:, size:])
    return root[..., :first, :], root[..., first:size, first:size], root[..., first:size, size:], rests


def _from_gram(gram: Floats, first: int, size: int, rows: int) -> tuple[Floats, Floats, Floats, Floats]:
    """By a pivoted Cholesky factor of the scaled columns, which stops at directions that the data lacks."""
    count = size - first
    targets = len(gram) - size
    lead = gram[:first] / np.sqrt(gram[:first, :1])
    centred = gram[first:size, first:] - lead[:, first:size].T * lead[:, first:] if first else gram[:size]
    norms = np.sqrt(np.diag(gram)[first:size])
    norms[norms == 0] = 1.0
    # Below this share of a column's square, the sums hold only their rounding.
    tolerance = float(np.clip(EPSILON * np.sqrt(float(rows) * size), 1e-14, 1e-11))
    upper, order = _pivoted_cholesky(centred[:, :count] / norms / norms[:, None], tolerance)
    kept = order[: len(upper)]
    square = np.asfortranarray(upper[:, : len(upper)])
    responses = solve_triangular(square, centred[kept, count:] / norms[kept, None], trans="T")
    design = np.empty_like(upper)
    design[:, order] = upper * norms[order]

    weights = np.zeros((size, targets))
    weights[first + kept] = solve_triangular(square, responses) / norms[kept, None]
    weights[:first] = (lead[:, size:] - lead[:, :size] @ weights) / lead[:, :1]
    totals = np.diag(gram)[size:]
    plain = totals - np.sum(lead[:, size:] ** 2, axis=0) - np.sum(responses**2, axis=0)
    # Huge least-squares weights magnify rounding, and a `rest` at odds with the responses misleads every prior.
    refined = _residual_squares(gram, weights)
    agrees = np.abs(refined - plain) <= 1e-9 * plain + 100 * tolerance * totals
    return lead, design, responses, np.maximum(np.where(agrees, refined, plain), 0.0)


def _residual_squares(gram: Floats, weights: Floats) -> Floats:
    """Each target's RSS at its `weights`: a small difference of large sums, so taken in extended precision."""
    size = len(weights)
    result = np.empty(weights.shape[1])
    for target, each in enumerate(weights.T.astype(np.longdouble)):
        own = gram[size + target]
        fitted = np.einsum("ij,j->i", gram[:size, :size], each)
        result[target] = (fitted - 2 * own[:size]) @ each + own[size + target]
    return result


def _pivoted_cholesky(matrix: Floats, tolerance: float) -> tuple[Floats, np.ndarray]:
    if not len(matrix):
        return matrix, np.arange(0)
    factor, pivots, rank, _ = lapack.dpstrf(matrix, tol=tolerance)
    rank = np.count_nonzero(np.diag(factor)[:rank] ** 2 > tolerance)  # LAPACK spares the first pivot
    return np.triu(factor[:rank]), pivots - 1
