"""Counts with a given mean and variance: binomial, Poisson or negative binomial, whichever has the two."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import betainc, betaln, xlog1py, xlogy

from blr_dask.arrays.block import Floats
from blr_dask.families.distribution import RowDistribution, integrated_difference

_NEARLY_POISSON = 1e-9  # an excess that no count can tell from 0


@dataclass(frozen=True)
class CountDistribution(RowDistribution):
    """The count whose variance is mean·(1 + excess): Panjer's class.

    It is negative binomial for an excess above 0, and Poisson for 0. Below 0 it is binomial, with a chance of
    −excess and a number of trials that need not be whole.
    """

    mean: Floats
    excess: Floats

    @cached_property
    def _excess(self) -> Floats:
        return np.where(np.abs(self.excess) < _NEARLY_POISSON, _NEARLY_POISSON, self.excess)

    @cached_property
    def _size(self) -> Floats:
        """The negative binomial's shape, or the binomial's trials."""
        return np.maximum(self.mean, 0) / np.abs(self._excess)

    @cached_property
    def _chance(self) -> Floats:
        return np.abs(self._excess) / (1 + np.maximum(self._excess, 0))

    def above(self, values: Floats) -> Floats:
        whole = np.floor(values)
        second = self._size - np.where(self._excess < 0, whole, 0)
        chances = np.where(second <= 1e-12 * self._size, 0.0, betainc(whole + 1, second, self._chance))
        return np.where(whole < 0, 1.0, chances) + 0 * self._size  # NaN stays NaN

    def mass(self, values: Floats) -> Floats:
        return np.exp(self.log_density(values))

    def log_density(self, values: Floats) -> Floats:
        is_binomial = self._excess < 0
        failures = np.where(is_binomial, np.maximum(self._size - values, 0), self._size)
        second = failures + is_binomial
        ways = -betaln(values + 1, second) - np.log(values + second)
        logs = ways + xlogy(values, self._chance) + xlog1py(failures, -self._chance)
        return np.where(self._size == 0, np.where(values == 0, 0.0, -np.inf), logs)

    def quantile(self, chance: float) -> Floats:
        """By bisection, between the bounds of Cantelli's inequality."""
        deviation = np.sqrt(self.mean * (1 + self._excess))
        odds = np.sqrt(chance / (1 - chance))
        low = np.maximum(np.floor(self.mean - deviation / odds), 0)
        high = np.ceil(self.mean + deviation * odds)
        while len(rows := np.flatnonzero(high - low > 1e-12 * low)):
            middle = np.floor((low[rows] + high[rows]) / 2)
            is_short = CountDistribution(self.mean[rows], self._excess[rows]).above(middle) > 1 - chance
            low[rows[is_short]] = middle[is_short] + 1
            high[rows[~is_short]] = middle[~is_short]
        return high

    def mean_above(self, values: Floats) -> Floats:
        """By the size-biased count, less one, which is of the same class."""
        return self.mean * CountDistribution(self.mean + self._excess, self._excess).above(values - 1)

    def half_mean_difference(self) -> Floats:
        """Whole numbers take the integral over u = 2·tan(t/2), for the frequency t."""
        excess = self._excess

        def log_power(u: Floats) -> Floats:
            return xlog1py(-self.mean / excess, np.maximum(4 * excess * (1 + excess) / (1 + 4 / u**2), -1))

        return integrated_difference(log_power, np.sqrt(self.mean * (1 + excess) + 0.25))
