"""Weighted sums of rows, and what they take of each level that drifts."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from blr_dask.arrays.block import Floats, Integers
from blr_dask.solvers.covariance import squares
from blr_dask.solvers.drift.cells import CellTable, Query
from blr_dask.solvers.drift.chains import Chains, Smoother
from blr_dask.solvers.drift.common import CommonPrior
from blr_dask.solvers.drift.process import Process

BATCH_ENTRIES = 2**23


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


def _summed_by(weights: sparse.csr_array, places: Integers, count: int) -> sparse.csr_array:
    """The weights of entries as weights of the `count` places in which the entries lie."""
    return sparse.csr_array(
        (weights.data, places[weights.indices], weights.indptr), (weights.shape[0], count)
    )


class OwnPart:
    """What some sums take of the eliminated level."""

    place = 0

    def __init__(self, table: CellTable, process: Process, sums: RowSums) -> None:
        self._process = process
        self._query = query = table.query(sums.cells)
        self._smoother = Smoother(query.chains, self._process)
        self._weights = _summed_by(sums.weights, query.places, len(query.sources))
        links = table.links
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


class CommonPeriods:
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


class CommonPart:
    """What some sums take of the common level."""

    place = 1

    def __init__(self, prior: CommonPrior, sums: RowSums) -> None:
        self._periods = periods = CommonPeriods(prior, sums.cells[:, 2])
        self._weights = _summed_by(sums.weights, periods.members, len(periods.periods))
        self.height = len(periods.periods)

    def moved(self, columns: Floats) -> Floats:
        """As `OwnPart.moved`."""
        return self._weights @ self._periods.values(columns[-len(self._periods.prior.knots) :])

    def own_variances(self, weights: sparse.csr_array) -> Floats:
        """As `OwnPart.own_variances`. The knots leave only the new periods open."""
        periods = self._periods
        weights = _summed_by(weights, periods.members, len(periods.periods))[:, periods.new]
        if not len(periods.new):
            return np.zeros(weights.shape[0])
        variances = periods.prior.unconditioned(periods.periods[periods.new]).variances(weights)
        told = periods.interpolation @ periods.prior.root
        step = max(BATCH_ENTRIES // weights.shape[0], 1)
        for start in range(0, told.shape[1], step):
            variances -= squares(weights @ told[:, start : start + step])
        return np.maximum(variances, 0.0)

    def own_covariance(self) -> Floats:
        """As `OwnPart.own_covariance`."""
        periods = self._periods
        matrix = np.zeros((len(periods.periods),) * 2)
        if len(periods.new):
            told = periods.interpolation @ periods.prior.root
            prior = periods.prior.unconditioned(periods.periods[periods.new])
            matrix[np.ix_(periods.new, periods.new)] = prior.covariance(np.arange(len(told))) - told @ told.T
        return matrix[np.ix_(periods.members, periods.members)]
