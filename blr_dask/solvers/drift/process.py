"""The state-space model of one level that drifts."""

from dataclasses import dataclass

import numpy as np

from blr_dask.arrays.block import Floats, Integers


@dataclass(frozen=True)
class Process:
    """A random walk with a damped slope, plus an AR(1) spell that fades, plus a shock in each period.

    Variances are over σ². `level` is that of one step of the walk, and `start` that of its first value.
    `slope` and `fading` are stationary variances. In one period they keep the shares `damping` (δ) and
    `persistence` (ρ) of their values. The state is (level, slope, fading).
    """

    level: float
    slope: float
    damping: float
    fading: float
    persistence: float
    shock: float
    start: float

    @property
    def initial(self) -> Floats:
        """The variances of the state in a series' first period."""
        return np.array([self.start, self.slope, self.fading])

    def reach(self, steps: Integers) -> Floats:
        """How far a slope of one moves the level in so many steps: 1 + δ + … + δ^(steps − 1)."""
        return _decayed(self.damping, steps) / (1 - self.damping)

    def variogram(self, steps: Integers) -> Floats:
        """The variance of the level's change over so many steps."""
        spread = steps * (1 + self.damping) - 2 * self.damping * self.reach(steps)
        return self.level * steps + self.slope * spread / (1 - self.damping)

    def change(self, steps: Integers) -> Floats:
        """The variance of the change in level + fading over so many steps."""
        return self.variogram(steps) + 2 * self.fading * _decayed(self.persistence, steps)

    def transitions(self, steps: Integers) -> Floats:
        """For each gap, three entries of the transition matrix T and four of the added covariance Q.

        They are T₀₁, T₁₁, T₂₂, Q₀₀, Q₀₁, Q₁₁ and Q₂₂.
        """
        reach = self.reach(steps)
        return np.column_stack(
            [
                reach,
                self.damping**steps,
                self.persistence**steps,
                np.maximum(self.variogram(steps) - self.slope * reach**2, 0.0),
                self.slope * reach * self.damping * _decayed(self.damping, steps - 1),
                self.slope * _decayed(self.damping, 2 * steps),
                self.fading * _decayed(self.persistence, 2 * steps),
            ]
        )

    def path(self, random: np.random.Generator, periods: int, draws: int) -> tuple[Floats, Floats]:
        """Draws of level + fading, and of the shocks, as (periods, draws). A longer path begins with a shorter one."""
        from scipy.signal import lfilter

        normal = random.standard_normal((periods, 4, draws))
        variances = np.tile([*self.transitions(np.ones(1, int))[0, [3, 5, 6]], self.shock], (periods, 1))
        variances[0, :3] = self.initial
        level, slope, fading, shock = (normal * np.sqrt(variances)[:, :, None]).transpose(1, 0, 2)
        level[1:] += lfilter([1], [1, -self.damping], slope, axis=0)[:-1]
        return np.cumsum(level, axis=0) + lfilter([1], [1, -self.persistence], fading, axis=0), shock


def _decayed(share: float, steps: Integers) -> Floats:
    """1 − share^steps, with all its digits."""
    return -np.expm1(np.log(share) * steps)
