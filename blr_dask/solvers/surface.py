"""The evidence of a dense problem as a function of its components' variances, from the pseudo-rows alone."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.linalg import cho_solve, lapack

from blr_dask.arrays.block import Floats, Integers
from blr_dask.solvers.posterior import Shrunk, regularised, shrunk_from_root, under_normal_prior
from blr_dask.solvers.problem import Problem
from blr_dask.solvers.search import LARGEST_IN_GRAM, Point, Slopes, Surface, component_slopes

_UNSHRUNK_IN_QR = 1e24
_CHOLESKY_TO_SEARCH = 1e11  # past this ratio, forming I + DAᵀAD would round the prior away
_CHOLESKY_TO_ANSWER = 1e6  # up to this diagonal entry, it keeps ten digits of the prior


@dataclass(frozen=True)
class DensePoint(Point):
    """With the R of H = RᵀR, and the mean of the standardised weights."""

    upper: Floats
    draws: Floats


class DenseSurface(Surface[DensePoint]):
    """`design` has the components' columns side by side, and is overwritten."""

    def __init__(self, problem: Problem, design: Floats, sizes: Integers) -> None:
        self.sizes = sizes
        self.rows = max(problem.free_rows, 1)
        self.variance = problem.variance
        self.largest = 1e40 if problem.uses_qr else LARGEST_IN_GRAM
        self._problem = problem
        self._starts = np.cumsum(sizes) - sizes
        self.units = np.add.reduceat(np.einsum("ij,ij->j", design, design), self._starts)
        design /= np.repeat(np.sqrt(self.units), sizes)
        self._design, self._gram = design, (design.T @ design).T  # LAPACK's order, without a copy
        self._moment = problem.response @ design
        self._rest = max(problem.rest, problem.resolution)

    def first_guess(self) -> Floats:
        """The components share the variance of the target equally."""
        problem = self._problem
        spare = self.rows - min(self._design.shape)
        noise = self.variance or (self._rest / spare if spare > 0 else problem.total / self.rows)
        ratio = problem.total / max(noise, problem.resolution / self.rows) / len(self.sizes)
        return np.full(len(self.sizes), max(ratio, 1.0))

    def second_guess(self, found: DensePoint) -> Floats | None:
        """From the least-squares weights, if they fit better than `found` by more than chance allows.

        Components that matter only together, such as a start and an end, can all vanish in a local optimum.
        """
        count = len(self._design)
        if (spare := self.rows - count) <= 0 and not self.variance:
            return None
        noise = self.variance or self._rest / spare
        if (found.misfit - self._rest) / noise < count + 3 * np.sqrt(2 * count) + 5:
            return None
        unshrunk = _UNSHRUNK_IN_QR if self._problem.uses_qr else _CHOLESKY_TO_SEARCH
        draws = self.at(np.full(len(self.sizes), unshrunk)).draws
        squares = np.add.reduceat(draws**2, self._starts) / self.sizes * unshrunk
        return np.maximum(squares / noise, 1.0)

    def at(self, ratios: Floats) -> DensePoint:
        deviations = np.repeat(np.sqrt(ratios), self.sizes)
        response = self._problem.response
        if ratios.max() > _CHOLESKY_TO_SEARCH:
            upper, draws, misfit = regularised(self._design * deviations, response)
        else:
            matrix = self._gram * deviations
            matrix *= deviations[:, None]
            matrix[np.diag_indices_from(matrix)] += 1.0
            upper = lapack.dpotrf(matrix, overwrite_a=True)[0]
            draws = cho_solve((upper, False), deviations * self._moment, check_finite=False)
            residual = response - self._design @ (deviations * draws)
            misfit = float(residual @ residual + draws @ draws)
        log_det = 2 * np.log(np.abs(np.diag(upper))).sum()
        return DensePoint(ratios, misfit + self._rest, log_det, upper, draws)

    def slopes(self, point: DensePoint) -> Slopes:
        deviations = np.repeat(np.sqrt(point.ratios), self.sizes)
        return component_slopes(
            lapack.dpotri(point.upper)[0], self._gram, deviations, point.draws, self.sizes
        )

    def rounding(self, point: DensePoint) -> float:
        return 1e-10 + 1e-14 * self.rows * np.sqrt(max(self._problem.total / point.misfit, 1.0))

    def shrunk(self, point: DensePoint, factor: sparse.csr_array) -> Shrunk:
        """The posterior at a point, where the prior is N(0, σ²·factor·factorᵀ)."""
        mean = np.zeros(factor.shape[0])
        variance = self.noise_variance(point)
        if (np.repeat(point.ratios, self.sizes) * np.diag(self._gram)).max() > _CHOLESKY_TO_ANSWER:
            return under_normal_prior(self._problem, mean, factor, variance)
        solved = (point.upper, point.draws, point.misfit - self._rest)
        return shrunk_from_root(self._problem, mean, factor, variance, solved)
