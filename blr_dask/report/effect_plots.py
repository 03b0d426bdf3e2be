"""One term's effect on one target, drawn in the form that suits its inputs."""

from functools import partial

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.colors import CenteredNorm

from blr_dask.arrays.block import Floats, Integers
from blr_dask.report.canvas import BLUE, GREY, MOST_ROWS, ORANGE, SERIES, Plot
from blr_dask.report.effect import EffectView, is_levels
from blr_dask.report.effect_axes import (
    draw_rows,
    histogram,
    label_input,
    label_values,
    level_bars,
    limits,
    positions,
)
from blr_dask.report.text import number, point, short
from blr_dask.report.ticks import name_rows

_MOST_IN_ORDER = 200
_MOST_COLUMNS = 16
_MOST_HELD = 5
_COLOUR_RANGE = 4  # importances: corners that no row is near must not wash out the rest


def _colour(effect: EffectView) -> str:
    return ORANGE if effect.is_noise else BLUE


def _are_numbers(labels: np.ndarray) -> bool:
    try:
        return bool(np.isfinite([float(each) for each in labels if each != "missing"]).all())
    except ValueError:
        return False


def _largest(values: Floats, most: int) -> Integers:
    """The rows that reach furthest from zero, in their own order."""
    return np.sort(np.argsort(-np.abs(values).max(axis=1), kind="stable")[:most])


def _rows_along(axes: Axes, effect: EffectView, along: xr.DataArray, *, upright: bool = False) -> None:
    if along.size > 1 and (rows := effect.rows(along)) is not None:
        draw_rows(axes, *histogram(positions(along), rows), upright=upright)


def _line(axes: Axes, effect: EffectView, row: int | slice, colour: str) -> None:
    points = positions(effect.inputs[-1])
    mean = effect.mean[row]
    reach = effect.reach[row]
    if reach.any():
        alpha = 0.2 if effect.mean.ndim == 1 else 0.07  # several bands overlap
        axes.fill_between(points, mean - reach, mean + reach, color=colour, alpha=alpha, linewidth=0)
    axes.plot(points, mean, color=colour, marker="o" if len(points) == 1 else "")


def _frame(axes: Axes, effect: EffectView, *values: Floats | float) -> None:
    """The axes of curves that reach these values."""
    along = effect.inputs[-1]
    axes.axhline(0, color=GREY, linewidth=0.7, zorder=1)
    axes.margins(x=0.01)
    axes.set_ylim(limits(*values))
    label_input(axes.xaxis, along)
    label_values(axes.yaxis, effect)
    _rows_along(axes, effect, along)


def _curve(effect: EffectView, axes: Axes) -> None:
    _line(axes, effect, slice(None), _colour(effect))
    gap, _ = effect.missing or (0.0, 0.0)
    if effect.missing:
        axes.axhline(gap, color=_colour(effect), linewidth=1, linestyle="--")
        axes.annotate(
            "missing", (0.01, gap), (0, 3), axes.get_yaxis_transform(), "offset points", fontsize="small"
        )
    _frame(axes, effect, effect.mean - effect.reach, effect.mean + effect.reach, gap)


def _curves(effect: EffectView, chosen: Integers, axes: Axes) -> None:
    for row, colour in zip(chosen, SERIES, strict=False):
        _line(axes, effect, row, colour)
    levels = effect.inputs[0]
    names = [short(each, 12) for each in levels.values[chosen]]
    axes.legend(
        list(axes.lines),
        names,
        title=short(levels.name, 12),
        loc="upper left",
        bbox_to_anchor=(1, 1),
        handlelength=1,
    )
    mean = effect.mean[chosen]
    reach = np.median(effect.reach[chosen])
    _frame(axes, effect, mean - reach, mean + reach)


def _levels_across(effect: EffectView, axes: Axes) -> None:
    (levels,) = effect.inputs
    places = np.arange(len(effect.mean))
    low, high = effect.mean - effect.reach, effect.mean + effect.reach
    axes.axhline(0, color=GREY, linewidth=0.7, zorder=1)
    axes.vlines(places, low, high, _colour(effect), alpha=0.45)
    axes.plot(places, effect.mean, "o", color=_colour(effect), markersize=3.5)
    names = [short(each, 10) for each in levels.values]
    step = -(-len(names) * (max(map(len, names)) + 2) // 46)
    axes.set_xticks(places[::step], names[::step])
    axes.set(xlabel=short(levels.name, 36), xlim=(-0.6, len(places) - 0.4), ylim=limits(low, high))
    label_values(axes.yaxis, effect)
    if (rows := effect.rows(levels)) is not None:
        draw_rows(axes, *level_bars(rows))


def _levels_down(effect: EffectView, chosen: Integers, axes: Axes) -> None:
    (levels,) = effect.inputs
    places = np.arange(len(chosen))
    mean = effect.mean[chosen]
    reach = effect.reach[chosen]
    axes.axvline(0, color=GREY, linewidth=0.7)
    if reach.any():
        axes.hlines(places, mean - reach, mean + reach, _colour(effect), alpha=0.45)
    axes.plot(mean, places, "o", color=_colour(effect), markersize=4)
    if len(chosen) < levels.size:
        axes.axhline(len(chosen) / 2 - 0.5, color=GREY, linewidth=0.7, linestyle=":")
    name_rows(axes, levels.values[chosen])
    axes.set_xlim(limits(mean - reach, mean + reach))
    label_values(axes.xaxis, effect)
    if (rows := effect.rows(levels)) is not None:
        draw_rows(axes, *level_bars(rows[chosen]), upright=True)


def _colour_limit(effect: EffectView) -> float:
    largest = float(np.abs(effect.mean).max()) or 1.0
    if not effect.importance or is_levels(effect.inputs[0]):
        return largest
    return min(largest, _COLOUR_RANGE * effect.importance)


def _colours(axes: Axes, effect: EffectView, across: np.ndarray, up: np.ndarray, values: Floats) -> None:
    limit = _colour_limit(effect)
    mesh = axes.pcolormesh(
        across, up, values, cmap="RdBu_r", norm=CenteredNorm(0, limit), shading="nearest", rasterized=True
    )
    axes.grid(False)
    extend = "both" if limit < np.abs(values).max() else "neither"
    bar = axes.figure.colorbar(mesh, ax=axes, fraction=0.07, pad=0.03, extend=extend)
    label_values(bar.ax.yaxis, effect)


def _surface(effect: EffectView, axes: Axes) -> None:
    across, up = effect.inputs
    is_unknown = effect.reach > max(_colour_limit(effect), 2 * effect.reach.min())
    _colours(axes, effect, positions(across), positions(up), np.ma.masked_where(is_unknown, effect.mean).T)
    # A veil, where the band includes zero.
    doubtful = np.ma.masked_where(np.abs(effect.mean) >= effect.reach, np.zeros(effect.mean.shape)).T
    axes.pcolormesh(
        positions(across), positions(up), doubtful, cmap="Greys", vmin=0, vmax=1, alpha=0.6, rasterized=True
    )
    label_input(axes.xaxis, across)
    label_input(axes.yaxis, up)
    _rows_along(axes, effect, across)
    _rows_along(axes, effect, up, upright=True)


def _table(effect: EffectView, rows: Integers, columns: Integers, axes: Axes) -> None:
    down, across = effect.inputs
    _colours(axes, effect, np.arange(len(columns)), np.arange(len(rows)), effect.mean[np.ix_(rows, columns)])
    name_rows(axes, down.values[rows])
    names = [short(each, 10) for each in across.values[columns]]
    axes.set_xticks(
        range(len(names)), names, rotation=60, horizontalalignment="right", rotation_mode="anchor"
    )
    axes.set(xlabel=short(across.name, 36), ylabel=short(down.name, 24))
    for along, chosen, upright in ((across, columns, False), (down, rows, True)):
        if (shares := effect.rows(along)) is not None:
            draw_rows(axes, *level_bars(shares[chosen]), upright=upright)


def _notes(whole: EffectView, effect: EffectView) -> list[str]:
    """What a reader cannot see in the plot of an `effect`, which was trimmed from the `whole`."""
    notes = []
    for full, axis in zip(whole.inputs, effect.inputs, strict=True):
        if "period" in axis.attrs:
            notes.append(f"One cycle of {axis.name} is shown.")
        elif axis.size < full.size:
            low, high = (point(each) for each in full.values[[0, -1]])
            notes.append(f"The tails are cut off: {axis.name} runs from {low} to {high}.")
    if effect.missing:
        mean = effect.missing[0]
        shown = f"×{number(float(np.exp(mean)), 3)}" if effect.is_factor else number(mean, 3)
        notes.append(f"A row that lacks {effect.inputs[0].name} gets {shown}.")
    held = [f"{name} = {point(each.values[()])}" for name, each in effect.held.items()]
    if len(held) > _MOST_HELD:
        held[_MOST_HELD:] = [f"and {len(held) - _MOST_HELD} more"]
    if held:
        notes.append(f"At {', '.join(held)}.")
    return notes


def plot(whole: EffectView, *, with_tails: bool = False) -> Plot:
    """The plot of an effect that is drawable."""
    effect = whole if with_tails else whole.trimmed()
    inputs = effect.inputs
    mean = effect.mean
    notes = _notes(whole, effect)
    count = len(mean)
    match [is_levels(each) for each in inputs]:
        case [False]:
            draw = partial(_curve, effect)
        case [True] if count <= _MOST_IN_ORDER and _are_numbers(inputs[0].values):
            draw = partial(_levels_across, effect)
        case [True]:
            order = np.argsort(-mean, kind="stable")
            half = MOST_ROWS // 2
            if count > MOST_ROWS:
                order = np.concatenate([order[:half], order[-half:]])
                notes.append(f"The {half} highest and {half} lowest of {count:,} levels.")
            draw = partial(_levels_down, effect, order)
        case [True, False]:
            draw = partial(_curves, effect, _largest(mean, len(SERIES)))
            if count > len(SERIES):
                notes.append(f"The {len(SERIES)} largest of {count:,} curves.")
        case [True, True]:
            rows = _largest(mean, _MOST_COLUMNS)
            columns = _largest(mean.T, _MOST_COLUMNS)
            draw = partial(_table, effect, rows, columns)
            if len(rows) * len(columns) < mean.size:
                notes.append(
                    f"The largest {len(rows)} × {len(columns)} of {count:,} × {mean.shape[1]:,} levels."
                )
        case _:
            draw = partial(_surface, effect)
            if effect.reach.any():
                notes.append(
                    "Paler where the effect is within its band, and blank where the rows say too little."
                )
    return Plot(effect.title, " ".join(notes), draw)
