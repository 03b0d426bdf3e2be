"""A normal prior that the user gives."""

from dataclasses import replace
from functools import cached_property
from typing import Any, Literal, Self

import numpy as np
from pydantic import model_validator
from scipy import sparse
from scipy.optimize import brentq

from blr_dask.arrays.block import Floats
from blr_dask.arrays.matrices import spectrum
from blr_dask.errors import BlrError
from blr_dask.solvers.levels.problem import LevelProblem
from blr_dask.solvers.levels.surface import LevelSurface
from blr_dask.solvers.matrices import dots, times
from blr_dask.solvers.posterior import LevelPrior, Posterior, completed, under_normal_prior
from blr_dask.solvers.prior_factors import PriorFactors
from blr_dask.solvers.priors.base import FoldProblems, Prior, Tuned
from blr_dask.solvers.problem import Figure, Problem
from blr_dask.solvers.structure import FeatureStructure
from blr_dask.spec import Array


class Normal(Prior):
    """N(mean, covariance) over every weight but the intercept, in the user's units.

    Each key is a number, a vector, a matrix or a .npy path. The covariance may be singular.
    """

    kind: Literal["normal"] = "normal"
    precision: Array | None = None
    covariance: Array | None = None
    mean: Array | None = None

    @model_validator(mode="after")
    def _is_a_distribution(self) -> Self:
        if (self.precision is None) == (self.covariance is None):
            raise ValueError("give either `precision` or `covariance`.")
        if self.mean is not None and self.mean.ndim > 1:
            raise ValueError(f"mean must be a number or a vector, but its shape is {self.mean.shape}.")
        self._root  # noqa: B018  (factoring is the check)
        return self

    @cached_property
    def _root(self) -> Floats:
        """Deviations, or for a matrix an L with Σw = LLᵀ."""
        inverted = self.precision is not None
        name, given = ("precision", self.precision) if inverted else ("covariance", self.covariance)
        assert given is not None
        power = -0.5 if inverted else 0.5
        if given.ndim == 2:
            scale, values, vectors = spectrum(given, name, definite=inverted)
            return (scale ** (2 * power))[:, None] * vectors * values**power
        if given.min() < 0 or (inverted and given.min() == 0):
            remedy = "be positive; for no shrinkage use the `flat` prior" if inverted else "not be negative"
            raise ValueError(f"{name} holds {given.min():g}, but it must {remedy}.")
        return given**power

    @property
    def has_fixed_size(self) -> bool:
        return any(each is not None and each.ndim for each in (self.precision, self.covariance, self.mean))

    def check(self, count: int) -> None:
        for name in ("precision", "covariance", "mean"):
            if (given := getattr(self, name)) is not None and given.ndim and len(given) != count:
                raise BlrError(
                    f"prior.{name} has size {len(given)}, but the features have {count} weights besides the "
                    "intercept (a new level adds one). Give one entry for each, or a single number."
                )

    def shifted(self, structure: FeatureStructure) -> tuple[Floats, Any]:
        """The mean of the shifted weights but the intercept, and a factor of their covariance."""
        count = structure.shrunk_count
        root = self._root
        factor = root if root.ndim == 2 else sparse.diags_array(np.full(count, root), format="csr")
        mean = np.full(count, 0.0 if self.mean is None else self.mean)
        return structure.shrunk_shift @ mean, structure.shrunk_shift @ factor

    def _level_prior(self, structure: FeatureStructure) -> LevelPrior | None:
        if self.has_fixed_size:
            return None
        factor = sparse.eye_array(structure.shrunk_count, format="csr") * float(self._root)
        return LevelPrior(0.0 if self.mean is None else float(self.mean), factor)

    def solve(
        self,
        problem: Problem,
        structure: FeatureStructure,
        folds: FoldProblems = (),
        earlier: Posterior | None = None,
    ) -> Posterior:
        mean, factor = self.shifted(structure)
        variance = problem.variance or float(_best_noise_variance(problem, mean, factor)[0])
        shrunk = under_normal_prior(problem, mean, factor / np.sqrt(variance), variance)
        return completed(problem, structure, shrunk, variance, self._level_prior(structure))

    def tuned(
        self, batch: Problem, factors: PriorFactors, start: Floats | None = None, is_trial: bool = False
    ) -> Tuned:
        mean, factor = self.shifted(factors.structure)
        factor = factor.toarray() if sparse.issparse(factor) else factor
        variance, evidence = _best_noise_variance(batch, mean, factor)
        return Tuned(variance, evidence, mean, factor / np.sqrt(variance)[:, None, None])

    @property
    def can_eliminate(self) -> bool:
        return not (self.has_fixed_size or self.mean) and bool(self._root > 0)

    def solve_by_level(
        self, problem: LevelProblem, structure: FeatureStructure, earlier: Posterior | None = None
    ) -> Posterior:
        surface = LevelSurface(problem, problem.parts(structure.shrunk_shift))
        signal = surface.units * float(self._root) ** 2
        variance = problem.totals.variance or _best_variance_by_level(surface, signal, problem.totals)
        posterior = surface.posterior(surface.required(signal / variance), structure, variance)
        return replace(posterior, level_prior=self._level_prior(structure))


def _best_variance_by_level(surface: LevelSurface, signal: Floats, totals: Problem) -> float:
    """As `_best_noise_variance`, where the ratios are signal/σ². Each point of the grid costs a solve."""
    rows = max(totals.free_rows, 1)

    def slope(log_variance: float) -> float:
        point = surface.required(signal / np.exp(log_variance))
        dof, explained = surface.dof_and_explained(point)
        return rows - dof - (point.misfit - explained) / np.exp(log_variance)

    grid = np.log(max(totals.total, totals.resolution) / rows) + np.arange(1.0, -30.0, -0.5)
    costs = []
    for each in grid:
        if (point := surface.point(signal / np.exp(each))) is None:
            break
        costs.append(rows * each + point.log_det + point.misfit / np.exp(each))
        if costs[-1] > min(costs) + rows:
            break
    best = int(np.argmin(costs or [0.0]))
    low, high = grid[min(best + 1, len(costs) - 1)], grid[max(best - 1, 0)]
    return float(np.exp(brentq(slope, low, high, xtol=1e-12) if slope(low) < 0 < slope(high) else grid[best]))


def _best_noise_variance(problem: Problem, mean: Floats, factor: Any) -> tuple[Figure, Figure]:
    """σ², given or of greatest evidence, and the log evidence there, for a problem or a batch."""
    left, values, _ = np.linalg.svd(problem.design @ factor, full_matrices=False)
    response = problem.response - problem.design @ mean
    along = times(left.mT, response)
    beside = response - times(left, along)
    rest = np.maximum(problem.rest + dots(beside, beside), problem.resolution)
    signal = np.ascontiguousarray(values.T**2)
    squares = np.ascontiguousarray(along.T**2)
    if problem.variance:
        variance = np.full(np.shape(rest), problem.variance)
    else:
        variance = _highest_peak(signal, squares, rest, np.maximum(problem.free_rows, 1))
    misfit = rest + np.sum(squares / (1 + signal / variance), axis=0)
    return variance, problem.log_evidence(variance, misfit, np.log1p(signal / variance).sum(axis=0))


def _highest_peak(signal: Floats, squares: Floats, rest: Figure, rows: Figure) -> Figure:
    """The σ² of greatest evidence. A grid finds the highest of several peaks, and bisection of the slope its top.

    Along each singular vector, on the first axis, the prior gives the target the variance `signal`.
    """
    lowest = np.log(rest / rows) - 0.5
    highest = np.log(rest + squares.sum(axis=0)) + 1
    best = lowest
    least = np.full(np.shape(rest), np.inf)
    for rise in np.arange(0, np.max(highest - lowest, initial=0), 0.25):
        variance = np.exp(lowest + rise)
        spread = np.sum(np.log1p(signal / variance) + squares / (signal + variance), axis=0)
        cost = rows * (lowest + rise) + rest / variance + spread
        best = np.where(cost < least, lowest + rise, best)
        least = np.minimum(cost, least)
    for step in 0.125 * 0.5 ** np.arange(44):
        variance = np.exp(best)
        share = variance / (signal + variance)
        slope = rows - np.sum(1 - share, axis=0) - (rest + np.sum(squares * share**2, axis=0)) / variance
        best = best - step * np.sign(slope)
    return np.exp(best)
