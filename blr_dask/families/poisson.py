"""The Poisson and negative binomial families, for counts."""

from collections.abc import Iterator, Mapping
from typing import ClassVar, Literal

import numpy as np
from scipy.special import xlogy

from blr_dask.arrays.block import Flags, Floats
from blr_dask.families.base import LogLinkFamily, Shapes, under_log_link
from blr_dask.families.counts import CountDistribution
from blr_dask.families.distribution import LinearPrediction, Predictive, RowDistribution, TotalMoments
from blr_dask.families.gamma import GammaDistribution
from blr_dask.spec import Positive


class CountFamily(LogLinkFamily):
    """Variance = μ + overdispersion·μ². The weights' uncertainty makes a prediction negative binomial."""

    weighs_likelihood: ClassVar[bool] = True

    @property
    def overdispersion(self) -> float:
        """The variance of the factor by which each row's rate differs from its mean."""
        return 0.0

    def faults(self, target: Floats, exposure: Floats) -> Iterator[tuple[Flags, str]]:
        yield from super().faults(target, exposure)
        yield (
            target > np.floor(target),
            f"`family: {self.name}` needs whole numbers. Give a rate as its count and an `exposure`, or use `tweedie`",
        )

    def start(self, target: Floats, exposure: Floats, typical: float) -> Floats:
        """The row's rate, with one more count at the typical rate."""
        return np.log((target + 1) / (exposure + 1 / typical))

    def variance_over_mean(self, mean: Floats) -> Floats | float:
        return 1 + self.overdispersion * mean if self.overdispersion else 1.0

    def predictive(self, linear: LinearPrediction) -> Predictive:
        mean = self.predictive_mean(linear)
        noise = mean * self.overdispersion * np.exp(linear.model_variance)
        distribution = CountDistribution(mean, noise + mean * np.expm1(linear.model_variance))
        return under_log_link(distribution, linear, mean, mean * (1 + noise))

    def total(self, moments: TotalMoments) -> RowDistribution:
        if not moments.is_plain:
            return GammaDistribution.of(moments)
        return CountDistribution(moments.mean, np.maximum(moments.variance / moments.mean - 1, 0))


class Poisson(CountFamily):
    """Counts whose variance is their mean."""

    kind: Literal["poisson"] = "poisson"

    def deviance(self, target: Floats, mean: Floats, exposure: Floats) -> Floats:
        return 2 * (xlogy(target, target / mean) - target + mean)


class NegativeBinomial(CountFamily):
    """Counts with the variance μ + dispersion·μ². The `dispersion` is statsmodels' alpha, and 1 over R's theta."""

    kind: Literal["negative_binomial"] = "negative_binomial"
    dispersion: Positive | None = None
    shape_bounds: ClassVar[Mapping[str, tuple[float, float]]] = {"dispersion": (1e-6, 1e3)}

    @property
    def overdispersion(self) -> float:
        return self.dispersion or 0.0

    def deviance(self, target: Floats, mean: Floats, exposure: Floats) -> Floats:
        size = 1 / self.overdispersion
        return 2 * (
            xlogy(target, target / mean) - (target + size) * np.log1p((target - mean) / (mean + size))
        )

    def guessed_shapes(self, target: Floats, mean: Floats) -> Shapes:
        return {"dispersion": float(np.clip(np.sum((target - mean) ** 2 - mean) / np.sum(mean**2), 0.01, 10))}
