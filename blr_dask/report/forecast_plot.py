"""The forecast of a model that needs no other inputs, beside the latest rows."""

from functools import partial
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes

from blr_dask import times
from blr_dask.arrays.block import Floats
from blr_dask.fitted import Fitted
from blr_dask.prediction.ahead import future_times, rows_ahead, timeline_of
from blr_dask.prediction.settings import TotalSettings
from blr_dask.prediction.totals import total
from blr_dask.report.canvas import BLUE, GREY, Plot
from blr_dask.report.layout import Section
from blr_dask.report.text import counted, level
from blr_dask.report.ticks import date_ticks

_MOST_ROWS = 200_000  # that are predicted for the plot
_PAST_STEPS = 150
_STEPS_AHEAD = 30


def forecast(fitted: Fitted, interval: float) -> Section | None:
    """The first target's mean over the live series, at the latest times and at the next ones."""
    series = fitted.live_series
    if series is None or series.needs or series.ends_in_stray:
        return None
    timeline = timeline_of(series, fitted.spec.timezone)
    step = timeline.spacing(series.times)
    steps = min(_STEPS_AHEAD, len(series.times) // 4, _MOST_ROWS // series.count)
    if step is None or steps < 2 or timeline.calendar:
        return None
    ahead = times.repeated(step, steps)
    future = future_times(series, ahead, fitted.spec.timezone)
    if not len(future):
        return None
    settings = TotalSettings(by=(series.time,), average=True, interval=interval)
    totals = total(fitted, rows_ahead(fitted, ahead), settings)[0]
    target = fitted.spec.target[0]
    past = series.times[-_PAST_STEPS:]
    draw = partial(_draw, past, series.means[-_PAST_STEPS:], future, totals, target, timeline.kind == "date")
    subject = target if series.count == 1 else f"The mean of {target} over {series.count:,} series"
    text = f"{subject} in the latest rows, and for the next {counted(len(future), 'step')} of {series.time}."
    caption = f"The band is the {level(interval)} interval."
    return Section(title="Forecast", text=text, plots=[Plot(f"Forecast of {target}", caption, draw)])


def _draw(
    past: Floats, observed: Floats, future: Floats, totals: xr.Dataset, target: str, is_date: bool, axes: Axes
) -> None:
    def placed(days: Floats) -> Any:
        return np.round(days * 86_400).astype("datetime64[s]") if is_date else days

    mean, lower, upper = (totals[f"{target}_{name}"].values for name in ("mean", "lower", "upper"))
    axes.plot(placed(past), observed, color=GREY, linewidth=1, label="observed")
    axes.plot(placed(future), mean, color=BLUE, label="forecast")
    axes.fill_between(placed(future), lower, upper, color=BLUE, alpha=0.2, linewidth=0)
    if is_date:
        date_ticks(axes.xaxis, None)
    axes.legend()
