"""Partial effects: what each term adds to the prediction, on a grid of its inputs, from the model alone."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import xarray as xr
from scipy import sparse

from blr_dask.arrays.block import Block, Floats
from blr_dask.errors import BlrError
from blr_dask.features.basis import distinct
from blr_dask.features.decomposition import Effect, EffectWeights, by_basis, by_term, by_view, decomposed
from blr_dask.fitted import Fitted
from blr_dask.inspection.drift_effects import drift_effects
from blr_dask.inspection.grids import EffectAxis, even_axes, grid_block, grids, plot_axes
from blr_dask.noise.learned import LogVariance
from blr_dask.prediction.term_effects import Moments, row_moments
from blr_dask.solvers.covariance import Covariance

_PLOTTED_SERIES = 8
_RESERVED_NAMES = ("target", "effect_mean", "effect_std", "missing_mean", "missing_std")


@dataclass(frozen=True)
class _EffectGrid:
    """The points at which one effect is given."""

    title: str
    effect: Effect
    axes: Sequence[EffectAxis]

    @property
    def has_missing_row(self) -> bool:
        """Whether it is a curve whose input has a weight for being missing."""
        return len(self.axes) == 1 and self.axes[0].labels is None and bool(self.effect.bases[0].missing)

    @cached_property
    def rows(self) -> Block:
        """A row for each point, and then the one with a missing input."""
        rows = grid_block(self.axes)
        if self.has_missing_row:
            rows = Block.joined([rows, Block(1, {self.axes[0].column: np.array([np.nan])})])
        return self.effect.features.encoded(rows)

    def dataset(self, targets: Sequence[str], means: Floats, stds: Floats) -> xr.Dataset:
        """The dataset of these values, which are (targets, rows)."""
        names = distinct([*_RESERVED_NAMES, *(each.column for each in self.axes)])[len(_RESERVED_NAMES) :]
        coordinates: dict[str, Any] = {"target": np.array(targets, object)}
        sizes = {"target": len(targets)}
        for name, axis in zip(names, self.axes, strict=True):
            coordinates[name] = axis.coordinate(name)
            if not axis.held:
                sizes[name] = len(axis.points)
            if axis.rows is not None:
                coordinates[f"rows along {name}"] = (name, axis.rows)
        points = self.rows.rows - self.has_missing_row
        variables = {}
        for figure, values in {"mean": means, "std": stds}.items():
            variables[f"effect_{figure}"] = (tuple(sizes), values[:, :points].reshape(*sizes.values()))
            if self.has_missing_row:
                variables[f"missing_{figure}"] = (("target",), values[:, -1])
        return xr.Dataset(variables, coordinates)


class _MeanFunction:
    """The model's mean. Its effects are centred on the training rows, and have a posterior band.

    The centring weights the rows as the fit did if it `is_weighted`, and else equally.
    """

    name = "mean"
    prefix = ""

    def __init__(self, fitted: Fitted, is_weighted: bool) -> None:
        self.features = fitted.features
        self._fitted = fitted
        moments = [
            Moments(fitted, statistic) if is_weighted else row_moments(fitted, target)
            for target, statistic in enumerate(fitted.statistics)
        ]
        self._centres = [each.means * self.features.intercept for each in moments]

    def decomposed(self, target: int, effects: Sequence[Effect]) -> Iterator[EffectWeights]:
        """Each effect's weights. Where effects overlap, a root of the covariance is decomposed with the mean."""
        posterior = self._fitted.posteriors[target].with_standard_errors
        moments = row_moments(self._fitted, target)
        overlap = any(each.is_part_of(other) for each in effects for other in effects)
        weights = np.column_stack([posterior.mean, posterior.root()]) if overlap else posterior.mean[:, None]
        return decomposed(effects, weights, moments.gram, moments.rows)

    def evaluated(self, target: int, part: EffectWeights, grid: _EffectGrid) -> tuple[Floats, Floats]:
        """The effect's posterior mean and standard deviation in each row of the grid."""
        posterior = self._fitted.posteriors[target]
        design = part.design(grid.rows)
        centre = self._centres[target][part.columns]
        if part.is_as_fitted:
            selection = sparse.eye_array(self.features.size, format="csr")[part.columns]
            variances = posterior.with_standard_errors.variances(design @ selection, centre @ selection)
        else:
            variances = Covariance(part.weights[:, 1:]).variances(design, centre)
        if posterior.sandwich:
            variances[abs(design) @ np.isin(part.columns, posterior.sandwich.lacking) > 0] = np.nan
        return design @ part.weights[:, 0] - centre @ part.weights[:, 0], np.sqrt(variances)


class _LogVarianceFunction:
    """The log variance of learned noise. The model keeps only its weights, so its effects have no band."""

    name = "log variance"
    prefix = "noise: "

    def __init__(self, noise: LogVariance) -> None:
        self.features = noise.features
        self._weights = noise.weights

    def decomposed(self, target: int, effects: Sequence[Effect]) -> Iterator[EffectWeights]:
        """Each effect's weights, as they were fitted."""
        return decomposed(effects, self._weights[target][:, None], None, 0)

    def evaluated(self, target: int, part: EffectWeights, grid: _EffectGrid) -> tuple[Floats, Floats]:
        """The effect in each row of the grid, about its mean over the points, and NaN for its deviation."""
        values = part.design(grid.rows) @ part.weights[:, 0]
        return values - values[: len(values) - grid.has_missing_row].mean(), np.full(len(values), np.nan)


_FittedFunction = _MeanFunction | _LogVarianceFunction


def _functions(fitted: Fitted, is_weighted: bool) -> Iterator[_FittedFunction]:
    yield _MeanFunction(fitted, is_weighted)
    noise = fitted.spec.noise.variances(fitted.noise_state)
    if isinstance(noise, LogVariance):
        yield _LogVarianceFunction(noise)


def _datasets(
    targets: Sequence[str],
    function: _FittedFunction,
    effects: Sequence[Effect],
    wanted: Sequence[_EffectGrid],
) -> list[xr.Dataset]:
    """A dataset for each of the `wanted` grids, once the function is decomposed into all of these `effects`."""
    values = [np.full((2, len(targets), grid.rows.rows), np.nan) for grid in wanted]
    attributes: list[dict[str, str]] = [{"of": function.name} for _ in wanted]
    places = defaultdict(list)
    for place, grid in enumerate(wanted):
        places[grid.effect.name].append(place)
    for target in range(len(targets) if wanted else 0):
        for part in function.decomposed(target, effects):
            for place in places[part.effect.name]:
                try:
                    with np.errstate(all="ignore"):
                        values[place][:, target] = function.evaluated(target, part, wanted[place])
                except BlrError as error:  # a custom function need not be defined between the training rows
                    attributes[place]["error"] = str(error)
    found = zip(wanted, values, attributes, strict=True)
    return [grid.dataset(targets, *own).assign_attrs(texts) for grid, own, texts in found]


def _grids(title: str, effect: Effect, axes: Sequence[EffectAxis]) -> Iterator[_EffectGrid]:
    for along, own in grids(axes):
        yield _EffectGrid(f"{title} along {along.column}" if along else title, effect, own)


def effects(fitted: Fitted) -> dict[str, xr.Dataset]:
    """The effect of each term as it was written. The attribute `of` is "mean", or the noise's "log variance"."""
    titles = []
    datasets = []
    for function in _functions(fitted, is_weighted=True):
        written = by_basis(function.features)
        wanted = [
            grid
            for effect in written
            for grid in _grids(function.prefix + effect.bases[0].label, effect, even_axes(fitted, effect))
        ]
        titles += [grid.title for grid in wanted]
        datasets += _datasets(fitted.spec.target, function, written, wanted)
    drifts = drift_effects(fitted)
    return dict(zip(distinct([*titles, *drifts]), [*datasets, *drifts.values()], strict=True))


def grouped_effects(fitted: Fitted, wanted: Collection[str] | None = None) -> dict[str, list[xr.Dataset]]:
    """What to plot for each of `terms`, or for the `wanted` ones, and for the noise's terms, as `noise: x`.

    A term has one dataset, with the attribute `title`. It has one for each cycle if its inputs have several, and
    one for each input if it has over two. The coordinate `rows along x` is the share of the training rows at
    each point.
    """
    drifts = drift_effects(fitted, _PLOTTED_SERIES, wanted)
    found = {name: [each.assign_attrs(title=name)] for name, each in drifts.items()}
    moments = row_moments(fitted, 0)
    for function in _functions(fitted, is_weighted=False):
        views = by_view(function.features)
        terms: list[str] = []
        plots: list[_EffectGrid] = []
        for name, members in by_term(views).items():
            term = function.prefix + name
            for effect in members if wanted is None or term in wanted else ():
                axes = plot_axes(fitted, effect, moments)
                plots += _grids(_with_periods(term, axes), effect, axes)
                terms += [term] * (len(plots) - len(terms))
        datasets = _datasets(fitted.spec.target, function, views, plots)
        for term, grid, dataset in zip(terms, plots, datasets, strict=True):
            found.setdefault(term, []).append(dataset.assign_attrs(title=grid.title))
    return found


def _with_periods(term: str, axes: Sequence[EffectAxis]) -> str:
    periods = [f"{axis.period:g}{'D' if axis.is_date else ''}" for axis in axes if axis.period]
    return f"{term}, every {' and '.join(periods)}" if periods else term
