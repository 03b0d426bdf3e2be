"""The points at which an effect is given: a grid over its inputs, or a profile along each."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from math import prod

import numpy as np
import xarray as xr

from blr_dask.arrays.block import Block, Floats, Levels
from blr_dask.features.base import are_few_whole_numbers
from blr_dask.features.calendar import day_numbers
from blr_dask.features.decomposition import Effect, views_of
from blr_dask.features.tensor_product import common_periods
from blr_dask.fitted import Fitted
from blr_dask.prediction.term_effects import Moments
from blr_dask.times import as_gregorian, local

_CURVE_POINTS = 201
_MOST_CURVE_POINTS = 2001
_SURFACE_POINTS = 41
_FEWEST_POINTS = 5
_MOST_POINTS = 50_000  # for curves per level, until each is down to the fewest points


@dataclass(frozen=True)
class EffectAxis:
    """One input of an effect's grid, with its `points`: numbers, or codes of its `labels`, with −1 for missing.

    An axis that is `held` has one point, and is no dimension.
    `rows` is the share of the training rows at each point, where that is wanted and known. With a
    `timezone`, the points are what its clock shows.
    """

    column: str
    points: np.ndarray
    labels: tuple[str, ...] | None = None
    is_date: bool = False
    period: float | None = None
    timezone: str | None = None
    held: bool = False
    rows: Floats | None = None
    calendar: str | None = None  # of dates that are not Gregorian

    def fixed(self) -> "EffectAxis":
        """At a typical row; or else at the middle of the range, or at the first level."""
        if self.rows is None:
            place = len(self.points) // 2 if self.labels is None else 0
        else:
            place = int(np.argmax(self.rows if self.labels else np.cumsum(self.rows) >= self.rows.sum() / 2))
        return replace(self, points=self.points[[place]], held=True, rows=None)

    def coordinate(self, name: str) -> xr.Variable:
        """The points as the user knows them."""
        values = self.points
        if self.labels is not None:
            values = np.array(
                [*self.labels, "missing (2)" if "missing" in self.labels else "missing"], object
            )[values]
        elif self.is_date:
            values = as_gregorian(values, self.calendar) if self.calendar else values
            values = np.round(values * 86_400e6).astype("datetime64[us]")
        attributes = {"period": self.period, "timezone": self.timezone}
        variable = xr.Variable(name, values, {key: value for key, value in attributes.items() if value})
        return variable[0] if self.held else variable


def _level_axes(effect: Effect) -> list[EffectAxis]:
    basis = effect.bases[0]
    return [
        EffectAxis(
            name, np.array([*range(len(labels)), *([-1] if name in basis.missing else [])]), tuple(labels)
        )
        for name, labels in basis.levels.items()
    ]


def _point_count(effect: Effect, levels: Sequence[EffectAxis], numbers: int) -> int:
    if numbers > 1 or len(levels) > 1:
        return _SURFACE_POINTS
    curves = prod(len(each.points) for each in levels)
    size = max(basis.size for basis in effect.bases)
    wanted = np.clip(8 * size // curves + 1, _CURVE_POINTS, _MOST_CURVE_POINTS)
    return max(min(wanted, _MOST_POINTS // curves), _FEWEST_POINTS)


def _number_axis(fitted: Fitted, column: str, period: float | None, count: int) -> EffectAxis:
    # An update may have left a column without a value.
    low, high = fitted.counts.ranges.get(column) or fitted.placement.ranges[column]
    # A grid over many cycles would alias them into a wave that is not there.
    period = period if period and high - low > period else None
    points = np.unique(np.linspace(low, low + period if period else high, count))
    return EffectAxis(
        column, points, is_date=column in fitted.dates, period=period, calendar=fitted.calendar(column)
    )


def _by_day(axis: EffectAxis, effect: Effect, levels: Sequence[EffectAxis]) -> EffectAxis:
    """With a point for each day, if the effect singles out days. Where that is too many, it has the latest."""
    parts = [part for basis in effect.bases for part in basis.parts]
    daily = next((part for part in parts if part.is_daily and axis.column in part.numbers), None)
    if daily is None or axis.period or len(views_of(effect.bases[0])) > min(len(levels), 1) + 1:
        return axis
    first, last = day_numbers(axis.points[[0, -1]], daily.timezone)
    count = max(_MOST_POINTS // prod(len(each.points) for each in levels), _FEWEST_POINTS)
    days = np.arange(max(first, last + 1 - count), last + 1.0)
    if daily.timezone:  # noon on its clock, which a change of the clocks leaves in the same day
        days += 0.5 - (local(days, daily.timezone) - days)
    return replace(axis, points=days)


def even_axes(fitted: Fitted, effect: Effect) -> list[EffectAxis]:
    """An axis for each input, levels first, with evenly spaced points."""
    basis = effect.bases[0]
    levels = _level_axes(effect)
    count = _point_count(effect, levels, len(basis.numbers))
    periods = common_periods(basis.parts)
    numbers = [_number_axis(fitted, name, periods.get(name), count) for name in basis.numbers]
    return levels + [_by_day(axis, effect, levels) for axis in numbers]


def plot_axes(fitted: Fitted, effect: Effect, moments: Moments) -> list[EffectAxis]:
    """An axis for each input and each of its cycles, with more points where the rows lie, and their shares."""
    levels = _level_axes(effect)
    parts = effect.bases[0].parts
    clocks = {(name, part.periods.get(name)): part.timezone for part in parts for name in part.numbers}
    count = _point_count(effect, levels, len(clocks))
    numbers = {}
    for (name, period), timezone in clocks.items():
        axis = _number_axis(fitted, name, period, count)
        if axis.period:
            start = np.ceil(axis.points[0] / axis.period) * axis.period
            axis = replace(axis, points=np.linspace(start, start + axis.period, count), timezone=timezone)
        elif (quantiles := _quantiles(fitted, name)) is not None:
            ranks = np.linspace(0, 1, count // 2 + 1)
            crowded = np.interp(ranks, np.linspace(0, 1, len(quantiles)), quantiles)
            crowded = np.unique(quantiles) if are_few_whole_numbers(quantiles) else crowded
            axis = replace(axis, points=np.union1d(axis.points[::2], crowded))
        numbers[name, axis.period] = _by_day(axis, effect, levels)
    return [replace(axis, rows=_row_shares(fitted, axis, moments)) for axis in (*levels, *numbers.values())]


def _quantiles(fitted: Fitted, column: str) -> Floats | None:
    """The survey's, unless the range shows that it saw only the first rows, or that an update has gone past it."""
    terms = (fitted.features.terms, fitted.features.states)
    for term, state in zip(*terms, strict=True):
        found = term.quantiles(state).get(column)
        if found and (found[0], found[-1]) == tuple(fitted.counts.ranges.get(column, ())):
            return np.array(found)
    return None


def _row_shares(fitted: Fitted, axis: EffectAxis, moments: Moments) -> Floats | None:
    """From the quantiles, or else from the means of the finest levels or splines of this input alone."""
    if len(axis.points) == 1:
        return np.ones(1)
    if axis.labels is None and not axis.period and (quantiles := _quantiles(fitted, axis.column)) is not None:
        edges = (axis.points[1:] + axis.points[:-1]) / 2
        if are_few_whole_numbers(quantiles):
            return np.bincount(edges.searchsorted(quantiles), minlength=len(axis.points)) / len(quantiles)
        return np.diff([0, *np.interp(edges, quantiles, np.linspace(0, 1, len(quantiles))), 1])
    features = moments.features
    usable = [
        (basis, place)
        for basis, place in zip(features.bases, features.places, strict=True)
        if basis.sums_to_one
        and views_of(basis) == {(axis.column, axis.period)}
        and bool(basis.levels) == bool(axis.labels)
    ]
    if not usable:
        return None
    basis, place = max(usable, key=lambda pair: pair[0].size)
    widths = np.ones(len(axis.points)) if axis.labels else np.gradient(axis.points)
    reach = abs(basis.matrix(features.encoded(grid_block([axis]))))
    totals = widths @ reach
    shares = widths * (
        reach @ np.divide(moments.means[place], totals, out=np.zeros(basis.size), where=totals > 0)
    )
    return shares / (shares.sum() or 1.0)


def grids(axes: Sequence[EffectAxis]) -> Iterator[tuple[EffectAxis | None, list[EffectAxis]]]:
    """The whole grid of one axis or two; for more, each axis with the grid in which only it varies."""
    if len(axes) <= 2:
        yield None, list(axes)
        return
    fixed = [each.fixed() for each in axes]
    for place, axis in enumerate(axes):
        yield axis, [*fixed[:place], axis, *fixed[place + 1 :]]


def grid_block(axes: Sequence[EffectAxis]) -> Block:
    """A row for each point of the grid. Where a column has several axes, each cycle nudges it to its phase."""
    shape = [len(each.points) for each in axes]
    numbers: dict[str, Floats] = {}
    levels = {}
    for place, axis in sorted(enumerate(axes), key=lambda pair: -(pair[1].period or np.inf)):
        values = np.tile(np.repeat(axis.points, prod(shape[place + 1 :])), prod(shape[:place]))
        if axis.labels is not None:
            levels[axis.column] = Levels(values, axis.labels)
            continue
        near = numbers.get(axis.column, values)
        if axis.period:
            half = axis.period / 2
            near = near + ((values - local(near, axis.timezone) + half) % axis.period - half)
        numbers[axis.column] = near
    return Block(prod(shape), numbers, levels)
