"""The search for the variances of a level that drifts, by the evidence (REML).

Each search starts from a solved model, and changes one process. Its cost is −2 log evidence, less the value
at the start. The weights' own prior stays as it is.
"""

from collections.abc import Callable, Iterator
from dataclasses import astuple, dataclass, replace
from functools import cached_property
from itertools import product

import numpy as np
from scipy.linalg import blas, eigh, lapack
from scipy.optimize import minimize

from blr_dask.arrays.block import Floats
from blr_dask.solvers.drift.chains import Chains, Smoother
from blr_dask.solvers.drift.common import Knots
from blr_dask.solvers.drift.process import Process

Cost = Callable[[Process], float]

_IS_SHARE = np.array([False, False, True, False, True, False, False])  # by field of Process
_OFFSET = 1e4  # added to the cost, which turns L-BFGS-B's relative tolerance into an absolute one
_FAILED = 1e12  # the cost where rounding hides it
_LEADING = 10  # directions of the weights that are followed exactly
_PROBES = 5  # random directions that stand for all the others


@dataclass(frozen=True)
class Space:
    """The processes that a search may try, for series of about so many `periods`.

    `row` and `cell` are the noise variances over σ² of a typical row and of a typical cell's mean. The shock and
    the start are zero unless the rows can tell them from the noise and from the intercept. A step's variance
    is at most `largest` times a row's.

    A point has log(1 + variance/floor) for each variance, which can reach zero and come back. For δ and ρ it
    has the log of the number of periods that they last.
    """

    periods: float
    row: float
    cell: float
    has_shock: bool
    has_start: bool
    largest: float

    @cached_property
    def _floors(self) -> Floats:
        return self.cell * np.array([self.periods**-2, 10 * self.periods**-3, 1, 0.01, 1, 0.01, 0.01])

    @cached_property
    def bounds(self) -> tuple[Floats, Floats]:
        """The lowest and the highest point. Larger variances would leave only rounding of the statistic."""
        briefest = 0.5 if self.has_shock else 1.2  # a briefer spell would take the place of the noise
        lowest = Process(0.0, 0.0, _lasting(2), 0.0, _lasting(briefest), 0.0, 0.0)
        highest = Process(
            level=self.largest * self.row,
            slope=self.largest * self.row,
            damping=_lasting(min(30 * self.periods, 1e5)),
            fading=10 * self.largest * self.row,
            persistence=_lasting(max(self.periods / 4, 2)),
            shock=1e6 * self.row * self.has_shock,
            start=min(1e10 * self.row, 1e12 * self.cell / self.periods) * self.has_start,
        )
        return self.point(lowest), self.point(highest)

    def point(self, process: Process) -> Floats:
        """The coordinates of a process."""
        values = np.array(astuple(process))
        point = np.log1p(values / self._floors)
        point[_IS_SHARE] = -np.log(-np.log(values[_IS_SHARE]))
        return point

    def process(self, point: Floats) -> Process:
        """The inverse of `point`."""
        return Process(*np.where(_IS_SHARE, np.exp(-np.exp(-point)), self._floors * np.expm1(point)).tolist())

    def nearest(self, process: Process) -> Process:
        """The process within the bounds."""
        return self.process(np.clip(self.point(process), *self.bounds))

    def first_guess(self) -> Process:
        """A level that moves enough to keep the other terms from following it."""
        level = 0.01 * self.row
        return self.nearest(
            Process(
                level,
                level / self.periods,
                _lasting(self.periods),
                0.1 * self.row,
                0.7,
                level,
                100 * self.row,
            )
        )

    def guesses(self, like: Process) -> Iterator[list[Process]]:
        """Coarse grids: with no slope, with one that soon fades, and with one that lasts."""
        for slope, lasts in [(0.0, self.periods), (0.1, 10), (10 / self.periods, 10 * self.periods)]:
            yield [
                replace(
                    like,
                    level=level * self.cell,
                    slope=slope * level * self.cell,
                    damping=_lasting(lasts),
                    fading=fading * self.cell,
                    persistence=persistence,
                )
                for level, (fading, persistence) in product(
                    (1e-3, 0.03, 1.0, 30.0), [(0.03, 0.7), (1.0, 0.5), (1.0, 0.95), (30.0, 0.8)]
                )
            ]


def _lasting(periods: float) -> float:
    """The share kept in one period by something that falls to 1/e in so many."""
    return float(np.exp(-1 / periods))


def least(cost: Cost, space: Space, start: Process, tolerance: float, breadth: int) -> tuple[Process, float]:
    """The process of least cost, and how far that lies below the cost at `start`.

    The evidence can have several peaks, so a search with some `breadth` sets out from so many points: the
    best among `start` and the best of each grid.
    """
    lowest, highest = space.bounds
    base = cost(start)
    starts = [start]
    if breadth:
        starts += [min(map(space.nearest, grid), key=cost) for grid in space.guesses(start)]
        starts = sorted(starts, key=cost)[:breadth]

    def descended(point: Floats, steps: int) -> tuple[float, Floats]:
        found = minimize(
            lambda point: cost(space.process(point)) - base + _OFFSET,
            np.clip(point, lowest, highest),
            method="L-BFGS-B",
            bounds=np.column_stack([lowest, highest]),
            options={"eps": 1e-5, "ftol": 0.02 * tolerance / _OFFSET, "gtol": 1e-4, "maxiter": steps},
        )
        return found.fun - _OFFSET, found.x

    points = [space.point(each) for each in starts]
    best = (
        min((descended(each, 6) for each in points), key=lambda pair: pair[0])[1]
        if breadth > 1
        else points[0]
    )
    rise, best = descended(best, 60)
    return (space.process(best), -rise) if rise < 0 else (start, 0.0)


@dataclass(frozen=True)
class Misfit:
    """The penalised RSS `value` at the start of a search, of so many `rows`. `variance` is σ² where it is known."""

    value: float
    rows: float
    variance: float | None

    def cost(self, change: float) -> float:
        """What a change of the RSS adds to the cost, with σ² at its best."""
        if self.variance:
            return change / self.variance
        return self.rows * float(np.log1p(max(change / self.value, 1e-12 - 1)))


def leading_directions(factor: Floats, lost: Floats) -> tuple[Floats, Floats]:
    """Directions of unit posterior variance in which to follow the weights, and how many each stands for.

    First come those that lose the most information to the level. With few weights, they are all there are.
    """
    rank = factor.shape[1]
    if rank <= _LEADING + _PROBES:
        return factor, np.ones(rank)
    directions = np.random.default_rng(0).standard_normal((rank, _LEADING + _PROBES))
    for _ in range(3):
        directions[:, :_LEADING] = factor.T @ (lost @ (factor @ directions[:, :_LEADING]))
        directions = np.linalg.qr(directions)[0]
    return factor @ directions, np.repeat([1.0, (rank - _LEADING) / _PROBES], [_LEADING, _PROBES])


class ChainCost:
    """The cost of a process for the eliminated level, from the filter's innovations on some series.

    `means` are the cells' means of the features along some directions, which stand for `counts` directions each,
    and last of the residuals. The weights move along those directions if these series are `all_there_are`.
    """

    def __init__(
        self,
        chains: Chains,
        means: Floats,
        counts: Floats,
        start: Process,
        misfit: Misfit,
        all_there_are: bool,
    ) -> None:
        self._chains = chains
        self._means = means
        self._counts = counts
        self._misfit = misfit
        self._moves_weights = all_there_are
        # At the start the directions are orthonormal, and the residuals are orthogonal to them.
        self._others = np.diag(np.append(np.ones(len(counts)), 0.0)) - self._filtered(start)[0]

    def _filtered(self, process: Process) -> tuple[Floats, float]:
        smoother = Smoother(self._chains, process)
        innovations = smoother.innovations(self._means)
        return innovations.T @ innovations, smoother.log_det

    def __call__(self, process: Process) -> float:
        gram, log_det = self._filtered(process)
        gram += self._others
        change = gram[-1, -1]
        if len(self._counts):
            lower, failed = lapack.dpotrf(gram[:-1, :-1], lower=True)
            if failed:
                return _FAILED
            log_det += 2 * self._counts @ np.log(np.diag(lower))
            if self._moves_weights:
                change -= np.sum(blas.dtrsv(lower, gram[-1, :-1], lower=True) ** 2)
        return log_det + self._misfit.cost(change)


class CommonCost:
    """The cost of a process for the common level, from its latest knots.

    With all else integrated out, the rows say of the knots what one noisy observation of them would: it has the
    precision matrix `information`, and at the knots' posterior `means` its log likelihood has the slope `scores`/σ².
    """

    def __init__(
        self,
        knots: Knots,
        information: Floats,
        means: Floats,
        scores: Floats,
        start: Process,
        misfit: Misfit,
        most_knots: int,
    ) -> None:
        latest = np.s_[-most_knots:]
        self._knots = Knots(knots.starts[latest], knots.lengths[latest])
        values, vectors = eigh(information[latest, latest], check_finite=False)
        self._noise = vectors / np.maximum(values, 1e-8 * values[-1] + 1e-100) @ vectors.T
        self._observed = means[latest] + self._noise @ scores[latest]
        self._misfit = misfit
        # The level had wandered anywhere before these knots.
        self._wandered = 0.0
        if len(self._knots) < len(knots):
            self._wandered = float(np.max(means**2)) / (misfit.variance or misfit.value / misfit.rows)
        self._first = self._solved(start)[0]

    def _solved(self, process: Process) -> tuple[float, float]:
        matrix = self._knots.covariance(process) + self._noise + self._wandered
        lower, failed = lapack.dpotrf(matrix.T, lower=True, overwrite_a=True, clean=False)
        if failed:
            return 0.0, _FAILED
        whitened = blas.dtrsv(lower, self._observed, lower=True)
        return float(whitened @ whitened), 2 * float(np.log(np.diag(lower)).sum())

    def __call__(self, process: Process) -> float:
        squares, log_det = self._solved(process)
        return log_det + self._misfit.cost(squares - self._first)
