"""Calibration of a model with a drift, by its forecasts from many past origins."""

from dataclasses import replace

import numpy as np

from blr_dask import times
from blr_dask.arrays import sketch
from blr_dask.arrays.block import Floats
from blr_dask.fitted import Fitted
from blr_dask.model_spec import ModelSpec
from blr_dask.solvers.drift.origins import origin_times
from blr_dask.solvers.drift.widening import ForecastOrigins, cell_errors, widened, with_volatilities

_USUAL_HORIZON = 0.05  # of the rows' time, where the job names none
_FEWEST_ERRORS = 100
_SIMULATED_ROWS = 50_000
_HOLDOUT_SHARES = (0.5, 0.1)  # where the held-out rows share none of their error, and where they share all


def horizon(spec: ModelSpec, time: str, span: float) -> float:
    """How far ahead the job forecasts, for rows that cover this span of time: as far as its holdout is long."""
    if spec.held and spec.held.time == time and spec.held.last:
        return times.span(spec.held.last)
    return _USUAL_HORIZON * span


def _origins(fitted: Fitted) -> ForecastOrigins:
    drift = fitted.features.drift
    assert drift
    first, last = fitted.counts.ranges[drift.column]
    ahead = horizon(fitted.spec, drift.column, last - first)
    moments = origin_times(first, last, ahead)
    return ForecastOrigins(
        periods=[level.grid.periods(moments) - 1 for level in drift.levels],
        horizons=[max(round(ahead / times.span(level.grid.step)), 1) for level in drift.levels],
    )


def with_widened_drift(fitted: Fitted) -> Fitted:
    """The model with the variance of its drift's steps ahead calibrated, if the job asks for calibrated intervals."""
    if not fitted.features.drift or fitted.spec.intervals != "calibrated":
        return fitted
    origins = _origins(fitted)
    posteriors = []
    for posterior in fitted.posteriors:
        if (drift := posterior.drift) and posterior.noise_variance > 0:
            if fitted.spec.is_normal:  # another family's noise follows its mean
                drift = with_volatilities(drift, posterior.noise_variance, origins.periods[0].min())
            drift = widened(drift, posterior.noise_variance, origins)
        posteriors.append(replace(posterior, drift=drift))
    return replace(fitted, posteriors=posteriors)


def errors_from_origins(fitted: Fitted, held_out: Floats | None) -> Floats | None:
    """Each target's sketch of its rows' standardised errors from many origins, with the `held_out` sketch mixed in.

    None if the origins give too few. The rows are not read: each is its cell's error, plus a spread about the cell's
    mean that is drawn from the held-out errors. Those count for less the more of their luck they share.
    """
    sketches = []
    for target, posterior in enumerate(fitted.posteriors):
        if not (posterior.drift and posterior.drift.widenings):
            return None
        cells = cell_errors(posterior.drift, posterior.noise_variance, _origins(fitted))
        if (count := cells.rows.sum()) < _FEWEST_ERRORS:
            return None
        own = None if held_out is None else held_out[target]
        chosen = np.tile(np.arange(len(cells.rows)), -(-_SIMULATED_ROWS // len(cells.rows)))
        spreads = sketch.quantiles(own, np.random.default_rng(0).random(len(chosen)))
        errors = cells.errors[chosen] + np.sqrt(cells.within[chosen]) * (spreads - spreads.mean())
        shares = sketch.sketch(errors / np.sqrt(cells.variances + cells.within)[chosen], cells.rows[chosen])
        shares /= shares.sum()
        if own is not None:
            trust = np.interp(np.average(cells.shared, weights=cells.rows), (0, 1), _HOLDOUT_SHARES)
            shares += trust * (own / own.sum() - shares)
        sketches.append(shares * count)
    return np.array(sketches)
