"""The level that all series share, when each has its own as well: one dense weight for each period."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.linalg import cho_solve, cholesky

from blr_dask.arrays.block import Floats, Integers
from blr_dask.solvers.drift.chains import Chains, Smoother
from blr_dask.solvers.drift.process import Process

MOST_KNOTS = 1024  # the solve costs their cube
_POOLS = 256  # into which the oldest periods go, if there are more
_JITTER = 1e-11  # of the largest variance, which covers the rounding in a covariance matrix


@dataclass(frozen=True)
class Knots:
    """Rising runs of periods, each of which has one weight. All but the oldest are one period long."""

    starts: Integers
    lengths: Integers

    @staticmethod
    def of(periods: Integers) -> "Knots":
        """The knots of rows in these periods."""
        periods = np.unique(periods)
        if len(periods) <= MOST_KNOTS:
            return Knots(periods, np.ones(len(periods), int))
        old, recent = np.split(periods, [_POOLS - MOST_KNOTS])
        length = (old[-1] - old[0]) // _POOLS + 1
        pools = np.unique(old - (old - old[0]) % length)
        lengths = np.append(np.minimum(length, recent[0] - pools), np.ones(len(recent), int))
        return Knots(np.append(pools, recent), lengths)

    def __len__(self) -> int:
        return len(self.starts)

    @property
    def centres(self) -> Integers:
        """The period that stands for each knot."""
        return self.starts + self.lengths // 2

    def places(self, periods: Integers) -> Integers:
        """The knot of each period; −1 if it has none."""
        places = np.searchsorted(self.starts, periods, side="right") - 1
        return np.where(periods < (self.starts + self.lengths)[places], places, -1)

    def indicators(self, periods: Integers, values: Floats) -> sparse.csr_array:
        """A row for each period, with its value in the column of its knot. Each must have one."""
        entries = (values, self.places(periods).astype(np.int32), np.arange(len(periods) + 1, dtype=np.int32))
        return sparse.csr_array(entries, (len(periods), len(self)))

    def covariance(self, process: Process, periods: Integers | None = None) -> Floats:
        """The prior covariance of the knots with one another, or of each of some other periods with them.

        The knots' own has a little added to its diagonal, so that it can be factored.
        """
        ages = self.centres - self.centres[0]
        others = ages if periods is None else np.maximum(periods - self.centres[0], 0)
        lags = np.abs(others[:, None] - ages)
        distinct = np.arange(lags.max() + 1) if lags.max() < lags.size else lags.ravel()
        where = lags if lags.max() < lags.size else np.arange(lags.size).reshape(lags.shape)
        matrix = process.variogram(others)[:, None] + process.variogram(ages) + 2 * process.start
        matrix = (matrix - process.variogram(distinct)[where]) / 2
        kept = _kept_by_averaging(process.persistence, self.lengths)
        fading = (process.fading * process.persistence**distinct)[where] * kept
        if periods is not None:
            return matrix + fading
        matrix += kept[:, None] * fading
        matrix[np.diag_indices_from(matrix)] += process.shock / self.lengths + _JITTER * matrix.max() + 1e-100
        return matrix


def _kept_by_averaging(persistence: float, lengths: Integers) -> Floats:
    """The deviation of the mean of so many successive values of an AR(1) process of variance one."""
    lost = 2 * persistence * (1 - persistence**lengths) / (lengths * (1 - persistence))
    return np.where(lengths == 1, 1.0, np.sqrt((1 + persistence - lost) / (lengths * (1 - persistence))))


@dataclass(frozen=True)
class CommonPrior:
    """The prior of the common level at its knots, and what the knots tell of any other period."""

    knots: Knots
    process: Process

    @cached_property
    def root(self) -> Floats:
        """The lower Cholesky factor of the knots' covariance."""
        return cholesky(self.knots.covariance(self.process), lower=True, check_finite=False)

    def interpolation(self, periods: Integers) -> Floats:
        """(periods, knots): the mean of the level in periods without a knot, as a sum of the knots' values."""
        return cho_solve(
            (self.root, True), self.knots.covariance(self.process, periods).T, check_finite=False
        ).T

    def unconditioned(self, periods: Integers) -> Smoother:
        """The prior alone in these rising periods."""
        ages = periods - self.knots.centres[0]
        return Smoother(Chains(np.array([0, len(ages)]), ages, np.zeros(len(ages))), self.process)
