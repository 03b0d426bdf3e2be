"""A full covariance for the intercept and the slopes of each level of a factor, as in lme4's `(x | g)`.

The k components of a factor are rotated to the principal axes of their covariance, where they are independent.
There the evidence search finds their variances as it does any others. Between searches, a step of Fisher scoring
on the whole k×k matrix gives the next axes.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse

from blr_dask.arrays.block import Floats
from blr_dask.solvers.identifiability import identified
from blr_dask.solvers.search import Effort, Optimum, negligible_fall, search
from blr_dask.solvers.structure import FEW_LEVELS, FeatureStructure, VarianceComponent
from blr_dask.solvers.surface import FEW_WEIGHTS, SMALLEST_RATIO, SingleSurface, mixing

_MOST_CORRELATED = 8
_MOST_ROUNDS = 30
_SETTLED = 1e-17  # the fall in cost that a step promises
_SETTLED_IF_MANY = 1e-5
_NEAR = 1e-7  # below this, a promise that is no smaller than the last one is rounding
_PROJECTIONS = 200
_ONLY = np.zeros(1, int)  # the one model of a single surface


class CorrelatedSearch:
    """The evidence search on one model's surface, which it rotates in place.

    It keeps the numbers of each correlated factor's components, and their rotation so far. A factor stays
    independent if the rows are too few for its covariance, or cannot determine even its variances.
    """

    def __init__(self, surface: SingleSurface[Any], components: Sequence[VarianceComponent]) -> None:
        self._surface = surface
        self._components = components
        by_column = defaultdict(list)
        for number, component in enumerate(components):
            if component.by_levels_of:
                by_column[component.by_levels_of].append(number)
        self._members = {name: np.array(each) for name, each in by_column.items() if self._has_the_rows(each)}
        self._axes = {name: np.eye(len(each)) for name, each in self._members.items()}
        self._gains: dict[str, float] = {}

    def _has_the_rows(self, members: Sequence[int]) -> bool:
        """Whether there are two levels for each entry of the covariance and, as lme4 asks, more rows than weights."""
        count = len(members)
        levels = self._surface.sizes[members[0]]
        has_levels = levels > FEW_LEVELS and levels >= count * (count + 1)
        return 1 < count <= _MOST_CORRELATED and has_levels and self._surface.problem.rows > count * levels

    def run(self, start: Floats | None, earlier: Mapping[str, Any], effort: Effort) -> Optimum:
        """As `search`. `earlier` are the figures that gave the `start`."""
        surface = self._surface
        known = {} if start is None else self._known(start, earlier)
        if start is not None and known:
            ratios = start * surface.units
            for name, correlation in known.items():
                self._diagonalise(name, ratios, correlation)
            start = ratios / surface.units
        optimum = search(surface, start, effort)
        if new := [name for name in self._members if name not in known]:
            copy = optimum._replace(points=optimum.points.take(_ONLY))
            undetermined = identified(surface, copy).undetermined[0]
            for name in new:
                if undetermined[self._members[name]].any():
                    del self._members[name]
        negligible = negligible_fall(surface, effort)
        for _ in range(_MOST_ROUNDS):
            has_moved = False
            for name in self._members:
                if (moved := self._stepped(name, optimum, negligible)) is not None:
                    optimum = search(surface, moved / surface.units, effort)
                    has_moved = True
            if not has_moved:
                break
        return optimum

    def _labels(self, name: str) -> list[str]:
        return [self._components[each].label for each in self._members[name]]

    def _known(self, start: Floats, earlier: Mapping[str, Any]) -> dict[str, Floats]:
        """The earlier correlations of the factors that had the same components."""
        return {
            name: np.array(each["correlation_at_mean"])
            for name, each in earlier.get("level_covariance", {}).items()
            if name in self._members
            and each["components"] == self._labels(name)
            and np.isfinite(start[0, self._members[name]]).all()
        }

    def _diagonalise(self, name: str, ratios: Floats, relative: Floats) -> Floats:
        """Rotate to the axes of a covariance that is `relative` to the `ratios`, which become those along them."""
        members = self._members[name]
        deviations = np.sqrt(ratios[0, members])
        values, axes = np.linalg.eigh(relative * np.outer(deviations, deviations))
        ratios[0, members] = np.maximum(values, SMALLEST_RATIO)
        self._rotate(name, axes)
        return axes

    def _rotate(self, name: str, axes: Floats) -> None:
        self._surface.rotate(self._members[name], axes)
        self._axes[name] = self._axes[name] @ axes

    def _stepped(self, name: str, optimum: Optimum, negligible: float) -> Floats | None:
        """The ratios after a step on one factor's covariance; None if no step lowers the cost."""
        surface = self._surface
        points = optimum.points
        leverages, modes = surface.level_moments(points.factors[0], self._members[name])
        step, gain = _scoring_step(leverages, modes / np.sqrt(surface.noise_variance(_ONLY, points)))
        settled = _SETTLED if surface.sizes.sum() <= FEW_WEIGHTS else _SETTLED_IF_MANY
        rounding = surface.rounding(_ONLY, points)[0]
        if (
            gain < max(settled, negligible / len(self._members))
            or self._gains.get(name, np.inf) <= gain < _NEAR + rounding
        ):
            return None
        self._gains[name] = gain
        for length in 0.5 ** np.arange(6):
            ratios = points.ratios.copy()
            axes = self._diagonalise(name, ratios, np.eye(len(step)) + length * step)
            if surface.rise(_ONLY, points, surface.at(_ONLY, ratios))[0] <= rounding - 0.1 * length * gain:
                return ratios
            self._rotate(name, axes.T)
        return None

    def _loadings(self, name: str) -> Floats:
        """Each rotated component, as a column of multiples of those that were given."""
        norms = np.sqrt(self._surface.units[self._members[name]])
        return self._axes[name] * norms / norms[:, None]

    def rotated_components(self) -> list[VarianceComponent]:
        """The components whose variances the search has found. They keep the labels of those that were given."""
        components = list(self._components)
        for name, members in self._members.items():
            joined = sparse.hstack([components[each].factor for each in members], format="csc")
            columns = np.arange(joined.shape[1]).reshape(len(members), -1)
            joined = sparse.csc_array(joined @ mixing(joined.shape[1], columns, self._loadings(name)))
            for member, own in zip(members, columns, strict=True):
                components[member] = replace(components[member], factor=joined[:, own])
        return components

    def figures(self, variances: Floats, structure: FeatureStructure) -> tuple[Floats, dict[str, Any]]:
        """From the rotated components' variances: those of the given ones, and each factor's covariance."""
        marginal = variances.copy()
        covariances = {}
        for name, members in self._members.items():
            root = self._loadings(name) * np.sqrt(variances[members])
            marginal[members] = np.sum(root**2, axis=1)
            unshift = structure.unshift[structure.shrunk, structure.shrunk]
            first_level = unshift @ sparse.hstack([self._components[each].factor[:, [0]] for each in members])
            of_weights = first_level[np.unique(first_level.nonzero()[0])] @ root
            covariances[name] = {
                "components": self._labels(name),
                "std": np.linalg.norm(of_weights, axis=1).tolist(),
                "correlation": _correlation(of_weights).tolist(),
                "correlation_at_mean": _correlation(root).tolist(),
            }
        return marginal, covariances


def _correlation(root: Floats) -> Floats:
    unit = root / np.linalg.norm(root, axis=1, keepdims=True)
    return unit @ unit.T


def _scoring_step(leverages: Floats, modes: Floats) -> tuple[Floats, float]:
    """The change Δ of a level's standardised covariance, which is I, and the fall in cost that it promises.

    With each level's block P of I − H⁻¹ and its mean u, the cost changes by about Σ tr(PΔ) − uᵀΔu + ½·tr(PΔPΔ).
    Projected gradient descent keeps I + Δ positive semidefinite, on a scale on which the P sum to I.
    """
    count = len(modes)
    total = leverages.sum(axis=2)
    norms = np.sqrt(np.maximum(np.diag(total), 1e-300))
    values, vectors = np.linalg.eigh(total / np.outer(norms, norms))
    if values.min() < 1e-10:  # the rows cannot tell the components apart
        return np.zeros((count, count)), 0.0
    whitener = (vectors / np.sqrt(values)).T / norms
    root = norms[:, None] * vectors * np.sqrt(values)
    blocks = np.kron(whitener, whitener) @ leverages.reshape(count**2, -1)
    information = (blocks @ blocks.T).reshape((count,) * 4).swapaxes(1, 2).reshape(count**2, -1)
    slope = np.eye(count) - whitener @ (modes @ modes.T) @ whitener.T
    rate = 1 / np.linalg.eigvalsh(information)[-1]
    current = root.T @ root
    change = np.zeros((count, count))
    for _ in range(_PROJECTIONS):
        change -= rate * (slope + (information @ change.ravel()).reshape(count, count))
        values, vectors = np.linalg.eigh(current + change)
        change -= vectors * np.minimum(values, 0.0) @ vectors.T
    return whitener.T @ change @ whitener, -float(np.sum(slope * change))
