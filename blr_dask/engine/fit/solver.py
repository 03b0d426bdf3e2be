"""From the merged statistics to each target's posterior, on the client."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import reduce
from operator import add
from typing import NamedTuple

import numpy as np

from blr_dask.core.block import Floats
from blr_dask.core.priors import Evidence, Prior
from blr_dask.core.solve.conditioning import amplification
from blr_dask.core.solve.covariance import squares
from blr_dask.core.solve.posterior import Posterior
from blr_dask.core.solve.problem import Problem, problems
from blr_dask.core.statistics.statistic import Statistic
from blr_dask.core.threads import single_threaded
from blr_dask.engine.fit.partition_statistics import PartitionStatistics
from blr_dask.errors import BlrError
from blr_dask.features.map import FeatureMap

_THREADED_FROM = 2048  # features; a smaller solve gains little from threads, and its bits would follow them
_WIDEST_WEIGHTS = 1e10


class Loss(NamedTuple):
    """How far the Gram form magnified rounding, and why."""

    magnification: float = 1.0
    cause: str = ""

    def describe(self) -> str:
        digits = min(np.log10(self.magnification), 16)
        return f"the Gram form loses about {digits:.0f} of 16 digits, since {self.cause}"


@dataclass(frozen=True)
class Solution:
    """A statistic and a posterior for each target, and the worst loss among them."""

    statistics: list[Statistic]
    posteriors: list[Posterior]
    loss: Loss


@dataclass(frozen=True)
class Solver:
    """The job's prior on a feature map. It reads no rows."""

    prior: Prior
    features: FeatureMap
    target_shifts: Floats

    def solve(
        self,
        sums: PartitionStatistics,
        key_for: Callable[[int], str],
        variance: float | None,
        starts: Sequence[Posterior] = (),
    ) -> Solution:
        """Each target's posterior, from the statistic that `key_for` names. A search may begin at `starts`."""
        keys = [key_for(target) for target in range(len(self.target_shifts))]
        statistics, posteriors, losses = {}, {}, [Loss()]
        with nullcontext() if self.features.size >= _THREADED_FROM else single_threaded():
            for key in dict.fromkeys(keys):
                folds = sums.folds(key)
                whole = statistics[key] = reduce(add, folds)
                wholes, splits = self._problems(whole, variance), self._splits(folds, variance)
                for target in (target for target, own in enumerate(keys) if own == key):
                    pairs = [(others[target], own[target]) for others, own in splits]
                    start = starts[target] if starts else None
                    found = self.prior.solve(wholes[target], self.features.structure, pairs, start)
                    posteriors[target] = _marked_if_delicate(found, whole)
                    losses.append(self._loss(whole, wholes[target], found))
                spread = np.exp(min(np.ptp(sums.reached.get(key, [0.0])), 700))
                if spread > _WIDEST_WEIGHTS and not whole.is_root:
                    losses.append(Loss(spread, "the noise variances differ hugely"))
        return Solution(
            [statistics[key] for key in keys], [posteriors[t] for t in range(len(keys))], max(losses)
        )

    def log_evidence(self, statistic: Statistic, variance: float | None) -> float:
        """Summed over the targets. The `evidence` prior stands in for one that has none."""
        return sum(fit.figures["log_evidence"] or 0.0 for _, fit in self._fits(statistic, variance))

    def loss(self, statistic: Statistic, variance: float | None) -> Loss:
        """What a solve of this statistic would lose."""
        return max(self._loss(statistic, problem, fit) for problem, fit in self._fits(statistic, variance))

    def _loss(self, statistic: Statistic, problem: Problem, posterior: Posterior) -> Loss:
        if statistic.is_root:
            return Loss()
        return Loss(*amplification(statistic.matrix, problem, self.features.structure, posterior))

    def _problems(self, statistic: Statistic, variance: float | None) -> list[Problem]:
        return problems(statistic, self.features.intercept, variance, self.target_shifts)

    def _splits(
        self, folds: list[Statistic], variance: float | None
    ) -> list[tuple[list[Problem], list[Problem]]]:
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

    def _fits(self, statistic: Statistic, variance: float | None) -> list[tuple[Problem, Posterior]]:
        prior = self.prior if self.prior.has_evidence else Evidence()
        with single_threaded():
            return [
                (each, prior.solve(each, self.features.structure))
                for each in self._problems(statistic, variance)
            ]


def _marked_if_delicate(posterior: Posterior, statistic: Statistic) -> Posterior:
    typical = np.exp(statistic.log_det / statistic.rows)
    is_delicate = not squares(posterior.form.factor).max() < 1e5 * typical
    return replace(posterior, form=replace(posterior.form, is_delicate=is_delicate))
