"""The Kalman filter and smoother over the cells of many series, as operations with W = (K⁻¹ + N)⁻¹."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from blr_dask.arrays.block import Floats, Integers
from blr_dask.solvers.covariance import batches
from blr_dask.solvers.drift.process import Process


@dataclass(frozen=True)
class Chains:
    """Series of cells in order of time. Those of series s lie from starts[s] up to starts[s + 1].

    `ages` count the periods since the series began, and `weights` are the diagonal of N. A cell without rows
    has the weight zero. One of negative age has the level of age zero, plus a change of its own.
    """

    starts: Integers
    ages: Integers
    weights: Floats

    @cached_property
    def series(self) -> Integers:
        """The number of each cell's series."""
        return np.repeat(np.arange(len(self.starts) - 1), np.diff(self.starts))

    @cached_property
    def gaps(self) -> tuple[Integers, Integers]:
        """The distinct numbers of periods from one cell to the next, and which of them leads to each cell."""
        ages = np.maximum(self.ages, 0)
        gaps = np.diff(ages, prepend=0)
        firsts = self.starts[:-1][np.diff(self.starts) > 0]
        gaps[firsts] = ages[firsts]
        return np.unique(gaps, return_inverse=True)

    def reweighted(self, weights: Floats) -> "Chains":
        """The same cells with other weights. What is cached of them stays."""
        chains = Chains(self.starts, self.ages, weights)
        vars(chains).update(gaps=self.gaps, series=self.series)
        return chains

    def first(self, count: int) -> "Chains":
        """The first so many series."""
        stop = self.starts[count]
        return Chains(self.starts[: count + 1], self.ages[:stop], self.weights[:stop])


class Smoother:
    """W for these chains under one process.

    The shocks are integrated out first. That leaves the state the `shares` 1/(1 + weight·shock) of each cell.
    """

    def __init__(self, chains: Chains, process: Process) -> None:
        from blr_dask.solvers.drift import loops  # which loads the compiler

        self._loops = loops
        self.chains = chains
        self._shocks = np.full(len(chains.ages), float(process.shock))
        early = np.flatnonzero(chains.ages < 0)
        self._shocks[early] += process.change(-chains.ages[early])
        self._shares = 1 / (1 + chains.weights * self._shocks)
        self._precisions = chains.weights * self._shares
        distinct, gaps = chains.gaps
        moves, gains, self._scales = loops.covariances(
            chains.starts, gaps, process.transitions(distinct), process.initial, self._precisions
        )
        self._filter = (moves, gains, self._scales, self._precisions)

    @property
    def log_det(self) -> float:
        """log|I + KN|."""
        return -float(np.log(self._scales * self._shares).sum())

    def times(self, sums: Floats) -> Floats:
        """W·sums, for (cells, columns). For the sums of residuals, that is the cells' posterior mean."""
        shared = self._shares[:, None] * sums
        means = np.empty(shared.shape)
        self._loops.smooth(self.chains.starts, *self._filter, np.ascontiguousarray(shared), means)
        return self._shares[:, None] * means + self._shocks[:, None] * shared

    def innovations(self, means: Floats) -> Floats:
        """The standardised one-step errors of the cells' means (cells, columns), which whiten them."""
        errors = np.empty(means.shape)
        self._loops.predict(self.chains.starts, *self._filter, self._precisions[:, None] * means, errors)
        np.subtract(means, errors, out=errors)
        errors *= np.sqrt(self._scales * self._precisions)[:, None]
        return errors

    def predictions(self, means: Floats) -> tuple[Floats, Floats]:
        """The mean and the variance of each cell's level, given the `means` of the cells before it."""
        predicted = np.empty((len(means), 1))
        self._loops.predict(self.chains.starts, *self._filter, (self._precisions * means)[:, None], predicted)
        gains = self._filter[1]
        return predicted[:, 0], gains[:, 0] + gains[:, 2] + self._shocks

    def sandwich(self, links: sparse.csr_array) -> Floats:
        """CᵀWC, for links C with rising columns."""
        lower = np.zeros((links.shape[1],) * 2)
        entries = (links.indptr.astype(np.int64), links.indices.astype(np.int32, copy=False), links.data)
        self._loops.add_sandwich(
            self.chains.starts, *self._filter, self._shares, self._shocks, entries, lower
        )
        return lower + np.tril(lower, -1).T

    def final_states(self) -> sparse.csr_array:
        """The (3·series, cells) matrix that turns the cells' sums into the state at each series' last cell."""
        loadings = self._loops.final_loadings(self.chains.starts, *self._filter) * self._shares[:, None]
        states = 3 * self.chains.series[:, None] + np.arange(3)
        entries = (loadings.ravel(), states.ravel(), 3 * np.arange(len(loadings) + 1))
        return sparse.csc_array(entries, (3 * (len(self.chains.starts) - 1), len(loadings))).tocsr()

    def variances(self, sums: sparse.csr_array) -> Floats:
        """bᵀWb for each row b of a (count, cells) matrix."""
        sums = sums.copy()
        sums.sum_duplicates()
        own = sums.power(2) @ (self._shares * self._shocks)
        shared = sums.data * self._shares[sums.indices]
        entries = (sums.indptr.astype(np.int64), sums.indices.astype(np.int64), shared)
        later = self._loops.later_information(self.chains.starts, *self._filter)
        return own + np.maximum(
            self._loops.quadratics(self.chains.series, *self._filter, later, entries), 0.0
        )

    def diagonal(self) -> Floats:
        """Each cell's variance."""
        return self.variances(sparse.eye_array(len(self._shares), format="csr"))

    def covariance(self, cells: Integers) -> Floats:
        """W between each two of these cells. Series are independent, so they share the columns of one product."""
        distinct, members = np.unique(cells, return_inverse=True)
        series = self.chains.series[distinct]
        ranks = np.arange(len(distinct)) - np.searchsorted(series, series)
        columns = np.empty((len(distinct), ranks.max() + 1))
        for batch in batches(columns.shape[1], len(self._shares)):
            units = np.zeros((len(self._shares), columns[:, batch].shape[1]))
            units[distinct] = ranks[:, None] == np.arange(columns.shape[1])[batch]
            columns[:, batch] = self.times(units)[distinct]
        return (columns[:, ranks] * (series[:, None] == series))[np.ix_(members, members)]
