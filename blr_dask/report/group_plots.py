"""Plots of a model with `per`: maps on a grid of two dimensions, and otherwise distributions over the groups."""

from functools import partial
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.colors import BoundaryNorm, ListedColormap, Normalize
from scipy.special import stdtr
from scipy.stats import false_discovery_control

from blr_dask.arrays.block import Floats
from blr_dask.report.canvas import BLUE, ORANGE, Plot
from blr_dask.report.text import short

_MOST_WEIGHTS = 8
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


def group_plots(posterior: xr.Dataset, target: int = 0) -> list[Plot]:
    """For one target of `model.posterior`: its first weights with their significance, and then its noise."""
    own = posterior.isel(target=target)
    is_map = own.rows.ndim == 2 and min(own.rows.shape) > 1
    plots = []
    for place, name in enumerate(own.feature.values[:_MOST_WEIGHTS]):
        weight = own.isel(feature=place)
        signs = significance(weight)
        verdict = (
            f"Clearly above 0 in {int((signs > 0).sum()):,} and below in {int((signs < 0).sum()):,} of "
            f"{int(signs.count()):,} groups, at a false discovery rate of {_FALSE_DISCOVERIES:.0%}."
        )
        if not is_map:
            plots.append(Plot(f"Weight of {name}", verdict, partial(_draw_bars, weight.weight_mean, signs)))
            continue
        plots.append(Plot(f"Weight of {name}", "", partial(_draw_map, weight.weight_mean)))
        if name != "intercept":
            plots.append(Plot(f"Significance of {name}", verdict, partial(_draw_signs, signs)))
    noise = {"Standard deviation of the noise": own.noise_variance**0.5}
    if own.rho.fillna(0).any():
        noise["Correlation of the noise from step to step (rho)"] = own.rho
    for title, values in noise.items():
        plots.append(
            Plot(title, "", partial(_draw_map, values) if is_map else partial(_draw_bars, values, None))
        )
    return plots
