"""From the merged statistics to each target's posterior, on the client."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import reduce
from operator import add
from typing import Any, NamedTuple

import numpy as np

from blr_dask.arrays.block import Floats
from blr_dask.arrays.threads import single_threaded
from blr_dask.errors import BlrError
from blr_dask.features.map import FeatureMap
from blr_dask.fitting.partition_statistics import PartitionStatistics
from blr_dask.fitting.structures.base import PooledStructure
from blr_dask.per import GroupModels
from blr_dask.solvers.conditioning import amplification
from blr_dask.solvers.covariance import squares
from blr_dask.solvers.posterior import Posterior
from blr_dask.solvers.priors import Evidence, Prior
from blr_dask.statistics.statistic import Statistic

_THREADED_FROM = 2048  # features; a smaller solve gains little from threads, and its bits would follow them
_WIDEST_WEIGHTS = _DOUBTFUL_LOSS = 1e10


class RoundingAmplification(NamedTuple):
    """How far the Gram form magnified rounding, and why."""

    magnification: float = 1.0
    cause: str = ""

    def describe(self) -> str:
        """As a clause for a message."""
        digits = min(np.log10(self.magnification), 16)
        return f"the Gram form loses about {digits:.0f} of 16 digits, since {self.cause}"


@dataclass(frozen=True)
class Solution:
    """A statistic and a posterior for each target, and the worst loss among them.

    Under `per` those lists are empty, and `groups` has the posteriors, with their `warnings`.
    """

    statistics: list[Statistic]
    posteriors: list[Posterior]
    loss: RoundingAmplification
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
        losses = [RoundingAmplification()]
        for key in dict.fromkeys(keys):
            folds = sums.folds(key)
            targets = [target for target, own in enumerate(keys) if own == key]
            whole = statistics[key] = self.structure.completed(reduce(add, folds))
            with nullcontext() if len(whole.matrix) >= _THREADED_FROM else single_threaded():
                fits = self._fits(self.prior, whole, variance, targets, self._splits(folds, variance), starts)
                for target, (found, loss) in zip(targets, fits, strict=True):
                    posteriors[target] = _sharing_forms(
                        _marked_if_ill_conditioned(found, whole), posteriors.get(target - 1)
                    )
                    losses.append(loss)
            spread = np.exp(min(np.ptp(sums.reached.get(key, [0.0])), 700))
            if spread > _WIDEST_WEIGHTS and not whole.uses_qr:
                losses.append(RoundingAmplification(spread, "the noise variances differ hugely"))
        loss = max(losses)
        found_all = [posteriors[target] for target in range(len(keys))]
        if not self._has_remedy(loss):
            found_all = [_doubted(each, loss) for each in found_all]
            loss = RoundingAmplification()
        return Solution([statistics[key] for key in keys], found_all, loss)

    def log_evidence(self, statistic: Statistic, variance: float | None) -> float:
        """Summed over the targets. The `evidence` prior stands in for one that has none."""
        return sum(fit.figures["log_evidence"] or 0.0 for fit, _ in self._trial_fits(statistic, variance))

    def loss(self, statistic: Statistic, variance: float | None) -> RoundingAmplification:
        """What a solve of this statistic would lose, and the square-root form would not."""
        loss = max(each for _, each in self._trial_fits(statistic, variance))
        return loss if self._has_remedy(loss) else RoundingAmplification()

    def _has_remedy(self, loss: RoundingAmplification) -> bool:
        """Whether the square-root form could be had if this loss calls for it."""
        if loss.magnification <= self.prior.tolerated:
            return True
        return self.structure.in_qr_form(self.features, len(self.target_shifts)) is not None

    def _trial_fits(
        self, statistic: Statistic, variance: float | None
    ) -> list[tuple[Posterior, RoundingAmplification]]:
        prior = self.prior if self.prior.has_evidence else Evidence()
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
    ) -> Iterator[tuple[Posterior, RoundingAmplification]]:
        """Each of these targets' posterior, and what the Gram form lost of it."""
        problems = self._problems(statistic, variance)
        for target in targets:
            folds = [(others[target], own[target]) for others, own in splits]
            start = starts[target] if starts else None
            found = self.structure.solve(problems[target], prior, self.features, folds, start)
            if statistic.uses_qr:
                yield found, RoundingAmplification()
            else:
                totals = problems[target].totals
                yield (
                    found,
                    RoundingAmplification(*amplification(statistic, totals, self.features.structure, found)),
                )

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


def _sharing_forms(posterior: Posterior, other: Posterior | None) -> Posterior:
    """With another target's very covariance if it is equal, as under least squares and ridge."""
    if other is None or not posterior.form.equals(other.form):
        return posterior
    return replace(posterior, form=other.form)


def _doubted(posterior: Posterior, loss: RoundingAmplification) -> Posterior:
    if loss.magnification <= _DOUBTFUL_LOSS:
        return posterior
    warning = (
        f"The answer is in doubt: {loss.describe()}, and a drift or a huge factor rules out the "
        "square-root form. Centre the inputs, and remove those that repeat others."
    )
    return replace(posterior, warnings=(*posterior.warnings, warning))


def _marked_if_ill_conditioned(posterior: Posterior, statistic: Statistic) -> Posterior:
    typical = np.exp(statistic.log_det / statistic.rows)
    is_ill_conditioned = not squares(posterior.form.factor).max(initial=0.0) < 1e5 * typical
    return replace(posterior, form=replace(posterior.form, is_ill_conditioned=is_ill_conditioned))
