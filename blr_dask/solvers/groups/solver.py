"""From the statistics of a batch of groups to their posteriors: which have enough rows, their rho, their weights."""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from blr_dask.arrays.block import Flags, Floats, Integers
from blr_dask.solvers.groups.evidence import tuned_evidence
from blr_dask.solvers.groups.posteriors import GroupPosteriors
from blr_dask.solvers.groups.prior_factors import PriorFactors
from blr_dask.solvers.groups.problems import (
    Problems,
    Tuned,
    Weights,
    column_squares,
    diagonals,
    times,
    tuned_flat,
    tuned_normal,
    weights,
)
from blr_dask.solvers.groups.rho_search import least
from blr_dask.solvers.priors import Evidence, Flat, Normal, Prior
from blr_dask.solvers.structure import FeatureStructure
from blr_dask.statistics.by_group import GroupStatistic
from blr_dask.statistics.packed import packed_roots

_BATCH_ENTRIES = 2**18


@dataclass(frozen=True)
class Solved:
    """The posteriors of the groups with these `keys`.

    `doubts` counts groups by what is amiss with them, and `loss` is how far the Gram form magnified rounding.
    """

    keys: Integers
    posteriors: GroupPosteriors
    doubts: Counter[str]
    loss: float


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

    @property
    def _is_flat(self) -> bool:
        return isinstance(self.prior, Flat) or not self.structure.shrunk_count

    def __call__(self, statistic: GroupStatistic) -> list[Solved]:
        """Every group, in batches that stay in the cache."""
        step = max(_BATCH_ENTRIES // statistic.size**2, 1)
        return [self._solved(statistic.part(at, at + step)) for at in range(0, len(statistic.keys), step)]

    def _problems(
        self, statistic: GroupStatistic, groups: Integers, rhos: Floats, longest: int = 2**62
    ) -> list[Problems]:
        """One for each target."""
        size = self._features
        roots, log_det = statistic.roots(groups, rhos, size, longest)
        rests = column_squares(roots[:, size:, size:])
        return [
            Problems(
                upper=roots[:, :size, :size],
                column=roots[:, :size, size + target],
                rest=rests[:, target],
                rows=statistic.rows[groups],
                log_det=log_det,
                first=int(self.structure.intercept),
                uses_qr=statistic.uses_qr,
                variance=self.variance,
                target_shift=float(shift),
            )
            for target, shift in enumerate(self.target_shifts)
        ]

    def _tuned(self, problems: Problems, ratios: Floats | None = None) -> Tuned:
        if self._is_flat:
            return tuned_flat(problems)
        if isinstance(self.prior, Normal):
            mean, factor = self.prior.shifted(self.structure)
            return tuned_normal(problems, mean, factor.toarray() if sparse.issparse(factor) else factor)
        return tuned_evidence(problems, self._factors, ratios)

    def _has_enough(self, statistic: GroupStatistic, problems: Problems) -> Flags:
        """A row to spare for each of the noise variance, rho and the precisions, where they are estimated."""
        needed = (self.variance is None) + (self.rho is None)
        if self._is_flat:
            enough = problems.rows - problems.rank >= np.maximum(needed, problems.rank < self._features)
        else:
            enough = problems.free_rows >= needed + isinstance(self.prior, Evidence)
        return enough if self.rho is not None else enough & (statistic.pairs(self.longest_gap) > 0)

    def _best_rhos(self, statistic: GroupStatistic, groups: Integers) -> Floats:
        precisions = (
            0 if self._is_flat or isinstance(self.prior, Normal) else self._factors.membership.shape[1]
        )
        ratios = np.full((len(self.target_shifts), len(statistic.keys), precisions), np.nan)

        def cost(stretched: Floats, chosen: Integers) -> Floats:
            total = np.zeros(len(chosen))
            batches = self._problems(statistic, chosen, np.tanh(stretched), self.longest_gap)
            for problems, starts in zip(batches, ratios, strict=True):
                own = starts[chosen]
                total -= self._tuned(problems, own).log_evidence
                starts[chosen] = own
            return total

        return np.tanh(least(cost, groups)).round(5)

    def _solved(self, statistic: GroupStatistic) -> Solved:
        every = np.arange(len(statistic.keys))
        rhos = np.full(len(statistic.keys), self.rho or 0.0)
        batches = self._problems(statistic, every, rhos)
        enough = self._has_enough(statistic, batches[0])
        groups = every[enough]
        is_searched = enough & ~np.all([each.is_exact for each in batches], axis=0)
        loss = 1.0 if statistic.uses_qr else max(self._loss(each, enough) for each in batches)
        if self.rho is None and is_searched.any():
            rhos[is_searched] = self._best_rhos(statistic, every[is_searched])
        batches = self._problems(statistic, groups, rhos[groups])
        if self.rho is None:
            rhos[~is_searched] = np.nan
        tuned = [self._tuned(each) for each in batches]
        found = [weights(*pair) for pair in zip(batches, tuned, strict=True)]
        targets = [self._figures(*each) for each in zip(batches, tuned, found, strict=True)]
        posteriors = GroupPosteriors(
            rows=np.zeros(len(groups), np.int64),
            rho=rhos[groups],
            probes=_probes(batches[0], found[0].null),
            **{name: np.stack([each[name] for each in targets], axis=1) for name in targets[0]},
        )
        posteriors = GroupPosteriors.gathered([posteriors], [groups], len(every))
        posteriors.rows[:] = statistic.rows
        doubts = {
            "exact": np.any([each.is_exact for each in batches], axis=0),
            "dependent": (batches[0].rank < self._features) & self._is_flat,
            "unsettled": np.any([each.unsettled for each in tuned if each.unsettled is not None], axis=0),
        }
        counts = Counter({name: int(np.count_nonzero(flags)) for name, flags in doubts.items()})
        return Solved(statistic.keys, posteriors, counts, loss)

    def _loss(self, problems: Problems, chosen: Flags) -> float:
        """Splines and levels depend on the intercept exactly, which does no harm, as do any features in few rows."""
        squares = column_squares(problems.upper)
        pivots = diagonals(problems.upper) ** 2
        has_spare = problems.rows > problems.rank
        matters = problems.is_present | (self.structure.dense & has_spare[:, None])
        if not self._is_flat:  # the prior then holds weights of a bounded size
            matters &= self.structure.unbounded
        dependence = squares / np.maximum(pivots, 1e-16 * squares + 1e-300) * matters
        rss = np.maximum(problems.rest, problems.resolution if self.variance is None else self.variance)
        exactness = problems.accumulated / rss * has_spare
        return float(max(dependence[chosen].max(initial=1.0), exactness[chosen].max(initial=1.0)))

    def _figures(self, problems: Problems, tuned: Tuned, found: Weights) -> dict[str, Floats]:
        """One target's part of the posteriors. Where features are dependent, the weights are of least norm."""
        unshift = self.structure.unshift.toarray()
        deviation = np.sqrt(tuned.noise_variance)[:, None]
        both = unshift @ np.concatenate([found.mean[..., None], found.factor], axis=2)
        if found.null is not None:
            lacking = found.null.any(axis=(1, 2))
            null = unshift @ found.null[lacking]
            null /= np.sqrt(np.maximum(column_squares(null), 1e-300))[:, None]
            both[lacking] -= null @ (np.linalg.pinv(null) @ both[lacking])
        shifted = found.mean - problems.target_shift * np.eye(1, self._features)
        rss = np.sum((problems.column - times(problems.upper, shifted)) ** 2, axis=1) + problems.rest
        total = np.sum(problems.response**2, axis=1) + problems.rest
        return {
            "mean": found.mean,
            "root": packed_roots(found.factor.mT) * deviation,
            "weights": both[:, :, 0],
            "weight_std": np.sqrt(column_squares(both[:, :, 1:].mT)) * deviation,
            "noise_variance": tuned.noise_variance,
            "effective_dof": found.dof,
            "r_squared": 1 - rss / np.where(total > problems.resolution, total, np.nan),
        }


def _probes(problems: Problems, null: Floats | None) -> Floats:
    """Two random directions among those that no row determines, without the entries that are only rounding."""
    if null is None:
        return np.empty((*problems.column.shape, 0))
    norms = np.sqrt(column_squares(problems.upper))
    norms[norms == 0] = 1.0
    scaled = null * norms[:, :, None] / norms[:, None]
    scaled[np.abs(scaled) < 1e-9] = 0.0
    return scaled @ np.random.default_rng(0).uniform(1, 2, (norms.shape[1], 2)) / norms[:, :, None]
