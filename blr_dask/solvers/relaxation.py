"""How the evidence prior is widened once its variances are estimated, so that the posterior's intervals hold.

The evidence often peaks at a variance of zero, and plugging that in claims a certainty that the rows do not give.
So no variance is taken to be smaller than the rows can resolve. And plain components, which are slopes and factors of
few levels, are left all but unshrunk, since a contrast among so few weights cannot count on the others' average.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from blr_dask.arrays.block import Flags, Floats
from blr_dask.solvers.identifiability import Identified
from blr_dask.solvers.matrices import column_squares, times
from blr_dask.solvers.structure import VarianceComponent
from blr_dask.solvers.surface import Points, Surface

_RESOLVED = 1.5  # the least variance, in standard errors of its estimate at zero
_MOST_SHRINKAGE = 1e-4  # of a plain component, which biases a slope by at most 0.01 standard errors
# The evidence sees little but a curve's broadest bend, and would smooth the next ones away.
_LEAST_CURVE_RATIO = 150.0
_CURVE_DOF = 4  # about what that ratio gives
_ROWS_A_FREE_WEIGHT = 10  # beyond the first two. With fewer, predictions need the shrinkage


@dataclass(frozen=True)
class Unshrinking:
    """Each standardised weight's prior variance may grow by the factor `room` (…, weights), which for most is 1.

    A direction of which the rows decide less than the share `rounding` (…, 1) is one that they lack.
    """

    room: Floats
    rounding: Floats

    def __call__(self, factor: Floats, mean: Floats) -> tuple[Floats, Floats, Floats]:
        """The posterior N(mean, factor·factorᵀ) of those weights under the wider prior, and the dof that it gains.

        This is Woodbury's identity along the eigenvectors of their covariance. What the rows lack keeps its prior,
        so the level that a factor shares with the intercept stays as it was. The arrays may be of a batch.
        """
        chosen = np.flatnonzero((self.room > 1).reshape(-1, self.room.shape[-1]).any(axis=0))
        room = self.room[..., chosen]
        own = factor[..., chosen, :] * (room > 1)[..., None]
        shrinkage, vectors = np.linalg.eigh(own @ own.mT)
        decided = 1 - shrinkage
        wanted = shrinkage / np.maximum(decided, self.rounding) * (1 / _MOST_SHRINKAGE - 1)
        allowed = 1 / np.maximum(times(vectors.mT**2, 1 / room), 1e-300)
        added = np.maximum(np.minimum(wanted, allowed) - 1, 0.0) * (decided > self.rounding)
        gains = added / (1 + added * decided)
        columns = factor @ (own.mT @ vectors)
        moved = mean + times(columns, gains * times(vectors.mT, mean[..., chosen]))
        dof = np.sum(gains * (shrinkage - column_squares(columns)), axis=-1)
        is_used = gains.any(axis=tuple(range(gains.ndim - 1)))
        return (
            np.concatenate([factor, (columns * np.sqrt(gains)[..., None, :])[..., is_used]], axis=-1),
            moved,
            dof,
        )


class Relaxed(NamedTuple):
    """The `points` at the raised variances, and the `room` (models, components) and `rounding` of `Unshrinking`.

    `unresolved` marks the plain components that stay switched off, since the rows are too few to free them.
    """

    points: Points
    room: Floats
    rounding: Floats
    unresolved: Flags


def relaxed(
    surface: Surface, found: Identified, components: Sequence[VarianceComponent], widest: float
) -> Relaxed:
    """The wider priors of a batch. It raises the prior standard deviation of no effect past `widest`."""
    ratios = found.points.ratios
    if not widest:
        return Relaxed(
            found.points, np.ones(ratios.shape), np.ones((len(ratios), 1)), np.zeros(ratios.shape, bool)
        )
    every = np.arange(len(ratios))
    is_plain = np.array([each.is_plain for each in components])
    is_curve = np.array([each.is_curve for each in components])
    dof, _, squares, _ = surface.slopes(every, found.points)
    squares = np.einsum("gii->gi", squares)
    is_informed = (dof > 1e-13 * np.minimum(ratios, 1.0)) & (squares > 0) & ~found.absorbed
    plain = (is_informed & is_plain) @ np.maximum(surface.sizes - 1, 1)
    spare = surface.rows - np.sum(dof * ~is_plain, axis=1) - plain
    has_spare = (spare > 0.5) | (surface.problem.variance is not None)
    allowance = np.where(has_spare, 2 + surface.rows / _ROWS_A_FREE_WEIGHT - plain, -1)[:, None]
    is_free = is_informed & np.where(is_plain, allowance >= 0, has_spare[:, None])

    # For k weights that each have the sampling variance v, the standard error is v·√(2/k).
    with np.errstate(divide="ignore", invalid="ignore"):
        least = _RESOLVED * ratios * (1 - squares / dof) * np.sqrt(2 / squares)
    least = np.maximum(least, _LEAST_CURVE_RATIO * (is_curve & (allowance >= _CURVE_DOF * is_curve.sum())))
    deviations = widest / np.array([each.extent for each in components])
    limits = deviations**2 * surface.units / surface.noise_variance(every, found.points)[:, None]
    raised = np.where(is_free, np.maximum(ratios, np.minimum(least, limits)), ratios)
    points = found.points if np.array_equal(raised, ratios) else surface.at_or_below(every, raised)
    return Relaxed(
        points=points,
        room=np.where(is_free & is_plain, np.maximum(limits / points.ratios, 1.0), 1.0),
        rounding=1e-7 + 1e-12 * points.ratios.max(axis=1, keepdims=True),
        unresolved=is_informed & is_plain & ~is_free & (dof < 1e-3),
    )
