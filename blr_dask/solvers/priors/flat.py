"""Maximum likelihood."""

from typing import ClassVar, Literal, NamedTuple

import numpy as np
from scipy.linalg import qr, solve_triangular

from blr_dask.arrays.block import Floats
from blr_dask.errors import listing
from blr_dask.solvers.covariance import Covariance
from blr_dask.solvers.estimable import NullSpace
from blr_dask.solvers.posterior import EXACT_FIT, Posterior, fit_figures, is_exact, triangular_inverse
from blr_dask.solvers.priors.base import Folds, Prior
from blr_dask.solvers.problem import EPSILON, Problem
from blr_dask.solvers.structure import FeatureStructure

# Singular values of the scaled columns: below these a direction is absent, or is only rounding in ΦᵀΦ.
_ABSENT_IN_QR = 1e-12
_ABSENT_IN_GRAM = 3e-6
_ROUNDING_IN_GRAM = 3e-7
_CANCELLING = (
    " The inputs lie so far from zero that these weights have few digits; predictions do not use them."
)


class Flat(Prior):
    """No shrinkage: least squares with classical standard errors, of least norm if features are dependent."""

    kind: Literal["flat"] = "flat"
    tolerated: ClassVar[float] = 1e5  # its users compare digits with other least-squares programs

    def solve(
        self,
        problem: Problem,
        structure: FeatureStructure,
        folds: Folds = (),
        earlier: Posterior | None = None,
    ) -> Posterior:
        size = len(structure.names)
        design = _with_intercept(problem)
        response = np.concatenate([problem.lead[:, -1], problem.response])
        spectrum = _Spectrum.of(problem)
        left, values, right, norms, rank = spectrum
        shift = np.eye(1, size)[0] * problem.target_shift
        warnings = []

        if rank == size:
            root = qr(np.column_stack([design, response]), mode="r")[0]
            mean = solve_triangular(root[:, :size], root[:, size]) + shift
            factor = triangular_inverse(root[:, :size])
            rss = problem.rest
            weights = structure.unshift @ mean
            weight_factor = None
            log_det = 2 * np.log(np.abs(np.diag(root))).sum()
        else:
            factor = right[:rank].T / values[:rank] / norms[:, None]
            mean = factor @ (response @ left[:, :rank]) + shift
            rss = problem.rest + float(np.sum((response @ left[:, rank:]) ** 2))
            null = np.where(np.linalg.norm(right[rank:], axis=0) > 1e-7, right[rank:], 0.0).T / norms[:, None]
            least = _of_least_norm(both := np.column_stack([mean, factor]), null, structure)
            weights, weight_factor = np.hsplit(structure.unshift @ least, [1])
            weights = weights[:, 0]
            log_det = -2 * np.log(np.abs(np.diag(np.linalg.qr(weight_factor, mode="r")))).sum()
            # Far from zero, the least-norm weights cancel so badly that only the others can predict.
            harm = np.linalg.norm(design @ (least - both), axis=0) + EPSILON * (norms @ np.abs(least))
            if (harm <= 1e-10 * (norms @ np.abs(both))).all():
                mean = least[:, 0]
                factor = least[:, 1:]
                weight_factor = None
            warnings.append(
                _dependence(structure, null, rank) + ("" if weight_factor is None else _CANCELLING)
            )

        spare = problem.rows - rank
        if problem.variance:
            variance = problem.variance
        elif not spare:
            variance = np.nan
            rss = 0.0
            warnings.append(
                f"{problem.rows} rows leave nothing to estimate the noise from, so the variances, the "
                "likelihood and the evidence are undefined. Give `noise.variance`, or another prior."
            )
        elif is_exact(problem, rss):
            variance = 0.0
            warnings.append(EXACT_FIT)
        else:
            variance = rss / spare
        evidence = None
        if variance > 0:
            evidence = -0.5 * (
                spare * np.log(2 * np.pi * variance) + problem.log_det + rss / variance + log_det
            )
        seen = values[values > _ROUNDING_IN_GRAM]
        return Posterior(
            mean=mean,
            form=Covariance(factor),
            weights=weights,
            noise_variance=variance,
            figures=fit_figures(problem, rss, rank, evidence),
            warnings=tuple(warnings),
            amplification=float(seen.min(initial=1.0) ** -2),
            null_space=spectrum.null_space(),
            weight_form=None if weight_factor is None else Covariance(weight_factor),
        )


class _Spectrum(NamedTuple):
    """The singular value decomposition of the features over their `norms`, and their rank."""

    left: Floats
    values: Floats
    right: Floats
    norms: Floats
    rank: int

    @staticmethod
    def of(problem: Problem) -> "_Spectrum":
        norms = problem.column_norms()
        norms[norms == 0] = 1.0
        left, values, right = np.linalg.svd(_with_intercept(problem) / norms)
        rank = int(np.sum(values > (_ABSENT_IN_QR if problem.uses_qr else _ABSENT_IN_GRAM)))
        return _Spectrum(left, values, right, norms, min(rank, problem.rows))

    def null_space(self) -> NullSpace | None:
        if self.rank == len(self.norms):
            return None
        floor = float(self.values[self.rank :].max(initial=0.0))
        return NullSpace.spanned_by(self.right[self.rank :].T, self.norms, floor)


def _with_intercept(problem: Problem) -> Floats:
    """The pseudo-rows of all the features."""
    return np.vstack([problem.lead[:, :-1], np.pad(problem.design, ((0, 0), (len(problem.lead), 0)))])


def _of_least_norm(shifted: Floats, null: Floats, structure: FeatureStructure) -> Floats:
    """Move along the directions that the data lacks until the norm in the user's units is least."""
    basis, upper = np.linalg.qr(structure.unshift @ null)
    return shifted - null @ solve_triangular(upper, basis.T @ (structure.unshift @ shifted))


def _dependence(structure: FeatureStructure, null: Floats, rank: int) -> str:
    directions = np.abs(structure.unshift @ null)
    sizes = abs(structure.unshift) @ np.abs(null)
    involved = directions.max(axis=1) > 1e-7 * sizes.max(axis=1)
    names = listing((name for name, flag in zip(structure.names, involved, strict=True) if flag), most=20)
    return (
        f"The features are linearly dependent (rank {rank} of {len(structure.names)}): {names}. The weights "
        "are the minimum-norm solution. Remove a feature or choose another prior to make them unique."
    )
