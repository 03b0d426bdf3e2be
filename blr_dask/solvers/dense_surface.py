"""The evidence of dense problems, from their pseudo-rows alone: of one by LAPACK, or of a batch of small ones."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.linalg import cho_solve, lapack

from blr_dask.arrays.block import Flags, Floats, Integers
from blr_dask.solvers.matrices import (
    column_squares,
    diagonals,
    log_det_of_root,
    outers,
    regularised,
    regularised_root,
    times,
    triangular_inverse,
)
from blr_dask.solvers.posterior import Shrunk, shrunk_from_root, under_normal_prior
from blr_dask.solvers.problem import Problem
from blr_dask.solvers.relaxation import Unshrinking
from blr_dask.solvers.surface import (
    MANY_WEIGHTS,
    Point,
    Points,
    SingleSurface,
    Slopes,
    Surface,
    columns_of,
    component_slopes,
    leverage_blocks,
    mixing,
)

_UNSHRUNK_IN_QR = 1e24
_CHOLESKY_TO_SEARCH = 1e11  # past this ratio, forming I + DAᵀAD would round the prior away
_CHOLESKY_TO_ANSWER = 1e6  # up to this diagonal entry, it keeps ten digits of the prior
_CHOLESKY_TO_ANSWER_IF_MANY = 1e9  # and seven, which is more than the search leaves right among many weights


def has_evidence(
    problem: Problem, factor: Floats | sparse.csr_array, design: Floats, sizes: Integers
) -> Flags:
    """Whether each component says anything that the intercept does not. `design` is that of the prior's `factor`."""
    norms = problem.column_norms()[..., problem.first :]
    bounds = norms @ abs(factor) if norms.ndim == 1 else times(abs(factor).mT, norms)
    return _by_component(column_squares(design), sizes) > 1e-26 * _by_component(bounds**2, sizes)


def _by_component(values: Floats, sizes: Integers) -> Floats:
    return np.add.reduceat(values, np.cumsum(sizes) - sizes, axis=-1)


class _PseudoRows(Surface):
    """What one dense problem and a batch share. `design` has the components' columns, and is overwritten."""

    def __init__(self, problem: Problem, design: Floats, sizes: Integers, is_informed: Flags) -> None:
        super().__init__(
            problem, sizes, np.where(is_informed, _by_component(column_squares(design), sizes), 1.0)
        )
        design *= np.repeat(is_informed / np.sqrt(self.units), sizes, axis=-1)[..., None, :]
        self._design = design
        self._informed = np.atleast_1d(np.maximum(is_informed.sum(axis=-1), 1))
        self._rest = np.atleast_1d(np.maximum(problem.rest, problem.resolution))
        self._total = np.atleast_1d(problem.total)
        self._rank = np.atleast_1d(problem.rank - problem.first)

    def _modes(self, chosen: Integers, ratios: Floats) -> Floats:
        """The mean of the standardised weights."""
        raise NotImplementedError

    def _unshrunk_noise(self) -> Floats:
        """σ² if it is known, or else by least squares; NaN where that leaves no row to spare."""
        if known := self.problem.variance:
            return np.full(len(self._rest), known)
        return self._rest / np.where(self.rows > self._rank, self.rows - self._rank, np.nan)

    def first_guess(self) -> Floats:
        """The components share the variance of the target equally."""
        noise = self._unshrunk_noise()
        noise = np.where(np.isnan(noise), self._total / self.rows, noise)
        noise = np.maximum(noise, self.problem.resolution / self.rows)
        ratios = np.maximum(self._total / noise / self._informed, 1.0)
        return np.repeat(ratios[:, None], len(self.sizes), axis=1)

    def second_guess(self, found: Points) -> tuple[Integers, Floats]:
        """From the least-squares weights, where they fit better than `found` by more than chance allows.

        Components that matter only together, such as a start and an end, can all vanish in a local optimum.
        """
        noise = self._unshrunk_noise()
        chance = self._rank + 3 * np.sqrt(2 * self._rank) + 5
        if not len(chosen := np.flatnonzero((found.misfit - self._rest) / noise >= chance)):
            return super().second_guess(found)
        unshrunk = _UNSHRUNK_IN_QR if self.problem.uses_qr else _CHOLESKY_TO_SEARCH
        modes = self._modes(chosen, np.full((len(chosen), len(self.sizes)), unshrunk))
        squares = _by_component(modes**2, self.sizes) / self.sizes * unshrunk
        return chosen, np.maximum(squares / noise[chosen, None], 1.0)

    def rounding(self, chosen: Integers, points: Points) -> Floats:
        exactness = np.sqrt(np.maximum(self._total[chosen] / points.misfit, 1.0))
        return 1e-10 + 1e-14 * self.rows[chosen] * exactness


@dataclass(frozen=True)
class DensePoint(Point):
    """A point of a dense surface, with the R of H = RᵀR and the mean of the standardised weights."""

    upper: Floats
    modes: Floats


class DenseSurface(_PseudoRows, SingleSurface[DensePoint]):
    """One problem of any size, whose components all have evidence."""

    def __init__(self, problem: Problem, design: Floats, sizes: Integers) -> None:
        super().__init__(problem, design, sizes, np.ones(len(sizes), bool))
        self._gram = (design.T @ design).T  # LAPACK's order, without a copy
        self._moment = problem.response @ design

    def _modes(self, chosen: Integers, ratios: Floats) -> Floats:
        return self.point(ratios[0]).modes[None]

    def point(self, ratios: Floats) -> DensePoint:
        deviations = np.repeat(np.sqrt(ratios), self.sizes)
        response = self.problem.response
        if ratios.max() > _CHOLESKY_TO_SEARCH:
            upper, modes, misfit = regularised(self._design * deviations, response)
        else:
            matrix = self._gram * deviations
            matrix *= deviations[:, None]
            matrix[np.diag_indices_from(matrix)] += 1.0
            upper = lapack.dpotrf(matrix, overwrite_a=True)[0]
            modes = cho_solve((upper, False), deviations * self._moment, check_finite=False)
            residual = response - self._design @ (deviations * modes)
            misfit = residual @ residual + modes @ modes
        return DensePoint(ratios, float(misfit + self._rest[0]), log_det_of_root(upper), upper, modes)

    def slopes_at(self, point: DensePoint) -> Slopes:
        deviations = np.repeat(np.sqrt(point.ratios), self.sizes)
        return component_slopes(
            lapack.dpotri(point.upper)[0], self._gram, deviations, point.modes, self.sizes
        )

    def level_moments(self, point: DensePoint, members: Integers) -> tuple[Floats, Floats]:
        columns = columns_of(members, self.sizes)
        deviations = np.repeat(np.sqrt(point.ratios), self.sizes)
        return leverage_blocks(point.upper, self._gram, deviations, columns), point.modes[columns]

    def rotate(self, members: Integers, axes: Floats) -> None:
        mixer = mixing(len(self._gram), columns_of(members, self.sizes), axes)
        self._design = self._design @ mixer
        self._gram = np.asfortranarray(mixer.T @ self._gram @ mixer)
        self._moment = self._moment @ mixer

    def shrunk(self, point: DensePoint, factor: sparse.csr_array, unshrinking: Unshrinking) -> Shrunk:
        """The posterior at a point, where the prior is N(0, σ²·factor·factorᵀ)."""
        mean = np.zeros(factor.shape[0])
        variance = self.problem.noise_variance(point.misfit)
        is_hurried = len(self._gram) > MANY_WEIGHTS and not self.problem.uses_qr
        limit = _CHOLESKY_TO_ANSWER_IF_MANY if is_hurried else _CHOLESKY_TO_ANSWER
        if (np.repeat(point.ratios, self.sizes) * np.diag(self._gram)).max() > limit:
            return under_normal_prior(self.problem, mean, factor, variance, unshrinking)
        solved = (point.upper, point.modes, point.misfit - self._rest[0])
        return shrunk_from_root(self.problem, mean, factor, variance, solved, unshrinking)


class BatchSurface(_PseudoRows):
    """A batch of small problems. A point's `factors` are the triangles of `regularised_root`."""

    def __init__(self, problem: Problem, design: Floats, sizes: Integers, is_informed: Flags) -> None:
        super().__init__(problem, design, sizes, is_informed)
        self._members = np.repeat(np.eye(len(sizes)), sizes, axis=0)

    def _scaled(self, chosen: Integers, ratios: Floats) -> Floats:
        return self._design[chosen] * (np.sqrt(ratios) @ self._members.T)[:, None]

    def _modes(self, chosen: Integers, ratios: Floats) -> Floats:
        return regularised(self._scaled(chosen, ratios), self.problem.response[chosen])[1]

    def at(self, chosen: Integers, ratios: Floats) -> Points:
        ratios = self.bounded(ratios)
        root = regularised_root(self._scaled(chosen, ratios), self.problem.response[chosen])
        misfit = root[:, -1, -1] ** 2 + self._rest[chosen]
        return Points(ratios, misfit, log_det_of_root(root[:, :-1, :-1]), root)

    def slopes(self, chosen: Integers, points: Points) -> Slopes:
        members = self._members
        inverse = triangular_inverse(points.factors[:, :-1, :-1])
        modes = times(inverse, points.factors[:, :-1, -1])
        modes /= np.sqrt(self.noise_variance(chosen, points))[:, None]
        spread = inverse @ inverse.mT
        design = self._scaled(chosen, points.ratios)
        leverage = 1 - diagonals(spread)
        faint = np.einsum("gij,gij->gj", design @ spread, design)  # where 1 − H⁻¹ cancels, this does not
        hat = -spread
        own = np.arange(len(members))
        hat[:, own, own] = np.where(leverage < 1e-5, faint, leverage)
        return Slopes(
            dof=diagonals(hat) @ members,
            explained=modes**2 @ members,
            squares=members.T @ hat**2 @ members,
            products=members.T @ (hat * outers(modes)) @ members,
        )
