"""The plots that judge one target's predictions, from an evaluation's counts."""

from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.colors import LinearSegmentedColormap, LogNorm

from blr_dask.arrays import sketch
from blr_dask.arrays.block import Floats
from blr_dask.prediction.evaluation import Evaluation
from blr_dask.report.canvas import BLUE, GREY, INK, MOST_ROWS, ORANGE, Plot
from blr_dask.report.text import Figures, level, number, short
from blr_dask.report.ticks import legend_above, log_ticks, name_rows, write_ticks
from blr_dask.report.verdict import BAND, furthest, wilson

LEVELS = np.concatenate([np.linspace(0.02, 0.98, 49), [0.99, 0.995]])
_FEWEST_IN_A_BIN = 10
_SHIFTS = {"log": 0.0, "log1p": 1.0}
_DENSITY = LinearSegmentedColormap.from_list("rows", ["#dce8f5", "#5b93cf", "#0e2f57"])


def _share(value: float) -> str:
    return f"{100 * value:.4g}%"


def _even_edges(evaluation: Evaluation, target: int) -> Floats:
    """The bins' edges on the model's own scale, where they are evenly spaced."""
    edges = evaluation.edges[target]
    return np.log(edges + _SHIFTS[evaluation.transform]) if evaluation.transform else edges


def _in_own_units(axis: Axis, transform: str | None) -> None:
    if transform:
        log_ticks(axis, shift=_SHIFTS[transform])


def scatter(evaluation: Evaluation, target: int, name: str) -> Plot:
    """The count of rows by their predicted and their observed value."""
    edges = _even_edges(evaluation, target)
    counts = evaluation.scatter[target]

    def draw(axes: Axes) -> None:
        norm = LogNorm(1, max(counts.max(), 10))
        mesh = axes.pcolormesh(
            edges, edges, np.ma.masked_equal(counts.T, 0), cmap=_DENSITY, norm=norm, rasterized=True
        )
        axes.grid(False)
        axes.plot(edges[[0, -1]], edges[[0, -1]], color=ORANGE, linewidth=0.9)
        axes.set(xlabel=f"predicted {short(name, 36)}", ylabel=f"observed {short(name, 30)}")
        _in_own_units(axes.xaxis, evaluation.transform)
        _in_own_units(axes.yaxis, evaluation.transform)
        bar = axes.figure.colorbar(mesh, ax=axes, label="rows", fraction=0.07, pad=0.03)
        write_ticks(bar.ax.yaxis, lambda rows: f"{rows:,.0f}" if rows < 1e5 else f"{rows:.0e}")
        bar.minorticks_off()

    caption = "Rows on the line are predicted exactly. Any beyond the training range count in the edge cells."
    return Plot("Predicted against observed", caption, draw)


def deciles(evaluation: Evaluation, target: int, name: str) -> Plot:
    """The observed mean against the predicted one, in each tenth of the rows by prediction."""
    _, predicted, observed = evaluation.deciles[target]
    ends = [min(predicted.min(), observed.min()), max(predicted.max(), observed.max())]

    def draw(axes: Axes) -> None:
        axes.plot(ends, ends, color=ORANGE, linewidth=0.9)
        axes.plot(predicted, observed, "o", color=BLUE, markersize=4.5)
        axes.set(xlabel=f"mean predicted {short(name, 30)}", ylabel=f"mean observed {short(name, 24)}")

    caption = (
        "Each point is a tenth of the rows, ordered by their prediction. On the line, their total is right."
    )
    return Plot("Observed against predicted, by decile", caption, draw)


def residuals(evaluation: Evaluation, target: int, name: str) -> Plot:
    """The errors' mean and size along the prediction, beside the size that the model expects."""
    edges = _even_edges(evaluation, target)
    counts, *sums = evaluation.residuals[target]
    fewest = _FEWEST_IN_A_BIN if np.sum(counts >= _FEWEST_IN_A_BIN) >= 5 else 1
    bias, square, variance = np.array(sums) / np.where(counts >= fewest, counts, np.nan)
    middles = (edges[1:] + edges[:-1]) / 2

    def draw(axes: Axes) -> None:
        axes.axhline(0, color=GREY, linewidth=0.7)
        axes.plot(middles, np.sqrt(square), "o", color=BLUE, markersize=3, label="root mean square")
        if np.isfinite(variance).any():
            axes.plot(
                middles, np.sqrt(variance), ".-", color=ORANGE, markersize=2, label="predicted deviation"
            )
        axes.plot(middles, bias, "o", color=GREY, markersize=3, label="mean")
        axes.set(xlabel=f"predicted {short(name, 36)}", ylabel="observed − predicted")
        _in_own_units(axes.xaxis, evaluation.transform)
        legend_above(axes)

    caption = "The mean should stay near zero, and the root mean square near the predicted deviation."
    if fewest > 1:
        caption += f" Bins of under {fewest} rows are left out."
    return Plot("Residuals", caption, draw)


def shape(evaluation: Evaluation, target: int) -> Plot:
    """The histogram of the standardised residuals, beside the normal curve."""
    counts = evaluation.sketches[target]
    edges = np.linspace(-5, 5, 81 if counts.sum() > 5000 else 21)
    shares = np.diff(sketch.share_below(counts, edges))
    points = np.linspace(-5, 5, 161)

    def draw(axes: Axes) -> None:
        axes.stairs(shares / np.diff(edges), edges, fill=True, color=BLUE, alpha=0.55, label="these rows")
        axes.plot(points, np.exp(-(points**2) / 2) / np.sqrt(2 * np.pi), color=ORANGE, label="normal")
        axes.set(xlabel="residual ÷ predicted deviation", ylabel="density", xlim=(-5, 5))
        legend_above(axes)

    beyond = number(max(round(100 * (1 - shares.sum()), 8), 0), 2)
    caption = f"Normal intervals assume the curve. {beyond}% of rows lie beyond ±5."
    if evaluation.transform:
        caption += " These residuals are on the log scale."
    elif evaluation.scale:
        caption += " These are quantile residuals: each value's place in its distribution, as a normal's."
    return Plot("Standardised residuals", caption, draw)


def coverages(counts: Floats, calibration: Floats | None) -> Floats:
    """The share of the rows that the interval of each of LEVELS holds."""
    ends = np.array([sketch.interval(calibration, each) for each in LEVELS])
    return np.diff(sketch.share_below(counts, ends), axis=1)[:, 0]


def calibration(evaluation: Evaluation, target: int) -> Plot:
    """How far the coverage is from the level, at every level."""
    counts = evaluation.sketches[target]
    own = evaluation.calibration
    curves = [("normal", BLUE if own is None else ORANGE, coverages(counts, None))]
    if own is not None:
        curves.append(("calibrated", BLUE, coverages(counts, own[target])))
    chance = 100 * BAND * np.sqrt(LEVELS * (1 - LEVELS) / counts.sum())

    def draw(axes: Axes) -> None:
        axes.fill_between(LEVELS, -chance, chance, color=GREY, alpha=0.22, linewidth=0, label="chance")
        axes.axhline(0, color=INK, linewidth=0.7)
        for label, colour, covered in curves:
            axes.plot(LEVELS, 100 * (covered - LEVELS), color=colour, label=label)
        axes.set(xlabel="level of the interval", ylabel="coverage − level, in points", xlim=(0, 1))
        write_ticks(axes.xaxis, _share)
        legend_above(axes)

    caption = (
        "Above zero the intervals are too wide, and below it too narrow. Exact intervals would be within the "
        "grey band 95% of the time, on this many independent rows."
    )
    return Plot("Calibration", caption, draw)


def _segments(labels: Sequence[str], share: Floats, rows: Floats, interval: float, axes: Axes) -> None:
    low, high = wilson(share, rows)
    places = np.arange(len(labels))
    axes.axvline(interval, color=ORANGE, linewidth=1)
    axes.hlines(places, low, high, BLUE, alpha=0.45)
    axes.plot(share, places, "o", color=BLUE, markersize=4.5)
    name_rows(axes, labels)
    axes.set_xlim(min(low.min(), interval - 0.04) - 0.01, min(max(high.max(), interval + 0.04) + 0.01, 1.005))
    axes.set_xlabel(f"rows inside their {level(interval)} interval")
    axes.locator_params(axis="x", nbins=6)
    write_ticks(axes.xaxis, _share)


def coverage(column: str, segments: Mapping[str, Figures], interval: float) -> Plot | None:
    """The coverage of each segment of a column; None if no segment has one."""
    defined = {label: each for label, each in segments.items() if each["coverage"] is not None}
    if not (labels := furthest(defined, interval, MOST_ROWS)):
        return None
    share, rows = (np.array([defined[label][key] for label in labels], float) for key in ("coverage", "rows"))
    caption = "Bars are 95% ranges for the coverage."
    if len(labels) < len(defined):
        caption += f" The {len(labels)} of {len(defined):,} segments that miss the level most clearly."
    return Plot(f"Coverage by {column}", caption, partial(_segments, labels, share, rows, interval))


def loss(figures: Figures) -> Plot:
    """The squared loss, beside the model's estimate of its two parts."""
    measured, model, noise = (figures[key] for key in ("squared_loss", "model_variance", "noise_variance"))

    def draw(axes: Axes) -> None:
        axes.barh(0, measured, 0.5, color=GREY)
        axes.barh(1, noise, 0.5, color=ORANGE, label=f"noise variance {number(noise)}")
        axes.barh(1, model, 0.5, noise, color=BLUE, label=f"model variance {number(model)}")
        for place, value in enumerate((measured, model + noise)):
            axes.annotate(number(value), (value, place), (4, 0), textcoords="offset points", va="center")
        name_rows(axes, ["measured", "expected"])
        axes.set(xlabel="mean squared error", xlim=(0, 1.3 * max(measured, model + noise)))
        axes.grid(False, axis="y")
        legend_above(axes)

    caption = (
        "The loss that was measured, beside the model's own estimate of it. More rows shrink the model "
        "variance; only better inputs shrink the noise."
    )
    return Plot("Squared loss and its two parts", caption, draw)


def penalty_path(fit: Figures) -> Plot:
    """The cross-validated error of each strength that was tried."""
    path = fit["cross_validation"]
    chosen = fit["strength"]

    def draw(axes: Axes) -> None:
        axes.plot(path["strength"], np.array(path["squared_error"], float), ".-", color=BLUE, markersize=3)
        axes.axvline(chosen, color=ORANGE, linewidth=1, label=f"chosen: {number(chosen)}")
        axes.set(xscale="log", xlabel="strength λ", ylabel="cross-validated squared error")
        write_ticks(axes.xaxis, lambda value: f"{value:g}")
        axes.minorticks_off()
        axes.locator_params(axis="x", numticks=7)
        legend_above(axes)

    caption = "Each fold of the training rows is predicted from the others."
    if chosen == min(path["strength"]):
        caption += " The smallest strength tried was the best, so a smaller one may do better still."
    return Plot("Penalty path", caption, draw)
