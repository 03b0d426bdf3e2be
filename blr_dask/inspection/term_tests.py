"""The Wald test that a whole term is zero. Under a flat prior it is the F test of dropping the term."""

import numpy as np
from scipy import sparse
from scipy.special import chdtrc, fdtrc

from blr_dask.arrays.block import Flags, Floats, Integers
from blr_dask.features.decomposition import by_term, by_view
from blr_dask.fitted import Fitted
from blr_dask.solvers.posterior import Posterior
from blr_dask.solvers.priors import Penalty
from blr_dask.statistics.statistic import Statistic

_MOST_WEIGHTS = 1500  # of a term that is tested, since the work grows with their cube
_ROUNDING = 1e-6


def is_selected(fitted: Fitted) -> Flags:
    """The weights of terms that were picked for how well they fit these rows, by `auto` or by a sparse penalty.

    A p-value would take no account of the picking, and be too small.
    """
    features = fitted.features
    prior = fitted.spec.prior
    flags = np.full(features.size, isinstance(prior, Penalty) and prior.q <= 1 and prior.strength != 0)
    chosen = {position for term in fitted.chosen_terms for position in features.positions_of_terms[term]}
    for effects in by_term(by_view(features)).values():
        if any(features.owners[position] in chosen for effect in effects for position in effect.positions):
            flags[np.concatenate([effect.columns for effect in effects])] = True
    return flags


@np.errstate(all="ignore")
def p_value(fitted: Fitted, target: int, columns: Integers) -> float:
    """For the term that has these weights; NaN if there is no test.

    If the term is zero, mᵀS⁻¹m is a sum of χ² variables, weighted by the eigenvalues of the term's part of SΦᵀΦ.
    They are all 1 without shrinkage. Otherwise Satterthwaite's approximation matches the sum's two moments.
    """
    posterior = fitted.posteriors[target]
    lacks_errors = posterior.sandwich and np.isin(columns, posterior.sandwich.lacking).any()
    if lacks_errors or not 0 < len(columns) <= _MOST_WEIGHTS:
        return np.nan
    rows, dof, squares = _tested(posterior, fitted.statistics[target], columns)
    if not dof > _ROUNDING:
        return np.nan
    numerator = max(dof**2 / squares, 1.0)
    denominator = fitted.inference_dof(target)
    if posterior.sandwich and numerator > denominator + _ROUNDING:
        return np.nan  # the clusters are too few to show every direction
    covariance = posterior.with_standard_errors.unit_covariance.between(rows, rows)
    ratio = _squared_distance(rows @ posterior.mean, covariance) / posterior.noise_variance / dof
    if np.isinf(denominator):
        return float(chdtrc(numerator, ratio * numerator))
    return float(fdtrc(numerator, denominator, ratio))


def _tested(
    posterior: Posterior, statistic: Statistic, columns: Integers
) -> tuple[sparse.csr_array, float, float]:
    """The functions of the weights to test, and the sums of those eigenvalues and of their squares."""
    size = len(posterior.mean)
    identity = sparse.eye_array(size, format="csr")
    rows = identity[columns]
    if posterior.null_space:  # only the functions l of the term with lᵀSΦᵀΦ = lᵀ are estimable
        norms = posterior.null_space.norms
        spread = posterior.unit_covariance.between(identity, rows)
        projected = statistic.times(np.pad(spread, ((0, statistic.size - size), (0, 0))))[:size].T
        left, values, _ = np.linalg.svd(
            (projected - rows) * norms[columns, None] / norms, full_matrices=False
        )
        rows = sparse.csr_array(left[:, values < 10 * _ROUNDING].T * norms[columns]) @ rows
        return rows, rows.shape[0], rows.shape[0]
    if posterior.drift:  # its statistic is not the one that was solved, so take the bound that errs safely
        dof = float(posterior.dof(statistic)[columns].sum())
        return rows, dof, dof
    hat = posterior.unit_covariance.between(rows, statistic.cross(columns, np.arange(size)))
    return rows, float(np.trace(hat)), float(np.sum(hat * hat.T))


def _squared_distance(mean: Floats, covariance: Floats) -> np.floating:
    """meanᵀ·covariance⁺·mean, whatever the units of the entries."""
    scale = np.sqrt(np.diag(covariance))
    scale[scale == 0] = 1.0
    values, vectors = np.linalg.eigh(covariance / np.outer(scale, scale))
    kept = values > 1e-13 * values[-1]
    return np.sum(((mean / scale) @ vectors[:, kept]) ** 2 / values[kept])
