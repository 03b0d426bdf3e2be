"""Forecasts of the fitted cells from many past origins, which need the filter but no other fit.

One holdout is one draw of a level's luck, however many rows it has. These forecasts give dozens of draws. The
weights and the variances stay those of the whole fit.
"""

from dataclasses import dataclass

import numpy as np

from blr_dask.arrays.block import Flags, Floats, Integers
from blr_dask.solvers.drift.chains import Chains, Smoother
from blr_dask.solvers.drift.posterior import DriftPosterior
from blr_dask.solvers.drift.process import Process

_ORIGINS = 40
_HORIZONS = 30  # over which the origins are spread, if the rows reach so far back
_LATEST_SHARE = 0.6  # of the rows' time, before which the filter has too little to go on


def origin_times(first: float, last: float, horizon: float) -> Floats:
    """Origins between the first time of the rows and the last. Their spacing is in step with no cycle."""
    reach = min(_HORIZONS * horizon, _LATEST_SHARE * (last - first))
    golden = (np.sqrt(5) - 1) / 2
    return last - reach * np.sort(np.arange(1, _ORIGINS + 1) * golden % 1)


@dataclass(frozen=True)
class LevelForecast:
    """One level's forecast from one origin, for each of its cells.

    `steps` count the periods since the origin. They are zero for a cell that is not forecast: one up to the
    origin, or of a series that began later. `variances` are over σ², and leave out the noise.
    """

    steps: Integers
    means: Floats
    variances: Floats


@dataclass(frozen=True)
class LevelHistory:
    """One level as the rows showed it: in each cell, the mean of what all the other terms leave of the target."""

    chains: Chains
    process: Process
    periods: Integers
    observed: Floats

    def forecast(self, origin: int) -> LevelForecast:
        """From the cells up to the period `origin`."""
        chains = self.chains
        is_known: Flags = self.periods <= origin
        smoother = Smoother(chains.reweighted(chains.weights * is_known), self.process)
        has_begun = is_known[chains.starts[:-1]][chains.series]
        return LevelForecast(
            np.where(has_begun & ~is_known, self.periods - origin, 0), *smoother.predictions(self.observed)
        )


def histories(posterior: DriftPosterior, count: int | None = None) -> list[LevelHistory]:
    """That of the eliminated level, in its first `count` series or in all, and that of any common level."""
    table = posterior.table
    observed = posterior.residual_sums / table.chains.weights
    chains = table.chains.first(count or len(table.series))
    cells = np.s_[: len(chains.ages)]
    found = [LevelHistory(chains, posterior.processes[0], table.periods[cells], observed[cells])]
    if knots := table.knots:
        weights = table.links.sum(axis=0)[-len(knots) :]
        left = ((observed - posterior.levels) @ table.links)[-len(knots) :]
        common = Chains(np.array([0, len(knots)]), knots.centres - knots.centres[0], weights)
        found.append(
            LevelHistory(common, posterior.processes[1], knots.centres, posterior.knot_means + left / weights)
        )
    return found
