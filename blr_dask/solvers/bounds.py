"""The mode of a normal posterior under linear bounds D·w ≥ 0, which is bounded least squares on the statistic.

With w = m + F·z for the posterior's factor F, the penalised RSS rises by ‖z‖². So the mode is the shortest z that
meets the bounds. The covariance stays that of the unbounded fit, since holding a bound fixed would claim to know
that the curve is exactly flat there. Levels that drift are integrated out of that posterior, and then take their
mean given the bounded weights.
"""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
from scipy import sparse
from scipy.optimize import nnls

from blr_dask.arrays.block import Floats
from blr_dask.errors import BlrError
from blr_dask.solvers.drift.solve import process_figures
from blr_dask.solvers.posterior import Posterior, fit_figures
from blr_dask.solvers.problem import Problem
from blr_dask.solvers.structure import FeatureStructure
from blr_dask.statistics.by_cell import CellStatistic
from blr_dask.statistics.statistic import Statistic

_ROUNDING = 1e-6  # of the largest increment


def within_bounds(
    posterior: Posterior,
    bounds: Mapping[str, sparse.csr_array],
    structure: FeatureStructure,
    statistic: Statistic,
    problem: Problem,
    target: int,
) -> Posterior:
    """One target's posterior about its bounded mode. `bounds` has a D for each term, and `problem` the totals."""
    for label, rows in bounds.items():
        if not posterior.estimable(rows).all():
            raise BlrError(
                f"The rows do not determine every weight of the monotone {label}. Lower its `size`, give it "
                "`knots: quantile`, or use the `evidence` prior."
            )
    if all((rows @ posterior.mean >= 0).all() for rows in bounds.values()):
        return posterior
    covariance = posterior.unit_covariance
    stacked = sparse.vstack(list(bounds.values()), format="csr")
    covered = np.delete(np.arange(len(posterior.mean)), covariance.eliminated)
    slack = stacked @ posterior.mean
    shortest = _shortest(stacked[:, covered] @ covariance.factor, slack)
    change = replace(covariance, factor=covariance.factor @ shortest[:, None]).joint_factor()[:, 0]
    for label, rows in bounds.items():
        if (rows @ (posterior.mean + change)).min() < -_ROUNDING * np.abs(slack).max():
            raise BlrError(
                f"The weights of {label} cannot be made monotone, since the prior or an exact fit holds them fixed. "
                "Widen the prior, lower the spline's `size`, or drop `monotone`."
            )
    of_weights = posterior.unit_weight_covariance
    if isinstance(statistic, CellStatistic):
        moved = _with_levels_moved(posterior, shortest, statistic, problem)
    else:
        moved = _with_rss_raised(posterior, _rise(posterior, change, statistic, problem, target), problem)
    return replace(
        moved,
        mean=posterior.mean + change,
        weights=posterior.weights
        + (of_weights.factor @ shortest if of_weights else structure.unshift @ change),
    )


def _shortest(matrix: Floats, slack: Floats) -> Floats:
    """The shortest z with slack + matrix·z ≥ 0.

    By duality it is the projection, on the cone that the rows span, of a z that leaves no slack.
    """
    norms = np.linalg.norm(matrix, axis=1)
    norms[norms == 0] = 1.0
    rows = matrix / norms[:, None]
    tight = np.linalg.lstsq(rows, -slack / norms)[0]
    return nnls(rows.T, tight, maxiter=30 * len(rows))[0] @ rows


def _with_levels_moved(
    posterior: Posterior, step: Floats, statistic: CellStatistic, problem: Problem
) -> Posterior:
    """With the levels given weights that have moved by F·step. Their variances keep their ratios to the noise's."""
    assert posterior.drift
    free = posterior.drift
    drift = replace(free, residual=free.residual - free.factor[:, : len(step)] @ step)
    gram = drift.table.gram(statistic)
    raised = _with_rss_raised(posterior, drift.rss(gram) - free.rss(gram), problem)
    levels = {
        label: figures | process_figures(process, raised.noise_variance)
        for (label, figures), process in zip(posterior.figures["drift"].items(), drift.processes, strict=True)
    }
    return replace(raised, drift=drift, figures={**raised.figures, "drift": levels, "log_likelihood": None})


def _rise(posterior: Posterior, change: Floats, statistic: Statistic, problem: Problem, target: int) -> float:
    """How far the RSS rises with this change of the mean."""
    size = len(change)
    midway = np.zeros(statistic.size)
    midway[:size] = posterior.mean + change / 2
    midway[: problem.first] -= problem.target_shift
    midway[size + target] = -1.0
    return 2 * float(change @ statistic.times(midway)[:size])


def _with_rss_raised(posterior: Posterior, rise: float, problem: Problem) -> Posterior:
    """With the figures of the residuals once the mean has changed. What the bounds keep it from fitting is noise."""
    rss = max(posterior.figures["noise_variance_ml"] * problem.rows + rise, 0.0)
    dof = posterior.figures["effective_dof"]
    figures = {**posterior.figures, **fit_figures(problem, rss, dof, None), "variance_is_approximate": True}
    added = 0.0 if problem.variance else max(rise, 0.0) / max(problem.rows - dof, 1.0)
    return replace(posterior, noise_variance=posterior.noise_variance + added, figures=figures)
