"""The binomial family, for a yes or no, and for successes out of some trials."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, Literal

import numpy as np
from scipy.special import betaincc, betaincinv, expit, logit, xlogy

from blr_dask.arrays.block import Flags, Floats
from blr_dask.families.base import Family
from blr_dask.families.counts import CountDistribution
from blr_dask.families.distribution import LinearPrediction, Predictive, RowDistribution, TotalMoments

_NODES, _MASSES = np.polynomial.hermite_e.hermegauss(16)
_MASSES = _MASSES / _MASSES.sum()
_SURE = 30.0  # the largest log odds of a mean, so that no outcome is impossible
_LEAST_INFORMATION = 1e-12  # so that a working response stays finite


@dataclass(frozen=True)
class SuccessDistribution(RowDistribution):
    """Successes out of `trials`, with this mean and a `widening` of the binomial's variance.

    The rarer of the two outcomes is taken as the count that has those moments, which is exact with no widening.
    """

    mean: Floats
    trials: Floats
    widening: Floats

    @cached_property
    def _counts_failures(self) -> Flags:
        return 2 * self.mean > self.trials

    @cached_property
    def _rarer(self) -> CountDistribution:
        mean = self._of_rarer(self.mean)
        chance = mean / np.maximum(self.trials, 1)
        return CountDistribution(mean, (1 - chance) * (self.widening - 1) - chance)

    def _of_rarer(self, values: Floats) -> Floats:
        return np.where(self._counts_failures, self.trials - values, values)

    def above(self, values: Floats) -> Floats:
        whole = np.floor(values)
        chances = self._rarer.above(self._of_rarer(whole) - self._counts_failures)
        chances = np.where(self._counts_failures, 1 - chances, chances)
        return np.select([np.isnan(chances), whole < 0, whole >= self.trials], [np.nan, 1.0, 0.0], chances)

    def mass(self, values: Floats) -> Floats:
        return self.above(values - 1) - self.above(values)

    def log_density(self, values: Floats) -> Floats:
        return self._rarer.log_density(self._of_rarer(values))

    def quantile(self, chance: float) -> Floats:
        counts = np.empty(self.mean.shape)
        for rows, own in ((self._counts_failures, 1 - chance), (~self._counts_failures, chance)):
            counts[rows] = CountDistribution(self._rarer.mean[rows], self._rarer.excess[rows]).quantile(own)
        return self._of_rarer(np.minimum(counts, self.trials))

    def crps(self, values: Floats) -> Floats:
        if (self.trials == 1).all():
            return (self.mean - values) ** 2
        return self._rarer.crps(self._of_rarer(values))


class Binomial(Family):
    """Successes out of `exposure` trials, or out of one. The log odds of a success are η.

    A text target has two `classes`, of which the second counts as 1. If they are left out, the fit finds them.
    """

    kind: Literal["binomial"] = "binomial"
    classes: tuple[str, str] | None = None
    link: ClassVar[Literal["logit"]] = "logit"
    weighs_likelihood: ClassVar[bool] = True

    def coding(self, column: str) -> str:
        """The SQL expression that turns a column of its classes into 0 and 1, and any other text into −1."""
        assert self.classes
        name = '"' + column.replace('"', '""') + '"'
        first, second = ("'" + each.replace("'", "''") + "'" for each in self.classes)
        return f"CASE WHEN {name} = {first} THEN 0 WHEN {name} = {second} THEN 1 WHEN {name} IS NOT NULL THEN -1 END"

    def faults(self, target: Floats, exposure: Floats) -> Iterator[tuple[Flags, str]]:
        if self.classes:
            first, second = self.classes
            yield (
                target < 0,
                f"this code stands for text that is neither {first!r} nor {second!r}. Correct it",
            )
        yield (
            (target < 0) | (target > exposure) | (target > np.floor(target)),
            "`family: binomial` needs 0 or 1, or a whole number of successes out of the trials in `exposure`",
        )
        yield exposure > np.floor(exposure), "its `exposure` must be a whole number of trials"

    def mean(self, linear: Floats, exposure: Floats) -> Floats:
        return exposure * expit(np.clip(linear, -_SURE, _SURE))

    def start(self, target: Floats, exposure: Floats, typical: float) -> Floats:
        return logit((target + np.clip(typical, 1e-6, 1 - 1e-6)) / (exposure + 1))

    def scoring(self, target: Floats, linear: Floats, exposure: Floats) -> tuple[Floats, Floats]:
        chance = expit(linear)
        return target - exposure * chance, exposure * np.maximum(chance * (1 - chance), _LEAST_INFORMATION)

    def trusted(self, linear: Floats, step: Floats) -> Floats:
        """A row that is all but sure, and stays so, has no weight and may go as far as it likes."""
        is_sure = (np.abs(linear) > 10) & ((linear + step) * np.sign(linear) > 10)
        return np.where(is_sure, step, super().trusted(linear, step))

    def deviance(self, target: Floats, mean: Floats, exposure: Floats) -> Floats:
        failures = exposure - target
        return 2 * (xlogy(target, target / mean) + xlogy(failures, failures / (exposure - mean)))

    def step_to_mean(self, linear: Floats, exposure: Floats, known: Floats, novel: Floats) -> Floats:
        return (expit(linear) - 0.5) * novel

    def predictive(self, linear: LinearPrediction) -> Predictive:
        """Only weights that the fit never met pull the mean towards a half, as under the log link."""
        trials = linear.exposure
        chance = self.mean(linear.mean, np.ones(1))
        novel = np.flatnonzero(linear.level_variance > 0)
        chance[novel] = self._chances(linear.mean[novel], linear.level_variance[novel]) @ _MASSES
        chances = self._chances(linear.mean, linear.model_variance)
        centre = chances @ _MASSES
        correlation = (chances - centre[:, None]) ** 2 @ _MASSES / (centre * (1 - centre))
        unit = chance * (1 - chance)
        model_variance = trials**2 * unit * correlation
        slope = np.sqrt(np.where(linear.model_variance > 0, model_variance / linear.model_variance, 0.0))
        return Predictive(
            distribution=SuccessDistribution(trials * chance, trials, 1 + (trials - 1) * correlation),
            mean=trials * chance,
            model_variance=model_variance,
            noise_variance=trials * unit * (1 - correlation),
            known_slope=slope,
            novel_slope=slope,
        )

    def _chances(self, mean: Floats, variance: Floats) -> Floats:
        """The chance of a success at the nodes of a Gauss-Hermite rule for η: (rows, nodes)."""
        return self.mean(mean[:, None] + np.sqrt(variance)[:, None] * _NODES, np.ones(1))

    def total(self, moments: TotalMoments) -> RowDistribution:
        if not moments.is_plain:
            return ShareDistribution(moments.mean, moments.variance, moments.exposure)
        binomial = moments.mean * (1 - moments.mean / moments.exposure)
        return SuccessDistribution(moments.mean, moments.exposure, moments.variance / binomial)


@dataclass(frozen=True)
class ShareDistribution(RowDistribution):
    """The beta distribution between 0 and `most` that has this mean and variance."""

    mean: Floats
    variance: Floats
    most: Floats

    @cached_property
    def _shapes(self) -> tuple[Floats, Floats]:
        share = self.mean / self.most
        size = np.maximum(self.mean * (self.most - self.mean) / self.variance - 1, 1e-6)
        return share * size, (1 - share) * size

    def above(self, values: Floats) -> Floats:
        return betaincc(*self._shapes, np.clip(values / self.most, 0, 1))

    def quantile(self, chance: float) -> Floats:
        return self.most * betaincinv(*self._shapes, chance)
