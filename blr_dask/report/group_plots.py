"""Plots of a model with `per`: its curves over the groups, and maps or histograms of its weights and noise."""

from functools import partial
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.colors import BoundaryNorm, ListedColormap, Normalize
from scipy.special import stdtr
from scipy.stats import false_discovery_control

from blr_dask.arrays.block import Floats
from blr_dask.fitted import Fitted
from blr_dask.inspection.group_effects import GroupEffects, InputCurves
from blr_dask.inspection.group_posterior import group_posterior
from blr_dask.report.canvas import BLUE, GREY, MOST_ROWS, ORANGE, Plot
from blr_dask.report.effect import is_levels
from blr_dask.report.effect_axes import label_input, positions
from blr_dask.report.text import modelled, short
from blr_dask.report.ticks import name_rows

_MOST_INPUTS = 8
_MOST_SLOPES = 4
_MOST_LINES = 30
_FALSE_DISCOVERIES = 0.05
_MOST_PIXELS = 720  # along one side of a map
_SIGNS = ListedColormap([BLUE, "#dfe3e8", ORANGE])


def significance(posterior: xr.Dataset) -> xr.DataArray:
    """For one target and feature, each group's sign where its weight differs from 0 by more than chance, else 0.

    Among many groups some always pass a test of their own, so this holds the expected share of false ones to 5%.
    """
    with np.errstate(divide="ignore", invalid="ignore"):
        scores = np.abs(posterior.weight_mean.values) / posterior.weight_std.values
    chances = 2 * stdtr(np.maximum(posterior.rows - posterior.effective_dof, 1).values, -scores)
    tested = ~np.isnan(chances)
    passes = np.zeros(chances.shape)
    passes[tested] = false_discovery_control(chances[tested]) <= _FALSE_DISCOVERIES
    return np.sign(posterior.weight_mean) * passes


def _range(values: Floats) -> tuple[float, float]:
    """All but the outermost values, which would leave the others one colour or one bar."""
    low, high = np.nanquantile(values, [0.01, 0.99] if np.isfinite(values).sum() > 200 else [0, 1])
    room = 0.0 if high - low > 1e-9 * abs(high) else abs(high) / 10 or 1.0
    return float(low - room), float(high + room)


def _places(coordinate: xr.DataArray) -> Any:
    """Where cells lie along an axis: at their coordinate, if it is a number that rises or falls."""
    index = coordinate.to_index()
    is_ordered = index.is_monotonic_increasing or index.is_monotonic_decreasing
    return coordinate.values if coordinate.dtype.kind in "iuf" and is_ordered else np.arange(len(index))


def _mesh(values: xr.DataArray, axes: Axes, **colours: Any) -> Any:
    if str(values.dims[0]).casefold() in ("lon", "longitude", "x"):
        values = values.T
    values = values[tuple(slice(None, None, -(-size // _MOST_PIXELS)) for size in values.shape)]
    up, across = values.dims
    mesh = axes.pcolormesh(
        _places(values[across]), _places(values[up]), values.values, rasterized=True, **colours
    )
    axes.set(xlabel=short(across), ylabel=short(up))
    axes.grid(False)
    bar = axes.figure.colorbar(mesh, ax=axes, fraction=0.12, pad=0.02, aspect=25)
    bar.ax.grid(False)
    return bar


def _draw_map(values: xr.DataArray, axes: Axes) -> None:
    low, high = _range(values.values)
    if low < 0 < high:
        _mesh(values, axes, cmap="RdBu_r", norm=Normalize(-max(-low, high), max(-low, high)))
    else:
        _mesh(values, axes, cmap="viridis", norm=Normalize(low, high))


def _draw_signs(signs: xr.DataArray, axes: Axes) -> None:
    bar = _mesh(signs, axes, cmap=_SIGNS, norm=BoundaryNorm([-1.5, -0.5, 0.5, 1.5], 3))
    bar.set_ticks([-1, 0, 1], labels=["below 0", "unclear", "above 0"])


def _draw_bars(values: xr.DataArray, signs: xr.DataArray | None, axes: Axes) -> None:
    known = np.isfinite(values.values)
    low, high = _range(values.values)
    shown = values.values[known].clip(low, high)
    bins = np.linspace(low, high, int(np.clip(known.sum() ** 0.5, 8, 40)))
    if signs is None:
        axes.hist(shown, bins.tolist(), color=BLUE)
    else:
        parts = [shown[signs.values[known] == sign] for sign in (-1, 0, 1)]
        labels = ["clearly below 0", "unclear", "clearly above 0"]
        axes.hist(parts, bins.tolist(), stacked=True, color=[BLUE, "#c3cad3", ORANGE], label=labels)
        axes.legend()
    axes.set(ylabel="groups")
    axes.locator_params(axis="y", integer=True)


def _draw_curves(effect: InputCurves, quantity: str, axes: Axes) -> None:
    low, middle, high = np.quantile(effect.curves, [0.1, 0.5, 0.9], axis=0)
    if is_levels(effect.along):
        chosen = np.sort(np.argsort(-np.abs(middle), kind="stable")[:MOST_ROWS])
        axes.axvline(0, color=GREY, linewidth=0.7)
        axes.hlines(range(len(chosen)), low[chosen], high[chosen], BLUE, alpha=0.3, linewidth=5)
        axes.plot(middle[chosen], range(len(chosen)), "o", color=BLUE, markersize=4)
        name_rows(axes, effect.along.values[chosen])
        axes.set_xlabel(quantity)
        return
    points = positions(effect.along)
    axes.fill_between(points, low, high, color=BLUE, alpha=0.2, linewidth=0)
    axes.plot(points, middle, color=BLUE, zorder=3)
    axes.margins(x=0.01, y=0.25)
    axes.set(ylim=axes.get_ylim(), ylabel=quantity)  # fixed, so that one wild group cannot flatten the others
    some = effect.curves[:: -(-len(effect.curves) // _MOST_LINES)]
    axes.plot(points, some.T, color=GREY, linewidth=0.5, alpha=0.6)
    label_input(axes.xaxis, effect.along)


def _is_map(own: xr.Dataset) -> bool:
    return bool(own.rows.ndim == 2 and min(own.rows.shape) > 1)


def weight_plots(own: xr.Dataset, feature: str) -> list[Plot]:
    """One weight over the groups, with its significance. `own` is one target's part of `model.posterior`."""
    weight = own.sel(feature=feature)
    signs = significance(weight)
    counts = (
        f"Clearly above 0 in {int((signs > 0).sum()):,} and below in {int((signs < 0).sum()):,} of "
        f"{int(signs.count()):,} groups, at a false discovery rate of {_FALSE_DISCOVERIES:.0%}."
    )
    if not _is_map(own):
        return [Plot(f"Weight of {feature}", counts, partial(_draw_bars, weight.weight_mean, signs))]
    return [
        Plot(f"Weight of {feature}", "", partial(_draw_map, weight.weight_mean)),
        Plot(f"Significance of {feature}", counts, partial(_draw_signs, signs)),
    ]


def group_plots(fitted: Fitted, target: int, effects: GroupEffects) -> list[Plot]:
    """The curves of the most important inputs, then the slopes of those that have one, and then the noise."""
    own = group_posterior(fitted).isel(target=target)
    quantity = f"effect on {modelled(short(fitted.spec.target[target], 24), fitted.spec.scale)}"
    plots = []
    for each in effects.inputs[:_MOST_INPUTS]:
        is_cut = is_levels(each.along) and each.along.size > MOST_ROWS
        caption = f"The {MOST_ROWS} largest of {each.along.size:,} levels." if is_cut else ""
        plots.append(Plot(each.title, caption, partial(_draw_curves, each, quantity)))
    for slope in [each.title for each in effects.inputs if each.title in fitted.features.names][
        :_MOST_SLOPES
    ]:
        plots += weight_plots(own, slope)
    noise = {"Standard deviation of the noise": own.noise_variance**0.5}
    if own.rho.fillna(0).any():
        noise["Correlation of the noise from step to step (rho)"] = own.rho
    for title, values in noise.items():
        draw = partial(_draw_map, values) if _is_map(own) else partial(_draw_bars, values, None)
        plots.append(Plot(title, "", draw))
    return plots
