"""What the noise adds to the variance of a total: cᵀΣe·c, for the weights c of its rows."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from blr_dask.arrays.axis import Axis
from blr_dask.arrays.block import Block, Floats, Integers
from blr_dask.arrays.keyed import KeyedSums
from blr_dask.errors import BlrError
from blr_dask.fitted import Fitted
from blr_dask.noise import Ar1Noise, BlockNoise
from blr_dask.noise.ar1 import axis_of
from blr_dask.noise.boundary import BoundaryRows
from blr_dask.prediction.totals.correlation import SeriesChains, within_blocks
from blr_dask.prediction.totals.shares import finite
from blr_dask.sources import Table

if TYPE_CHECKING:
    from blr_dask.noise.series import SeriesTracker


@dataclass(frozen=True)
class NoiseSums:
    """The `variances` of a run of rows, by group and target.

    Under AR(1) noise, its `chains` can still be correlated with other rows, and `series` counts its steps.
    """

    variances: KeyedSums
    chains: SeriesChains | None = None
    series: BoundaryRows | None = None


class NoiseAdder:
    """What sums the noise covariances within each group. If rows `are_independent`, there are none."""

    def __init__(self, fitted: Fitted, table: Table, by: Sequence[str], are_independent: bool) -> None:
        self._noise = fitted.spec.noise
        self._models = fitted.groups
        figures = fitted.noise_state.get("figures", {})
        rho = fitted.groups.posteriors.rho if fitted.groups else figures.get("rho", 0)
        self._rhos = finite(np.atleast_1d(rho))  # for each model
        self._is_serial = isinstance(self._noise, Ar1Noise) and not are_independent
        self._axis = None
        if self._is_serial and (fitted_axis := axis_of(fitted.noise_state)):
            self._axis = _series_axis(fitted_axis.name, table, by)
            self._is_serial = self._axis is not None

    def tracker(self) -> "SeriesTracker | None":
        """What follows one partition's series, under AR(1) noise. It must mark every block."""
        if not self._is_serial:
            return None
        from blr_dask.noise.series import SeriesTracker  # which loads the compiler

        group_of = self._models.places if self._models and not self._axis else None
        return SeriesTracker(self._noise.ordering, self._axis, group_of)

    def of_batch(
        self, block: Block, groups: Integers, deviations: Floats, tracker: "SeriesTracker | None"
    ) -> NoiseSums:
        """The sums of a batch whose weighted noise has these `deviations`: (orders, targets, rows)."""
        own = KeyedSums.of(groups, (deviations**2).sum(axis=0).T)
        amplitudes = finite(deviations).transpose(2, 0, 1)
        if isinstance(self._noise, BlockNoise):
            return NoiseSums(own + within_blocks(self._noise.covariance, groups, block.positions, amplitudes))
        if tracker is None:
            return NoiseSums(own)
        places = self._models.places(block) if self._models else np.zeros(block.rows, int)
        rows = SeriesChains.of(groups, *tracker.located(block.positions), self._rhos[places], amplitudes)
        for name in self._noise.ordering:  # a row without a series is in none
            rows = rows[block.levels[name].codes >= 0]
        chains, shared = rows.linked()
        return NoiseSums(own + shared, chains)

    def merge(self, left: NoiseSums, right: NoiseSums) -> NoiseSums:
        """The sums of two adjacent runs of rows."""
        variances = left.variances + right.variances
        if not (left.series and right.series):
            return NoiseSums(variances)
        chains = [left.chains, right.chains and right.chains.after(left.series)]
        return self.linked(variances, chains, left.series.then(right.series)[0])

    def linked(
        self, variances: KeyedSums, parts: Sequence[SeriesChains | None], series: BoundaryRows
    ) -> NoiseSums:
        """With the AR(1) covariance between the chains of one run of rows added."""
        if not any(parts):
            return NoiseSums(variances, None, series)
        chains, shared = SeriesChains.joined([each for each in parts if each]).linked()
        return NoiseSums(variances + shared, chains.reachable(series, np.abs(self._rhos).max()), series)


def _series_axis(name: str, table: Table, by: Sequence[str]) -> Axis | None:
    """The fit's dimension of time in the rows to total. None if no total has two rows of one series."""
    if name in table.sizes:
        return None if name in by else Axis.of(table.sizes, name)
    if len(table.sizes) > 1 or name in by:
        return None
    raise BlrError(
        f"The noise is correlated along the dimension {name!r} of a grid, and these rows are a table, so it "
        "is not known which rows form a series. Total a dataset that has that dimension."
    )
