"""The statistic in blocks by group: only the groups that a run of rows has met, and how runs merge."""

from dataclasses import dataclass

import numpy as np

from blr_dask.arrays.block import Flags, Floats, Integers
from blr_dask.arrays.numbering import Numbering, with_room
from blr_dask.statistics import packed

_ROWS = -2
_LOG_DET = -1


@dataclass(frozen=True)
class GroupStatistic:
    """A small dense statistic for each of many groups.

    For each of the `keys`, `sums` has the packed ZᵀZ or its root, then the rows and log|C|. Z has `size` columns.
    Under AR(1) noise Z is not whitened. `lags` then has an entry for each group (`owners`) and each of its `gaps`,
    which gives the statistic at any rho: the sums of packed.add_lags, or the root of [z | z′], and then a count. In
    the square-root form, `sums` has only the rows that are in no entry.
    """

    size: int
    uses_qr: bool
    keys: Integers
    sums: Floats
    owners: Integers
    gaps: Integers
    lags: Floats

    @property
    def rows(self) -> Floats:
        """How many rows each group has."""
        return self.sums[:, _ROWS]

    @property
    def arrays(self) -> list[np.ndarray]:
        """All the sums that it holds."""
        return [self.sums, self.lags]

    def __add__(self, other: "GroupStatistic") -> "GroupStatistic":
        total = GroupAccumulator(self.size, self.uses_qr)
        total.merge(self)
        total.merge(other)
        return total.statistic()

    def pairs(self, longest: float = np.inf) -> Floats:
        """How many of each group's rows follow another within so many steps."""
        return np.bincount(self.owners, self.lags[:, -1] * (self.gaps <= longest), len(self.keys)).astype(
            float
        )

    def __sizeof__(self) -> int:
        return self.sums.nbytes + self.lags.nbytes

    def has_odd_gaps(self) -> Flags:
        """Whether some of each group's rows are an odd number of steps apart."""
        return np.bincount(self.owners, self.gaps % 2, len(self.keys)) > 0

    def part(self, start: int, stop: int) -> "GroupStatistic":
        """A run of the groups, with their entries in order."""
        entries = np.flatnonzero((self.owners >= start) & (self.owners < stop))
        entries = entries[np.lexsort((self.gaps[entries], self.owners[entries]))]
        return GroupStatistic(
            size=self.size,
            uses_qr=self.uses_qr,
            keys=self.keys[start:stop],
            sums=self.sums[start:stop],
            owners=self.owners[entries] - start,
            gaps=self.gaps[entries],
            lags=self.lags[entries],
        )

    def roots(
        self, groups: Integers, rhos: Floats, features: int, longest: int = 2**62
    ) -> tuple[Floats, Floats]:
        """For some groups of a `part`, each at its rho: the R of the whitened Z, and log|C|."""
        sums = self.sums[groups]
        if len(self.owners):
            starts = np.append(0, np.cumsum(np.bincount(self.owners, minlength=len(self.keys))))
            packed.whiten(groups, rhos, longest, starts, self.gaps, self.lags, self.size, self.uses_qr, sums)
        if self.uses_qr:
            return packed.unpacked_roots(sums, self.size, features), sums[:, _LOG_DET]
        return packed.cholesky(sums, self.size), sums[:, _LOG_DET]


class GroupAccumulator:
    """Adds up rows (count, size), and other statistics, by the key of their group."""

    def __init__(self, size: int, uses_qr: bool) -> None:
        self._size = size
        self._uses_qr = uses_qr
        self._columns = packed.unrolled(size)
        self._groups = Numbering()
        self._entries = Numbering()
        self._sums = np.zeros((0, size * (size + 1) // 2 + 2))
        self._lags = np.zeros((0, size * (2 * size + 1) + 1 if uses_qr else size * (size + 1) + 1))

    def group_bytes(self, gaps: int) -> int:
        """The memory of one group with so many lengths of gap."""
        return 8 * (self._sums.shape[1] + gaps * self._lags.shape[1])

    def _group_numbers(self, keys: Integers) -> Integers:
        groups = self._groups(keys)
        self._sums = with_room(self._sums, self._groups.count)
        return groups

    def _entry_numbers(self, groups: Integers, gaps: Integers) -> Integers:
        entries = self._entries(gaps << 32 | groups)
        self._lags = with_room(self._lags, self._entries.count)
        return entries

    def add_rows(self, keys: Integers, rows: Floats, log_variances: Floats | None = None) -> None:
        """Independent rows, already whitened. They may be overwritten."""
        groups = self._group_numbers(keys)
        if self._uses_qr:
            packed.add_roots(rows, groups, self._sums)
            np.add.at(self._sums[:, _ROWS], groups, 1.0)
        else:
            packed.add_squares(rows, groups, self._sums, self._columns)
        if log_variances is not None:
            np.add.at(self._sums[:, _LOG_DET], groups, log_variances)

    def add_pairs(self, keys: Integers, rows: Floats, before: Floats, gaps: Integers) -> None:
        """Rows that lie `gaps` steps after those `before`. A gap of 0 starts a series; a negative one is left out."""
        if not (follows := gaps > 0).all():
            self.add_rows(keys[gaps == 0], rows[gaps == 0])
            chosen = np.flatnonzero(follows)
            keys = keys[chosen]
            gaps = gaps[chosen]
            rows = rows.take(chosen, axis=0)
            before = before.take(chosen, axis=0)
        groups = self._group_numbers(keys)
        entries = self._entry_numbers(groups, gaps)
        if self._uses_qr:
            packed.add_roots(np.hstack([rows, before]), entries, self._lags)
            np.add.at(self._lags[:, -1], entries, 1.0)
            np.add.at(self._sums[:, _ROWS], groups, 1.0)
        else:
            packed.add_squares(rows, groups, self._sums, self._columns)
            packed.add_lags(rows, before, entries, self._lags, self._columns)

    def merge(self, other: GroupStatistic) -> None:
        """The statistic of other rows."""
        groups = self._group_numbers(other.keys)
        entries = self._entry_numbers(groups[other.owners], other.gaps)
        if self._uses_qr:
            packed.merge_roots(other.sums, self._size, groups, self._sums)
            packed.merge_roots(other.lags, 2 * self._size, entries, self._lags)
            self._sums[groups, _ROWS:] += other.sums[:, _ROWS:]
            self._lags[entries, -1] += other.lags[:, -1]
        else:
            packed.merge_sums(other.sums, groups, self._sums)
            packed.merge_sums(other.lags, entries, self._lags)

    def statistic(self) -> GroupStatistic:
        """All that has been added."""
        return GroupStatistic(
            size=self._size,
            uses_qr=self._uses_qr,
            keys=self._groups.keys,
            sums=self._sums[: self._groups.count],
            owners=self._entries.keys & (2**32 - 1),
            gaps=self._entries.keys >> 32,
            lags=self._lags[: self._entries.count],
        )
