"""The search for the variance components that maximise the evidence, which is REML for a mixed model.

With D the prior deviations relative to the noise, A the design and H = I + DAᵀAD, the cost is
−2 log evidence = log|H| + Q/σ², or + n log Q once σ² is profiled out; Q is the penalised RSS.
Steps are taken in the variances themselves, under bounds. There Fisher scoring solves an isolated weight
in one step, and a component can vanish or return at once; Newton's method takes over near the optimum.

Many models are searched side by side, along the first axis of every array. One model is a batch of one.
"""

from typing import Literal, NamedTuple

import numpy as np

from blr_dask.arrays.block import Flags, Floats, Integers
from blr_dask.solvers.matrices import bounded_minimum, diagonals, dots, outers, times
from blr_dask.solvers.structure import FEW_LEVELS
from blr_dask.solvers.surface import FEW_WEIGHTS, MANY_WEIGHTS, SMALLEST_RATIO, Points, Slopes, Surface

Effort = Literal["rough", "usual", "thorough"]
MOST_STEPS = 200
_STEPS_TO_WIN = 4
_SETTLED = 1e-9  # the fall in cost that a last step promises; taking it squares the error
_SETTLED_IF_MANY = 1e-4
_MANY_COMPONENTS = 8  # of more than a few weights each
_NEGLIGIBLE = 0.1  # for each component, whose sampling error alone is worth 2 in these units
_NEGLIGIBLE_IF_ROUGH = 0.5
_FAINT = 0.5  # degrees of freedom


class Optimum(NamedTuple):
    """Where each search ended, and the `slopes` before its last step.

    `unsettled` (models, components) marks the variances that were still moving in a search that did not converge.
    """

    points: Points
    slopes: Slopes
    unsettled: Flags


def search(surface: Surface, start: Floats | None = None, effort: Effort = "usual") -> Optimum:
    """`start` (models, components) has an earlier search's variances over σ², with NaN where it had none.

    A rough search takes only one step from there, unless the weights are so few that steps are cheap.
    """
    negligible = negligible_fall(surface, effort)
    first = surface.first_guess()
    every = np.arange(len(first))
    is_near = np.zeros(len(first), bool)
    if start is not None:
        first = np.where(np.isnan(start), first, start * surface.units)
        is_near = np.asarray(~np.isnan(start).all(axis=1))
        if effort == "rough" and surface.sizes.sum() > FEW_WEIGHTS:
            found = _descend(surface, every, first, is_near, negligible, steps=1)
            return found._replace(unsettled=np.zeros(first.shape, bool))
    found = _descend(surface, every, first, is_near, negligible)
    # The second guess is for components that have vanished, and an earlier search has made it already.
    if negligible and (is_near.all() or (found.slopes.dof > _FAINT).all()):
        return found
    chosen, second = surface.second_guess(found.points)
    if len(chosen):
        rivals = found.points.take(chosen)
        other = _descend(surface, chosen, second, np.zeros(len(chosen), bool), negligible, rivals)
        is_better = surface.rise(chosen, rivals, other.points) < -0.01
        for own, theirs in zip(_arrays(found), _arrays(other), strict=True):
            own[chosen[is_better]] = theirs[is_better]
    return found


def negligible_fall(surface: Surface, effort: Effort) -> float:
    """A fall in cost that is not worth a step, since the variances are well within their standard errors of the best.

    It is zero for a small model, and for one of few components, whose variances users compare with other programs',
    unless the search is rough.
    """
    sizes = surface.sizes
    if effort == "rough" and sizes.sum() > FEW_WEIGHTS:
        return _NEGLIGIBLE_IF_ROUGH * len(sizes)
    is_large = sizes.sum() > MANY_WEIGHTS and np.sum(sizes > FEW_LEVELS) >= _MANY_COMPONENTS
    return _NEGLIGIBLE * len(sizes) if is_large and effort != "thorough" else 0.0


def _arrays(optimum: Optimum) -> list[np.ndarray]:
    return [*optimum.points, *optimum.slopes, optimum.unsettled]


def _descend(
    surface: Surface,
    models: Integers,
    first: Floats,
    is_near: Flags,
    negligible: float,
    rivals: Points | None = None,
    steps: int | None = None,
) -> Optimum:
    """To each model's local optimum, or until a few steps have failed to beat its rival.

    A step is not taken if the fall in cost that it promises is `negligible`.
    """
    points = surface.at_or_below(models, first)
    slopes = surface.slopes(models, points)
    gains = np.zeros(first.shape)
    promised = np.where(is_near, 0.0, np.inf)
    polished = np.zeros(len(models))
    settled = _SETTLED if surface.sizes.sum() <= FEW_WEIGHTS else _SETTLED_IF_MANY
    moving = np.arange(len(models))
    for count in range(1, (steps or MOST_STEPS) + 1):
        chosen = models[moving]
        old = points.take(moving)
        own = slopes if count == 1 else surface.slopes(chosen, old)
        for kept, latest in zip(slopes, own, strict=True):
            kept[moving] = latest
        step, gains[moving] = _step(surface, chosen, old, own, is_near=promised[moving] < 3.0)
        promised[moving] = gain = np.einsum("gi->g", gains[moving])
        rounding = surface.rounding(chosen, old)
        polished[moving] += gain < 1e-7 + rounding
        has_moved = np.zeros(len(moving), bool)
        trying = np.flatnonzero((gain >= max(negligible, 1e-18)) & (polished[moving] <= 2))
        for length in 0.5 ** np.arange(12):
            if not len(trying):
                break
            trial = surface.at(chosen[trying], old.ratios[trying] * (1 + length * step[trying]))
            rise = surface.rise(chosen[trying], old.take(trying), trial)
            falls = rise <= rounding[trying] - 0.1 * length * gain[trying]
            points.put(moving[trying[falls]], trial.take(falls))
            has_moved[trying[falls]] = True
            trying = trying[~falls]
        moving = moving[has_moved & (gain >= settled)]
        if rivals and count >= _STEPS_TO_WIN:
            moving = moving[surface.rise(models[moving], rivals.take(moving), points.take(moving)) <= 0]
        if not len(moving):
            break
    is_unsettled = (promised >= max(negligible, 1e-2)) & (polished <= 2)
    return Optimum(points, slopes, is_unsettled[:, None] & (gains >= 0.1 * gains.max(axis=1, keepdims=True)))


def _step(
    surface: Surface, chosen: Integers, points: Points, slopes: Slopes, is_near: Flags
) -> tuple[Floats, Floats]:
    """The relative change of each variance, and each one's part in the fall of cost that this promises."""
    dof, explained, expected, products = slopes
    observed = 2 * products - expected
    if surface.problem.variance is None:
        rows = surface.rows[chosen, None, None]
        expected = expected - outers(dof) / rows
        observed -= outers(explained) / rows
    slope = dof - explained
    ratios = points.ratios
    # A component that the data still determines may shrink a long way, but only a faint one may vanish.
    cautious = np.where(dof > 0.3, 0.1 * np.minimum(explained / np.maximum(dof, 0.3), 1.0), 0.0)
    lowest = np.maximum(cautious, SMALLEST_RATIO / ratios) - 1.0
    free = ~((lowest > -1e-3) & (slope >= 0)) & ~((ratios >= surface.largest) & (slope < 0))
    free &= dof > 1e-13 * np.minimum(ratios, 1.0)  # or else other components span it, and leave it rounding
    alone = np.maximum(np.abs(diagonals(expected)), dof**2 / surface.sizes) + 1e-300
    step = np.maximum(-slope * free / alone, lowest) * free  # if neither curvature has a minimum
    is_pending = np.asarray(free.any(axis=1))
    for curvature, applies in ((observed, is_near), (expected, True)):
        if len(tried := np.flatnonzero(is_pending & applies)):
            found, descends = _bounded_step(slope[tried], curvature[tried], lowest[tried], free[tried])
            step[tried[descends]] = found[descends]
            is_pending[tried[descends]] = False
    return step, -slope * step


def _bounded_step(slope: Floats, curvature: Floats, lowest: Floats, free: Flags) -> tuple[Floats, Flags]:
    """The `free` steps ≥ lowest that minimise each quadratic model, and which of the models they descend."""
    if not (is_ever_free := np.asarray(free.any(axis=0))).all():  # of many components, most may have vanished
        kept = np.flatnonzero(is_ever_free)
        step = np.zeros(slope.shape)
        among = curvature[:, kept[:, None], kept]
        step[:, kept], descends = _bounded_step(slope[:, kept], among, lowest[:, kept], free[:, kept])
        return step, descends
    is_used = free & (diagonals(curvature) > 0)
    scale = np.sqrt(np.where(is_used, diagonals(curvature), 1.0))
    identity = np.eye(slope.shape[1])
    curvature = np.where(outers(is_used), curvature / outers(scale), identity) + 1e-9 * identity
    slope = slope / scale * is_used
    step, is_convex = bounded_minimum(curvature, slope, lowest * scale * is_used)
    descends = dots(step, slope + times(curvature, step) / 2) < 0
    return step / scale * is_used, is_convex & descends & (is_used == free).all(axis=1)
