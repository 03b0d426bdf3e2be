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
from blr_dask.solvers.posterior import LevelPrior, Posterior, completed, under_normal_prior
from blr_dask.solvers.priors.base import Folds, Prior
from blr_dask.solvers.problem import Problem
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
        folds: Folds = (),
        earlier: Posterior | None = None,
    ) -> Posterior:
        mean, factor = self.shifted(structure)
        variance = problem.variance or _best_noise_variance(problem, mean, factor)
        shrunk = under_normal_prior(problem, mean, factor / np.sqrt(variance), variance)
        return completed(problem, structure, shrunk, variance, self._level_prior(structure))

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

    def slope(log_variance: float) -> float:
        point = surface.required(signal / np.exp(log_variance))
        dof, explained = surface.dof_and_explained(point)
        return surface.rows - dof - (point.misfit - explained) / np.exp(log_variance)

    grid = np.log(max(totals.total, totals.resolution) / surface.rows) + np.arange(1.0, -30.0, -0.5)
    costs = []
    for each in grid:
        if (point := surface.at(signal / np.exp(each))) is None:
            break
        costs.append(surface.rows * each + point.log_det + point.misfit / np.exp(each))
        if costs[-1] > min(costs) + surface.rows:
            break
    best = int(np.argmin(costs or [0.0]))
    low, high = grid[min(best + 1, len(costs) - 1)], grid[max(best - 1, 0)]
    return float(np.exp(brentq(slope, low, high, xtol=1e-12) if slope(low) < 0 < slope(high) else grid[best]))


def _best_noise_variance(problem: Problem, mean: Floats, factor: Any) -> float:
    """The σ² of greatest evidence. There can be several peaks, so a grid finds the highest."""
    left, values, _ = np.linalg.svd(problem.design @ factor, full_matrices=False)
    response = problem.response - problem.design @ mean
    along = response @ left
    signal = values**2
    rows = max(problem.free_rows, 1)
    rest = max(problem.rest + float(np.sum((response - left @ along) ** 2)), problem.resolution)

    def cost(variance: float) -> float:
        spread = np.sum(np.log1p(signal / variance) + along**2 / (signal + variance))
        return float(rows * np.log(variance) + rest / variance + spread)

    def slope(log_variance: float) -> float:
        variance = np.exp(log_variance)
        share = variance / (signal + variance)
        return float(rows - np.sum(1 - share) - (rest + np.sum((along * share) ** 2)) / variance)

    grid = np.arange(np.log(rest / rows) - 0.5, np.log(rest + along @ along) + 1, 0.25)
    best = int(np.argmin([cost(each) for each in np.exp(grid)]))
    low, high = grid[max(best - 1, 0)], grid[min(best + 1, len(grid) - 1)]
    return float(np.exp(brentq(slope, low, high, xtol=1e-14) if slope(low) < 0 < slope(high) else grid[best]))
