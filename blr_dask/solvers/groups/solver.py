"""From the statistics of a batch of groups to their posteriors: which have enough rows, their rho, their weights."""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from blr_dask.arrays.block import Flags, Floats, Integers
from blr_dask.solvers.doubts import Doubt
from blr_dask.solvers.groups.posteriors import GroupPosteriors
from blr_dask.solvers.matrices import column_squares, diagonals, times, triangular_inverse
from blr_dask.solvers.posterior import under_normal_prior, with_intercept
from blr_dask.solvers.prior_factors import PriorFactors
from blr_dask.solvers.priors import Evidence, Flat, Prior
from blr_dask.solvers.priors.base import Tuned
from blr_dask.solvers.problem import Problem, batch_problems
from blr_dask.solvers.rho_search import WANDERING, best_rhos
from blr_dask.solvers.structure import FeatureStructure
from blr_dask.statistics.by_group import GroupStatistic
from blr_dask.statistics.packed import packed_roots

_BATCH_ENTRIES = 2**18


@dataclass(frozen=True)
class Solved:
    """The posteriors of the groups with these `keys`.

    `doubts` counts groups by what is amiss with them, and `amplification` is how far the Gram form magnified rounding.
    """

    keys: Integers
    posteriors: GroupPosteriors
    doubts: Counter[Doubt]
    amplification: float


@dataclass(frozen=True)
class GroupSolver:
    """A flat, normal or evidence prior on a structure. `variance` is σ² where it is known.

    `rho` is 0 for independent noise. If it is None it is estimated, from rows at most `longest_gap` apart.
    """

    prior: Prior
    structure: FeatureStructure
    target_shifts: Floats
    variance: float | None
    rho: float | None
    longest_gap: int

    @cached_property
    def _factors(self) -> PriorFactors:
        return PriorFactors(self.structure)

    @property
    def _features(self) -> int:
        return len(self.structure.names)

    @cached_property
    def _prior(self) -> Prior:
        return self.prior if self.structure.shrunk_count else Flat()

    def __call__(self, statistic: GroupStatistic) -> list[Solved]:
        """Every group, in batches that stay in the cache."""
        step = max(_BATCH_ENTRIES // statistic.size**2, 1)
        return [self._solved(statistic.part(at, at + step)) for at in range(0, len(statistic.keys), step)]

    def _problems(
        self, statistic: GroupStatistic, groups: Integers, rhos: Floats, longest: int = 2**62
    ) -> list[Problem]:
        """A batch for each target."""
        roots, log_det = statistic.roots(groups, rhos, self._features, longest)
        shared = (statistic.uses_qr, self.structure.intercept, self.variance, self.target_shifts)
        return batch_problems(roots, statistic.rows[groups], log_det, *shared)

    def _has_enough(self, statistic: GroupStatistic, batch: Problem) -> Flags:
        """A row to spare for each of the noise variance, rho and the precisions, where they are estimated."""
        needed = (self.variance is None) + (self.rho is None)
        if isinstance(self._prior, Flat):
            enough = batch.rows - batch.rank >= np.maximum(needed, batch.rank < self._features)
        else:
            enough = batch.free_rows >= needed + isinstance(self._prior, Evidence)
        return enough if self.rho is not None else enough & (statistic.pairs(self.longest_gap) > 0)

    def _best_rhos(self, statistic: GroupStatistic, groups: Integers) -> Floats:
        """Each trial's search for the precisions starts where the group's last one ended."""
        starts = np.full((len(self.target_shifts), len(statistic.keys), len(self._factors.sizes)), np.nan)

        def log_evidence(rhos: Floats, chosen: Integers) -> Floats:
            total = np.zeros(len(chosen))
            for batch, own in zip(
                self._problems(statistic, chosen, rhos, self.longest_gap), starts, strict=True
            ):
                tuned = self._prior.tuned(batch, self._factors, own.take(chosen, axis=0), is_trial=True)
                total += tuned.log_evidence
                if tuned.variances is not None:
                    own[chosen] = tuned.variances
            return total

        return best_rhos(log_evidence, groups)

    def _solved(self, statistic: GroupStatistic) -> Solved:
        every = np.arange(len(statistic.keys))
        rhos = np.full(len(every), np.nan if self.rho is None else self.rho)
        batches = self._problems(statistic, every, np.nan_to_num(rhos))
        enough = self._has_enough(statistic, batches[0])
        amplification = (
            1.0 if statistic.uses_qr else max(self._amplification(each, enough) for each in batches)
        )
        doubts: dict[Doubt, Flags] = {}
        if self.rho is None:
            searched = every[enough & ~np.all([_is_exact(each) for each in batches], axis=0)]
            rhos[searched] = self._best_rhos(statistic, searched)
            is_unsigned = ~statistic.has_odd_gaps() & ~np.isnan(rhos)
            rhos[is_unsigned] = np.abs(rhos[is_unsigned])
            doubts = {
                Doubt.UNSIGNED_RHO: is_unsigned[enough],
                Doubt.WANDERING: np.abs(rhos[enough]) > WANDERING,
            }
        groups = every[enough]
        targets = []
        for batch in self._problems(statistic, groups, np.nan_to_num(rhos[groups])):
            tuned = self._prior.tuned(batch, self._factors)
            found = _weights(batch, tuned)
            targets.append(self._figures(batch, tuned, found))
            for doubt, flags in {Doubt.EXACT_FIT: _is_exact(batch), **tuned.doubts}.items():
                doubts[doubt] = flags | doubts.get(doubt, False)
        arrays: dict[str, Any] = {
            name: np.stack([each[name] for each in targets], axis=1) for name in targets[0]
        }
        arrays |= {
            "rows": np.zeros(len(groups), np.int64),
            "rho": rhos[groups],
            "probes": _probes(batch, found.null),
        }
        is_fitted = ~np.isnan(arrays["noise_variance"]).any(axis=1)
        posteriors = GroupPosteriors(**{name: values[is_fitted] for name, values in arrays.items()})
        posteriors = GroupPosteriors.gathered([posteriors], [groups[is_fitted]], len(every))
        posteriors.rows[:] = statistic.rows
        counts = Counter({doubt: int(np.count_nonzero(flags & is_fitted)) for doubt, flags in doubts.items()})
        return Solved(statistic.keys, posteriors, counts, amplification)

    def _amplification(self, batch: Problem, chosen: Flags) -> float:
        """Splines and levels depend on the intercept exactly, which does no harm, as do any features in few rows."""
        squares = batch.column_norms() ** 2
        pivots = np.concatenate([batch.lead[..., 0], diagonals(batch.design)], axis=1) ** 2
        has_spare = batch.rows > batch.rank
        matters = (pivots > 0) | (self.structure.dense & has_spare[:, None])
        if not isinstance(self._prior, Flat):  # the prior then holds weights of a bounded size
            matters &= self.structure.unbounded
        dependence = squares / np.maximum(pivots, 1e-16 * squares + 1e-300) * matters
        rss = np.maximum(batch.rest, batch.resolution if self.variance is None else self.variance)
        exactness = batch.accumulated / rss * has_spare
        return float(max(dependence[chosen].max(initial=1.0), exactness[chosen].max(initial=1.0)))

    def _figures(self, batch: Problem, tuned: Tuned, found: "_Weights") -> dict[str, Floats]:
        """One target's part of the posteriors. Where features are dependent, the weights are of least norm."""
        unshift = self.structure.unshift.toarray()
        deviation = np.sqrt(tuned.noise_variance)[:, None]
        both = unshift @ np.concatenate([found.mean[..., None], found.factor], axis=2)
        if found.null is not None:
            lacking = found.null.any(axis=(1, 2))
            null = unshift @ found.null[lacking]
            null /= np.sqrt(np.maximum(column_squares(null), 1e-300))[:, None]
            both[lacking] -= null @ (np.linalg.pinv(null) @ both[lacking])
        weight_std = np.sqrt(column_squares(both[:, :, 1:].mT)) * deviation
        if tuned.undetermined is not None:
            weight_std[tuned.undetermined] = np.nan
        rss = batch.rss(found.mean[:, batch.first :])
        return {
            "mean": found.mean,
            "root": packed_roots(found.factor.mT) * deviation,
            "weights": both[:, :, 0],
            "weight_std": weight_std,
            "noise_variance": tuned.noise_variance,
            "effective_dof": np.where(tuned.doubts.get(Doubt.LIKE_THE_NOISE, False), np.nan, found.dof),
            "r_squared": 1 - rss / np.where(batch.total > batch.resolution, batch.total, np.nan),
        }


def _is_exact(batch: Problem) -> Flags:
    """Whether least squares leaves only rounding, though it has rows to spare."""
    return batch.is_exact(batch.rest) & (batch.rows > batch.rank)


class _Weights(NamedTuple):
    """N(mean, σ²·factor·factorᵀ) over the shifted weights. The columns of `null` are what no row determines."""

    mean: Floats
    factor: Floats
    dof: Floats
    null: Floats | None = None


def _weights(batch: Problem, tuned: Tuned) -> _Weights:
    """The posteriors under a tuned prior."""
    if tuned.mean is not None:
        shrunk = under_normal_prior(batch, tuned.mean, tuned.factor, tuned.noise_variance, tuned.unshrinking)
        return _Weights(*with_intercept(batch, shrunk), shrunk.dof + batch.first)
    upper, response = batch.pseudo_rows()
    inverse = triangular_inverse(upper)
    is_present = (diagonals(upper) != 0)[:, None]
    mean = times(inverse, response)
    mean[:, 0] += batch.target_shift
    null = None if is_present.all() else inverse * ~is_present
    return _Weights(mean, inverse * is_present, batch.rank.astype(float), null)


def _probes(batch: Problem, null: Floats | None) -> Floats:
    """Two random directions among those that no row determines, without the entries that are only rounding."""
    norms = batch.column_norms()
    if null is None:
        return np.empty((*norms.shape, 0))
    norms[norms == 0] = 1.0
    scaled = null * norms[:, :, None] / norms[:, None]
    scaled[np.abs(scaled) < 1e-9] = 0.0
    return scaled @ np.random.default_rng(0).uniform(1, 2, (norms.shape[1], 2)) / norms[:, :, None]
