"""The variances of groups of weights that maximise the evidence, from the pseudo-rows alone.

With D the prior deviations relative to the noise, A the design and P = I − (I + DAᵀAD)⁻¹, the cost is
−2 log evidence = log|I + DAᵀAD| + Q/σ², or + n log Q once σ² is profiled out; Q is the penalised RSS.
Steps are taken in the variances themselves, under bounds. There Fisher scoring solves an isolated weight
in one step, and a group can vanish or return at once; Newton's method takes over near the optimum.
"""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import cho_solve, lapack, solve_triangular
from scipy.optimize import nnls

from blr_dask.core.block import Floats, Integers
from blr_dask.core.solve.posterior import regularised
from blr_dask.core.solve.problem import Problem

MOST_STEPS = 200
_SMALLEST, _LARGEST = 1e-10, 1e40  # a group's prior variance, over the variance of its estimate
_UNSHRUNK = 1e24
_CHOLESKY_LIMIT = 1e11  # past this ratio, forming I + DAᵀAD would round the prior away


@dataclass(frozen=True)
class Optimum:
    """`variances` are the groups' prior variances in the target's units."""

    variances: Floats
    noise_variance: float
    converged: bool


@dataclass(frozen=True)
class _Point:
    ratios: Floats
    upper: Floats
    draws: Floats
    misfit: float
    log_det: float


class _Surface:
    def __init__(self, problem: Problem, design: Floats, sizes: Integers) -> None:
        self.problem, self.sizes = problem, sizes
        self.starts = np.cumsum(sizes) - sizes
        self.units = np.add.reduceat(np.sum(design**2, axis=0), self.starts)
        self.design = design / np.repeat(np.sqrt(self.units), sizes)
        self.gram = np.asfortranarray(self.design.T @ self.design)
        self.moment = problem.response @ self.design
        self.rest = max(problem.rest, problem.resolution)
        self.rows = max(problem.free_rows, 1)

    def first_guess(self) -> Floats:
        """The groups share the variance of the target equally."""
        spare = self.rows - min(self.design.shape)
        noise = self.problem.variance or (self.rest / spare if spare > 0 else self.problem.total / self.rows)
        ratio = self.problem.total / max(noise, self.problem.resolution / self.rows) / len(self.sizes)
        return np.full(len(self.sizes), np.clip(ratio, 1.0, _LARGEST))

    def second_guess(self, found: _Point) -> Floats | None:
        """From the least-squares weights, if they fit better than `found` by more than chance allows.

        Groups that matter only together, such as a start and an end, can all vanish in a local optimum.
        """
        count = len(self.design)
        if (spare := self.rows - count) <= 0 and not self.problem.variance:
            return None
        noise = self.problem.variance or self.rest / spare
        if (found.misfit - self.rest) / noise < count + 3 * np.sqrt(2 * count) + 5:
            return None
        draws = self.at(np.full(len(self.sizes), _UNSHRUNK)).draws
        squares = np.add.reduceat(draws**2, self.starts) / self.sizes * _UNSHRUNK
        return np.clip(squares / noise, 1.0, _LARGEST)

    def at(self, ratios: Floats) -> _Point:
        deviations = np.repeat(np.sqrt(ratios), self.sizes)
        if ratios.max() > _CHOLESKY_LIMIT:
            upper, draws, misfit = regularised(self.design * deviations, self.problem.response)
        else:
            matrix = self.gram * deviations
            matrix *= deviations[:, None]
            matrix[np.diag_indices_from(matrix)] += 1.0
            upper = lapack.dpotrf(matrix, overwrite_a=True)[0]
            draws = cho_solve((upper, False), deviations * self.moment, check_finite=False)
            residual = self.problem.response - self.design @ (deviations * draws)
            misfit = float(residual @ residual + draws @ draws)
        return _Point(ratios, upper, draws, misfit + self.rest, 2 * np.log(np.abs(np.diag(upper))).sum())

    def noise_variance(self, point: _Point) -> float:
        return self.problem.variance or point.misfit / self.rows

    def rise(self, old: _Point, new: _Point) -> float:
        if self.problem.variance:
            return new.log_det - old.log_det + (new.misfit - old.misfit) / self.problem.variance
        return new.log_det - old.log_det + self.rows * np.log(new.misfit / old.misfit)

    def _block_sums(self, upper: Floats, diagonal: Floats) -> Floats:
        """Sums over each pair of groups, for a symmetric matrix given by its strict upper triangle."""
        sums = np.add.reduceat(np.add.reduceat(upper.T, self.starts, axis=1), self.starts, axis=0)
        return sums + sums.T + np.diag(np.add.reduceat(diagonal, self.starts))

    def slopes(self, point: _Point) -> tuple[Floats, Floats, Floats, Floats]:
        """For relative changes of the variances: dof, explained squares, and expected and true curvature."""
        inverse = lapack.dpotri(point.upper)[0]
        leverage = 1.0 - np.diag(inverse)
        np.fill_diagonal(inverse, 0.0)
        draws = point.draws / np.sqrt(self.noise_variance(point))
        dof, explained = np.add.reduceat(leverage, self.starts), np.add.reduceat(draws**2, self.starts)
        expected = self._block_sums(inverse**2, leverage**2)
        inverse *= draws
        inverse *= -draws[:, None]
        observed = 2 * self._block_sums(inverse, leverage * draws**2) - expected
        if self.problem.variance is None:
            expected = expected - np.outer(dof, dof) / self.rows
            observed -= np.outer(explained, explained) / self.rows
        return dof, explained, expected, observed


def _bounded_step(slope: Floats, curvature: Floats, lowest: Floats) -> Floats | None:
    """Minimise the quadratic model over steps ≥ lowest; None if the model has no minimum."""
    if (np.diag(curvature) <= 0).any():
        return None
    scale = np.sqrt(np.diag(curvature))
    upper, failed = lapack.dpotrf(curvature / scale / scale[:, None] + 1e-9 * np.eye(len(scale)))
    if failed:
        return None
    goal = -solve_triangular(upper, slope / scale, trans="T") - upper @ (lowest * scale)
    return lowest + nnls(upper, goal, maxiter=30 * len(scale))[0] / scale


def _step(surface: _Surface, point: _Point, near: bool) -> tuple[Floats, float]:
    """The relative change of each variance, and the fall in cost that it promises."""
    dof, explained, expected, observed = surface.slopes(point)
    slope = dof - explained
    # A group that the data still determines may shrink a long way, but only a faint one may vanish.
    cautious = np.where(dof > 0.3, 0.1 * np.minimum(explained / np.maximum(dof, 0.3), 1.0), 0.0)
    lowest = np.maximum(cautious, _SMALLEST / point.ratios) - 1.0
    free = ~((lowest > -1e-3) & (slope >= 0)) & ~((point.ratios >= _LARGEST) & (slope < 0))
    step = np.zeros(len(slope))
    if free.any():
        plain = np.diag(np.maximum(np.abs(np.diag(expected)), dof**2 / surface.sizes) + 1e-300)
        for curvature in [observed] * near + [expected, plain]:
            if (found := _bounded_step(slope[free], curvature[np.ix_(free, free)], lowest[free])) is not None:
                step[free] = found
                break
    return step, float(-slope @ step)


def _descended(surface: _Surface, first: Floats, near: bool) -> tuple[_Point, bool]:
    """The local optimum, and whether the steps converged to it."""
    point = surface.at(first)
    rounding = 1e-10 + 1e-14 * surface.rows * np.sqrt(max(surface.problem.total / point.misfit, 1.0))
    promised, polished = 0.0 if near else np.inf, 0
    for _ in range(MOST_STEPS):
        step, promised = _step(surface, point, near=promised < 3.0)
        polished += promised < 1e-7 + rounding
        if promised < 1e-13 or polished > 2:
            return point, True
        for length in 0.5 ** np.arange(12):
            trial = surface.at(np.clip(point.ratios * (1 + length * step), _SMALLEST, _LARGEST))
            if surface.rise(point, trial) <= rounding - 0.1 * length * promised:
                point = trial
                break
        else:
            return point, promised < 1e-2
    return point, False


def search(problem: Problem, design: Floats, sizes: Integers, start: Floats | None = None) -> Optimum:
    """`design` has the groups' columns side by side. `start` is an earlier search's variances over σ²."""
    surface = _Surface(problem, design, sizes)
    first = surface.first_guess() if start is None else np.clip(start * surface.units, _SMALLEST, _LARGEST)
    point, converged = _descended(surface, first, near=start is not None)
    if (second := surface.second_guess(point)) is not None:
        other = _descended(surface, second, near=False)
        if surface.rise(point, other[0]) < -0.01:
            point, converged = other
    noise_variance = surface.noise_variance(point)
    return Optimum(point.ratios / surface.units * noise_variance, noise_variance, converged)
