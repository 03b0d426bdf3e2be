"""The posterior of the levels that drift, jointly with the weights, at any cells: fitted, skipped or to come."""

from collections.abc import Iterator
from dataclasses import astuple, dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from blr_dask.arrays.block import Floats, Integers
from blr_dask.solvers.covariance import squares
from blr_dask.solvers.drift.cells import CellTable
from blr_dask.solvers.drift.chains import Smoother
from blr_dask.solvers.drift.common import CommonPrior
from blr_dask.solvers.drift.process import Process
from blr_dask.solvers.drift.sums import BATCH_ENTRIES, CommonPart, CommonPeriods, OwnPart, RowSums
from blr_dask.statistics.by_cell import CellStatistic

_SKETCH_COLUMNS = 12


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
    level, which change the variances of rows and totals. It may also have
    `volatilities`: for each series, a factor on the variance of its own level and of its noise.
    """

    table: CellTable
    processes: tuple[Process, ...]
    residual: Floats
    factor: Floats
    weight_dof: Floats
    widenings: tuple[Widening, ...] = ()
    volatilities: Floats | None = None

    def as_tree(self) -> list[Any]:
        """As plain values and arrays, without what the statistic and the weights' covariance hold already."""
        processes = [list(astuple(each)) for each in self.processes]
        widenings = [[each.doublings, each.factors] for each in self.widenings]
        return [
            processes,
            self.residual,
            self.factor[self.knot_rows],
            self.weight_dof,
            widenings,
            self.volatilities,
        ]

    @staticmethod
    def from_tree(tree: list[Any], statistic: CellStatistic, weight_factor: Floats) -> "DriftPosterior":
        """The inverse of `as_tree`."""
        processes, residual, of_knots, weight_dof, widenings, volatilities = tree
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
            volatilities,
        )

    @property
    def knot_rows(self) -> slice:
        """Where the knots lie among the table's columns."""
        return np.s_[len(self.residual) - len(self.table.knots or ()) :]

    @cached_property
    def common(self) -> CommonPrior | None:
        """The prior of the common level, if there is one beside the eliminated level."""
        return CommonPrior(self.table.knots, self.processes[1]) if self.table.knots else None

    @property
    def knot_means(self) -> Floats:
        """The mean of the common level at each knot."""
        return -self.residual[self.knot_rows]

    @cached_property
    def residual_sums(self) -> Floats:
        """For each fitted cell, the weighted sum of what the weights and the common level leave of its targets."""
        return self.table.links @ self.residual

    @cached_property
    def levels(self) -> Floats:
        """The mean of the eliminated level in each fitted cell."""
        return Smoother(self.table.chains, self.processes[0]).times(self.residual_sums[:, None])[:, 0]

    def rss(self, gram: Floats) -> float:
        """The weighted sum of the squared residuals of the rows, given ZᵀZ for the table's columns."""
        explained = self.levels @ (2 * self.residual_sums - self.table.chains.weights * self.levels)
        return max(float(self.residual @ gram @ self.residual - explained), 0.0)

    @property
    def sizes(self) -> list[int]:
        """How many values each level has in the fit."""
        return [len(self.table.chains.ages), len(self.knot_means)][: len(self.processes)]

    @property
    def last_period(self) -> int:
        """The latest period of any fitted cell."""
        return int(self.table.lasts.max())

    def volatility(self, series: Integers) -> Floats:
        """The factor for the series with each of these keys. It is one for a new series."""
        if self.volatilities is None:
            return np.ones(len(series))
        return np.append(self.volatilities, 1.0)[self.table.numbers(series)]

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
        periods = CommonPeriods(self.common, cells[:, 2])
        return np.array([own, periods.values(self.knot_means[:, None])[periods.members, 0]])

    @cached_property
    def _column_means(self) -> Floats:
        return self.table.links.sum(axis=0) / self.table.chains.weights.sum()

    def moments(self) -> Floats:
        """(processes, 2): the mean and the deviation of each level over the fitted rows."""
        pairs = [
            (self.levels, self.table.chains.weights),
            (self.knot_means, self._column_means[self.knot_rows]),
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
        return np.where(np.arange(len(self.residual)) < self.knot_rows.start, 0.0, self._column_means)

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
        """The sums' weights, times the root of the level's widening and volatility in each cell."""
        if not self.widenings:
            return sums.weights
        last = self.table.knots.starts[-1] if level and self.table.knots else self.last_period
        factors = self.widenings[level](sums.cells[:, 1 + level] - last)
        if level == 0:
            factors *= self.volatility(sums.cells[:, 0])
        return sums.weights @ sparse.diags_array(np.sqrt(factors))

    def covariance(self, rows: RowSums) -> Floats:
        """The covariance between each two of some single rows."""
        parts = self._parts(rows, (0, 1))
        joint = np.zeros((len(rows.cells),) * 2)
        for part in parts:
            joint += part.own_covariance()
        for spread in self._spreads(rows, parts):
            joint += spread @ spread.T
        return joint

    def _parts(self, sums: RowSums, levels: tuple[int, ...]) -> list[OwnPart | CommonPart]:
        parts: list[OwnPart | CommonPart] = (
            [OwnPart(self.table, self.processes[0], sums)] if 0 in levels else []
        )
        if self.common and 1 in levels:
            parts.append(CommonPart(self.common, sums))
        return parts

    def _spreads(
        self, sums: RowSums, parts: list[OwnPart | CommonPart], about: Floats | None = None
    ) -> Iterator[Floats]:
        """How the sums move with the weights and the knots: a factor of that covariance, a few columns at a time."""
        step = max(BATCH_ENTRIES // max(sums.weights.shape[0], *(part.height for part in parts)), 1)
        for start in range(0, self.factor.shape[1], step):
            columns = np.ascontiguousarray(self.factor[:, start : start + step])
            spread = sums.features @ columns[: sums.features.shape[1]]
            for part in parts:
                spread += part.moved(columns)
            yield spread if about is None else spread - about @ columns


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
