"""What each input does in each group of a `per` model: its partial effect, with the other inputs held still."""

from dataclasses import dataclass

import numpy as np
import xarray as xr
from scipy import sparse

from blr_dask.arrays.block import Floats, Integers
from blr_dask.errors import BlrError
from blr_dask.features.decomposition import by_view
from blr_dask.fitted import Fitted
from blr_dask.inspection.grids import even_axes, grid_block

_MOST_CURVES = 2000  # the quantiles over the groups are those of an even sample of this many


@dataclass(frozen=True)
class InputCurves:
    """One input's effect at the points `along`, centred on its mean over them. `curves` is (some groups, points).

    The sizes are root mean squares over the points, in the units of the modelled target. `importance` is that of
    the median group's curve. `distances` are those of every fitted group's curve from the typical curve.
    """

    title: str
    along: xr.DataArray
    curves: Floats
    importance: float
    distances: Floats


@dataclass(frozen=True)
class GroupEffects:
    """The `inputs`, most important first, for the groups at `places`, which are those that were fitted."""

    inputs: list[InputCurves]
    places: Integers

    @property
    def distances(self) -> Floats:
        """How far each group's curves are from the typical ones, over all the inputs."""
        return np.sqrt(sum((each.distances**2 for each in self.inputs), np.zeros(len(self.places))))


def _curves(title: str, along: xr.DataArray, design: Floats, weights: Floats) -> InputCurves:
    design = design - design.mean(axis=0)
    curves = weights[:: -(-len(weights) // _MOST_CURVES)] @ design.T
    # Every group's distance comes from a quadratic form, so that only the sample's curves are ever made.
    typical = np.linalg.lstsq(design, np.median(curves, axis=0))[0]
    root = np.linalg.qr(design, mode="r") / np.sqrt(len(design))
    distances = np.linalg.norm((weights - typical) @ root.T, axis=1)
    return InputCurves(title, along, curves, float(np.median(curves.std(axis=1))), distances)


def group_effects(fitted: Fitted, target: int) -> GroupEffects:
    """The curves along each input, and along each cycle of one. The others are at their middle or first level."""
    assert fitted.groups
    features = fitted.features
    places = np.flatnonzero(fitted.groups.posteriors.is_fitted)
    weights = fitted.groups.posteriors.mean[places, target]
    effects = [
        (effect, {(axis.column, axis.period): axis for axis in even_axes(fitted, effect)})
        for effect in by_view(features)
    ]
    inputs = []
    for key, axis in {key: axis for _, axes in effects for key, axis in axes.items()}.items():
        involved = [(effect, axes) for effect, axes in effects if key in axes]
        grid = {other: each.fixed() for _, axes in involved for other, each in axes.items()} | {key: axis}
        block = features.encoded(grid_block(list(grid.values())))
        try:
            with np.errstate(all="ignore"):
                parts = [basis.matrix(block) for effect, _ in involved for basis in effect.bases]
        except BlrError:  # a custom function need not be defined between the training rows
            continue
        design = sparse.hstack(parts).toarray()
        if np.isfinite(design).all():
            columns = np.concatenate([effect.columns for effect, _ in involved])
            cycle = f", every {axis.period:g}{'D' if axis.is_date else ''}" if axis.period else ""
            along = xr.DataArray(axis.coordinate("point"), name=axis.column)
            inputs.append(_curves(axis.column + cycle, along, design, weights[:, columns]))
    return GroupEffects(sorted(inputs, key=lambda each: -each.importance), places)
