"""One term's effect on one target, drawn in the form that suits its inputs."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.colors import CenteredNorm

from blr_dask.core.block import Floats, Integers
from blr_dask.report.canvas import BLUE, GREY, MOST_ROWS, ORANGE, SERIES, Plot, name_rows
from blr_dask.report.text import number, plain, short

BAND = 1.959964  # deviations on each side of a 95% band
_MOST_IN_ORDER, _MOST_COLUMNS = 200, 16


@dataclass(frozen=True)
class Effect:
    """Of one target. The noise's effects are halved, which makes them effects on its log deviation."""

    label: str
    data: xr.Dataset
    target: int

    @property
    def is_noise(self) -> bool:
        return self.data.attrs["of"] != "mean"

    @property
    def mean(self) -> Floats:
        return self.data["effect_mean"].values[self.target] / (2 if self.is_noise else 1)

    @property
    def reach(self) -> Floats:
        """Half the band's width; zero where there is no band."""
        return BAND * np.nan_to_num(self.data["effect_std"].values[self.target])

    @property
    def span(self) -> float:
        return float(np.ptp(self.mean))

    @property
    def inputs(self) -> list[xr.DataArray]:
        """Levels come before numbers."""
        return [self.data[name] for name in self.data["effect_mean"].dims[1:]]

    @property
    def colour(self) -> str:
        return ORANGE if self.is_noise else BLUE

    @property
    def quantity(self) -> str:
        if self.is_noise:
            return "factor on the noise deviation"
        return f"effect on {short(self.data['target'].values[self.target], 30)}"

    def shown(self, values: Floats) -> Floats:
        return np.exp(np.clip(values, -300, 300)) if self.is_noise else values

    @property
    def neutral(self) -> float:
        return float(self.is_noise)


def _is_levels(axis: xr.DataArray) -> bool:
    return axis.dtype.kind not in "fM"


def _are_numbers(labels: np.ndarray) -> bool:
    try:
        return bool(np.isfinite([float(each) for each in labels]).all())
    except ValueError:
        return False


def _largest(values: Floats, most: int) -> Integers:
    """The rows that reach furthest from zero, in their own order."""
    return np.sort(np.argsort(-np.abs(values).max(axis=1), kind="stable")[:most])


def _line(axes: Axes, effect: Effect, along: xr.DataArray, row: int | slice, colour: str) -> None:
    mean, reach = effect.mean[row], effect.reach[row]
    alpha = 0.2 if effect.mean.ndim == 1 else 0.08  # several bands overlap
    if reach.any():
        axes.fill_between(along.values, mean - reach, mean + reach, color=colour, alpha=alpha, linewidth=0)
    axes.plot(along.values, effect.shown(mean), color=colour, marker="o" if along.size == 1 else "")


def _frame(axes: Axes, effect: Effect, along: xr.DataArray) -> None:
    axes.axhline(effect.neutral, color=GREY, linewidth=0.7, zorder=1)
    axes.set(xlabel=short(along.name, 50), ylabel=effect.quantity)


def _curve(effect: Effect, axes: Axes) -> None:
    _line(axes, effect, effect.inputs[0], slice(None), effect.colour)
    _frame(axes, effect, effect.inputs[0])


def _curves(effect: Effect, chosen: Integers, axes: Axes) -> None:
    levels, along = effect.inputs
    for row, colour in zip(chosen, SERIES, strict=False):
        _line(axes, effect, along, row, colour)
    names = [short(each, 12) for each in levels.values[chosen]]
    axes.legend(list(axes.lines), names, loc="upper left", bbox_to_anchor=(1, 1), handlelength=1)
    axes.figure.subplots_adjust(right=0.75)
    _frame(axes, effect, along)


def _levels_across(effect: Effect, axes: Axes) -> None:
    (levels,), places = effect.inputs, np.arange(len(effect.mean))
    axes.vlines(places, effect.mean - effect.reach, effect.mean + effect.reach, effect.colour, alpha=0.45)
    axes.plot(places, effect.shown(effect.mean), "o", color=effect.colour, markersize=3.5)
    names = [short(each, 10) for each in levels.values]
    step = -(-len(names) * (max(map(len, names)) + 2) // 52)
    axes.set_xticks(places[::step], names[::step])
    _frame(axes, effect, levels)
    axes.set_ylim(_padded(effect, slice(None)))


def _padded(effect: Effect, chosen: Integers | slice) -> tuple[float, float]:
    mean, reach = effect.mean[chosen], effect.reach[chosen]
    ends = effect.shown(np.array([min((mean - reach).min(), 0), max((mean + reach).max(), 0)]))
    margin = 0.06 * (np.ptp(ends) or 1)
    return ends[0] - margin, ends[1] + margin


def _levels_down(effect: Effect, chosen: Integers, axes: Axes) -> None:
    (levels,), places = effect.inputs, np.arange(len(chosen))
    mean, reach = effect.mean[chosen], effect.reach[chosen]
    axes.axvline(effect.neutral, color=GREY, linewidth=0.7)
    if reach.any():
        axes.hlines(places, mean - reach, mean + reach, effect.colour, alpha=0.45)
    axes.plot(effect.shown(mean), places, "o", color=effect.colour, markersize=4)
    if len(chosen) < levels.size:
        axes.axhline(len(chosen) / 2 - 0.5, color=GREY, linewidth=0.7, linestyle=":")
    name_rows(axes, levels.values[chosen])
    axes.locator_params(axis="x", nbins=6)
    axes.set(xlabel=effect.quantity, xlim=_padded(effect, chosen))


def _colours(axes: Axes, effect: Effect, across: np.ndarray, up: np.ndarray, values: Floats) -> None:
    norm = CenteredNorm(0, float(np.abs(values).max()) or 1.0)
    mesh = axes.pcolormesh(across, up, values, cmap="RdBu_r", norm=norm, shading="nearest", rasterized=True)
    axes.grid(False)
    axes.figure.subplots_adjust(right=0.92)
    bar = axes.figure.colorbar(mesh, ax=axes, label=effect.quantity, fraction=0.07, pad=0.03)
    if effect.is_noise:
        bar.ax.yaxis.set_major_formatter(lambda value, _: number(float(effect.shown(np.array(value))), 3))


def _surface(effect: Effect, axes: Axes) -> None:
    across, up = effect.inputs
    _colours(axes, effect, across.values, up.values, effect.mean.T)
    # A veil, where the band includes zero.
    doubtful = np.ma.masked_where(np.abs(effect.mean) >= effect.reach, np.zeros(effect.mean.shape)).T
    axes.pcolormesh(
        across.values, up.values, doubtful, cmap="Greys", vmin=0, vmax=1, alpha=0.6, rasterized=True
    )
    axes.set(xlabel=short(across.name, 50), ylabel=short(up.name, 36))


def _table(effect: Effect, rows: Integers, columns: Integers, axes: Axes) -> None:
    down, across = effect.inputs
    name_rows(axes, down.values[rows])
    axes.figure.subplots_adjust(bottom=0.25)
    _colours(axes, effect, np.arange(len(columns)), np.arange(len(rows)), effect.mean[np.ix_(rows, columns)])
    names = [short(each, 10) for each in across.values[columns]]
    axes.set_xticks(
        range(len(names)), names, rotation=60, horizontalalignment="right", rotation_mode="anchor"
    )


def _notes(effect: Effect) -> list[str]:
    notes = [
        f"One cycle of {each.name} is shown: it repeats every {each.attrs['period']:g}"
        f"{' days' * (each.dtype.kind == 'M')}."
        for each in effect.inputs
        if "period" in each.attrs
    ]
    held = [
        f"{name} = {plain(each.values[()])}" for name, each in effect.data.coords.items() if not each.ndim
    ]
    if held:
        notes.append(f"At {', '.join(held[:5])}{f' and {len(held) - 5} more' * (len(held) > 5)}.")
    return notes


def plot(effect: Effect) -> Plot:
    """The effect must be finite, and have an input."""
    inputs, mean, notes = effect.inputs, effect.mean, _notes(effect)
    first, count = inputs[0], len(mean)
    match [_is_levels(each) for each in inputs]:
        case [False]:
            draw = partial(_curve, effect)
        case [True] if count <= _MOST_IN_ORDER and _are_numbers(first.values):
            draw = partial(_levels_across, effect)
        case [True]:
            order, half = np.argsort(-mean, kind="stable"), MOST_ROWS // 2
            if count > MOST_ROWS:
                order = np.concatenate([order[:half], order[-half:]])
                notes.append(f"The {half} highest and {half} lowest of {count:,} levels.")
            draw = partial(_levels_down, effect, order)
        case [True, False]:
            draw = partial(_curves, effect, _largest(mean, len(SERIES)))
            notes.append(f"One curve for each level of {first.name}.")
            if count > len(SERIES):
                notes.append(f"The {len(SERIES)} largest of {count:,} are shown.")
        case [True, True]:
            rows, columns = _largest(mean, _MOST_COLUMNS), _largest(mean.T, _MOST_COLUMNS)
            draw = partial(_table, effect, rows, columns)
            notes.append(f"Rows are {first.name} and columns are {inputs[1].name}; no band is drawn.")
            if len(rows) * len(columns) < mean.size:
                notes.append(
                    f"The largest {len(rows)} × {len(columns)} of {count:,} × {mean.shape[1]:,} levels."
                )
        case _:
            draw = partial(_surface, effect)
            notes += ["Paler where the band includes zero."] * bool(effect.reach.any())
    return Plot(effect.label, " ".join(notes), draw)
