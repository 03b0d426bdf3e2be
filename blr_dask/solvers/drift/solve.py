"""The joint solve: eliminate the levels, solve the weights, search the levels' variances, and go round again."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import cholesky, eigh, lapack, solve_triangular

from blr_dask.arrays.block import Floats
from blr_dask.solvers.drift import search
from blr_dask.solvers.drift.cells import SHARED_CELLS, CellTable
from blr_dask.solvers.drift.chains import Smoother
from blr_dask.solvers.drift.common import CommonPrior
from blr_dask.solvers.drift.posterior import DriftPosterior
from blr_dask.solvers.drift.process import Process
from blr_dask.solvers.posterior import Posterior
from blr_dask.solvers.priors import Evidence, Prior
from blr_dask.solvers.problem import Problem, problems
from blr_dask.solvers.structure import FeatureStructure
from blr_dask.statistics.by_cell import CellStatistic
from blr_dask.statistics.statistic import Statistic


class _Effort(NamedTuple):
    """How far a search goes: its rounds, the first ones' breadth, its cells and knots, and the least gain a cell."""

    rounds: int
    breadths: tuple[int, ...]
    cells: int
    knots: int
    tolerance: float


# Its first round is misled by weights solved under a guess.
_THOROUGH = _Effort(12, (1, 4), 40_000, 300, 1e-4)
_ROUGH = _Effort(3, (1, 1), 12_000, 150, 2e-3)
_SOLVING = 2e10  # the weights cubed times the rounds, past which there are only the fewest
_FEWEST_ROUNDS = 3
_FEWEST_SAMPLED_SERIES = 8


@dataclass(frozen=True)
class DriftProblem:
    """One target's regression. `gram` is ZᵀZ for the table's columns, and the target is its column `column`.

    `totals` is the problem with no feature but the intercept, which knows the rows and the noise.
    """

    statistic: CellStatistic
    table: CellTable
    gram: Floats
    size: int
    column: int
    totals: Problem

    @property
    def intercept(self) -> bool:
        """Whether the first weight is an intercept."""
        return bool(len(self.totals.lead))

    def space(self, cells: int, series: int, span: float) -> search.Space:
        """The processes to try for a level with so many cells and series, which last about `span` periods."""
        weight = float(self.table.chains.weights.sum())
        has_shock = self.totals.rows > SHARED_CELLS * cells
        return search.Space(
            periods=max(span, 2.0),
            row=self.totals.rows / weight,
            cell=cells / weight,
            has_shock=has_shock,
            has_start=series > 1 or not self.intercept,
            # With a row in each cell the noise may tend to zero, and must stop where it no longer matters.
            largest=1e6 if has_shock else 1e3,
        )

    def spaces(self) -> list[search.Space]:
        """For the eliminated level, and for the common one if there is one."""
        table = self.table
        span = float(np.mean(table.lasts - table.firsts + 1))
        spaces = [self.space(len(table.chains.ages), len(table.series), span)]
        if table.knots:
            periods = np.unique(self.statistic.cells.keys[:, 2])
            spaces.append(self.space(len(periods), 1, float(np.ptp(periods) + 1)))
        return spaces


def drift_problems(
    statistic: CellStatistic, has_common: bool, intercept: bool, variance: float | None, target_shifts: Floats
) -> list[DriftProblem]:
    """One for each target."""
    table = CellTable.of(statistic, has_common)
    gram = table.gram(statistic)
    size = statistic.size - len(target_shifts)
    kept = np.r_[: int(intercept), size : statistic.size]
    bare = Statistic(statistic.matrix[np.ix_(kept, kept)], False, statistic.rows, statistic.log_det)
    totals = problems(bare, intercept, variance, target_shifts)
    return [DriftProblem(statistic, table, gram, size, size + at, each) for at, each in enumerate(totals)]


def _root_beside_identity(gram: Floats) -> Floats:
    """The lower Cholesky factor of I + gram. If rounding has left that indefinite, gram is made semidefinite."""
    identity = np.eye(len(gram))
    lower, failed = lapack.dpotrf(gram + identity, lower=True)
    if not failed:
        return lower
    values, vectors = eigh(gram, check_finite=False)
    floor = 1e-14 * len(gram) * values[-1]
    return cholesky(vectors * np.maximum(values, floor) @ vectors.T + identity, lower=True)


class _Elimination:
    """The problem with its banded level eliminated under one process: `gram` is G − CᵀWC."""

    def __init__(self, problem: DriftProblem, process: Process) -> None:
        self.problem = problem
        self.process = process
        self.smoother = Smoother(problem.table.chains, process)
        self.gram = problem.gram - self.smoother.sandwich(problem.table.links)


class _Round:
    """The joint posterior under given processes. The common level, if there is one, is eliminated densely.

    Given the weights, the common level has the covariance σ²·root·rootᵀ, and its mean moves with them by −carried.
    """

    def __init__(
        self,
        partial: _Elimination,
        common: Process | None,
        prior: Prior,
        structure: FeatureStructure,
        start: Posterior | None,
    ) -> None:
        self.partial = partial
        self.common = common
        self.problem = problem = partial.problem
        self._knots = knots = np.s_[problem.statistic.size :]
        self._kept = kept = np.append(np.arange(problem.size), problem.column)
        matrix = partial.gram[np.ix_(kept, kept)]
        log_det = problem.totals.log_det + partial.smoother.log_det
        self._root = np.zeros((0, 0))
        if common and problem.table.knots:
            lower = CommonPrior(problem.table.knots, common).root
            inner = _root_beside_identity(lower.T @ partial.gram[knots, knots] @ lower)
            self._root = solve_triangular(inner, lower.T, lower=True, check_finite=False).T
            log_det += 2 * float(np.log(np.diag(inner)).sum())
        whitened = self._root.T @ partial.gram[knots, kept]
        self._carried = self._root @ whitened
        matrix = matrix - whitened.T @ whitened
        # What the levels explain in full is left as rounding of either sign.
        floors = 1e-15 * np.diag(problem.gram)[kept]
        matrix[np.diag_indices_from(matrix)] = np.maximum(np.diag(matrix), floors)
        self.reduced = Statistic(matrix, False, problem.totals.rows, log_det)
        shift = np.array([problem.totals.target_shift])
        (plain,) = problems(self.reduced, problem.intercept, problem.totals.variance, shift)
        self.posterior = prior.solve(plain, structure, (), start)

    @cached_property
    def residual(self) -> Floats:
        """The vector by which [Φ | t | E] gives the residual before the eliminated level."""
        vector = np.zeros(len(self.problem.gram))
        vector[self._kept] = np.append(-self.posterior.mean, 1.0)
        vector[: int(self.problem.intercept)] += self.problem.totals.target_shift
        vector[self._knots] = -self._carried @ vector[self._kept]
        return vector

    @cached_property
    def factor(self) -> Floats:
        """A factor of the joint covariance over σ² of the weights and the knots, with zeros for the targets."""
        own = self.posterior.unit_covariance.factor
        factor = np.zeros((len(self.problem.gram), own.shape[1] + len(self._root)))
        factor[: len(own), : own.shape[1]] = own
        factor[self._knots] = np.hstack([-self._carried[:, :-1] @ own, self._root])
        return factor

    @property
    def is_exact(self) -> bool:
        """Whether no noise is left to compare the levels with."""
        return not self.posterior.noise_variance > self.problem.totals.resolution / self.problem.totals.rows

    @property
    def _misfit(self) -> search.Misfit:
        rows = max(self.problem.totals.free_rows, 1)
        return search.Misfit(self.posterior.noise_variance * rows, rows, self.problem.totals.variance)

    def chain_cost(self, most_cells: int) -> search.Cost:
        """On all the series, or on the first few. Their keys are hashes, so those are a seeded sample."""
        problem = self.problem
        whole = problem.table.chains
        count = max(int(np.searchsorted(whole.starts, most_cells)), _FEWEST_SAMPLED_SERIES)
        chains = whole.first(min(count, len(problem.table.series)))
        cells = len(chains.ages)
        directions, counts = search.leading_directions(self.factor, problem.gram - self.partial.gram)
        means = problem.table.links[:cells] @ np.column_stack([directions, self.residual])
        means /= chains.weights[:, None]
        misfit = self._misfit
        if (share := cells / len(whole.ages)) < 1:  # they take their share of the spread within cells
            between = np.sum(Smoother(chains, self.partial.process).innovations(means[:, -1:].copy()) ** 2)
            sums = problem.table.links @ self.residual
            within = max(self.residual @ problem.gram @ self.residual - sums**2 @ (1 / whole.weights), 0.0)
            misfit = search.Misfit(between + share * within, share * misfit.rows, misfit.variance)
        return search.ChainCost(chains, means, counts, self.partial.process, misfit, all_there_are=share == 1)

    def common_cost(self, most_knots: int) -> search.Cost:
        """With the weights integrated out, which by Woodbury's identity needs only their posterior."""
        assert self.common and self.problem.table.knots
        gram = self.partial.gram[self._knots]
        links = gram[:, : self.problem.size] @ self.posterior.unit_covariance.factor
        whitened = self._root.T @ links
        inner = _root_beside_identity(whitened.T @ whitened)  # of the weights' precision given the knots
        taken = solve_triangular(inner, links.T, lower=True).T
        return search.CommonCost(
            knots=self.problem.table.knots,
            information=gram[:, self._knots] - taken @ taken.T,
            means=-self.residual[self._knots],
            scores=gram @ self.residual,
            start=self.common,
            misfit=self._misfit,
            most_knots=most_knots,
        )

    def finished(self, labels: Sequence[str]) -> Posterior:
        """The weights' posterior, with that of the levels."""
        problem = self.problem
        weights = problem.table.chains.weights
        dof = [float(self.partial.smoother.diagonal() @ weights)]
        if self.common:
            dof.append(float(np.sum(self._root * (self.partial.gram[self._knots, self._knots] @ self._root))))
        drift = DriftPosterior(
            table=problem.table,
            processes=(self.partial.process, *filter(None, [self.common])),
            residual=self.residual,
            factor=self.factor,
            weight_dof=self.posterior.dof(self.reduced),
        )
        rss = drift.rss(problem.gram)
        variance = self.posterior.noise_variance
        figures = dict(self.posterior.figures)
        figures["effective_dof"] += sum(dof)
        figures["noise_variance_ml"] = rss / problem.totals.rows
        has_spread = problem.totals.total > problem.totals.resolution
        figures["r_squared"] = 1 - rss / problem.totals.total if has_spread else None
        figures["drift"] = {
            label: process_figures(process, variance) | {"effective_dof": each}
            for label, process, each in zip(labels, drift.processes, dof, strict=True)
        }
        return replace(self.posterior, drift=drift, figures=figures)


def process_figures(process: Process, variance: float) -> dict[str, Any]:
    """A level's variances for the summary, given that of the noise."""
    return {
        "level_variance": variance * process.level,
        "slope_variance": variance * process.slope * (1 - process.damping**2),
        "damping": process.damping,
        "fading_variance": variance * process.fading * (1 - process.persistence**2),
        "persistence": process.persistence,
        "shock_variance": variance * process.shock,
        "start_variance": variance * process.start,
    }


def solved(
    problem: DriftProblem,
    prior: Prior,
    structure: FeatureStructure,
    labels: Sequence[str],
    start: Posterior | None,
    is_rough: bool = False,
) -> Posterior:
    """The posterior at the levels' best variances. It is exact for the variances that it reports.

    A search that `is_rough` looks at fewer cells, and ends sooner.
    """
    if not (start or is_rough) and isinstance(prior, Evidence):
        prior = Evidence()  # a rough one would take the last round's answer as good enough
    rough = prior.rough().limited(0.0)
    spaces = problem.spaces()
    if start and start.drift:
        processes = [space.nearest(each) for space, each in zip(spaces, start.drift.processes, strict=True)]
    else:
        processes = [space.first_guess() for space in spaces]
    effort = _ROUGH if is_rough else _THOROUGH
    breadths = () if start and start.drift else effort.breadths
    rounds = min(effort.rounds, max(int(_SOLVING / (problem.size + 1) ** 3), _FEWEST_ROUNDS))
    if start and prior == prior.rough():  # a round of the noise, which other rounds will follow
        rounds = min(rounds, _FEWEST_ROUNDS - 1)
    tolerance = effort.tolerance * np.clip(len(problem.table.chains.ages), 100, 2 * effort.cells)
    partial = _Elimination(problem, processes[0])
    common = processes[1] if len(processes) > 1 else None
    for breadth in [*breadths, *[0] * (rounds - len(breadths))]:
        current = _Round(partial, common, rough, structure, start)
        start = current.posterior
        if current.is_exact:
            break
        gained = 0.0
        if common:
            process, gained = search.least(
                current.common_cost(effort.knots), spaces[1], common, tolerance, breadth
            )
            if gained > tolerance:
                common = process
                current = _Round(partial, common, rough, structure, start)
        process, gain = search.least(
            current.chain_cost(effort.cells), spaces[0], partial.process, tolerance, breadth
        )
        if gain > tolerance:
            partial = _Elimination(problem, process)
        elif gained <= tolerance:
            break
    final = rough if is_rough else prior
    if current.partial is not partial or final != rough:
        current = _Round(partial, common, final, structure, current.posterior)
    return current.finished(labels)
