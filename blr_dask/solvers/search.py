"""The search for the variances of components of weights that maximise the evidence.

With D the prior deviations relative to the noise, A the design and H = I + DAᵀAD, the cost is
−2 log evidence = log|H| + Q/σ², or + n log Q once σ² is profiled out; Q is the penalised RSS.
Steps are taken in the variances themselves, under bounds. There Fisher scoring solves an isolated weight
in one step, and a component can vanish or return at once; Newton's method takes over near the optimum.
"""

from dataclasses import dataclass
from typing import Generic, NamedTuple, TypeVar

import numpy as np
from scipy.linalg import blas, lapack, solve_triangular
from scipy.optimize import nnls

from blr_dask.arrays.block import Floats, Integers

MOST_STEPS = 200
_STEPS_TO_WIN = 4
_SETTLED, _SETTLED_IF_MANY, _MANY_WEIGHTS = 1e-12, 1e-4, 1500  # the fall in cost that a last step promises
_FEW_WEIGHTS = 500
_SMALLEST = 1e-10  # a component's prior variance, over the variance of its estimate
LARGEST_IN_GRAM = 1e14  # past this, components that cancel would fit the data with their rounding


@dataclass(frozen=True)
class Point:
    """The penalised RSS and log|H| at some `ratios`: each component's prior variance over that of its estimate."""

    ratios: Floats
    misfit: float
    log_det: float


class Slopes(NamedTuple):
    """Sums over components, and over pairs of them, for P = I − H⁻¹ and the mean u of the standardised weights."""

    dof: Floats  # of P's diagonal
    explained: Floats  # of u²
    squares: Floats  # of P's squared entries
    products: Floats  # of uᵢPᵢⱼuⱼ


P = TypeVar("P", bound=Point)


class Surface(Generic[P]):
    """The cost as a function of the ratios, for components of these `sizes`.

    A ratio is a variance over σ², times the component's sum of squares in `units`. `rows` are those that the
    intercept leaves free, and `variance` is σ² where it is known. No ratio exceeds `largest`.
    """

    sizes: Integers
    units: Floats
    rows: int
    variance: float | None
    largest: float

    def at(self, ratios: Floats) -> P | None:
        """The point, or None if rounding hides it."""
        raise NotImplementedError

    def slopes(self, point: P) -> Slopes:
        """What the cost's derivatives are made of."""
        raise NotImplementedError

    def rounding(self, point: P) -> float:
        """How far the cost may be off."""
        raise NotImplementedError

    def first_guess(self) -> Floats:
        """Where a search starts."""
        raise NotImplementedError

    def second_guess(self, found: P) -> Floats | None:
        """Where to start again, if there is a sign that `found` is only a local optimum."""
        return None

    def noise_variance(self, point: P) -> float:
        """σ², given or at its best."""
        return self.variance or point.misfit / self.rows

    def rise(self, old: P, new: P) -> float:
        """The change in cost."""
        if self.variance:
            return new.log_det - old.log_det + (new.misfit - old.misfit) / self.variance
        return new.log_det - old.log_det + self.rows * np.log(new.misfit / old.misfit)


@dataclass(frozen=True)
class Optimum(Generic[P]):
    """Where a search ended, and the components that were still moving if it did not converge."""

    point: P
    unsettled: tuple[int, ...] = ()


def search(surface: Surface[P], start: Floats | None = None, *, is_rough: bool = False) -> Optimum[P]:
    """`start` is an earlier search's variances over σ², with NaN for a component that it lacked.

    A search that `is_rough` takes only one step from there, unless the weights are so few that steps are cheap.
    """
    first = surface.first_guess()
    if start is not None:
        first = np.where(np.isnan(start), first, start * surface.units)
        if is_rough and surface.sizes.sum() > _FEW_WEIGHTS:
            return Optimum(_descend(surface, first, near=True, steps=1).point)
    found = _descend(surface, first, near=start is not None)
    if (second := surface.second_guess(found.point)) is not None:
        other = _descend(surface, second, near=False, rival=found.point)
        if surface.rise(found.point, other.point) < -0.01:
            return other
    return found


def _descend(
    surface: Surface[P], first: Floats, near: bool, rival: P | None = None, steps: int | None = None
) -> Optimum[P]:
    """To the local optimum, or until a few steps have failed to beat a `rival`."""
    first = np.clip(first, _SMALLEST, surface.largest)
    while (point := surface.at(first)) is None:
        first = first / 100
    promised = 0.0 if near else np.inf
    polished = 0
    settled = _SETTLED if surface.sizes.sum() <= _MANY_WEIGHTS else _SETTLED_IF_MANY
    for count in range(1, (steps or MOST_STEPS) + 1):
        step, gains = _step(surface, point, near=promised < 3.0)
        promised = float(gains.sum())
        rounding = surface.rounding(point)
        polished += promised < 1e-7 + rounding
        if promised < 1e-18 or polished > 2:
            return Optimum(point)
        for length in 0.5 ** np.arange(12):
            trial = surface.at(np.clip(point.ratios * (1 + length * step), _SMALLEST, surface.largest))
            if trial and surface.rise(point, trial) <= rounding - 0.1 * length * promised:
                point = trial
                break
        else:
            break
        if rival and count >= _STEPS_TO_WIN and surface.rise(rival, point) > 0:
            return Optimum(point)
        if promised < settled:  # the step just taken has squared the error
            return Optimum(point)
    if promised < 1e-2:
        return Optimum(point)
    return Optimum(point, tuple(np.flatnonzero(gains >= 0.1 * gains.max()).tolist()))


def _step(surface: Surface[P], point: P, near: bool) -> tuple[Floats, Floats]:
    """The relative change of each variance, and each one's part in the fall of cost that this promises."""
    dof, explained, expected, products = surface.slopes(point)
    variance = surface.noise_variance(point)
    explained = explained / variance
    observed = 2 * products / variance - expected
    if surface.variance is None:
        expected = expected - np.outer(dof, dof) / surface.rows
        observed -= np.outer(explained, explained) / surface.rows
    slope = dof - explained
    # A component that the data still determines may shrink a long way, but only a faint one may vanish.
    cautious = np.where(dof > 0.3, 0.1 * np.minimum(explained / np.maximum(dof, 0.3), 1.0), 0.0)
    lowest = np.maximum(cautious, _SMALLEST / point.ratios) - 1.0
    free = ~((lowest > -1e-3) & (slope >= 0)) & ~((point.ratios >= surface.largest) & (slope < 0))
    free &= dof > 1e-13 * np.minimum(
        point.ratios, 1.0
    )  # or else other components span it, and leave it rounding
    step = np.zeros(len(slope))
    if free.any():
        plain = np.diag(np.maximum(np.abs(np.diag(expected)), dof**2 / surface.sizes) + 1e-300)
        for curvature in [observed, expected, plain] if near else [expected, plain]:
            if (found := _bounded_step(slope[free], curvature[np.ix_(free, free)], lowest[free])) is not None:
                step[free] = found
                break
    return step, -slope * step


def _bounded_step(slope: Floats, curvature: Floats, lowest: Floats) -> Floats | None:
    """Minimise the quadratic model over steps ≥ lowest; None if the model has no minimum."""
    if (np.diag(curvature) <= 0).any():
        return None
    scale = np.sqrt(np.diag(curvature))
    upper, failed = lapack.dpotrf(curvature / scale / scale[:, None] + 1e-9 * np.eye(len(scale)))
    if failed:
        return None
    goal = -solve_triangular(upper, slope / scale, trans="T") - upper @ (lowest * scale)
    return lowest + nnls(upper, goal, maxiter=30 * len(scale))[0] / scale


def component_slopes(
    upper: Floats, gram: Floats, deviations: Floats, draws: Floats, sizes: Integers
) -> Slopes:
    """From AᵀA, D's diagonal, and the upper triangle of H⁻¹ in Fortran order, which is overwritten."""
    starts = np.cumsum(sizes) - sizes
    leverage = 1.0 - np.diag(upper)
    np.fill_diagonal(upper, 0.0)
    if (is_faint := leverage < 1e-5).any():  # there 1 − H⁻¹ cancels, but H⁻¹·DAᵀAD does not
        own = (1.0 - leverage) * np.diag(gram) * deviations
        others = blas.dsymv(1.0, upper * gram, deviations)
        leverage = np.where(is_faint, (own + others) * deviations, leverage)
    squares, products = np.zeros((2, len(sizes), len(sizes)))
    for component, (start, stop) in enumerate(zip(starts, starts + sizes, strict=True)):
        band = upper[:stop, start:stop]
        before = starts[: component + 1]
        squares[: component + 1, component] = np.add.reduceat(np.einsum("ij,ij->i", band, band), before)
        products[: component + 1, component] = -np.add.reduceat(
            draws[:stop] * (band @ draws[start:stop]), before
        )
    return Slopes(
        dof=np.add.reduceat(leverage, starts),
        explained=np.add.reduceat(draws**2, starts),
        squares=squares + squares.T + np.diag(np.add.reduceat(leverage**2, starts)),
        products=products + products.T + np.diag(np.add.reduceat(leverage * draws**2, starts)),
    )
