"""The normal family under a transform: log(t + offset) is normal, so the target is lognormal."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import erf, exprel, factorial, ndtr

from blr_dask.arrays import sketch
from blr_dask.arrays.block import Flags, Floats
from blr_dask.families.base import under_log_link
from blr_dask.families.distribution import LinearPrediction, Predictive, RowDistribution, TotalMoments
from blr_dask.families.normal import NormalDistribution

_DEVIATIONS = np.geomspace(1e-3, 30, 200)  # at which a histogram's moments are tabulated


@dataclass(frozen=True)
class LognormalDistribution(RowDistribution):
    """The distribution of t, where log(t + `offset`) follows `logs`. Lower values count as the `floor`."""

    logs: NormalDistribution
    offset: Floats | float
    floor: float = -np.inf

    def cannot_reach(self, value: float) -> bool:
        return value < self.floor

    def _logged(self, values: Floats) -> Floats:
        return np.log(np.maximum(values + self.offset, 0.0))

    def above(self, values: Floats) -> Floats:
        return self.logs.above(np.where(values < self.floor, -np.inf, self._logged(values)))

    def at_score(self, score: float) -> Floats:
        return np.maximum(np.exp(self.logs.at_score(score)) - self.offset, self.floor)

    def score(self, values: Floats) -> Floats:
        return self.logs.score(self._logged(values))

    def log_density(self, values: Floats) -> Floats:
        logged = self._logged(values)
        return self.logs.log_density(logged) - logged

    def crps(self, values: Floats) -> Floats:
        z = NormalDistribution(self.logs.mean, self.logs.variance).score(self._logged(values))
        deviation = self.logs.deviation
        mean = np.exp(self.logs.mean + self.logs.variance / 2)
        below = ndtr(z - deviation) - ndtr(-deviation / np.sqrt(2))
        return (values + self.offset) * erf(z / np.sqrt(2)) - 2 * mean * below


class Smearing:
    """Duan's smearing estimate: the first two moments of e^(sz), for any s, where z follows a sketch of n errors.

    Under heavy tails one error could outweigh all the others, so each value counts for at most √n times
    the mean. That bias vanishes as n grows.
    """

    def __init__(self, counts: Floats) -> None:
        middles, shares = sketch.histogram(counts)
        root = np.sqrt(counts.sum())
        centre = np.median(middles)
        values = np.exp(np.clip(np.outer(_DEVIATIONS, middles - centre), -300, 300))
        room = 1 - root * (1 - np.cumsum(shares))
        # If the values after bin j are capped, cap = √n·(the sum up to j + cap·the share after j).
        caps = np.min(root * np.cumsum(values * shares, axis=1)[:, room > 0] / room[room > 0], axis=1)
        values = np.minimum(values, caps[:, None])
        means = values @ shares
        self._slopes = centre + np.log(means) / _DEVIATIONS
        self._spreads = np.log1p((values / means[:, None] - 1) ** 2 @ shares) / _DEVIATIONS**2

    def __call__(self, deviation: Floats) -> tuple[Floats, Floats]:
        """log E[y] and log(E[y²]/E[y]²), for y = e^(sz). For a normal z they are s²/2 and s²."""
        slope, spread = (np.interp(deviation, _DEVIATIONS, each) for each in (self._slopes, self._spreads))
        return slope * deviation, spread * deviation**2


@dataclass(frozen=True)
class Lognormal:
    """The `Likelihood` of a target whose log(t + `offset`) was fitted. Calibration gives it a `smearing`.

    No mean or quantile lies under the `floor`.
    """

    offset: float
    smearing: Smearing | None = None
    floor: float = -np.inf

    def faults(self, target: Floats, exposure: Floats) -> Iterator[tuple[Flags, str]]:
        yield target <= -self.offset, "it has no logarithm"

    def predictive(self, linear: LinearPrediction) -> Predictive:
        """The model variance is that of E[t | w], and the noise variance is the rest."""
        logs = NormalDistribution(linear.mean, linear.model_variance + linear.dispersion)
        spread = self.smearing(logs.deviation)[1] if self.smearing else logs.variance
        within = np.maximum(logs.variance - linear.extrapolation_variance, linear.dispersion)
        lift = self.smearing(np.sqrt(within))[0] if self.smearing else within / 2
        if linear.mean_correction is not None:
            lift = within / 2 + linear.mean_correction
        mean = np.exp(linear.mean + lift)
        model_variance = mean**2 * np.expm1(np.minimum(linear.model_variance, spread))
        noise_variance = mean**2 * np.expm1(spread) - model_variance
        distribution = LognormalDistribution(logs, self.offset, self.floor)
        shifted = under_log_link(distribution, linear, mean, noise_variance)
        return replace(
            shifted, mean=np.maximum(mean - self.offset, self.floor), model_variance=model_variance
        )

    def total(self, moments: TotalMoments) -> RowDistribution:
        """The lognormal with these two moments (Fenton and Wilkinson)."""
        offset = self.offset * moments.weights
        mean = moments.mean + offset
        spread = np.log1p(moments.variance / mean**2)
        return LognormalDistribution(
            NormalDistribution(np.log(mean) - spread / 2, spread), offset, self.floor
        )

    def deviance(self, target: Floats, mean: Floats, exposure: Floats) -> Floats:
        """The normal family's, in the target's own units."""
        return (target - mean) ** 2


def covariance_series(variance: Floats, orders: int) -> Floats:
    """The share of e^variance − 1 in each term of its power series: (orders, ...). The last takes all the rest.

    Lognormals whose logs have the correlation R have the covariance Σₖ shareₖ·Rᵏ, in units of their deviations.
    """
    powers = np.arange(1, orders).reshape(-1, *[1] * variance.ndim)
    leading = variance ** (powers - 1) / factorial(powers) / exprel(variance)
    return np.concatenate([leading, np.maximum(1 - leading.sum(axis=0, keepdims=True), 0.0)])
