"""From the merged statistics to each target's posterior, on the client."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import reduce
from operator import add
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from blr_dask.arrays.block import Floats
from blr_dask.arrays.threads import single_threaded
from blr_dask.errors import BlrError
from blr_dask.features.map import FeatureMap
from blr_dask.features.monotone import increments
from blr_dask.fitting.partition_statistics import PartitionStatistics
from blr_dask.fitting.structures.base import PooledStructure
from blr_dask.per import GroupModels
from blr_dask.solvers.bounds import within_bounds
from blr_dask.solvers.conditioning import worst_amplification
from blr_dask.solvers.covariance import squares
from blr_dask.solvers.posterior import Posterior
from blr_dask.solvers.priors import Evidence, Prior
from blr_dask.statistics.statistic import Statistic

THREADED_FROM = 2048  # features; a smaller solve gains little from threads, and its bits would follow them
_WIDEST_WEIGHTS = 1e10  # a ratio of noise variances, past which the Gram form loses the lighter rows
_DOUBTFUL = 1e10


class RoundingAmplification(NamedTuple):
    """How far the Gram form magnified rounding, and why."""

    magnification: float = 1.0
    cause: str = ""

    def describe(self) -> str:
        """As a clause for a message."""
        digits = min(np.log10(self.magnification), 16)
        return f"the Gram form loses about {digits:.0f} of 16 digits, since {self.cause}"

    def warnings(self, solver: str) -> list[str]:
        """A warning if the final answer came from the Gram form, and that lost most digits."""
        if self.magnification <= _DOUBTFUL:
            return []
        if solver == "gram":
            return [f"With `solver: gram` the answer is in doubt: {self.describe()}. Use `solver: auto`."]
        return [
            f"The answer is in doubt: {self.describe()}, and the more accurate square-root form (QR) cannot "
            "be used beside a drift or a huge factor. Centre the inputs, and remove those that repeat "
            "others."
        ]


@dataclass(frozen=True)
class Solution:
    """A statistic and a posterior for each target, and the worst amplification among them.

    Under `per` those lists are empty, and `groups` has the posteriors, with their `warnings`.
    """

    statistics: list[Statistic]
    posteriors: list[Posterior]
    amplification: RoundingAmplification
    groups: GroupModels | None = None
    warnings: Sequence[str] = ()


@dataclass(frozen=True)
class Solver:
    """The job's prior on a feature map. It reads no rows."""

    prior: Prior
    features: FeatureMap
    target_shifts: Floats
    structure: PooledStructure[Any]

    def solve(
        self,
        sums: PartitionStatistics,
        key_for: Callable[[int], str],
        variance: float | None,
        starts: Sequence[Posterior] = (),
    ) -> Solution:
        """Each target's posterior, from the statistic that `key_for` names. A search may begin at `starts`."""
        keys = [key_for(target) for target in range(len(self.target_shifts))]
        statistics: dict[str, Statistic] = {}
        posteriors: dict[int, Posterior] = {}
        amplifications = [RoundingAmplification()]
        for key in dict.fromkeys(keys):
            folds = sums.folds(key)
            targets = [target for target, own in enumerate(keys) if own == key]
            whole = statistics[key] = self.structure.completed(reduce(add, folds))
            with nullcontext() if len(whole.matrix) >= THREADED_FROM else single_threaded():
                splits = self._splits(folds, variance)
                fits = self._fits(
                    self.prior, whole, variance, targets, splits, starts, increments(self.features)
                )
                for target, (found, amplification) in zip(targets, fits, strict=True):
                    posteriors[target] = _sharing_covariance(
                        _marked_if_ill_conditioned(found, whole), posteriors.get(target - 1)
                    )
                    amplifications.append(amplification)
            spread = np.exp(min(np.ptp(sums.reached.get(key, [0.0])), 700))
            if spread > _WIDEST_WEIGHTS and not whole.uses_qr:
                amplifications.append(RoundingAmplification(spread, "the noise variances differ hugely"))
        in_order = [posteriors[target] for target in range(len(keys))]
        return Solution([statistics[key] for key in keys], in_order, max(amplifications))

    def log_evidence(self, statistic: Statistic, variance: float | None) -> float:
        """Summed over the targets. The `evidence` prior stands in for one that has none."""
        return sum(fit.figures["log_evidence"] or 0.0 for fit, _ in self._trial_fits(statistic, variance))

    def amplification(self, statistic: Statistic, variance: float | None) -> RoundingAmplification:
        """How far a solve of this statistic would magnify rounding."""
        return max(each for _, each in self._trial_fits(statistic, variance))

    def _trial_fits(
        self, statistic: Statistic, variance: float | None
    ) -> list[tuple[Posterior, RoundingAmplification]]:
        prior = (self.prior if self.prior.has_evidence else Evidence()).thorough().limited(0.0)
        with single_threaded():
            return list(self._fits(prior, statistic, variance, range(len(self.target_shifts))))

    def _fits(
        self,
        prior: Prior,
        statistic: Statistic,
        variance: float | None,
        targets: Sequence[int],
        splits: Sequence[tuple[Sequence[Any], Sequence[Any]]] = (),
        starts: Sequence[Posterior] = (),
        bounds: Mapping[str, sparse.csr_array] | None = None,
    ) -> Iterator[tuple[Posterior, RoundingAmplification]]:
        """Each of these targets' posterior, and what the Gram form lost of it."""
        problems = self._problems(statistic, variance)
        for target in targets:
            folds = [(others[target], own[target]) for others, own in splits]
            start = starts[target] if starts else None
            found = self.structure.solve(problems[target], prior, self.features, folds, start)
            totals = problems[target].totals
            structure = self.features.structure
            lost = () if statistic.uses_qr else worst_amplification(statistic, totals, structure, found)
            if bounds:
                found = within_bounds(found, bounds, structure, statistic, totals, target)
            yield found, RoundingAmplification(*lost)

    def _problems(self, statistic: Statistic, variance: float | None) -> Sequence[Any]:
        return self.structure.problems(statistic, self.features.intercept, variance, self.target_shifts)

    def _splits(
        self, folds: list[Statistic], variance: float | None
    ) -> list[tuple[Sequence[Any], Sequence[Any]]]:
        """For each fold of a cross-validation, the problems of all the other rows and of its own."""
        if self.prior.fold_count == 1:
            return []
        if len(folds) < 2:
            raise BlrError(
                "Cross-validation needs rows in two folds at least. Give `prior.strength` a number."
            )
        return [
            (
                self._problems(reduce(add, folds[:at] + folds[at + 1 :]), variance),
                self._problems(own, variance),
            )
            for at, own in enumerate(folds)
        ]


def _sharing_covariance(posterior: Posterior, other: Posterior | None) -> Posterior:
    """With another target's very covariance if it is equal, as under least squares and ridge."""
    if other is None or not posterior.unit_covariance.equals(other.unit_covariance):
        return posterior
    return replace(posterior, unit_covariance=other.unit_covariance)


def _marked_if_ill_conditioned(posterior: Posterior, statistic: Statistic) -> Posterior:
    typical = np.exp(statistic.log_det / statistic.rows)
    is_ill_conditioned = not squares(posterior.unit_covariance.factor).max(initial=0.0) < 1e5 * typical
    return replace(
        posterior, unit_covariance=replace(posterior.unit_covariance, is_ill_conditioned=is_ill_conditioned)
    )
