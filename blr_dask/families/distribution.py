"""What every predictive distribution can be asked, and what a family builds one from."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import ndtr, ndtri

from blr_dask.arrays.block import Floats

_LOG_STEP = 0.5
_FREQUENCIES = np.exp(np.arange(-10, 10.1, _LOG_STEP))  # in units of one over the spread


class RowDistribution:
    """A distribution for each row, in the target's units.

    The normal score of a value is the z that a standard normal exceeds just as often. Calibration works on
    those scores, so it is the same for every family.
    """

    mean: Floats

    def cannot_reach(self, value: float) -> bool:
        """Whether the value lies under a floor, which no calibration moves."""
        return False

    def above(self, values: Floats) -> Floats:
        """The chance of exceeding the values."""
        raise NotImplementedError

    def mass(self, values: Floats) -> Floats | None:
        """The chance of exactly these values; None for a continuous distribution."""
        return None

    def quantile(self, chance: float) -> Floats:
        """The least value that is not exceeded with this chance."""
        raise NotImplementedError

    def log_density(self, values: Floats) -> Floats:
        """The log of the density, or of the mass where a value has one."""
        raise NotImplementedError

    def at_score(self, score: float) -> Floats:
        """The quantile that has this normal score."""
        return self.quantile(float(np.clip(ndtr(score), 1e-15, 1 - 1e-15)))

    def score(self, values: Floats) -> Floats:
        """The normal scores of the values."""
        return -ndtri(self.above(values))

    def crps(self, values: Floats) -> Floats:
        """The continuous ranked probability score, E|T − value| − E|T − T′|/2."""
        excess = self.mean_above(values) - values * self.above(values)
        return 2 * excess - (self.mean - values) - self.half_mean_difference()

    def mean_above(self, values: Floats) -> Floats:
        """The part of the mean that comes from above the values: E[T; T > value]."""
        raise NotImplementedError

    def half_mean_difference(self) -> Floats:
        """E|T − T′|/2, for two independent draws."""
        raise NotImplementedError


def integrated_difference(log_power: Callable[[Floats], Floats], spread: Floats) -> Floats:
    """E|T − T′|/2 = ∫(1 − |c(u)|²)/(πu²) du, given log|c|² of the characteristic function c."""
    terms = (-np.expm1(log_power(each / spread)) * spread / each for each in _FREQUENCIES)
    return sum(terms, np.zeros(spread.shape)) * _LOG_STEP / np.pi


@dataclass(frozen=True)
class LinearPrediction:
    """One target's linear predictor η at some rows, which is normal with this `mean` and `model_variance`.

    `level_variance` is the part of that variance which is due to weights that the fit never met. `dispersion` is
    each row's: the noise variance, under the normal family. `exposure` and `weight` are 1 where the job has none.
    `extrapolation_variance` is the part that is due to inputs beyond the training range. It lifts no mean.
    `mean_correction` is what the mean needs added on the scale of η, where the noise is not of the family's shape.
    """

    mean: Floats
    model_variance: Floats
    level_variance: Floats
    dispersion: Floats
    exposure: Floats
    weight: Floats
    extrapolation_variance: Floats | float = 0.0
    mean_correction: Floats | None = None


@dataclass(frozen=True)
class Predictive:
    """One target's predictive `distribution` at some rows, and the two parts of its variance.

    A total takes the mean as linear in η: with `known_slope` in the weights that were fitted, and with
    `novel_slope` in the others. Each slope is the one that gives a single row its own variance.
    """

    distribution: RowDistribution
    mean: Floats
    model_variance: Floats
    noise_variance: Floats
    known_slope: Floats | float = 1.0
    novel_slope: Floats | float = 1.0

    @cached_property
    def variance(self) -> Floats:
        """Of a new observation."""
        return self.model_variance + self.noise_variance


@dataclass(frozen=True)
class TotalMoments:
    """The `mean` and `variance` of sums of the target, none of whose weights is negative.

    `weights` and `exposure` are summed like the target. If it `is_plain`, every weight is 1.
    """

    mean: Floats
    variance: Floats
    weights: Floats
    exposure: Floats
    is_plain: bool
