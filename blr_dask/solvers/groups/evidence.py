"""The search of solvers.search for a batch of groups: the same start, steps and end, taken side by side."""

from typing import NamedTuple

import numpy as np

from blr_dask.arrays.block import Flags, Floats, Integers
from blr_dask.solvers.groups.prior_factors import PriorFactors
from blr_dask.solvers.groups.problems import Problems, Tuned, column_squares, diagonals, regularised, times
from blr_dask.statistics.packed import cholesky, inverses

_MOST_STEPS = 200
_SMALLEST = 1e-10  # a prior variance, over the variance of its estimate
_LARGEST_IN_GRAM = 1e14
_LARGEST_IN_QR = 1e40


class _Points(NamedTuple):
    """At some `ratios`: the regularised root, the penalised RSS, and log|H|."""

    ratios: Floats
    root: Floats
    misfit: Floats
    log_det: Floats

    def take(self, chosen: Integers | Flags) -> "_Points":
        return _Points(*(each[chosen] for each in self))

    def put(self, chosen: Integers, others: "_Points") -> None:
        for own, other in zip(self, others, strict=True):
            own[chosen] = other


class _Surfaces:
    """Each group's cost as a function of its ratios. Methods take the `chosen` groups, and their points."""

    def __init__(self, problems: Problems, factors: PriorFactors) -> None:
        self.problems = problems
        self.membership = factors.membership
        self.sizes = factors.membership.sum(axis=0)
        self.rows = np.maximum(problems.free_rows, 1)
        upper = problems.upper
        first = problems.first
        means = upper[:, 0, 1:] / upper[:, 0, :1] if first else np.zeros(upper.shape[:2])
        factor = factors(means, np.sqrt(column_squares(problems.design) / problems.rows[:, None]))
        design = problems.design @ factor
        units = column_squares(design) @ self.membership
        bounds = times(np.abs(factor).mT, np.sqrt(column_squares(upper))[:, first:]) ** 2 @ self.membership
        self.is_informed = units > 1e-26 * bounds  # or else the intercept explains those weights entirely
        scales = np.divide(1, np.sqrt(units), out=np.zeros(units.shape), where=self.is_informed)
        scales = (scales @ self.membership.T)[:, None]
        self.design = design * scales
        self.factor = factor * scales
        self.rest = np.maximum(problems.rest, problems.resolution)
        self.total = np.sum(problems.response**2, axis=1) + problems.rest
        self.count = problems.rank - first
        self.largest = _LARGEST_IN_QR if problems.uses_qr else _LARGEST_IN_GRAM

    def deviations(self, ratios: Floats) -> Floats:
        return (np.sqrt(ratios) @ self.membership.T)[:, None]

    def at(self, chosen: Integers, ratios: Floats) -> _Points:
        ratios = np.clip(ratios, _SMALLEST, self.largest)
        root = regularised(self.design[chosen] * self.deviations(ratios), self.problems.response[chosen])
        log_det = 2 * np.einsum("gi->g", np.log(diagonals(root)[:, :-1]))
        return _Points(ratios, root, root[:, -1, -1] ** 2 + self.rest[chosen], log_det)

    def noise_variance(self, chosen: Integers, points: _Points) -> Floats:
        known = self.problems.variance
        return np.full(len(chosen), known) if known else points.misfit / self.rows[chosen]

    def rise(self, chosen: Integers, old: _Points, new: _Points) -> Floats:
        if known := self.problems.variance:
            return new.log_det - old.log_det + (new.misfit - old.misfit) / known
        return new.log_det - old.log_det + self.rows[chosen] * np.log(new.misfit / old.misfit)

    def unshrunk_noise(self) -> Floats:
        """σ² by least squares; NaN where that leaves no row to spare."""
        if known := self.problems.variance:
            return np.full(len(self.rest), known)
        return self.rest / np.where(self.rows > self.count, self.rows - self.count, np.nan)

    def first_guess(self) -> Floats:
        """The precisions share the variance of the target equally."""
        noise = self.unshrunk_noise()
        noise = np.where(np.isnan(noise), self.total / self.rows, noise)
        noise = np.maximum(noise, self.problems.resolution / self.rows)
        ratios = np.maximum(self.total / noise / np.maximum(self.is_informed.sum(axis=1), 1), 1.0)
        return np.repeat(ratios[:, None], len(self.sizes), axis=1)

    def second_guess(self, found: _Points) -> tuple[Integers, Floats]:
        """The groups whose least squares fit better than `found` by more than chance, and a start from there."""
        noise = self.unshrunk_noise()
        chance = self.count + 3 * np.sqrt(2 * self.count) + 5
        chosen = np.flatnonzero((found.misfit - self.rest) / noise >= chance)
        unshrunk = 1e24 if self.problems.uses_qr else 1e11
        root = self.at(chosen, np.full((len(chosen), len(self.sizes)), unshrunk)).root
        draws = times(inverses(np.ascontiguousarray(root[:, :-1, :-1])), root[:, :-1, -1])
        return chosen, np.maximum(
            draws**2 @ self.membership / self.sizes * unshrunk / noise[chosen, None], 1.0
        )

    def slopes(self, chosen: Integers, points: _Points) -> tuple[Floats, Floats, Floats, Floats]:
        """For relative changes of the variances: dof, explained squares, and expected and true curvature."""
        inverse = inverses(np.ascontiguousarray(points.root[:, :-1, :-1]))
        members = self.membership
        draws = (
            times(inverse, points.root[:, :-1, -1]) / np.sqrt(self.noise_variance(chosen, points))[:, None]
        )
        spread = inverse @ inverse.mT
        design = self.design[chosen] * self.deviations(points.ratios)
        leverage = 1 - diagonals(spread)
        faint = np.einsum("gij,gij->gj", design @ spread, design)  # where 1 − H⁻¹ cancels, this does not
        hat = -spread
        own = np.arange(len(members))
        hat[:, own, own] = np.where(leverage < 1e-5, faint, leverage)
        dof = diagonals(hat) @ members
        explained = draws**2 @ members
        expected = members.T @ hat**2 @ members
        observed = 2 * members.T @ (hat * _outer(draws)) @ members - expected
        if self.problems.variance is None:
            rows = self.rows[chosen, None, None]
            expected = expected - _outer(dof) / rows
            observed = observed - _outer(explained) / rows
        return dof, explained, expected, observed


def _outer(vectors: Floats) -> Floats:
    return vectors[:, :, None] * vectors[:, None]


def _bounded_steps(slope: Floats, curvature: Floats, lowest: Floats, free: Flags) -> tuple[Floats, Flags]:
    """Steps to the least of the quadratic model, each held at its bound once it passes it; and which descend."""
    count, size = slope.shape
    is_convex = np.asarray(((diagonals(curvature) > 0) | ~free).all(axis=1))
    scale = np.sqrt(np.where(free & is_convex[:, None], diagonals(curvature), 1.0))
    identity = np.eye(size)
    upper = np.triu_indices(size)
    curvature = curvature / _outer(scale) + 1e-9 * identity
    slope = slope / scale
    lowest = lowest * scale
    step = np.zeros((count, size))
    free = free.copy()
    pending = np.flatnonzero(is_convex)
    while len(pending):
        own = free[pending]
        held = np.where(free[pending], 0.0, step[pending])
        matrices = np.where(own[:, :, None] & own[:, None], curvature[pending], identity)
        root = cholesky(np.ascontiguousarray(matrices[:, *upper]), size)
        is_convex[pending] &= diagonals(root).all(axis=1)
        inverse = inverses(root)
        pull = (slope[pending] + times(curvature[pending], held)) * own
        found = held - times(inverse, times(inverse.mT, pull))
        passed = own & (found < lowest[pending])
        step[pending], free[pending] = np.where(passed, lowest[pending], found), own & ~passed
        pending = pending[passed.any(axis=1)]
    change = np.einsum("gi,gi->g", step, slope + times(curvature, step) / 2)
    return step / scale, is_convex & (change < 0)


def _steps(surfaces: _Surfaces, chosen: Integers, points: _Points, near: Flags) -> tuple[Floats, Floats]:
    """The relative change of each variance, and the fall in cost that it promises."""
    dof, explained, expected, observed = surfaces.slopes(chosen, points)
    slope = dof - explained
    ratios = points.ratios
    # Weights that the data still determines may shrink a long way, but only faint ones may vanish.
    cautious = np.where(dof > 0.3, 0.1 * np.minimum(explained / np.maximum(dof, 0.3), 1.0), 0.0)
    lowest = np.maximum(cautious, _SMALLEST / ratios) - 1.0
    free = ~((lowest > -1e-3) & (slope >= 0)) & ~((ratios >= surfaces.largest) & (slope < 0))
    free &= surfaces.is_informed[chosen] & (dof > 1e-13 * np.minimum(ratios, 1.0))
    plain = np.maximum(np.abs(diagonals(expected)), dof**2 / surfaces.sizes) + 1e-300
    step = np.maximum(-slope / plain, lowest) * free
    pending = np.asarray(free.any(axis=1))
    for curvature, applies in ((observed, near), (expected, True)):
        tried = np.flatnonzero(pending & applies)
        found, descends = _bounded_steps(slope[tried], curvature[tried], lowest[tried], free[tried])
        step[tried[descends]], pending[tried[descends]] = found[descends], False
    return step, -np.einsum("gi,gi->g", slope, step)


def _descended(surfaces: _Surfaces, groups: Integers, first: Floats, near: bool) -> tuple[_Points, Flags]:
    """Each group's local optimum, and whether its steps failed to converge."""
    points = surfaces.at(groups, first)
    promised = np.full(len(groups), 0.0 if near else np.inf)
    polished = np.zeros(len(groups))
    moving = np.arange(len(groups))
    for _ in range(_MOST_STEPS):
        if not len(moving):
            break
        chosen = groups[moving]
        old = points.take(moving)
        step, gain = _steps(surfaces, chosen, old, near=promised[moving] < 3.0)
        exactness = np.sqrt(np.maximum(surfaces.total[chosen] / old.misfit, 1.0))
        rounding = 1e-10 + 1e-14 * surfaces.rows[chosen] * exactness
        promised[moving] = gain
        polished[moving] += gain < 1e-7 + rounding
        has_moved = np.zeros(len(moving), bool)
        trying = np.flatnonzero((gain >= 1e-13) & (polished[moving] <= 2))
        for length in 0.5 ** np.arange(12):
            if not len(trying):
                break
            trial = surfaces.at(chosen[trying], old.ratios[trying] * (1 + length * step[trying]))
            rise = surfaces.rise(chosen[trying], old.take(trying), trial)
            falls = rise <= rounding[trying] - 0.1 * length * gain[trying]
            points.put(moving[trying[falls]], trial.take(falls))
            has_moved[trying[falls]], trying = True, trying[~falls]
        moving = moving[has_moved & (gain >= 1e-9)]  # below that, the step just taken has squared the error
    return points, promised >= 1e-2


def tuned_evidence(problems: Problems, factors: PriorFactors, ratios: Floats | None = None) -> Tuned:
    """Each group at its best precisions. Searches start at any `ratios` that are not NaN, and leave their own."""
    surfaces = _Surfaces(problems, factors)
    every = np.arange(len(problems.rows))
    is_warm = ratios is not None and not np.isnan(ratios).any()
    first = ratios if is_warm and ratios is not None else surfaces.first_guess()
    points, unsettled = _descended(surfaces, every, first, near=is_warm)
    chosen, second = surfaces.second_guess(points)
    others, still_moving = _descended(surfaces, chosen, second, near=False)
    better = surfaces.rise(chosen, points.take(chosen), others) < -0.01
    points.put(chosen[better], others.take(better))
    unsettled[chosen[better]] = still_moving[better]
    if ratios is not None:
        ratios[:] = points.ratios
    variance = surfaces.noise_variance(every, points)
    return Tuned(
        noise_variance=variance,
        log_evidence=problems.log_marginal(variance, points.misfit, points.log_det),
        mean=np.zeros(problems.design.shape[2]),
        factor=surfaces.factor * surfaces.deviations(points.ratios),
        unsettled=unsettled & ~problems.is_exact,
    )
