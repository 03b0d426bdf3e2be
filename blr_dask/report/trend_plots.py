"""Plots of error and coverage over time: from run to run, and from fold to fold of a backtest."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter

from blr_dask.report.canvas import BLUE, GREY, ORANGE, Plot

Figures = Mapping[str, Any]
Series = Mapping[str, Sequence[Figures | None]]  # by label, an evaluation or a gap for each point of time
_STYLES: list[dict[str, Any]] = [
    {"color": BLUE, "markersize": 5},
    {"color": ORANGE, "markersize": 3, "linestyle": ":"},  # so that the first shows through where they agree
]


def _draw(times: Any, series: Series, target: str, figure: str, level: float | None, axes: Axes) -> None:
    for (label, evaluations), style in zip(series.items(), _STYLES, strict=False):
        found = [(each or {}).get("targets", {}).get(target, {}).get(figure) for each in evaluations]
        values = np.array(found, float)
        if (known := np.isfinite(values)).any():
            axes.plot(times[known], values[known], marker="o", label=label, **style)
    if figure == "coverage":
        axes.yaxis.set_major_formatter(PercentFormatter(1))
        axes.axhline(level or np.nan, color=GREY, linestyle="--", linewidth=1, label="promised")
    else:
        axes.set_ylim(0, 1.1 * axes.get_ylim()[1])
    if axes.lines:
        axes.legend()


def _plots(times: Any, series: Series, target: str, level: float | None, span: str) -> list[Plot]:
    return [
        Plot(f"{name} of {target}, {span}", "", partial(_draw, times, series, target, figure, level))
        for figure, name in (("rmse", "RMSE"), ("coverage", "Coverage"))
    ]


def _instants(texts: Sequence[str]) -> Any:
    return pd.to_datetime(texts, utc=True, format="ISO8601").tz_localize(None).to_numpy()


def history_plots(rows: Sequence[Figures]) -> list[Plot]:
    """RMSE and coverage of the first target, for the rows of `blr history`. None until two have figures."""
    judged = [row for row in rows if row["evaluation"] or row["forward"]]
    if len(judged) < 2:
        return []
    latest = judged[-1]["evaluation"] or judged[-1]["forward"]
    series = {
        "evaluation": [row["evaluation"] for row in judged],
        "forward, on new rows": [row["forward"] for row in judged],
    }
    times = _instants([row["time"] for row in judged])
    return _plots(times, series, next(iter(latest["targets"])), latest["interval"], "from run to run (UTC)")


def backtest_plots(backtest: Figures) -> list[Plot]:
    """RMSE and coverage of the first target, at the end of each fold of `blr backtest`."""
    folds = backtest["folds"]
    ends = [fold["end"] for fold in backtest["folds"]]
    times = _instants(ends) if isinstance(ends[0], str) else np.array(ends, float)
    target = next(iter(backtest["targets"]))
    return _plots(times, {"backtest": folds}, target, backtest.get("interval"), "from fold to fold")
