"""The posterior of the levels that drift, jointly with the weights, at any cells: fitted, skipped or to come."""

from collections.abc import Callable, Iterator
from dataclasses import astuple, dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from blr_dask.arrays.block import Floats, Integers
from blr_dask.arrays.keyed import grouped
from blr_dask.errors import BlrError
from blr_dask.solvers.covariance import squares
from blr_dask.solvers.drift.cells import CellTable, Query
from blr_dask.solvers.drift.chains import Chains, Smoother
from blr_dask.solvers.drift.common import CommonPrior
from blr_dask.solvers.drift.process import Process
from blr_dask.statistics.by_cell import CellStatistic

_BATCH_ENTRIES = 2**23
_MOST_DRAWN_STEPS = 20_000_000
_SKETCH_COLUMNS = 12


@dataclass(frozen=True)
class RowSums:
    """Weighted sums of rows' function values: of their `features` (sums, weights), and of their levels.

    `cells` (entries, 3) are keys as in `CellSums`, and `weights` (sums, entries) say what each sum takes of them.
    """

    features: sparse.csr_array
    cells: Integers
    weights: sparse.csr_array

    @staticmethod
    def of_rows(features: sparse.csr_array, cells: Integers) -> "RowSums":
        """Each row by itself."""
        return RowSums(features, cells, sparse.eye_array(len(cells), format="csr"))


@dataclass(frozen=True)
class Widening:
    """Calibrated `factors` on a level's variance ahead, at steps whose base-2 logarithms are `doublings`."""

    doublings: Floats
    factors: Floats

    def __call__(self, steps: Integers) -> Floats:
        """The factor at so many steps after the last period. It is one up to that period."""
        return np.where(
            steps > 0, np.interp(np.log2(np.maximum(steps, 1)), self.doublings, self.factors), 1.0
        )


@dataclass(frozen=True)
class DriftPosterior:
    """The posterior of the levels that drift.

    `processes` are those of the eliminated level and, if the `table` has knots, of the common one. The table's
    columns [Φ | t | E] times `residual` are the residual that the eliminated level smooths. `factor` is one of the
    covariance of the weights and knots, with a row for each of those columns. All variances here are over σ².
    `weight_dof` is each weight's share of the degrees of freedom. A calibrated model has `widenings`, one for each
    level, which change the variances of rows and totals.
    """

    table: CellTable
    processes: tuple[Process, ...]
    residual: Floats
    factor: Floats
    weight_dof: Floats
    widenings: tuple[Widening, ...] = ()

    def as_tree(self) -> list[Any]:
        """As plain values and arrays, without what the statistic and the weights' covariance hold already."""
        processes = [list(astuple(each)) for each in self.processes]
        widenings = [[each.doublings, each.factors] for each in self.widenings]
        return [processes, self.residual, self.factor[self._knot_rows], self.weight_dof, widenings]

    @staticmethod
    def from_tree(tree: list[Any], statistic: CellStatistic, weight_factor: Floats) -> "DriftPosterior":
        """The inverse of `as_tree`."""
        processes, residual, of_knots, weight_dof, widenings = tree
        factor = np.zeros((len(residual), of_knots.shape[1]))
        factor[: len(weight_factor), : weight_factor.shape[1]] = weight_factor
        factor[statistic.size :] = of_knots
        table = CellTable.of(statistic, has_common=len(processes) > 1)
        return DriftPosterior(
            table,
            tuple(Process(*each) for each in processes),
            residual,
            factor,
            weight_dof,
            tuple(Widening(*each) for each in widenings),
        )

    @property
    def _knot_rows(self) -> slice:
        return np.s_[len(self.residual) - len(self.table.knots or ()) :]

    @cached_property
    def common(self) -> CommonPrior | None:
        """The prior of the common level, if there is one beside the eliminated level."""
        return CommonPrior(self.table.knots, self.processes[1]) if self.table.knots else None

    @property
    def knot_means(self) -> Floats:
        """The mean of the common level at each knot."""
        return -self.residual[self._knot_rows]

    @cached_property
    def residual_sums(self) -> Floats:
        """For each fitted cell, the weighted sum of what the weights and the common level leave of its targets."""
        return self.table.links @ self.residual

    @cached_property
    def levels(self) -> Floats:
        """The mean of the eliminated level in each fitted cell."""
        return Smoother(self.table.chains, self.processes[0]).times(self.residual_sums[:, None])[:, 0]

    @property
    def sizes(self) -> list[int]:
        """How many values each level has in the fit."""
        return [len(self.table.chains.ages), len(self.knot_means)][: len(self.processes)]

    @property
    def last_period(self) -> int:
        """The latest period of any fitted cell."""
        return int(self.table.lasts.max())

    def last_periods(self, series: Integers) -> Integers:
        """The latest period of each of these fitted series."""
        return self.table.lasts[self.table.numbers(series)]

    def means(self, cells: Integers) -> Floats:
        """(processes, rows): the mean of each level in the cells with these keys."""
        places = self.table.places(cells)
        own = self.levels[places]
        if len(new := np.flatnonzero(places < 0)):
            query = self.table.query(cells[new])
            sums = query.spread(self.residual_sums[query.met, None])
            own[new] = Smoother(query.chains, self.processes[0]).times(sums)[query.places, 0]
        if not self.common:
            return own[None]
        periods = _CommonPeriods(self.common, cells[:, 2])
        return np.array([own, periods.values(self.knot_means[:, None])[periods.members, 0]])

    @cached_property
    def _column_means(self) -> Floats:
        return self.table.links.sum(axis=0) / self.table.chains.weights.sum()

    def moments(self) -> Floats:
        """(processes, 2): the mean and the deviation of each level over the fitted rows."""
        pairs = [
            (self.levels, self.table.chains.weights),
            (self.knot_means, self._column_means[self._knot_rows]),
        ]
        result = np.empty((len(self.processes), 2))
        for row, (values, weights) in zip(result, pairs, strict=False):
            row[0] = np.average(values, weights=weights)
            row[1] = np.sqrt(np.average((values - row[0]) ** 2, weights=weights))
        return result

    def centring(self, level: int) -> Floats:
        """Weights of the table's columns whose sum errs as a level's mean over the fitted rows does.

        The rows all but fix the mean of the whole function, so the eliminated level errs against all the rest.
        """
        if level == 0:
            return -self._column_means
        return np.where(np.arange(len(self.residual)) < self._knot_rows.start, 0.0, self._column_means)

    def variances(
        self, sums: RowSums, levels: tuple[int, ...] = (0, 1), about: Floats | None = None
    ) -> Floats:
        """The variance of each sum, less any sum of the table's columns with the weights `about`.

        It takes only the `levels` that have these places among the processes.
        """
        return self.variance_parts(sums, levels, about).sum(axis=0)

    def variance_parts(
        self, sums: RowSums, levels: tuple[int, ...] = (0, 1), about: Floats | None = None
    ) -> Floats:
        """(2, sums): what the weights and the knots add to `variances`, and what is left given those."""
        result = np.zeros((2, sums.weights.shape[0]))
        if len(sums.cells):
            parts = self._parts(sums, levels)
            result[0] = sum(map(squares, self._spreads(sums, parts, about)))
            for part in parts:
                result[1] += part.own_variances(self._widened(sums, part.place))
        return result

    def _widened(self, sums: RowSums, level: int) -> sparse.csr_array:
        """The sums' weights, times the root of the level's widening in each cell."""
        if not self.widenings:
            return sums.weights
        last = self.table.knots.starts[-1] if level and self.table.knots else self.last_period
        return sums.weights @ sparse.diags_array(
            np.sqrt(self.widenings[level](sums.cells[:, 1 + level] - last))
        )

    def covariance(self, rows: RowSums) -> Floats:
        """The covariance between each two of some single rows."""
        parts = self._parts(rows, (0, 1))
        joint = np.zeros((len(rows.cells),) * 2)
        for part in parts:
            joint += part.own_covariance()
        for spread in self._spreads(rows, parts):
            joint += spread @ spread.T
        return joint

    def _parts(self, sums: RowSums, levels: tuple[int, ...]) -> list["_OwnPart | _CommonPart"]:
        parts: list[_OwnPart | _CommonPart] = [_OwnPart(self, sums)] if 0 in levels else []
        if self.common and 1 in levels:
            parts.append(_CommonPart(self.common, sums))
        return parts

    def _spreads(
        self, sums: RowSums, parts: list["_OwnPart | _CommonPart"], about: Floats | None = None
    ) -> Iterator[Floats]:
        """How the sums move with the weights and the knots: a factor of that covariance, a few columns at a time."""
        step = max(_BATCH_ENTRIES // max(sums.weights.shape[0], *(part.height for part in parts)), 1)
        for start in range(0, self.factor.shape[1], step):
            columns = np.ascontiguousarray(self.factor[:, start : start + step])
            spread = sums.features @ columns[: sums.features.shape[1]]
            for part in parts:
                spread += part.moved(columns)
            yield spread if about is None else spread - about @ columns

    def drawn(
        self, cells: Integers, deviations: Floats, random: Callable[[int], np.random.Generator]
    ) -> Floats:
        """(rows, draws): the levels' sum about its mean, over σ. The weights and the knots err by `deviations`.

        This is Matheron's rule: a path from the prior, corrected by the data. `random` gives each series its own
        stream, so a draw is the same function on any rows.
        """
        count = deviations.shape[1]
        values = np.empty((len(cells), count))
        series, members = grouped(cells[:, :1])
        for key, rows in zip(
            series[:, 0].tolist(), np.split(members.indices, members.indptr[1:-1]), strict=True
        ):
            query = self.table.query(cells[rows])
            weights = query.chains.weights[:, None]
            noise, steps = random(2 * (key % 2**64)).spawn(2)
            path = _path(self.processes[0], query.chains.ages, steps, count)
            sums = -(self.table.links[query.met] @ deviations)
            errors = np.sqrt(weights) * query.spread(noise.standard_normal(sums.shape))
            correction = Smoother(query.chains, self.processes[0]).times(
                query.spread(sums) - weights * path - errors
            )
            values[rows] = (path + correction)[query.places]
        if self.common:
            periods = _CommonPeriods(self.common, cells[:, 2])
            values += periods.drawn(deviations[self._knot_rows], random(1))[periods.members]
        return values


class FittedCellVariances:
    """Quick variances for rows in fitted cells, from a few random columns of the factor. They are right on average."""

    def __init__(self, posterior: DriftPosterior) -> None:
        self._table = table = posterior.table
        self._factor = posterior.factor
        if (rank := self._factor.shape[1]) > _SKETCH_COLUMNS:
            signs = np.random.default_rng(0).choice([-1.0, 1.0], (rank, _SKETCH_COLUMNS))
            self._factor = self._factor @ signs / np.sqrt(_SKETCH_COLUMNS)
        smoother = Smoother(table.chains, posterior.processes[0])
        self._carried = smoother.times(table.links @ self._factor)
        self._own = smoother.diagonal()

    def __call__(self, features: sparse.csr_array, cells: Integers) -> Floats:
        places = self._table.places(cells)
        assert places.min() >= 0, "the fit has met these rows"
        spread = features @ self._factor[: features.shape[1]] - self._carried[places]
        if knots := self._table.knots:
            spread += self._factor[knots.places(cells[:, 2]) - len(knots)]
        return squares(spread) + self._own[places]


def _path(process: Process, ages: Integers, random: np.random.Generator, count: int) -> Floats:
    """Draws from the prior at these ages, which do not depend on what other ages are asked for."""
    if (periods := int(np.abs(ages).max())) * count > _MOST_DRAWN_STEPS:
        raise BlrError(
            f"A path of {periods:,} periods times {count:,} draws passes the limit of {_MOST_DRAWN_STEPS:,}. Ask "
            "for fewer `draws` at a time, each time with another seed."
        )
    forward, backward = random.spawn(2)
    unshocked, shocks = process.path(forward, max(int(ages.max()), 0) + 1, count)
    values = (unshocked + shocks)[np.maximum(ages, 0)]
    if len(early := np.flatnonzero(ages < 0)):
        normal = backward.standard_normal((-int(ages.min()), count))[-1 - ages[early]]
        values[early] = unshocked[0] + np.sqrt(process.shock + process.change(-ages[early]))[:, None] * normal
    return values


def _summed_by(weights: sparse.csr_array, places: Integers, count: int) -> sparse.csr_array:
    """The weights of entries as weights of the `count` places in which the entries lie."""
    return sparse.csr_array(
        (weights.data, places[weights.indices], weights.indptr), (weights.shape[0], count)
    )


class _OwnPart:
    """What some sums take of the eliminated level."""

    place = 0

    def __init__(self, posterior: DriftPosterior, sums: RowSums) -> None:
        self._process = posterior.processes[0]
        self._query = query = posterior.table.query(sums.cells)
        self._smoother = Smoother(query.chains, self._process)
        self._weights = _summed_by(sums.weights, query.places, len(query.sources))
        links = posterior.table.links
        self._links = links if len(query.met) == links.shape[0] else links[query.met]
        self._ahead = _loadings_ahead(query, self._process)
        self.height = len(query.sources)
        if self._ahead is not None:  # a series' last state then says all, and no smoother is needed
            self._links = self._last_states(query) @ self._links
            self._ahead = sums.weights @ self._ahead
            self.height = self._links.shape[0]

    def _last_states(self, query: Query) -> sparse.csr_array:
        is_met = query.sources >= 0
        starts = np.append(0, np.cumsum(is_met))[query.chains.starts]
        fitted = Chains(starts, query.chains.ages[is_met], query.chains.weights[is_met])
        return Smoother(fitted, self._process).final_states()

    def moved(self, columns: Floats) -> Floats:
        """How the sums change through this level, when the weights and knots change by each column."""
        if self._ahead is not None:
            return -(self._ahead @ (self._links @ columns))
        return -(self._weights @ self._smoother.times(self._query.spread(self._links @ columns)))

    def own_variances(self, weights: sparse.csr_array) -> Floats:
        """Of the sums with these weights for their cells, given the model's weights and the knots."""
        return self._smoother.variances(_summed_by(weights, self._query.places, len(self._query.sources)))

    def own_covariance(self) -> Floats:
        """Between single rows, given the weights and the knots."""
        return self._smoother.covariance(self._query.places)


def _loadings_ahead(query: Query, process: Process) -> sparse.csr_array | None:
    """(wanted cells, 3·series): their means from the state at each series' last fitted cell, if all lie after it."""
    chains = query.chains
    lasts = np.maximum.reduceat(np.where(query.sources >= 0, chains.ages, -1), chains.starts[:-1])
    series = chains.series[query.places]
    steps = np.where(lasts[series] < 0, 1, chains.ages[query.places] - lasts[series])
    if steps.min() < 1:
        return None
    loadings = np.column_stack([np.ones(len(steps)), process.reach(steps), process.persistence**steps])
    entries = (loadings.ravel(), (3 * series[:, None] + np.arange(3)).ravel(), 3 * np.arange(len(steps) + 1))
    return sparse.csr_array(entries, (len(steps), 3 * len(lasts)))


class _CommonPeriods:
    """The distinct periods that some rows ask of the common level. Those that have no knot are `new`."""

    def __init__(self, prior: CommonPrior, periods: Integers) -> None:
        self.prior = prior
        self.periods, self.members = np.unique(periods, return_inverse=True)
        self._places = prior.knots.places(self.periods)
        self.new = np.flatnonzero(self._places < 0)
        self.interpolation = np.zeros((0, len(prior.knots)))
        if len(self.new):
            self.interpolation = prior.interpolation(self.periods[self.new])

    def values(self, knots: Floats) -> Floats:
        """Each period's mean, given each column of values at the knots."""
        values = knots[self._places]
        values[self.new] = self.interpolation @ knots
        return values

    def drawn(self, knots: Floats, random: np.random.Generator) -> Floats:
        """Each period's value, given draws at the knots."""
        values = self.values(knots)
        if len(self.new):
            centres = self.prior.knots.centres
            ages = np.append(centres, self.periods[self.new]) - centres[0]
            at_knots, at_new = np.split(
                _path(self.prior.process, ages, random, knots.shape[1]), [len(centres)]
            )
            values[self.new] += at_new - self.interpolation @ at_knots
        return values


class _CommonPart:
    """What some sums take of the common level."""

    place = 1

    def __init__(self, prior: CommonPrior, sums: RowSums) -> None:
        self._periods = periods = _CommonPeriods(prior, sums.cells[:, 2])
        self._weights = _summed_by(sums.weights, periods.members, len(periods.periods))
        self.height = len(periods.periods)

    def moved(self, columns: Floats) -> Floats:
        """As `_OwnPart.moved`."""
        return self._weights @ self._periods.values(columns[-len(self._periods.prior.knots) :])

    def own_variances(self, weights: sparse.csr_array) -> Floats:
        """As `_OwnPart.own_variances`. The knots leave only the new periods open."""
        periods = self._periods
        weights = _summed_by(weights, periods.members, len(periods.periods))[:, periods.new]
        if not len(periods.new):
            return np.zeros(weights.shape[0])
        variances = periods.prior.unconditioned(periods.periods[periods.new]).variances(weights)
        told = periods.interpolation @ periods.prior.root
        step = max(_BATCH_ENTRIES // weights.shape[0], 1)
        for start in range(0, told.shape[1], step):
            variances -= squares(weights @ told[:, start : start + step])
        return np.maximum(variances, 0.0)

    def own_covariance(self) -> Floats:
        """As `_OwnPart.own_covariance`."""
        periods = self._periods
        matrix = np.zeros((len(periods.periods),) * 2)
        if len(periods.new):
            told = periods.interpolation @ periods.prior.root
            prior = periods.prior.unconditioned(periods.periods[periods.new])
            matrix[np.ix_(periods.new, periods.new)] = prior.covariance(np.arange(len(told))) - told @ told.T
        return matrix[np.ix_(periods.members, periods.members)]
