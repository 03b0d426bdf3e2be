"""The gamma family, for positive amounts whose spread grows in step with their mean."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar, Literal

import numpy as np
from scipy.special import beta, gammaincc, gammaincinv, gammaln, xlogy

from blr_dask.arrays.block import Flags, Floats
from blr_dask.families.base import LogLinkFamily, under_log_link
from blr_dask.families.distribution import LinearPrediction, Predictive, RowDistribution, TotalMoments
from blr_dask.spec import Positive


@dataclass(frozen=True)
class GammaDistribution(RowDistribution):
    """The gamma with this mean, and a variance of mean²/shape."""

    mean: Floats
    shape: Floats

    @staticmethod
    def of(moments: TotalMoments) -> "GammaDistribution":
        """The one with a total's moments."""
        return GammaDistribution(moments.mean, moments.mean**2 / moments.variance)

    def _standard(self, values: Floats) -> Floats:
        """The values over the scale. A row without exposure has a mean of 0, and is 0 for certain."""
        return np.where(
            (self.mean == 0) & (values >= 0), np.inf, np.maximum(values, 0) * self.shape / self.mean
        )

    def above(self, values: Floats) -> Floats:
        return gammaincc(self.shape, self._standard(values))

    def quantile(self, chance: float) -> Floats:
        return gammaincinv(self.shape, chance) * self.mean / self.shape

    def log_density(self, values: Floats) -> Floats:
        standard = self._standard(values)
        return xlogy(self.shape, standard) - standard - gammaln(self.shape) - np.log(values)

    def mean_above(self, values: Floats) -> Floats:
        return self.mean * gammaincc(self.shape + 1, self._standard(values))

    def half_mean_difference(self) -> Floats:
        return self.mean / self.shape / beta(0.5, self.shape)


class Gamma(LogLinkFamily):
    """Variance = dispersion·μ². A `dispersion` left out is estimated from Pearson's residuals."""

    kind: Literal["gamma"] = "gamma"
    dispersion: Positive | None = None
    has_dispersion: ClassVar[bool] = True

    @property
    def known_dispersion(self) -> float | None:
        return self.dispersion

    def faults(self, target: Floats, exposure: Floats) -> Iterator[tuple[Flags, str]]:
        yield target <= 0, "`family: gamma` needs a target above 0. Use `tweedie` for zeros, or else `normal`"
        yield from super().faults(target, exposure)

    def start(self, target: Floats, exposure: Floats, typical: float) -> Floats:
        return np.log(np.maximum(target / exposure, 1e-4 * typical))

    def variance_over_mean(self, mean: Floats) -> Floats:
        return mean

    def deviance(self, target: Floats, mean: Floats, exposure: Floats) -> Floats:
        ratio = target / mean
        return 2 * (ratio - 1 - np.log(ratio))

    def predictive(self, linear: LinearPrediction) -> Predictive:
        mean = self.predictive_mean(linear)
        noise = linear.dispersion * np.exp(linear.model_variance)
        distribution = GammaDistribution(mean, 1 / (noise + np.expm1(linear.model_variance)))
        return under_log_link(distribution, linear, mean, noise * mean**2)

    def total(self, moments: TotalMoments) -> RowDistribution:
        return GammaDistribution.of(moments)
