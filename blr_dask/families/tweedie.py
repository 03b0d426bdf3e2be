"""The Tweedie family, for amounts that are often exactly zero: a Poisson number of gamma amounts."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, ClassVar, Literal

import numpy as np
from pydantic import Field
from scipy.special import gammaincc, gammaln, logsumexp

from blr_dask.arrays.block import Floats, Integers
from blr_dask.families.base import LogLinkFamily, Shapes, under_log_link
from blr_dask.families.distribution import (
    LinearPrediction,
    Predictive,
    RowDistribution,
    TotalMoments,
    integrated_difference,
)
from blr_dask.families.gamma import GammaDistribution
from blr_dask.spec import Positive

_MANY = 50  # events, past which the chances of a sum are those of the gamma with its moments
_TERMS = np.arange(24)[:, None]  # of the density's series, around the largest


@dataclass(frozen=True)
class TweedieDistribution(RowDistribution):
    """The sum of a Poisson number of gammas of this `shape`, of which there are so many `events` on average."""

    mean: Floats
    events: Floats
    shape: Floats

    @cached_property
    def _scale(self) -> Floats:
        return self.mean / self.events / self.shape

    @cached_property
    def _like_gamma(self) -> GammaDistribution:
        return GammaDistribution(self.mean, self.events / (1 + 1 / self.shape))

    def __getitem__(self, rows: Integers) -> "TweedieDistribution":
        return TweedieDistribution(self.mean[rows], self.events[rows], self.shape[rows])

    def _tail(self, values: Floats, moment: int) -> Floats:
        """E[T^moment; T > value], for a moment of 0 or 1, summed over the numbers of events."""
        standard = np.maximum(values, 0) / self._scale
        sums = 0 * self.events
        rows = np.flatnonzero((self.events > 0) & (self.events <= _MANY))
        chances = np.exp(-self.events[rows])
        count = 0
        while len(rows):
            count += 1
            chances = chances * self.events[rows] / count
            shapes = count * self.shape[rows]
            sizes = (shapes * self._scale[rows]) ** moment
            sums[rows] += chances * sizes * gammaincc(shapes + moment, standard[rows])
            goes_on = (count < self.events[rows]) | (chances > 1e-9)
            rows = rows[goes_on]
            chances = chances[goes_on]
        like_gamma = self._like_gamma.mean_above(values) if moment else self._like_gamma.above(values)
        return np.where(self.events > _MANY, like_gamma, sums)

    def above(self, values: Floats) -> Floats:
        return np.where(values < 0, 1 + 0 * self.events, self._tail(values, 0))

    def mean_above(self, values: Floats) -> Floats:
        return self._tail(values, 1)

    def mass(self, values: Floats) -> Floats:
        return np.exp(-self.events) * (values == 0)

    def log_density(self, values: Floats) -> Floats:
        """By Dunn and Smyth's series. Where it has many terms, every few of them stand for the rest."""
        logs = -self.events
        rows = np.flatnonzero(values > 0)
        own = self[rows]
        standard = values[rows] / own._scale
        slope = np.log(own.events) + own.shape * np.log(standard)
        peak = np.exp((slope - own.shape * np.log(own.shape)) / (1 + own.shape))
        stride = np.maximum(np.sqrt(peak / (1 + own.shape)) / 2, 1)
        counts = np.maximum(np.round(peak - 10 * stride), 1) + stride * _TERMS
        terms = counts * slope - gammaln(counts + 1) - gammaln(counts * own.shape)
        if len(rows):
            logs[rows] += logsumexp(terms, axis=0) + np.log(stride / values[rows]) - standard
        return logs

    def quantile(self, chance: float) -> Floats:
        from scipy.optimize.elementwise import find_root  # which takes long to import

        found = np.where(self.events > _MANY, self._like_gamma.quantile(chance), 0 * self.events)
        rows = np.flatnonzero((np.exp(-self.events) < chance) & (self.events <= _MANY))
        if len(rows):
            cantelli = 1 + np.sqrt(chance / (1 - chance) / self._like_gamma.shape[rows])
            found[rows] = find_root(
                lambda values, some: self[some.astype(int)].above(values) - (1 - chance),
                (np.zeros(len(rows)), self.mean[rows] * cantelli),
                args=(rows,),
                tolerances={"xrtol": 1e-7, "fatol": 1e-8 * min(chance, 1 - chance)},
            ).x
        return found

    def half_mean_difference(self) -> Floats:
        def log_power(u: Floats) -> Floats:
            scaled = u * self._scale
            real = np.exp(-self.shape / 2 * np.log1p(scaled**2)) * np.cos(self.shape * np.arctan(scaled))
            return 2 * self.events * (real - 1)

        spread = self._scale * np.sqrt((self.events + 1) * self.shape * (self.shape + 1))
        return integrated_difference(log_power, spread)


class Tweedie(LogLinkFamily):
    """Variance = dispersion·μ^power, for a `power` between 1 and 2.

    If the `dispersion` is left out it is estimated twice. Its maximum likelihood estimate gives the chance of a
    zero and the quantiles. Pearson's gives variances and standard errors, since it holds for any tail.
    """

    kind: Literal["tweedie"] = "tweedie"
    power: Annotated[float, Field(gt=1, lt=2)] | None = None
    dispersion: Positive | None = None
    has_dispersion: ClassVar[bool] = True
    shape_bounds: ClassVar[Mapping[str, tuple[float, float]]] = {
        "power": (1.05, 1.95),
        "dispersion": (1e-100, 1e100),
    }
    shape_rows: ClassVar[int] = 2**15

    @property
    def _power(self) -> float:
        return self.power or 1.5

    @property
    def known_dispersion(self) -> float | None:
        return self.dispersion

    def variance_over_mean(self, mean: Floats) -> Floats:
        return mean ** (self._power - 1)

    def deviance(self, target: Floats, mean: Floats, exposure: Floats) -> Floats:
        low = 1 - self._power
        high = 2 - self._power
        return 2 * (target**high / (low * high) - target * mean**low / low + mean**high / high)

    def predictive(self, linear: LinearPrediction) -> Predictive:
        """The weights' uncertainty lowers the number of events, as far as it raises the chance of none.

        The shape of the amounts then takes up the rest of the variance.
        """
        assert self.dispersion
        power = self._power
        variance = linear.model_variance
        mean = self.predictive_mean(linear)
        events = mean ** (2 - power) * linear.weight / (self.dispersion * (2 - power))
        spread = np.maximum(np.expm1((2 - power) ** 2 * variance), 1e-100)
        fewer = np.log1p(events * spread) / spread
        noise = np.exp(power * (power - 1) / 2 * variance)
        relative_variance = noise / (events * (2 - power)) + np.expm1(variance)
        distribution = TweedieDistribution(mean, fewer, 1 / (relative_variance * fewer - 1))
        return under_log_link(distribution, linear, mean, linear.dispersion * mean**power * noise)

    def total(self, moments: TotalMoments) -> RowDistribution:
        power = self._power
        events = moments.mean**2 / moments.variance / (2 - power)
        return TweedieDistribution(moments.mean, events, np.full(events.shape, (2 - power) / (power - 1)))

    def guessed_shapes(self, target: Floats, mean: Floats) -> Shapes:
        deviance = np.mean(self.deviance(target, mean, np.ones(1)))
        return {"power": 1.5, "dispersion": max(float(deviance), 1e-100)}
