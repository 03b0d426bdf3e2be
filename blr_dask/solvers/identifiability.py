"""Which variances the rows cannot determine, and the choice among the optima that they leave equally good.

The target's covariance is σ²I + Σ θₖZₖZₖᵀ. If those matrices are linearly dependent, the variances can move
along a line without changing it, and the Fisher information is singular. That happens when two terms have the
same span, when a factor has one row for each level, and when there are very few rows.
"""

from typing import NamedTuple

import numpy as np

from blr_dask.arrays.block import Flags, Floats, Integers
from blr_dask.solvers.matrices import diagonals, outers, solve_definite, times
from blr_dask.solvers.search import Optimum
from blr_dask.solvers.surface import SMALLEST_RATIO, Points, Slopes, Surface

_SINGULAR = 1e-9  # an eigenvalue of the information, once its diagonal is scaled to 1
_INVOLVED = 1e-6  # a variance's squared share in the directions without information


class Identified(NamedTuple):
    """An optimum, and the components (models, components) whose variances are `undetermined` there.

    Where they cannot be told from the noise, the noise has taken all that it can, and left some of them
    `absorbed`. That choice makes the intervals right for rows of any level, whatever the true division is.
    """

    points: Points
    undetermined: Flags
    absorbed: Flags


def identified(surface: Surface, optimum: Optimum) -> Identified:
    """The optimum's points are changed in place, where the noise absorbs a component."""
    points = optimum.points
    found = Identified(points, *np.zeros((2, *points.ratios.shape), bool))
    dof, explained, _, _ = optimum.slopes
    # A variance that the rows push against zero is determined: it is zero.
    is_free = (points.ratios > 10 * SMALLEST_RATIO) | (np.abs(dof - explained) < 1e-4 * dof)
    is_free &= dof > 1e-13 * np.minimum(points.ratios, 1.0)
    every = np.arange(len(dof))
    information, _ = _information(surface, every, optimum.slopes, is_free)
    lowered = information - _SINGULAR * np.eye(information.shape[1])
    if not len(chosen := every[~solve_definite(lowered, np.zeros(information.shape[:2]))[1]]):
        return found
    # Extreme ratios can make the information look singular. A true dependence also shows at moderate ones.
    moderate = surface.at_or_below(chosen, np.where(is_free[chosen], surface.sizes, SMALLEST_RATIO))
    information, scale = _information(surface, chosen, surface.slopes(chosen, moderate), is_free[chosen])
    values, vectors = np.linalg.eigh(information)
    null = vectors * (values < _SINGULAR)[:, None]
    is_involved = np.sum(null**2, axis=2) > _INVOLVED
    found.undetermined[chosen] = is_involved[:, :-1]
    if (with_noise := is_involved[:, -1]).any():
        # Of the directions without information, the one in which σ² rises fastest: changes of θ and σ² over σ².
        direction = times(null, null[:, -1]) * is_involved / scale
        direction[:, :-1] *= moderate.ratios
        chosen = chosen[with_noise]
        ratios, found.absorbed[chosen] = _moved_to_the_edge(points.ratios[chosen], direction[with_noise])
        points.put(chosen, surface.at_or_below(chosen, ratios))
    return found


def _information(surface: Surface, chosen: Integers, slopes: Slopes, is_free: Flags) -> tuple[Floats, Floats]:
    """The Fisher information of the log variances, with the noise's last, scaled to a unit diagonal; and the scale.

    A variance that is known, or is not free, has a row of the identity.
    """
    count, size = slopes.dof.shape
    with_noise = slopes.dof - slopes.squares.sum(axis=2)
    matrix = np.empty((count, size + 1, size + 1))
    matrix[:, :-1, :-1] = slopes.squares
    matrix[:, :-1, -1] = matrix[:, -1, :-1] = with_noise
    matrix[:, -1, -1] = surface.rows[chosen] - np.einsum("gi->g", slopes.dof + with_noise)
    is_free = np.column_stack([is_free, np.full(count, surface.problem.variance is None)])
    scale = np.sqrt(np.where(is_free & (diagonals(matrix) > 0), diagonals(matrix), 1.0))
    return np.where(outers(is_free), matrix / outers(scale), np.eye(size + 1)), scale


def _moved_to_the_edge(ratios: Floats, direction: Floats) -> tuple[Floats, Flags]:
    """The ratios once the variances have moved along the direction until one is zero, and which are."""
    falls = -direction[:, :-1]
    lengths = np.divide(ratios, falls, out=np.full(ratios.shape, np.inf), where=falls > 0)
    length = np.nan_to_num(lengths.min(axis=1, keepdims=True), posinf=0.0)
    is_zero = lengths <= length * (1 + 1e-6)
    return np.where(is_zero, 0.0, ratios - length * falls) / (1 + length * direction[:, -1:]), is_zero
