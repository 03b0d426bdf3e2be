"""Each term's share of the fitted function, on a grid of its inputs, from the model alone."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from math import prod
from typing import Any

import numpy as np
import xarray as xr

from blr_dask.core.block import Block, Floats, Levels
from blr_dask.core.statistics.statistic import Statistic
from blr_dask.engine.fitted import Fitted
from blr_dask.errors import BlrError
from blr_dask.features.base import Term
from blr_dask.features.basis import Basis
from blr_dask.features.map import FeatureMap, distinct
from blr_dask.noise.learned import LogVariance

_CURVE_POINTS, _MOST_CURVE_POINTS, _SURFACE_POINTS, _FEWEST_POINTS = 201, 2001, 41, 5
_MOST_POINTS = 50_000  # for curves per level, until each is down to the fewest points
_BATCH_ENTRIES = 2**22
_TAKEN = ("target", "effect_mean", "effect_std")


@dataclass(frozen=True)
class _Axis:
    """An input's `points`: numbers, or codes of its `labels`. One that is `held` is no dimension."""

    column: str
    points: np.ndarray
    labels: tuple[str, ...] | None = None
    is_date: bool = False
    period: float | None = None
    held: bool = False

    def fixed(self) -> "_Axis":
        """At the middle of the range, or at the first level."""
        place = len(self.points) // 2 if self.labels is None else 0
        return replace(self, points=self.points[[place]], held=True)

    def coordinate(self, name: str) -> xr.Variable:
        values = self.points
        if self.labels is not None:
            values = np.array(self.labels, object)[values]
        elif self.is_date:
            values = np.round(values * 86_400e6).astype("datetime64[us]")
        variable = xr.Variable(name, values, {"period": self.period} if self.period else {})
        return variable[0] if self.held else variable


@dataclass(frozen=True)
class _Function:
    """Weights N(mean, factor·factorᵀ), and the features' means to centre on. No factor means no band."""

    mean: Floats
    factor: Floats | None = None
    centre: Floats | None = None


def _period(term: Term, column: str) -> float | None:
    """After how long the term repeats in this column. A product does if all its factors do alike."""
    factors = [each for each in getattr(term, "of", ()) if column in each.numbers]
    periods = {_period(each, column) for each in factors} or {getattr(term, "period", None)}
    return periods.pop() if len(periods) == 1 else None


def _axes(fitted: Fitted, term: Term, basis: Basis) -> list[_Axis]:
    axes = [_Axis(name, np.arange(len(labels)), tuple(labels)) for name, labels in basis.levels.items()]
    count = _SURFACE_POINTS
    if len(basis.numbers) == 1 and len(axes) < 2:
        curves = prod(len(each.points) for each in axes)
        wanted = np.clip(8 * basis.size // curves + 1, _CURVE_POINTS, _MOST_CURVE_POINTS)
        count = max(min(wanted, _MOST_POINTS // curves), _FEWEST_POINTS)
    for name in basis.numbers:
        (low, high), period = fitted.counts.ranges[name], _period(term, name)
        # A grid over many cycles would alias them into a wave that is not there.
        period = period if period and high - low > period else None
        points = np.unique(np.linspace(low, low + period if period else high, count))
        axes.append(_Axis(name, points, None, name in fitted.dates, period))
    return axes


def _grids(label: str, axes: list[_Axis]) -> Iterator[tuple[str, list[_Axis]]]:
    if len(axes) <= 2:
        yield label, axes
        return
    fixed = [each.fixed() for each in axes]
    for place, axis in enumerate(axes):
        yield f"{label} along {axis.column}", [*fixed[:place], axis, *fixed[place + 1 :]]


def _block(axes: Sequence[_Axis]) -> Block:
    shape = [len(each.points) for each in axes]
    rows, numbers, levels = prod(shape), {}, {}
    for place, axis in enumerate(axes):
        values = np.tile(np.repeat(axis.points, prod(shape[place + 1 :])), prod(shape[:place]))
        if axis.labels is None:
            numbers[axis.column] = values
        else:
            levels[axis.column] = Levels(values, axis.labels)
    return Block(rows, numbers, levels)


def _evaluated(basis: Basis, place: slice, block: Block, functions: Sequence[_Function]) -> Floats:
    """The mean and deviation of (φ − centre)ᵀw over the basis's own weights: (2, targets, rows)."""
    result = np.full((2, len(functions), block.rows), np.nan)
    step = max(_BATCH_ENTRIES // len(functions[0].mean), 1)
    for start in range(0, block.rows, step):
        rows = slice(start, start + step)
        with np.errstate(all="ignore"):
            features = basis.matrix(block[rows]) if basis.slots else basis.entries(block[rows])[1].T
        for target, each in enumerate(functions):
            centre = np.zeros(basis.size) if each.centre is None else each.centre[place]
            result[0, target, rows] = features @ each.mean[place] - centre @ each.mean[place]
            if each.factor is not None:
                factor = each.factor[place]
                result[1, target, rows] = np.linalg.norm(features @ factor - centre @ factor, axis=1)
    return result


def _of_map(
    fitted: Fitted, features: FeatureMap, functions: Sequence[_Function]
) -> Iterator[tuple[str, xr.Dataset]]:
    pairs = zip(features.terms, features.states, strict=True)
    terms = [term for term, state in pairs for _ in term.bases(state, features.intercept)]
    first = int(features.intercept)
    for term, basis, place in zip(terms, features.bases[first:], features.places[first:], strict=True):
        for label, axes in _grids(basis.label, _axes(fitted, term, basis)):
            block, attributes = _block(axes), {}
            try:
                values = _evaluated(basis, place, block, functions)
            except BlrError as error:  # a custom function need not be defined between the training rows
                values, attributes = np.full((2, len(functions), block.rows), np.nan), {"error": str(error)}
            names = distinct([*_TAKEN, *(each.column for each in axes)])[len(_TAKEN) :]
            labels: dict[str, Any] = {"target": np.array(fitted.spec.target, object)}
            labels |= {name: axis.coordinate(name) for name, axis in zip(names, axes, strict=True)}
            sizes = {name: len(axis.points) for name, axis in zip(names, axes, strict=True) if not axis.held}
            mean, std = values.reshape(2, len(functions), *sizes.values())
            variables = {"effect_mean": (("target", *sizes), mean), "effect_std": (("target", *sizes), std)}
            yield label, xr.Dataset(variables, labels, attributes)


def _feature_means(statistic: Statistic) -> Floats:
    """Φᵀ Σe⁻¹ 1 over 1ᵀ Σe⁻¹ 1, where the first feature is the intercept."""
    matrix = statistic.matrix
    sums = matrix[:, 0] @ matrix if statistic.is_root else matrix[0]
    return sums / sums[0]


def effects(fitted: Fitted) -> dict[str, xr.Dataset]:
    """The attribute `of` says whether an effect is on the "mean" or on the noise's "log variance"."""
    features = fitted.features
    functions = [
        _Function(
            each.mean,
            np.ascontiguousarray(each.factor),
            _feature_means(statistic) if features.intercept else None,
        )
        for each, statistic in zip(fitted.posteriors, fitted.statistics, strict=True)
    ]
    found = [(label, each.assign_attrs(of="mean")) for label, each in _of_map(fitted, features, functions)]
    noise = fitted.spec.noise.variances(fitted.noise_state)
    if isinstance(noise, LogVariance):
        # The model keeps only these weights, so there is no band, and no mean over rows to centre on.
        for label, each in _of_map(fitted, noise.features, [_Function(row) for row in noise.weights]):
            values = each["effect_mean"].values
            values -= values.mean(axis=tuple(range(1, values.ndim)), keepdims=True)
            found.append((f"noise: {label}", each.assign_attrs(of="log variance")))
    return dict(zip(distinct(label for label, _ in found), (each for _, each in found), strict=True))
