"""Penalised least squares: ridge, the lasso and any other power."""

from dataclasses import replace
from typing import Annotated, Any, ClassVar, Literal, Self

import numpy as np
from pydantic import Field, PlainValidator, model_validator
from scipy import sparse
from scipy.special import gammaln

from blr_dask.arrays.block import Floats
from blr_dask.solvers.levels.problem import LevelProblem
from blr_dask.solvers.levels.surface import LevelSurface
from blr_dask.solvers.matrices import regularised
from blr_dask.solvers.posterior import LevelPrior, Posterior, Shrunk, completed, under_normal_prior
from blr_dask.solvers.priors.base import FoldProblems, Prior
from blr_dask.solvers.priors.flat import Flat
from blr_dask.solvers.problem import Problem
from blr_dask.solvers.structure import FeatureStructure
from blr_dask.spec import Positive

_FEWEST_STRENGTHS = 60
_MOST_STRENGTHS = 200


def _strength(value: Any) -> float | str:
    if str(value).strip().lower() == "cv":
        return "cv"
    try:
        if 0 <= float(value) < np.inf:
            return float(value)
    except (TypeError, ValueError):
        pass
    raise ValueError(f"give a number that is not negative, or `cv`, not {value!r}.")


class Penalty(Prior):
    """Minimise ½·RSS + (strength/2)·Σ|w|^q. `strength="cv"` chooses by cross-validation over `folds`."""

    kind: Literal["penalty"] = "penalty"
    strength: Annotated[float | str, PlainValidator(_strength)]
    q: Positive = 2.0
    folds: Annotated[int, Field(ge=2, le=100)] | None = None
    has_evidence: ClassVar[bool] = False

    @model_validator(mode="after")
    def _folds_have_a_use(self) -> Self:
        if self.folds and self.strength != "cv":
            raise ValueError(f"`folds` goes with `strength: cv`, but strength is {self.strength}. Drop one.")
        return self

    @property
    def fold_count(self) -> int:
        return (self.folds or 5) if self.strength == "cv" else 1

    def solve(
        self,
        problem: Problem,
        structure: FeatureStructure,
        folds: FoldProblems = (),
        earlier: Posterior | None = None,
    ) -> Posterior:
        if self.strength == 0:
            return Flat().solve(problem, structure)
        figures: dict[str, Any] = {"strength": self.strength}
        warnings: tuple[str, ...] = ()
        if self.strength == "cv":
            figures = self._cross_validated(problem, structure, folds)
        strength = figures["strength"]
        shift = structure.shrunk_shift

        if self.q == 2:
            reach = np.full(structure.shrunk_count, strength**-0.5)
            misfit = regularised(problem.design @ shift * reach, problem.response)[2] + problem.rest
            variance = problem.noise_variance(misfit)
            shrunk = _ridge(problem, shift, reach, variance)
            return completed(
                problem, structure, shrunk, variance, self._level_prior(strength, variance, shift), figures
            )

        weights, converged = self._minimum(problem, structure, strength)
        if not converged:
            warnings += (
                "The penalised fit did not converge. Centre and rescale the inputs, or raise `strength`.",
            )
        # The variance is that of the ridge whose penalty has the same slope at the solution.
        reach = np.sqrt(2 / (strength * self.q)) * np.maximum(np.abs(weights), 1e-30) ** (1 - self.q / 2)
        reach = np.where(weights == 0, 0.0, reach) if self.q < 2 else np.minimum(reach, 1e8)
        unit = _ridge(problem, shift, reach, 1.0)
        dof = float(np.count_nonzero(weights)) if self.q <= 1 else unit.dof
        spare = problem.free_rows - dof
        rss = max(problem.rss(shift @ weights), problem.resolution)
        variance = problem.variance or (rss / max(spare, 1) if spare > 0 else np.nan)
        shrunk = replace(unit, mean=shift @ weights, dof=dof, log_evidence=None)
        warnings += (
            f"With q = {self.q:g} the posterior is not normal: variances are approximate, and the log "
            "evidence is undefined.",
        )
        figures["variance_is_approximate"] = True
        level_prior = self._level_prior(strength, variance, shift)
        posterior = completed(problem, structure, shrunk, variance, level_prior, figures, warnings)
        return replace(posterior, weights=np.concatenate([posterior.weights[: problem.first], weights]))

    @property
    def can_eliminate(self) -> bool:
        return self.q == 2 and self.strength not in (0, "cv")

    def solve_by_level(
        self, problem: LevelProblem, structure: FeatureStructure, earlier: Posterior | None = None
    ) -> Posterior:
        strength = float(self.strength)
        shift = structure.shrunk_shift
        surface = LevelSurface(problem, problem.parts(shift))
        point = surface.required(surface.units / strength)
        variance = problem.totals.noise_variance(point.misfit)
        posterior = surface.posterior(point, structure, variance, {"strength": strength})
        return replace(posterior, level_prior=self._level_prior(strength, variance, shift))

    def _minimum(self, problem: Problem, structure: FeatureStructure, strength: float) -> tuple[Floats, bool]:
        from blr_dask.solvers.shrinkage import Shrinkage

        design = np.ascontiguousarray(problem.design @ structure.shrunk_shift)
        solver = Shrinkage(design, problem.response.copy(), self.q)
        (weights,), converged = solver.path(np.array([strength]), 1e-12)
        # Powers of a distant input are so alike that sweeps over them stall, and seem to have converged.
        unbounded = design[:, structure.unbounded[structure.shrunk] & design.any(axis=0)]
        if not unbounded.size or np.linalg.cond(unbounded / np.linalg.norm(unbounded, axis=0)) < 1e5:
            return weights, converged
        better = solver.reweighted(weights, strength)
        return better, converged and better is weights

    def _level_prior(self, strength: float, variance: float, shift: sparse.csr_array) -> LevelPrior | None:
        """With the variance of the density exp(−λ|w|^q / 2σ²), where that can be represented."""
        q = self.q
        log_deviation = np.log(2 * variance / strength) / q + (gammaln(3 / q) - gammaln(1 / q)) / 2
        if log_deviation > 300:
            return None
        return LevelPrior(0.0, sparse.eye_array(shift.shape[0], format="csr") * np.exp(log_deviation))

    def _path(
        self, problem: Problem, structure: FeatureStructure, strengths: Floats, tolerance: float
    ) -> tuple[Floats, bool]:
        design = problem.design @ structure.shrunk_shift
        if self.q == 2:
            norms = np.linalg.norm(design, axis=0)
            # An SVD would lose the small columns.
            if norms.any() and norms.max() > 1e6 * norms[norms > 0].min():
                return np.array(
                    [regularised(design / each, problem.response)[1] / each for each in strengths**0.5]
                ), True
            left, values, right = np.linalg.svd(design, full_matrices=False)
            return values / (values**2 + strengths[:, None]) * (problem.response @ left) @ right, True
        from blr_dask.solvers.shrinkage import Shrinkage

        return Shrinkage(np.ascontiguousarray(design), problem.response.copy(), self.q).path(
            strengths, tolerance
        )

    def _strengths(self, problem: Problem, structure: FeatureStructure) -> Floats:
        """From a λ that shrinks every weight to almost nothing, down to one that spares them all."""
        design = problem.design @ structure.shrunk_shift
        squares = np.sum(design**2, axis=0)
        alone = np.abs(problem.response @ design) / np.where(squares > 0, squares, np.inf)
        if not alone.any():
            return np.ones(1)
        squares = squares[alone > 0]
        alone = alone[alone > 0]
        highest = np.max(2 * squares * alone ** (2 - self.q)) * 50.0 ** max(self.q - 1, 0)
        lowest = 1e-6 * np.min(squares * (problem.total / squares) ** (1 - self.q / 2))
        lowest = min(lowest, highest * 1e-4) * min(1.0, 1e4 / problem.rows)
        decades = np.log10(highest / lowest)
        return np.geomspace(highest, lowest, int(np.clip(3 * decades, _FEWEST_STRENGTHS, _MOST_STRENGTHS)))

    def _cross_validated(
        self, problem: Problem, structure: FeatureStructure, folds: FoldProblems
    ) -> dict[str, Any]:
        strengths = self._strengths(problem, structure)
        errors = np.zeros(len(strengths))
        for others, own in folds:
            for at, weights in enumerate(self._path(others, structure, strengths, 1e-8)[0]):
                shifted = structure.shrunk_shift @ weights
                offset = own.lead @ np.append(others.with_intercept(shifted), -1.0)
                errors[at] += (own.rss(shifted) + offset @ offset) / problem.rows
        return {
            "strength": float(strengths[np.argmin(errors)]),
            "cross_validation": {"strength": strengths.tolist(), "squared_error": errors.tolist()},
        }


def _ridge(problem: Problem, shift: sparse.csr_array, reach: Floats, variance: float) -> Shrunk:
    """Under the prior N(0, σ²·reach²)."""
    factor = shift @ sparse.diags_array(reach, format="csr")
    return under_normal_prior(problem, np.zeros(len(reach)), factor, variance)
