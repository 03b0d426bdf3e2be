"""The levels that drift, over the time that the fit covers."""

from collections.abc import Collection

import numpy as np
import xarray as xr
from scipy import sparse

from blr_dask.arrays.block import Floats, Integers
from blr_dask.features.basis import distinct
from blr_dask.features.drift import DriftLevel
from blr_dask.fitted import Fitted
from blr_dask.inspection.grids import EffectAxis
from blr_dask.solvers.drift.sums import RowSums
from blr_dask.solvers.posterior import Posterior

_MOST_PERIODS = 2001
_FEWEST_PERIODS = 25
_MOST_POINTS = 50_000


def drift_effects(
    fitted: Fitted, most_series: int | None = None, wanted: Collection[str] | None = None
) -> dict[str, xr.Dataset]:
    """By term, `effect_mean` and `effect_std` (target, series, time), about the level's mean over the training rows.

    A level for all rows has no dimension of series. With `most_series`, only those with the most rows are given.
    """
    if not (drift := fitted.features.drift):
        return {}
    return {
        level.term.label: _dataset(fitted, place, level, most_series)
        for place, level in enumerate(drift.levels)
        if wanted is None or level.term.label in wanted
    }


def _dataset(fitted: Fitted, place: int, level: DriftLevel, most_series: int | None) -> xr.Dataset:
    column = level.term.column
    keys = level.series_keys()
    chosen = np.arange(len(keys))
    if level.term.by and (first := fitted.posteriors[0].drift):
        counts = np.diff(first.table.chains.starts)[first.table.numbers(keys)]
        chosen = np.sort(np.argsort(-counts, kind="stable")[:most_series])
    ends = level.grid.periods(np.array(fitted.counts.ranges[column]))
    count = int(np.clip(_MOST_POINTS // len(chosen), _FEWEST_PERIODS, _MOST_PERIODS))
    periods = np.unique(np.linspace(ends[0], ends[1], count).round().astype(np.int64))
    cells = np.column_stack([np.repeat(keys[chosen], len(periods)), *[np.tile(periods, len(chosen))] * 2])
    values = np.array([_centred(fitted, posterior, place, cells) for posterior in fitted.posteriors])
    series, time = distinct(["target", "effect_mean", "effect_std", ", ".join(level.term.by), column])[3:]
    coordinates = {"target": xr.Variable("target", np.array(fitted.spec.target, object))}
    if level.term.by:
        names = np.array([", ".join(each) for each in zip(*level.series, strict=True)], object)
        coordinates[series] = xr.Variable(series, names[chosen])
    axis = EffectAxis(
        column, level.grid.middles(periods), is_date=column in fitted.dates, calendar=fitted.calendar(column)
    )
    coordinates[time] = axis.coordinate(time)
    shape = [each.size for each in coordinates.values()]
    variables = {
        f"effect_{figure}": (tuple(coordinates), values[:, at].reshape(shape))
        for at, figure in enumerate(("mean", "std"))
    }
    return xr.Dataset(variables, coordinates, {"of": "mean"})


def _centred(fitted: Fitted, posterior: Posterior, place: int, cells: Integers) -> Floats:
    """(2, cells): the mean and the deviation of one level, less its mean over the training rows."""
    assert posterior.drift
    drift = posterior.drift
    sums = RowSums.of_rows(sparse.csr_array((len(cells), 0)), cells)
    about = drift.centring(place) if fitted.features.intercept else None
    variances = drift.variances(sums, levels=(place,), about=about)
    means = drift.means(cells)[place] - drift.moments()[place, 0] * fitted.features.intercept
    return np.array([means, np.sqrt(posterior.noise_variance * variances)])
