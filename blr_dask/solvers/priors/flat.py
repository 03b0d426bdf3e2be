"""Maximum likelihood."""

from itertools import compress
from typing import ClassVar, Literal, NamedTuple

import numpy as np
from scipy.linalg import qr, solve_triangular

from blr_dask.arrays.block import Floats
from blr_dask.errors import listing
from blr_dask.solvers.covariance import Covariance
from blr_dask.solvers.doubts import Doubt
from blr_dask.solvers.estimable import NullSpace
from blr_dask.solvers.matrices import diagonals, triangular_inverse
from blr_dask.solvers.posterior import Posterior, fit_figures
from blr_dask.solvers.prior_factors import PriorFactors
from blr_dask.solvers.priors.base import FoldProblems, Prior, Tuned
from blr_dask.solvers.problem import EPSILON, Figure, Problem
from blr_dask.solvers.structure import FeatureStructure

# Singular values of the scaled columns: below these a direction is absent, or is only rounding in ΦᵀΦ.
_ABSENT_IN_QR = 1e-12
_ABSENT_IN_GRAM = 3e-6
_ROUNDING_IN_GRAM = 3e-7
_CANCELLING = (
    "The inputs lie so far from zero that the minimum-norm weights have few digits. Predictions do not use "
    "them. Centre the inputs if you need the weights."
)


class Flat(Prior):
    """No shrinkage: least squares with classical standard errors, of least norm if features are dependent."""

    kind: Literal["flat"] = "flat"
    tolerated: ClassVar[float] = 1e5  # its users compare digits with other least-squares programs

    def solve(
        self,
        problem: Problem,
        structure: FeatureStructure,
        folds: FoldProblems = (),
        earlier: Posterior | None = None,
    ) -> Posterior:
        size = len(structure.names)
        design, response = problem.pseudo_rows()
        spectrum = _Spectrum.of(problem)
        left, values, right, norms, rank = spectrum
        shift = np.eye(1, size)[0] * problem.target_shift
        warnings: list[str] = []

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
            warnings += _dependence(structure, null, rank)
            if weight_factor is not None:
                warnings.append(_CANCELLING)

        spare = problem.rows - rank
        if problem.variance:
            variance = problem.variance
        elif not spare:
            variance = np.nan
            rss = 0.0
            warnings.append(Doubt.NO_SPARE_ROWS.warning(f" ({problem.rows:,})"))
        elif problem.is_exact(rss):
            variance = 0.0
            warnings.append(Doubt.EXACT_FIT.warning())
        else:
            variance = rss / spare
        evidence = _log_evidence(problem, variance, rss, rank, log_det) if variance > 0 else None
        seen = values[values > _ROUNDING_IN_GRAM]
        return Posterior(
            mean=mean,
            unit_covariance=Covariance(factor),
            weights=weights,
            noise_variance=float(variance),
            figures=fit_figures(problem, rss, rank, evidence),
            warnings=tuple(warnings),
            amplification=float(seen.min(initial=1.0) ** -2),
            null_space=spectrum.null_space(),
            unit_weight_covariance=None if weight_factor is None else Covariance(weight_factor),
        )

    def tuned(
        self, batch: Problem, factors: PriorFactors, start: Floats | None = None, is_trial: bool = False
    ) -> Tuned:
        """Where features are dependent, the evidence lacks a constant that neither the noise nor rho changes."""
        spare = batch.rows - batch.rank
        rss = np.maximum(batch.rest, batch.resolution)
        variance = np.full(len(rss), batch.variance) if batch.variance else rss / np.maximum(spare, 1)
        pivots = np.concatenate([batch.lead[..., 0], diagonals(batch.design)], axis=1)
        log_det = 2 * np.einsum("gi->g", np.log(pivots + (pivots == 0)))
        evidence = _log_evidence(batch, variance, rss, batch.rank, log_det)
        if is_trial:
            return Tuned(variance, evidence)
        variance[batch.is_exact(batch.rest) & (spare > 0)] = 0.0
        names, _ = factors.structure.contrasts()
        return Tuned(variance, evidence, doubts={Doubt.DEPENDENT: batch.rank < len(names)})


def _log_evidence(problem: Problem, variance: Figure, rss: Figure, rank: Figure, log_det: Figure) -> Figure:
    """The restricted likelihood (REML), where `log_det` is that of ΦᵀΦ."""
    spare = problem.rows - rank
    return -0.5 * (spare * np.log(2 * np.pi * variance) + problem.log_det + rss / variance + log_det)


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
        left, values, right = np.linalg.svd(problem.pseudo_rows()[0] / norms)
        rank = int(np.sum(values > (_ABSENT_IN_QR if problem.uses_qr else _ABSENT_IN_GRAM)))
        return _Spectrum(left, values, right, norms, min(rank, problem.rows))

    def null_space(self) -> NullSpace | None:
        if self.rank == len(self.norms):
            return None
        floor = float(self.values[self.rank :].max(initial=0.0))
        return NullSpace.spanned_by(self.right[self.rank :].T, self.norms, floor)


def _of_least_norm(shifted: Floats, null: Floats, structure: FeatureStructure) -> Floats:
    """Move along the directions that the data lacks until the norm in the user's units is least."""
    basis, upper = np.linalg.qr(structure.unshift @ null)
    return shifted - null @ solve_triangular(upper, basis.T @ (structure.unshift @ shifted))


def _dependence(structure: FeatureStructure, null: Floats, rank: int) -> list[str]:
    """A warning that names the contrasts which the rows leave open, if there are any."""
    names, matrix = structure.contrasts()
    if rank >= len(names):
        return []
    directions = np.abs(matrix @ (structure.unshift @ null))
    sizes = abs(matrix) @ (abs(structure.unshift) @ np.abs(null))
    involved = directions.max(axis=1) > 1e-7 * sizes.max(axis=1)
    named = listing(compress(names, involved), most=20)
    return [Doubt.DEPENDENT.warning(f" (rank {rank} of {len(names)}): {named}")]
