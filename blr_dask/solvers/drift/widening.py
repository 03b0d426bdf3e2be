"""A drift's forecast variances, calibrated by its errors from many origins; and the errors of rows that are left."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from blr_dask.arrays.block import Floats, Integers
from blr_dask.solvers.drift.cells import SHARED_CELLS
from blr_dask.solvers.drift.chains import Smoother
from blr_dask.solvers.drift.origins import LevelHistory, histories
from blr_dask.solvers.drift.posterior import DriftPosterior, Widening

_SAMPLED_CELLS = 60_000
_FEWEST_SAMPLED_SERIES = 30
_HORIZONS = 3  # up to which the variances are calibrated
_PRIOR_ERRORS = 4.0  # how many independent errors the model's own variance counts for
_MOST_INDEPENDENT_SERIES = 30
_LARGEST_SQUARE = 25.0  # an error past five deviations counts as five
_FACTORS = (0.25, 25.0)


@dataclass(frozen=True)
class ForecastOrigins:
    """The past moments from which forecasts are tried.

    For each level, the `periods` of the same origins, and the `horizons` in its own periods.
    """

    periods: Sequence[Integers]
    horizons: Sequence[int]


class CellErrors(NamedTuple):
    """Cells' forecast errors over σ, and over σ² their variances and those of their rows about their means.

    `rows` count the cells' rows. `shared` is the share of a row's variance that all the series have in common.
    """

    errors: Floats
    variances: Floats
    within: Floats
    rows: Floats
    shared: Floats


def _sampled_histories(posterior: DriftPosterior) -> list[LevelHistory]:
    count = max(int(np.searchsorted(posterior.table.chains.starts, _SAMPLED_CELLS)), _FEWEST_SAMPLED_SERIES)
    return histories(posterior, min(count, len(posterior.table.series)))


def widened(posterior: DriftPosterior, noise_variance: float, origins: ForecastOrigins) -> DriftPosterior:
    """The posterior, with each level's variance ahead scaled to the errors that it made from these origins."""
    pasts = _sampled_histories(posterior)
    scales = [_volatilities(posterior, pasts[0]), *(np.ones(len(each.observed)) for each in pasts[1:])]
    levels = zip(pasts, origins.periods, origins.horizons, scales, strict=True)
    widenings = (
        _widening(past, periods, horizon, noise_variance * scale) for past, periods, horizon, scale in levels
    )
    return replace(posterior, widenings=tuple(widenings))


def _volatilities(posterior: DriftPosterior, history: LevelHistory) -> Floats:
    """That of the series of each cell in the eliminated level's history."""
    return posterior.volatility(posterior.table.series[history.chains.series])


def with_volatilities(posterior: DriftPosterior, noise_variance: float, since: int) -> DriftPosterior:
    """The posterior, with each series' mean squared one-step error since a period, shrunk by empirical Bayes.

    The series share their variances, though some are far steadier than others. Where cells have several rows, their
    means say little of the noise, and the posterior stays as it is.
    """
    table = posterior.table
    chains = table.chains
    used = np.flatnonzero((table.periods >= since) & (chains.ages > 0))
    if len(table.series) < 2 or not len(used) or table.rows.mean() > SHARED_CELLS:
        return posterior
    observed = posterior.residual_sums / chains.weights
    squares = (
        Smoother(chains, posterior.processes[0]).innovations(observed[:, None])[used, 0] ** 2 / noise_variance
    )
    series = chains.series[used]
    counts = np.bincount(series, minlength=len(table.series))

    def means(values: Floats) -> Floats:
        return np.bincount(series, values, len(counts)) / np.maximum(counts, 1)

    squares = np.minimum(squares, _LARGEST_SQUARE * means(squares)[series])
    own = means(squares)
    pooled = float(squares.mean())
    within = np.sum((squares - own[series]) ** 2) / max(len(used) - np.count_nonzero(counts), 1)
    chance = within * np.count_nonzero(counts) / len(used)
    between = max(np.mean((own[series] - pooled) ** 2) - chance, 1e-6 * within, 1e-300)
    trust = counts / (counts + within / (between + pooled**2) * pooled**2 / between)
    own = (counts * own + 0.5 * pooled) / (counts + 0.5)  # so that no series is taken for constant
    return replace(posterior, volatilities=own**trust * pooled ** (1 - trust))


def _widening(history: LevelHistory, origins: Integers, horizon: int, scales: Floats) -> Widening:
    """A factor for each doubling of the steps ahead. Few errors leave it near one, and the variance never falls.

    `scales` are σ² for each cell, times any volatility.
    """
    origins = np.unique(origins)
    furthest = _HORIZONS * horizon
    sums = np.zeros((5, int(np.log2(furthest)) + 1))
    for origin in origins:
        forecast = history.forecast(origin)
        cells = np.flatnonzero((forecast.steps > 0) & (forecast.steps <= furthest))
        variances = forecast.variances[cells]
        whole = variances + 1 / history.chains.weights[cells]
        squares = (history.observed[cells] - forecast.means[cells]) ** 2 / (scales[cells] * whole)
        doublings = np.log2(forecast.steps[cells])
        figures = (
            np.ones(len(cells)),
            doublings,
            np.minimum(squares, _LARGEST_SQUARE),
            variances / whole,
            variances,
        )
        sums += [np.bincount(doublings.astype(int), each, sums.shape[1]) for each in figures]
    counts, *totals = sums[:, sums[0] > 0]
    if not len(counts):
        return Widening(np.zeros(1), np.ones(1))
    doublings, squares, shares, variances = totals / counts
    # Errors from origins that lie closer together than their steps are all but the same errors.
    apart = np.minimum((history.periods.max() - origins[0]) / 2**doublings, counts)
    independent = np.minimum(apart * min(len(history.chains.starts) - 1, _MOST_INDEPENDENT_SERIES), counts)
    excess = (squares - 1) * independent / (independent + _PRIOR_ERRORS)
    factors = np.clip(1 + excess / np.maximum(shares, 1e-12), *_FACTORS)
    rising = np.maximum.accumulate(factors * variances)
    return Widening(doublings, np.where(variances > 0, rising / np.maximum(variances, 1e-300), 1.0))


def cell_errors(posterior: DriftPosterior, noise_variance: float, origins: ForecastOrigins) -> CellErrors:
    """The errors of all the levels together, in the cells up to the horizon after each origin."""
    own, *common = _sampled_histories(posterior)
    table = posterior.table
    cells = len(own.observed)
    weights = own.chains.weights
    volatilities = _volatilities(posterior, own)
    rows = table.rows[:cells]
    knot_weights = table.links[:cells, table.links.shape[1] - len(posterior.knot_means) :]
    found = []
    for first, *second in dict.fromkeys(zip(*origins.periods, strict=True)):
        forecast = own.forecast(first)
        ahead = np.flatnonzero((forecast.steps > 0) & (forecast.steps <= origins.horizons[0]))
        errors = (own.observed - forecast.means)[ahead]
        variances = (volatilities * forecast.variances)[ahead] * posterior.widenings[0](forecast.steps[ahead])
        shared = variances / min(len(table.series), _MOST_INDEPENDENT_SERIES)
        for history, origin in zip(common, second, strict=True):
            forecast = history.forecast(origin)
            spreads = forecast.variances * posterior.widenings[1](forecast.steps)
            both = knot_weights[ahead] @ np.column_stack([posterior.knot_means - forecast.means, spreads])
            errors += both[:, 0] / weights[ahead]
            variances += both[:, 1] / weights[ahead]
            shared += both[:, 1] / weights[ahead]
        variances += volatilities[ahead] / weights[ahead]
        within = (rows[ahead] - 1) / weights[ahead]
        found.append(
            [errors / np.sqrt(noise_variance), variances, within, rows[ahead], shared / (variances + within)]
        )
    return CellErrors(*np.concatenate(found, axis=1))
