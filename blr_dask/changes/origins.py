"""Where each row of a manifest's entry lay in an earlier manifest."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from blr_dask.storage.cache import StatisticsCache
from blr_dask.storage.packing import digest

Positions = NDArray[np.int64]

ADDED = -1
CORRECTED = -2


@dataclass(frozen=True)
class Origins:
    """For each of an entry's `rows`, its number among the earlier rows, or else ADDED or CORRECTED.

    Usually the first `kept` rows are the earlier ones from `first` on, and the rest were added. Any other pattern
    is written out under `key` in the store of hashes, so that memory does not grow with the table.
    """

    rows: int
    kept: int = 0
    first: int = 0
    corrected: int = 0
    key: str | None = None

    @staticmethod
    def of(positions: Positions, store: StatisticsCache, number: int) -> "Origins":
        """The positions of entry `number` in their short form, or else in a working file of that entry."""
        rows = len(positions)
        kept = int(np.count_nonzero(positions >= 0))
        short = Origins(rows, kept, int(positions[0]) if kept else 0)
        if short.first >= 0 and np.array_equal(short.positions(store), positions):
            return short
        key = digest(["origins", number])
        store.put(key, positions)
        return Origins(rows, kept, corrected=int(np.count_nonzero(positions == CORRECTED)), key=key)

    @property
    def added(self) -> int:
        return self.rows - self.kept - self.corrected

    def positions(self, store: StatisticsCache) -> Positions:
        """A value for each row."""
        if self.key is None:
            return np.concatenate([np.arange(self.first, self.first + self.kept), np.full(self.added, ADDED)])
        if (positions := store.get(self.key)) is None:
            raise OSError(f"A working file in {store.location} cannot be read. Run the job again.")
        return positions
