"""The normal family, whose fit is exact and takes one pass."""

from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, Literal

import numpy as np
from scipy.special import erf, ndtr

from blr_dask.arrays.block import Floats
from blr_dask.families.base import Family
from blr_dask.families.distribution import LinearPrediction, Predictive, RowDistribution, TotalMoments


@dataclass(frozen=True)
class NormalDistribution(RowDistribution):
    """N(mean, variance). The variance is 0 where the fit was exact."""

    mean: Floats
    variance: Floats

    @cached_property
    def deviation(self) -> Floats:
        """The root of the variance."""
        return np.sqrt(self.variance)

    def above(self, values: Floats) -> Floats:
        is_certain = (self.variance == 0) & ~np.isnan(self.mean)
        return np.where(is_certain, values < self.mean, ndtr(-self.score(values)))

    def at_score(self, score: float) -> Floats:
        return self.mean + score * self.deviation if score else self.mean

    def score(self, values: Floats) -> Floats:
        error = values - self.mean
        return np.where((error == 0) & (self.variance == 0), 0.0, error / self.deviation)

    def log_density(self, values: Floats) -> Floats:
        return -0.5 * (np.log(2 * np.pi * self.variance) + (values - self.mean) ** 2 / self.variance)

    def crps(self, values: Floats) -> Floats:
        z = self.score(values)
        spread = (np.sqrt(2) * np.exp(-z * z / 2) - 1) / np.sqrt(np.pi)
        return (values - self.mean) * erf(z / np.sqrt(2)) + self.deviation * spread


class NormalFamily(Family):
    """The default: the target is η plus normal noise, which the job's `noise` describes."""

    kind: Literal["normal"] = "normal"
    has_dispersion: ClassVar[bool] = True

    def deviance(self, target: Floats, mean: Floats, exposure: Floats) -> Floats:
        return (target - mean) ** 2

    def predictive(self, linear: LinearPrediction) -> Predictive:
        distribution = NormalDistribution(linear.mean, linear.model_variance + linear.dispersion)
        return Predictive(distribution, linear.mean, linear.model_variance, linear.dispersion)

    def total(self, moments: TotalMoments) -> RowDistribution:
        return NormalDistribution(moments.mean, moments.variance)
