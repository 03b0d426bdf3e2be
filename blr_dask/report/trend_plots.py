"""Plots of error and coverage over time: from run to run, and from fold to fold of a backtest."""

import re
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from blr_dask.report.canvas import BLUE, GREY, ORANGE, RED, Plot
from blr_dask.report.tables import RUN_FIGURES, run_figure
from blr_dask.report.text import Figures
from blr_dask.report.ticks import date_ticks, write_ticks

_STYLES: list[dict[str, Any]] = [
    {"color": BLUE, "markersize": 5},
    {"color": ORANGE, "markersize": 3, "linestyle": ":"},  # so that the first shows through where they agree
]
_FAILED_GATE = ("rejected", "fails its gate")
_FEBRUARY_END = re.compile("-02-(29|30)")  # days that other calendars have
_FIGURES = {"rmse": "RMSE", "coverage": "Coverage"}


def _draw(
    times: Any, series: Mapping[str, Sequence[float | None]], level: float | None, marks: Any, axes: Axes
) -> None:
    """Lines of RMSE, or of coverage if there is a `level`. `marks` are times with a cross and no value."""
    for (label, figures), style in zip(series.items(), _STYLES, strict=False):
        values = np.array(figures, float)
        if (known := np.isfinite(values)).any():
            axes.plot(times[known], values[known], marker="o", label=label, **style)
    if level:
        write_ticks(axes.yaxis, lambda share: f"{100 * share:.6g}%")
        axes.axhline(level, color=GREY, linestyle="--", linewidth=1, label="promised")
    else:
        axes.set_ylim(0, 1.1 * axes.get_ylim()[1])
    if times.dtype.kind == "M":
        date_ticks(axes.xaxis, None)
    if len(marks):
        along_the_top: dict[str, Any] = {"transform": axes.get_xaxis_transform(), "clip_on": False}
        axes.plot(marks, np.ones(len(marks)), "x", color=RED, label="failed its gate", **along_the_top)
    if axes.lines:
        axes.legend(loc="lower left", bbox_to_anchor=(0, 1.03), ncols=2, borderaxespad=0)


def _instants(texts: Sequence[str]) -> Any:
    return (
        pd.to_datetime([_FEBRUARY_END.sub("-02-28", text) for text in texts], utc=True, format="ISO8601")
        .tz_localize(None)
        .to_numpy()
    )


def history_plots(runs: Sequence[Figures]) -> list[Plot]:
    """RMSE and coverage of the first target, for the rows of `blr history`. Empty until two have figures.

    A run that failed its gate is only marked, since its figures may be so large as to flatten all the others.
    """
    scored = [run for run in runs if any(map(run.get, RUN_FIGURES))]
    passed = [run for run in scored if run["verdict"] not in _FAILED_GATE]
    if len(scored) < 2 or not passed:
        return []
    latest = next(filter(None, map(passed[-1].get, RUN_FIGURES)))
    target = next(iter(latest["targets"]))
    times = _instants([run["time"] for run in passed])
    marks = _instants([run["time"] for run in runs if run["verdict"] in _FAILED_GATE])
    plots = []
    for key, name in _FIGURES.items():
        series = {
            label: [run_figure(run, kind, target, key) for run in passed]
            for kind, label in (("evaluation", "evaluation"), ("forward", "forward, on new rows"))
        }
        draw = partial(_draw, times, series, latest["interval"] if key == "coverage" else None, marks)
        plots.append(Plot(f"{name} of {target}, from run to run (UTC)", "", draw))
    return plots


def backtest_plots(backtest: Figures) -> list[Plot]:
    """RMSE and coverage of the first target, at the end of each fold of `blr backtest` and by steps ahead."""
    ends = [fold["end"] for fold in backtest["folds"]]
    times = _instants(ends) if isinstance(ends[0], str) else np.array(ends, float)
    steps = backtest["steps"]
    target = next(iter(backtest["targets"]))
    plots = []
    for key, name in _FIGURES.items():
        series = {"backtest": [fold["targets"][target][key] for fold in backtest["folds"]]}
        draw = partial(_draw, times, series, backtest["interval"] if key == "coverage" else None, ())
        plots.append(Plot(f"{name} of {target}, from fold to fold", "", draw))
        if len(steps) > 1:
            series = {"backtest": [step["targets"][target][key] for step in steps]}
            ahead = np.array([step["step"] for step in steps])
            draw = partial(_draw, ahead, series, backtest["interval"] if key == "coverage" else None, ())
            plots.append(Plot(f"{name} of {target}, by steps ahead", "", draw))
    return plots
