"""One target's posterior, and the solve that every proper normal prior shares."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse
from scipy.linalg import lapack, solve_triangular

from blr_dask.arrays.block import Flags, Floats, Integers
from blr_dask.solvers.covariance import Covariance, Rows, squares
from blr_dask.solvers.drift.posterior import DriftPosterior
from blr_dask.solvers.estimable import NullSpace
from blr_dask.solvers.problem import Problem
from blr_dask.solvers.structure import FeatureStructure
from blr_dask.statistics.statistic import Statistic, stack_qr

EXACT_FIT = (
    "The features fit the target exactly, so the likelihood and the evidence are undefined "
    "and the intervals have no width. Give `noise.variance` if it is known."
)


@dataclass(frozen=True)
class LevelPrior:
    """The prior that a level unseen in the fit predicts from: w = mean + factor·z, over the shrunk weights."""

    mean: float
    factor: sparse.csr_array


@dataclass(frozen=True)
class Posterior:
    """N(mean, S) over the shifted weights. `weights` is the mean in the user's units.

    S is `noise_variance` times `form`, which only the solvers and the store look into: ask the methods.
    `figures` go to the summary. `amplification` is how far the solver saw rounding in ΦᵀΦ magnified.
    """

    mean: Floats
    form: Covariance
    weights: Floats
    noise_variance: float
    figures: Mapping[str, Any]
    level_prior: LevelPrior | None = None
    warnings: tuple[str, ...] = ()
    amplification: float = 1.0
    null_space: NullSpace | None = None
    weight_form: Covariance | None = None  # of `weights`, where unshifting `form` does not give it
    drift: DriftPosterior | None = None  # of any levels that drift, which `mean` and `form` leave out

    def without_covariance(self) -> "Posterior":
        """Only what gives the mean of a row, which is small enough to send with every pass."""
        empty = Covariance(np.empty((len(self.mean), 0)))
        return replace(self, form=empty, level_prior=None, null_space=None, weight_form=None, figures={})

    def variances(self, rows: Rows, about: Floats | None = None) -> Floats:
        """The variance of (row − about)·w for each row, which may be a sum of rows."""
        return self.noise_variance * self.form.variances(rows, about)

    def covariance(self, rows: Rows) -> Floats:
        """The covariance of row·w between each two rows."""
        return self.noise_variance * self.form.between(rows, rows)

    def estimable(self, rows: Rows) -> Flags:
        """Whether the data or the prior determines row·w. Where neither does, it has no mean or variance."""
        return np.ones(rows.shape[0], bool) if self.null_space is None else self.null_space.misses(rows)

    def draws(self, random: np.random.Generator, count: int) -> Floats:
        """Draws of the shifted weights, as (weights, count)."""
        return self.mean[:, None] + np.sqrt(self.noise_variance) * self.form.draws(random, count)

    def dof(self, statistic: Statistic) -> Floats:
        """Each weight's share of the effective degrees of freedom, given the statistic that was solved."""
        return self.drift.weight_dof if self.drift else self.form.dof(statistic)

    def weight_std(self, structure: FeatureStructure) -> Floats:
        """The standard deviations of `weights`."""
        unit = (
            squares(self.weight_form.factor) if self.weight_form else self.form.variances(structure.unshift)
        )
        return np.sqrt(self.noise_variance * unit)

    def weight_covariance(self, structure: FeatureStructure, rows: Integers, columns: Integers) -> Floats:
        """A part of the covariance of `weights`."""
        units = sparse.eye_array(len(self.mean), format="csr") if self.weight_form else structure.unshift
        left = units[rows]
        right = left if np.array_equal(rows, columns) else units[columns]
        return self.noise_variance * (self.weight_form or self.form).between(left, right)

    def root(self) -> Floats:
        """An F (weights, rank) with FFᵀ = S: exactly so, or for a huge factor to about a tenth."""
        return np.sqrt(self.noise_variance) * self.form.root()


@dataclass(frozen=True)
class Shrunk:
    """The posterior of the shifted weights but the intercept. Their covariance is σ²·factor·factorᵀ."""

    mean: Floats
    factor: Floats
    dof: float
    log_evidence: float | None


def triangular_inverse(upper: Floats) -> Floats:
    """The inverse of an upper triangle, which may be empty."""
    return lapack.dtrtri(upper)[0] if len(upper) else upper


def regularised(design: Floats, response: Floats) -> tuple[Floats, Floats, float]:
    """Minimise ‖response − design·u‖² + ‖u‖² by QR: the R of designᵀdesign + I, u, and the minimum."""
    size = design.shape[1]
    prior = np.eye(size + 1, order="F")
    prior[size, size] = 0.0
    rows = np.empty((len(design), size + 1), order="F")
    rows[:, :size], rows[:, size] = design, response
    root = stack_qr(prior, rows)
    upper = np.asfortranarray(root[:size, :size])
    draws = solve_triangular(upper, root[:size, size])
    # The root's last entry is the minimum too, but has an error of the first order in a huge response's rounding.
    residual = response - design @ draws
    return upper, draws, float(residual @ residual + draws @ draws)


def log_marginal(problem: Problem, variance: float, misfit: float, log_det: float) -> float:
    """The log evidence, given the whitened misfit and the log determinant that the shrunk weights add."""
    intercept = np.log(problem.lead[:, 0] ** 2).sum()
    noise = problem.free_rows * np.log(2 * np.pi * variance) + problem.log_det
    return float(-0.5 * (noise + misfit + log_det + intercept))


def under_normal_prior(problem: Problem, mean: Floats, factor: Any, variance: float) -> Shrunk:
    """For w = mean + factor·u with u ~ N(0, σ²I). Σw is never inverted, so it may be singular."""
    solved = regularised(problem.design @ factor, problem.response - problem.design @ mean)
    return shrunk_from_root(problem, mean, factor, variance, solved)


def shrunk_from_root(
    problem: Problem, mean: Floats, factor: Any, variance: float, solved: tuple[Floats, Floats, float]
) -> Shrunk:
    """As `under_normal_prior`, given what `regularised` returns."""
    upper, draws, misfit = solved
    inverse = triangular_inverse(upper)
    log_det = 2 * np.log(np.abs(np.diag(upper))).sum()
    evidence = log_marginal(problem, variance, (misfit + problem.rest) / variance, log_det)
    return Shrunk(
        mean + factor @ draws, factor @ inverse, len(upper) - float(squares(inverse).sum()), evidence
    )


def fit_figures(problem: Problem, rss: float, dof: float, log_evidence: float | None) -> dict[str, Any]:
    """The summary's figures that every prior has."""
    exact = is_exact(problem, rss)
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


def is_exact(problem: Problem, rss: float) -> bool:
    """Whether the noise variance has to be estimated from a residual that is only rounding."""
    return problem.variance is None and rss <= 4 * problem.resolution


def completed(
    problem: Problem,
    structure: FeatureStructure,
    shrunk: Shrunk,
    variance: float,
    level_prior: LevelPrior | None,
    figures: Mapping[str, Any] | None = None,
    warnings: tuple[str, ...] = (),
) -> Posterior:
    """Put the intercept back: given the other weights it is normal, about the value that suits them best."""
    mean = problem.with_intercept(shrunk.mean)
    factor = shrunk.factor
    if structure.intercept:
        mean[0] += problem.target_shift
        lead = problem.lead[0]
        factor = np.pad(factor, ((1, 0), (1, 0)))
        factor[0] = np.append(1.0, -lead[1:-1] @ shrunk.factor) / lead[0]
    rss = problem.rss(shrunk.mean)
    common = fit_figures(problem, rss, shrunk.dof + structure.intercept, shrunk.log_evidence)
    if is_exact(problem, rss):
        warnings += (EXACT_FIT,)
    return Posterior(
        mean=mean,
        form=Covariance(factor),
        weights=structure.unshift @ mean,
        noise_variance=variance,
        figures={**common, **(figures or {})},
        level_prior=level_prior,
        warnings=warnings,
    )
