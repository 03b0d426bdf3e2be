"""The axes of an effect's plot: its values, its inputs, and the strip that shows where the rows lie."""

import numpy as np
import xarray as xr
from matplotlib import dates
from matplotlib.axes import Axes
from matplotlib.axis import Axis

from blr_dask.arrays.block import Floats, Integers
from blr_dask.report.canvas import GREY
from blr_dask.report.effect import EffectView
from blr_dask.report.text import short
from blr_dask.report.ticks import date_ticks, log_ticks

_STRIP = 0.11  # the strip's share of the axes
_BINS = 48


def positions(along: xr.DataArray) -> Floats:
    """A numeric input's points, with dates as matplotlib's days."""
    return np.asarray(dates.date2num(along.values) if along.dtype.kind == "M" else along.values, float)


def label_input(axis: Axis, along: xr.DataArray) -> None:
    """Title an axis with a numeric input, and give it dates if that has them."""
    zone = along.attrs.get("timezone")
    axis.set_label_text(f"{short(along.name, 24)} ({zone})" if zone else short(along.name, 36))
    if along.dtype.kind == "M":
        date_ticks(axis, along.attrs.get("period"))


def label_values(axis: Axis, effect: EffectView) -> None:
    """Title an axis with the effect, and give it factors if that is the log of one."""
    axis.set_label_text(effect.quantity)
    if effect.is_factor:
        log_ticks(axis, prefix="×")


def limits(*values: Floats | float) -> tuple[float, float]:
    """A range that holds zero and these values, with a margin."""
    low = min(0.0, *(np.min(each) for each in values))
    high = max(0.0, *(np.max(each) for each in values))
    margin = 0.05 * (high - low or 1)
    return float(low - margin), float(high + margin)


def histogram(points: Floats, rows: Floats) -> tuple[Floats, Floats]:
    """Edges, and the share of the rows between them, from the shares at uneven points.

    If the rows lie only at whole numbers, each gets a bar of its own.
    """
    if not (points[rows > 0] % 1).any():
        return bars_at(points[rows > 0], rows[rows > 0])
    cells = np.concatenate([points[:1], (points[1:] + points[:-1]) / 2, points[-1:]])
    edges = np.linspace(points[0], points[-1], _BINS + 1)
    return edges, np.diff(np.interp(edges, cells, np.append(0, np.cumsum(rows))))


def bars_at(places: Floats | Integers, rows: Floats) -> tuple[Floats, Floats]:
    """Edges and shares that make a bar at each of some whole numbers, with gaps between the bars."""
    edges = np.add.outer(places, [-0.3, 0.3]).ravel()
    return edges, np.column_stack([rows, np.zeros(len(rows))]).ravel()[:-1]


def level_bars(rows: Floats) -> tuple[Floats, Floats]:
    """The same for levels at 0, 1, and so on."""
    return bars_at(np.arange(len(rows)), rows)


def draw_rows(axes: Axes, edges: Floats, shares: Floats, *, upright: bool = False) -> None:
    """Make room below the plot, or to its left if `upright`, and draw there where the rows lie."""
    if not shares.max() > 0:
        return
    across = axes.get_xlim()
    up = axes.get_ylim()
    low, high = across if upright else up
    room = (low - (high - low) * _STRIP / (1 - _STRIP), high)
    heights = np.append(shares, shares[-1]) * 0.9 * _STRIP / shares.max()
    fill = axes.fill_betweenx if upright else axes.fill_between
    transform = axes.get_yaxis_transform() if upright else axes.get_xaxis_transform()
    fill(edges, 0, heights, step="post", transform=transform, color=GREY, alpha=0.45, linewidth=0, gid="rows")
    axes.set(xlim=room if upright else across, ylim=up if upright else room)
