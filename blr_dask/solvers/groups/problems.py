"""A batch of least-squares problems on pseudo-rows, and their solves under a flat or a given normal prior."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from blr_dask.arrays.block import Flags, Floats, Integers
from blr_dask.solvers.problem import EPSILON
from blr_dask.statistics.packed import inverses, packed_roots, unpacked_roots


def times(matrices: Floats, vectors: Floats) -> Floats:
    """Each matrix times its vector."""
    return np.einsum("...ij,...j->...i", matrices, vectors)


def diagonals(matrices: Floats) -> Floats:
    """Each matrix's diagonal."""
    return np.diagonal(matrices, axis1=1, axis2=2)


def column_squares(matrices: Floats) -> Floats:
    """The sum of squares of each column of each matrix."""
    return np.einsum("gij,gij->gj", matrices, matrices)


@dataclass(frozen=True)
class Problems:
    """One target of each group, as solvers.problem has one: RSS = ‖column − upper·w‖² + rest.

    `upper` is triangular, with a row of zeros for each feature that adds nothing. With an intercept, `first` is 1.
    """

    upper: Floats
    column: Floats
    rest: Floats
    rows: Floats
    log_det: Floats
    first: int
    uses_qr: bool
    variance: float | None
    target_shift: float

    @property
    def design(self) -> Floats:
        """The pseudo-rows that remain once the intercept is at its best."""
        return self.upper[:, self.first :, self.first :]

    @property
    def response(self) -> Floats:
        """The target on those pseudo-rows."""
        return self.column[:, self.first :]

    @property
    def free_rows(self) -> Floats:
        """The rows that the intercept leaves."""
        return self.rows - self.first

    @cached_property
    def is_present(self) -> Flags:
        """Which features add something to those before them."""
        return diagonals(self.upper) != 0

    @cached_property
    def rank(self) -> Integers:
        """How many features are present."""
        return np.einsum("gi->g", self.is_present, dtype=np.int64)

    @cached_property
    def accumulated(self) -> Floats:
        """The target's sum of squares as it was accumulated."""
        return np.einsum("gi,gi->g", self.column, self.column) + self.rest

    @cached_property
    def resolution(self) -> Floats:
        """An RSS below this is rounding error."""
        stored = np.sqrt(self.accumulated) + abs(self.target_shift) * self.upper[:, 0, 0] * self.first
        squared = 0.0 if self.uses_qr else 16 * EPSILON * self.accumulated
        return np.maximum((8 * EPSILON * stored) ** 2 + squared, 1e-200)

    @cached_property
    def is_exact(self) -> Flags:
        """Where the noise variance has to be estimated from a residual that is only rounding."""
        return (self.rest <= 4 * self.resolution) & (self.rows > self.rank) & (self.variance is None)

    def log_marginal(self, variance: Floats, misfit: Floats, log_det: Floats) -> Floats:
        """The log evidence, given the penalised RSS and the log determinant that the shrunk weights add."""
        intercept = 2 * np.log(self.upper[:, 0, 0]) if self.first else 0.0
        noise = self.free_rows * np.log(2 * np.pi * variance) + self.log_det
        return -0.5 * (noise + misfit / variance + log_det + intercept)


class Tuned(NamedTuple):
    """The noise variances and log evidences at their best, and the prior there, N(mean, σ²·factor·factorᵀ).

    A flat prior has neither `mean` nor `factor`. `unsettled` marks the searches that did not converge.
    """

    noise_variance: Floats
    log_evidence: Floats
    mean: Floats | None = None
    factor: Floats | None = None
    unsettled: Flags | None = None


class Weights(NamedTuple):
    """N(mean, σ²·factor·factorᵀ) over the shifted weights. The columns of `null` are what no row determines."""

    mean: Floats
    factor: Floats
    dof: Floats
    null: Floats | None = None


def regularised(design: Floats, response: Floats) -> Floats:
    """The R of [design | response] below [I | 0], which minimises ‖response − design·u‖² + ‖u‖²."""
    size = design.shape[2]
    return unpacked_roots(
        packed_roots(np.concatenate([design, response[..., None]], axis=2), size), size + 1, 0
    )


def tuned_flat(problems: Problems) -> Tuned:
    """Where features are dependent, the evidence lacks a constant that neither the noise nor rho changes."""
    spare = problems.rows - problems.rank
    rss = np.maximum(problems.rest, problems.resolution)
    variance = np.full(len(rss), problems.variance) if problems.variance else rss / np.maximum(spare, 1)
    log_det = 2 * np.einsum("gi->g", np.log(diagonals(problems.upper) + ~problems.is_present))
    evidence = -0.5 * (spare * np.log(2 * np.pi * variance) + problems.log_det + rss / variance + log_det)
    return Tuned(np.where(problems.is_exact, 0.0, variance), evidence)


def tuned_normal(problems: Problems, mean: Floats, factor: Floats) -> Tuned:
    """Under N(mean, factor·factorᵀ), which the noise variance does not scale."""
    left, values, _ = np.linalg.svd(problems.design @ factor)
    along = times(left.mT, problems.response - problems.design @ mean) ** 2
    signal = values**2
    rest = np.maximum(problems.rest, problems.resolution)
    if problems.variance:
        variance = np.full(len(rest), problems.variance)
    else:
        variance = _best_noise_variance(signal, along, rest, np.maximum(problems.free_rows, 1))
    ratios = signal / variance[:, None]
    misfit = problems.rest + np.sum(along / (1 + ratios), axis=1)
    evidence = problems.log_marginal(variance, misfit, np.log1p(ratios).sum(axis=1))
    return Tuned(variance, evidence, mean, factor / np.sqrt(variance)[:, None, None])


def _best_noise_variance(signal: Floats, along: Floats, rest: Floats, rows: Floats) -> Floats:
    """There can be several peaks, so a grid finds the highest, and bisection of the slope its top."""
    signal = np.ascontiguousarray(signal.T)
    along = np.ascontiguousarray(along.T)
    lowest = np.log(rest / rows) - 0.5
    highest = np.log(rest + along.sum(axis=0)) + 1
    best = lowest
    least = np.full(len(rest), np.inf)
    for rise in np.arange(0, np.max(highest - lowest, initial=0), 0.25):
        variance = np.exp(lowest + rise)
        spread = np.sum(np.log1p(signal / variance) + along / (signal + variance), axis=0)
        cost = rows * (lowest + rise) + rest / variance + spread
        best = np.where(cost < least, lowest + rise, best)
        least = np.minimum(cost, least)
    for step in 0.125 * 0.5 ** np.arange(44):
        variance = np.exp(best)
        share = variance / (signal + variance)
        slope = rows - np.sum(1 - share, axis=0) - (rest + np.sum(along * share**2, axis=0)) / variance
        best = best - step * np.sign(slope)
    return np.exp(best)


def weights(problems: Problems, tuned: Tuned) -> Weights:
    """The posterior under a tuned prior."""
    if tuned.mean is None or tuned.factor is None:
        inverse = inverses(np.ascontiguousarray(problems.upper))
        present = problems.is_present[:, None]
        null = None if present.all() else inverse * ~present
        found = Weights(times(inverse, problems.column), inverse * present, problems.rank.astype(float), null)
    else:
        found = _shrunk(problems, tuned.mean, tuned.factor)
    found.mean[:, 0] += problems.target_shift
    return found


def _shrunk(problems: Problems, prior_mean: Floats, prior_factor: Floats) -> Weights:
    root = regularised(problems.design @ prior_factor, problems.response - problems.design @ prior_mean)
    inverse = inverses(np.ascontiguousarray(root[:, :-1, :-1]))
    factor = prior_factor @ inverse
    mean = prior_mean + times(factor, root[:, :-1, -1])
    dof = problems.first + inverse.shape[1] - column_squares(inverse).sum(axis=1)
    # Given the other weights, the intercept is normal about the value that suits them best.
    if problems.first:
        pivot = problems.upper[:, :1, 0]
        lead = problems.upper[:, :1, 1:]
        mean = np.hstack([(problems.column[:, :1] - times(lead, mean)) / pivot, mean])
        top = np.hstack([np.ones_like(pivot), -(lead @ factor)[:, 0]]) / pivot
        factor = np.pad(factor, ((0, 0), (1, 0), (1, 0)))
        factor[:, 0] = top
    return Weights(mean, factor, dof)
