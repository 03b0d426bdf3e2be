"""One target's posterior, and the solve that every proper normal prior shares."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from blr_dask.arrays.block import Flags, Floats, Integers
from blr_dask.solvers.covariance import Covariance, Rows, Sandwich, squares
from blr_dask.solvers.doubts import Doubt
from blr_dask.solvers.drift.posterior import DriftPosterior
from blr_dask.solvers.estimable import NullSpace
from blr_dask.solvers.matrices import column_squares, log_det_of_root, regularised, times, triangular_inverse
from blr_dask.solvers.problem import Figure, Problem
from blr_dask.solvers.relaxation import Unshrinking
from blr_dask.solvers.structure import FeatureStructure
from blr_dask.statistics.statistic import Statistic


@dataclass(frozen=True)
class LevelPrior:
    """The prior that a level unseen in the fit predicts from: w = mean + factor·z, over the shrunk weights."""

    mean: float
    factor: sparse.csr_array


@dataclass(frozen=True)
class Posterior:
    """N(mean, S) over the shifted weights. `weights` is the mean in the user's units.

    S is `noise_variance` times `unit_covariance`, which only the solvers and the store look into: ask the methods.
    `figures` go to the summary. `amplification` is how far the solver saw rounding in ΦᵀΦ magnified.
    The `undetermined` weights are held at zero, since the rows cannot show how large they may be.
    A `sandwich` changes the standard errors, and no prediction.
    """

    mean: Floats
    unit_covariance: Covariance
    weights: Floats
    noise_variance: float
    figures: Mapping[str, Any]
    level_prior: LevelPrior | None = None
    warnings: tuple[str, ...] = ()
    amplification: float = 1.0
    null_space: NullSpace | None = None
    unit_weight_covariance: Covariance | None = None  # of `weights`, where unshifting does not give it
    # Of any levels that drift, which `mean` and `unit_covariance` leave out.
    drift: DriftPosterior | None = None
    undetermined: Integers | None = None
    sandwich: Sandwich | None = None

    @cached_property
    def with_standard_errors(self) -> "Posterior":
        """With the covariance that is reported for the weights, which is the sandwich if there is one."""
        if not (sandwich := self.sandwich):
            return self
        of_weights = self.unit_weight_covariance
        return replace(
            self,
            unit_covariance=sandwich.applied_to(self.unit_covariance),
            unit_weight_covariance=of_weights and sandwich.applied_to(of_weights),
            undetermined=np.union1d(
                sandwich.lacking, [] if self.undetermined is None else self.undetermined
            ).astype(int),
            sandwich=None,
        )

    def without_covariance(self) -> "Posterior":
        """Only what gives the mean of a row, which is small enough to send with every pass."""
        empty = Covariance(np.empty((len(self.mean), 0)))
        return replace(
            self,
            unit_covariance=empty,
            level_prior=None,
            null_space=None,
            unit_weight_covariance=None,
            sandwich=None,
            figures={},
        )

    def variances(self, rows: Rows, about: Floats | None = None) -> Floats:
        """The variance of (row − about)·w for each row, which may be a sum of rows."""
        return self.noise_variance * self.unit_covariance.variances(rows, about)

    def covariance(self, rows: Rows) -> Floats:
        """The covariance of row·w between each two rows."""
        return self.noise_variance * self.unit_covariance.between(rows, rows)

    def estimable(self, rows: Rows) -> Flags:
        """Whether the data or the prior determines row·w. Where neither does, it has no mean or variance."""
        return np.ones(rows.shape[0], bool) if self.null_space is None else self.null_space.misses(rows)

    def draws(self, random: np.random.Generator, count: int) -> Floats:
        """Draws of the shifted weights, as (weights, count)."""
        return self.mean[:, None] + np.sqrt(self.noise_variance) * self.unit_covariance.draws(random, count)

    def dof(self, statistic: Statistic) -> Floats:
        """Each weight's share of the effective degrees of freedom, given the statistic that was solved."""
        return self.drift.weight_dof if self.drift else self.unit_covariance.dof(statistic)

    def weight_std(self, structure: FeatureStructure) -> Floats:
        """The standard deviations of `weights`."""
        unit = (
            squares(self.unit_weight_covariance.factor)
            if self.unit_weight_covariance
            else self.unit_covariance.variances(structure.unshift)
        )
        if self.undetermined is not None:
            unit[self.undetermined] = np.nan
        return np.sqrt(self.noise_variance * unit)

    def weight_covariance(self, structure: FeatureStructure, rows: Integers, columns: Integers) -> Floats:
        """A part of the covariance of `weights`."""
        units = (
            sparse.eye_array(len(self.mean), format="csr")
            if self.unit_weight_covariance
            else structure.unshift
        )
        left = units[rows]
        right = left if np.array_equal(rows, columns) else units[columns]
        return self.noise_variance * (self.unit_weight_covariance or self.unit_covariance).between(
            left, right
        )

    def root(self) -> Floats:
        """An F (weights, rank) with FFᵀ = S: exactly so, or for a huge factor to about a tenth."""
        return np.sqrt(self.noise_variance) * self.unit_covariance.root()


@dataclass(frozen=True)
class Shrunk:
    """The posterior of the shifted weights but the intercept. Their covariance is σ²·factor·factorᵀ."""

    mean: Floats
    factor: Floats
    dof: Figure
    log_evidence: Figure | None


def under_normal_prior(
    problem: Problem, mean: Floats, factor: Any, variance: Figure, unshrinking: Unshrinking | None = None
) -> Shrunk:
    """For w = mean + factor·u with u ~ N(0, σ²I). Σw is never inverted, so it may be singular.

    The mean is the BLUP of a mixed model whose only fixed effect is the intercept. The problem may be a batch.
    """
    solved = regularised(problem.design @ factor, problem.response - problem.design @ mean)
    return shrunk_from_root(problem, mean, factor, variance, solved, unshrinking)


def shrunk_from_root(
    problem: Problem,
    mean: Floats,
    factor: Any,
    variance: Figure,
    solved: tuple[Floats, Floats, Figure],
    unshrinking: Unshrinking | None = None,
) -> Shrunk:
    """As `under_normal_prior`, given what `regularised` returns."""
    upper, modes, misfit = solved
    inverse = triangular_inverse(upper)
    evidence = problem.log_evidence(variance, misfit + problem.rest, log_det_of_root(upper))
    dof = upper.shape[-1] - column_squares(inverse).sum(axis=-1)
    if unshrinking:
        inverse, modes, gained = unshrinking(inverse, modes)
        dof = dof + gained
    return Shrunk(mean + times(factor, modes), factor @ inverse, dof, evidence)


def with_intercept(problem: Problem, shrunk: Shrunk) -> tuple[Floats, Floats]:
    """The mean and the factor of all the shifted weights.

    Given the others, the intercept is normal about the value that suits them best.
    """
    mean = problem.with_intercept(shrunk.mean)
    if not problem.first:
        return mean, shrunk.factor
    mean[..., 0] += problem.target_shift
    factor = np.pad(shrunk.factor, [(0, 0)] * (mean.ndim - 1) + [(1, 0), (1, 0)])
    factor[..., 0, 0] = 1.0
    factor[..., :1, 1:] = -problem.lead[..., 1:-1] @ shrunk.factor
    factor[..., 0, :] /= problem.lead[..., 0, :1]
    return mean, factor


def fit_figures(problem: Problem, rss: float, dof: float, log_evidence: float | None) -> dict[str, Any]:
    """The summary's figures that every prior has."""
    exact = problem.is_exact(rss)
    rss = 0.0 if exact else rss
    variance = problem.variance or rss / problem.rows
    likelihood = None
    if not exact:
        likelihood = -0.5 * (problem.rows * np.log(2 * np.pi * variance) + problem.log_det + rss / variance)
    return {
        "noise_variance_ml": rss / problem.rows,
        "log_likelihood": likelihood,
        "log_evidence": None if exact else log_evidence,
        "effective_dof": dof,
        "r_squared": 1 - rss / problem.total if problem.total > problem.resolution else None,
    }


def completed(
    problem: Problem,
    structure: FeatureStructure,
    shrunk: Shrunk,
    variance: float,
    level_prior: LevelPrior | None,
    figures: Mapping[str, Any] | None = None,
    warnings: tuple[str, ...] = (),
) -> Posterior:
    """One problem's whole posterior. A `variance` of NaN says that the weights have used up the rows."""
    mean, factor = with_intercept(problem, shrunk)
    rss = problem.rss(shrunk.mean)
    common = fit_figures(problem, rss, float(shrunk.dof) + problem.first, shrunk.log_evidence)
    if np.isnan(variance) or not (problem.variance or problem.free_rows):
        variance = np.nan
        warnings += (Doubt.NO_SPARE_ROWS.warning(f" ({problem.rows:,})"),)
    elif problem.is_exact(rss):
        warnings += (Doubt.EXACT_FIT.warning(),)
    return Posterior(
        mean=mean,
        unit_covariance=Covariance(factor),
        weights=structure.unshift @ mean,
        noise_variance=float(variance),
        figures={**common, **(figures or {})},
        level_prior=level_prior,
        warnings=warnings,
    )
