"""The cells of a statistic in the order that the filter needs, and where other cells lie among them."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from blr_dask.arrays.block import Floats, Integers
from blr_dask.arrays.keyed import grouped, is_first
from blr_dask.solvers.drift.chains import Chains
from blr_dask.solvers.drift.common import Knots
from blr_dask.statistics.by_cell import CellStatistic

SHARED_CELLS = 1.05  # rows a cell, below which what a cell's rows share cannot be told from their noise
_AGE_BITS = 40  # a series' number and an age make one integer, which sorts as the pair does


@dataclass(frozen=True)
class Query:
    """The series that some wanted cells belong to, with both their fitted cells and the wanted ones.

    `places` say where each wanted cell lies in the `chains`. `sources` give each of the chains' cells its
    place in the table, or −1 if the fit did not meet it.
    """

    chains: Chains
    places: Integers
    sources: Integers

    def spread(self, values: Floats) -> Floats:
        """Values for the cells that the fit met, as values for all the chains' cells, with zeros for the rest."""
        result = np.zeros((len(self.sources), *values.shape[1:]))
        result[self.sources >= 0] = values
        return result

    @property
    def met(self) -> Integers:
        """The places in the table of the cells that the fit met."""
        return self.sources[self.sources >= 0]


@dataclass(frozen=True)
class CellTable:
    """The cells that the filter eliminates, for the rising keys in `series`, which began in the periods `firsts`.

    `rows` count the cells' rows, and `links` are their sums of [Φ | t | E]. E has a column for each of the
    `knots` of a common level, and none if no such level lies beside the eliminated one.
    """

    series: Integers
    firsts: Integers
    chains: Chains
    rows: Floats
    links: sparse.csr_array
    knots: Knots | None

    @staticmethod
    def of(statistic: CellStatistic, has_common: bool) -> "CellTable":
        """The table of a statistic."""
        cells = statistic.cells
        keys, adder = grouped(cells.keys[:, :2])
        links = cells.links
        knots = Knots.of(cells.keys[:, 2]) if has_common else None
        if knots:
            links = sparse.hstack([links, knots.indicators(cells.keys[:, 2], cells.weights)], format="csr")
        if len(keys) < len(cells.keys):
            links = adder @ links
        links.sort_indices()
        starts = np.append(np.flatnonzero(is_first(keys[:, :1])), len(keys))
        series, firsts = keys[starts[:-1]].T
        chains = Chains(starts, keys[:, 1] - np.repeat(firsts, np.diff(starts)), adder @ cells.weights)
        return CellTable(series, firsts, chains, adder @ cells.rows, links, knots)

    def gram(self, statistic: CellStatistic) -> Floats:
        """ZᵀZ for [Φ | t | E]."""
        if not self.knots:
            return statistic.matrix
        cells = statistic.cells
        members = self.knots.indicators(cells.keys[:, 2], np.ones(len(cells.keys))).T.tocsr()
        cross = (members @ cells.links).toarray()
        return np.block([[statistic.matrix, cross.T], [cross, np.diag(members @ cells.weights)]])

    @property
    def periods(self) -> Integers:
        """Each cell's period."""
        return self.firsts[self.chains.series] + self.chains.ages

    @cached_property
    def lasts(self) -> Integers:
        """Each series' last period."""
        return self.firsts + self.chains.ages[self.chains.starts[1:] - 1]

    def numbers(self, series: Integers) -> Integers:
        """The place of each key among the fitted series; −1 for a new one."""
        return _found(self.series, series)

    def origins(self, series: Integers) -> Integers:
        """The period in which each series began. A new one begins just after the fit's last period."""
        numbers = self.numbers(series)
        return np.where(numbers >= 0, self.firsts[numbers], self.lasts.max() + 1)

    @cached_property
    def _codes(self) -> Integers:
        return _coded(self.chains.series, self.chains.ages)

    def places(self, cells: Integers) -> Integers:
        """Where the cells with these keys (cells, 3) lie; −1 for one that the fit did not meet."""
        return _found(self._codes, _coded(self.numbers(cells[:, 0]), cells[:, 1] - self.origins(cells[:, 0])))

    def query(self, cells: Integers) -> Query:
        """The chains that hold the cells with these keys."""
        series, members = np.unique(cells[:, 0], return_inverse=True)
        numbers = self.numbers(series)
        counts = np.where(numbers >= 0, np.diff(self.chains.starts)[numbers], 0)
        met = np.arange(counts.sum()) + np.repeat(
            self.chains.starts[numbers] - np.cumsum(counts) + counts, counts
        )
        fitted = _coded(np.repeat(np.arange(len(series)), counts), self.chains.ages[met])
        wanted = _coded(members, cells[:, 1] - self.origins(series)[members])
        extra = np.unique(wanted[_found(fitted, wanted) < 0])
        between = np.searchsorted(fitted, extra)
        codes = np.insert(fitted, between, extra)
        chains = Chains(
            starts=np.searchsorted(codes, np.arange(len(series) + 1) << _AGE_BITS),
            ages=codes % 2**_AGE_BITS - 2 ** (_AGE_BITS - 1),
            weights=np.insert(self.chains.weights[met], between, 0.0),
        )
        return Query(chains, np.searchsorted(codes, wanted), np.insert(met, between, -1))


def _coded(numbers: Integers, ages: Integers) -> Integers:
    return (numbers.astype(np.int64) << _AGE_BITS) + ages + 2 ** (_AGE_BITS - 1)


def _found(rising: Integers, wanted: Integers) -> Integers:
    """The place of each wanted value; −1 where it is absent."""
    if not len(rising):
        return np.full(len(wanted), -1)
    places = np.minimum(np.searchsorted(rising, wanted), len(rising) - 1)
    return np.where(rising[places] == wanted, places, -1)
