"""One target's posterior, and the solve that every proper normal prior shares."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse
from scipy.linalg import lapack, solve_triangular

from blr_dask.core.block import Floats
from blr_dask.core.solve.problem import Problem
from blr_dask.core.statistics.statistic import stack_qr
from blr_dask.core.structure import Structure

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
    """N(mean, factor·factorᵀ) over the shifted weights. `weights` is the mean in the user's units.

    `figures` go to the summary. `amplification` is how far the solver saw rounding in ΦᵀΦ magnified.
    If it `is_delicate`, φᵀSφ would cancel badly when summed from the entries of S.
    """

    mean: Floats
    factor: Floats
    weights: Floats
    noise_variance: float
    figures: Mapping[str, Any]
    level_prior: LevelPrior | None = None
    warnings: tuple[str, ...] = ()
    amplification: float = 1.0
    is_delicate: bool = False
    weight_factor: Floats | None = None  # of the covariance of `weights`, where `factor` does not give it

    def factor_of_weights(self, structure: Structure) -> Floats:
        return structure.unshift @ self.factor if self.weight_factor is None else self.weight_factor


@dataclass(frozen=True)
class Shrunk:
    """The posterior of the shifted weights but the intercept."""

    mean: Floats
    factor: Floats
    dof: float
    log_evidence: float | None


def triangular_inverse(upper: Floats) -> Floats:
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
    return upper, solve_triangular(upper, root[:size, size]), float(root[size, size] ** 2)


def log_marginal(problem: Problem, variance: float, misfit: float, log_det: float) -> float:
    """The log evidence, given the whitened misfit and the log determinant that the shrunk weights add."""
    intercept = np.log(problem.lead[:, 0] ** 2).sum()
    noise = problem.free_rows * np.log(2 * np.pi * variance) + problem.log_det
    return float(-0.5 * (noise + misfit + log_det + intercept))


def under_normal_prior(problem: Problem, mean: Floats, factor: Any, variance: float) -> Shrunk:
    """For w = mean + factor·u with u ~ N(0, I). Σw is never inverted, so it may be singular."""
    deviation = np.sqrt(variance)
    upper, draws, misfit = regularised(
        problem.design @ factor / deviation, (problem.response - problem.design @ mean) / deviation
    )
    inverse = triangular_inverse(upper)
    log_det = 2 * np.log(np.abs(np.diag(upper))).sum()
    evidence = log_marginal(problem, variance, misfit + problem.rest / variance, log_det)
    return Shrunk(mean + factor @ draws, factor @ inverse, len(upper) - float(np.sum(inverse**2)), evidence)


def fit_figures(problem: Problem, rss: float, dof: float, log_evidence: float | None) -> dict[str, Any]:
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
    structure: Structure,
    shrunk: Shrunk,
    variance: float,
    level_prior: LevelPrior | None,
    figures: Mapping[str, Any] | None = None,
    warnings: tuple[str, ...] = (),
) -> Posterior:
    """Put the intercept back: given the other weights it is normal, about the value that suits them best."""
    mean, factor = problem.with_intercept(shrunk.mean), shrunk.factor
    if structure.intercept:
        mean[0] += problem.target_shift
        lead = problem.lead[0]
        factor = np.pad(factor, ((1, 0), (1, 0)))
        factor[0] = np.append(np.sqrt(variance), -lead[1:-1] @ shrunk.factor) / lead[0]
    rss = problem.rss(shrunk.mean)
    common = fit_figures(problem, rss, shrunk.dof + structure.intercept, shrunk.log_evidence)
    warnings += (EXACT_FIT,) * is_exact(problem, rss)
    weights = structure.unshift @ mean
    return Posterior(mean, factor, weights, variance, {**common, **(figures or {})}, level_prior, warnings)
