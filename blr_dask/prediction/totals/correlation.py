"""What correlated noise adds to the variance of a group's total: Σ aᵢaⱼRᵢⱼ over its pairs of rows i ≠ j.

R is the noise's correlation, and a is a row's weight times its noise deviation. Amplitudes are (rows, orders,
targets): order k meets the elementwise power k + 1 of R, which the series for a lognormal's covariance needs.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.linalg import lapack

from blr_dask.arrays.block import Floats, Integers
from blr_dask.arrays.keyed import KeyedSums, is_first
from blr_dask.noise.boundary import BoundaryRows

_MOST_VALUES = 2**22  # in one product with a block's correlation
_NEGLIGIBLE = 1e-20  # a correlation


def within_blocks(covariance: Floats, groups: Integers, positions: Integers, amplitudes: Floats) -> KeyedSums:
    """The sum for each group and target under block noise. No block may have rows elsewhere."""
    size = len(covariance)
    deviations = np.sqrt(np.diag(covariance))
    correlation = covariance / np.outer(deviations, deviations)
    np.fill_diagonal(correlation, 0.0)
    number, place = np.divmod(positions, size)
    keys = np.column_stack([groups, number])
    starts = np.arange(len(groups) + 1)
    step = _MOST_VALUES // size
    parts = []
    for order, target in np.ndindex(amplitudes.shape[1:]):
        spread = sparse.csr_array((amplitudes[:, order, target], place, starts), (len(groups), size))
        members = KeyedSums.of(keys, spread)
        power = correlation ** (order + 1)
        sums = np.zeros((len(members.keys), amplitudes.shape[2]))
        for start in range(0, len(sums), step):
            some = members.values[start : start + step]
            sums[start : start + step, target] = some.multiply(some @ power).sum(axis=1)
        parts.append(KeyedSums(members.keys[:, :1], sums))
    return KeyedSums.joined(parts)


@dataclass(frozen=True)
class SeriesChains:
    """Under AR(1) noise, stretches of one group's rows in one series, which `keys` name.

    A stretch runs from step `firsts` to `lasts`. To rows before it, it acts as one row at its first step with
    the amplitudes `heads`, and to rows after it as one at its last with `tails`. A row is the shortest stretch.
    """

    keys: Integers
    rhos: Floats
    firsts: Integers
    lasts: Integers
    heads: Floats
    tails: Floats

    @staticmethod
    def of(
        groups: Integers, series: Integers, steps: Integers, rhos: Floats, amplitudes: Floats
    ) -> "SeriesChains":
        """Each row on its own."""
        keys = np.column_stack([groups, series])
        return SeriesChains(
            keys=keys, rhos=rhos, firsts=steps, lasts=steps, heads=amplitudes, tails=amplitudes
        )

    def __getitem__(self, chosen: np.ndarray) -> "SeriesChains":
        return SeriesChains(**{name: values[chosen] for name, values in vars(self).items()})

    @staticmethod
    def joined(parts: Sequence["SeriesChains"]) -> "SeriesChains":
        """The stretches of all the parts."""
        return SeriesChains(
            **{name: np.concatenate([vars(each)[name] for each in parts]) for name in vars(parts[0])}
        )

    def _lengths(self, series: BoundaryRows) -> Integers:
        """The steps that each stretch's series takes in a run of rows, none of which was paired."""
        return np.append(series.trails, 0)[pd.Index(series.keys).get_indexer(self.keys[:, 1])]

    def after(self, earlier: BoundaryRows) -> "SeriesChains":
        """With steps that count from the start of an earlier run of rows."""
        delays = self._lengths(earlier)
        return replace(self, firsts=self.firsts + delays, lasts=self.lasts + delays)

    def reachable(self, series: BoundaryRows, rho: float) -> "SeriesChains":
        """Those that rows outside their own run can be correlated with, beyond rounding, at this rho or less."""
        distances = np.minimum(self.firsts, self._lengths(series) - self.lasts + 1)
        return self[rho**distances > _NEGLIGIBLE]

    def linked(self) -> tuple["SeriesChains", KeyedSums]:
        """One stretch for each key, and the sum for each group and target over the pairs that this joins."""
        own = self[np.lexsort((self.firsts, *self.keys.T[::-1]))]
        sums = np.zeros((len(own.keys), own.heads.shape[2]))
        if not len(sums):
            return own, KeyedSums.of(own.keys[:, 0], sums)
        opens = is_first(own.keys)
        starts = np.flatnonzero(opens)
        ends = np.append(starts[1:], len(opens)) - 1
        follows = ~opens[1:]
        gaps, strides = (follows * (steps[1:] - own.lasts[:-1]) for steps in (own.firsts, own.lasts))
        depths = own.firsts - own.firsts[starts][np.cumsum(opens) - 1]
        heads, tails = np.empty((2, len(starts), *own.heads.shape[1:]))
        for order in range(own.heads.shape[1]):
            decay = own.rhos ** (order + 1)
            carried = _decayed_sums(own.tails[:, order], follows * decay[1:] ** strides)
            sums[1:] += 2 * (follows * decay[1:] ** gaps)[:, None] * carried[:-1] * own.heads[1:, order]
            heads[:, order] = np.add.reduceat(own.heads[:, order] * (decay**depths)[:, None], starts)
            tails[:, order] = carried[ends]
        whole = replace(own[starts], lasts=own.lasts[ends], heads=heads, tails=tails)
        return whole, KeyedSums.of(own.keys[:, 0], sums)


def _decayed_sums(values: Floats, decays: Floats) -> Floats:
    """sₖ = valuesₖ + decaysₖ₋₁·sₖ₋₁, which is a bidiagonal solve."""
    bands = np.array([np.ones(len(values)), np.append(-decays, 0.0)])
    return lapack.dtbtrs(bands, values, uplo="L")[0]
