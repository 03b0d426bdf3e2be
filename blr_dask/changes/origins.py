"""Where each row of a source lay in an earlier manifest."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from blr_dask.changes.hashes import chunk_ranges
from blr_dask.rows.partition import Span
from blr_dask.storage.cache import StatisticsCache
from blr_dask.storage.packing import digest

Positions = NDArray[np.int64]

ADDED = -1
CORRECTED = -2


@dataclass(frozen=True)
class RowOrigins:
    """Where some `rows` came from: for each, its number among the earlier rows, or else ADDED or CORRECTED.

    Usually the first `kept` rows are the earlier ones from `first` on, and the rest were added. Any other pattern is
    written out under `key` in the store of hashes, so that memory does not grow with the table.
    """

    rows: int
    kept: int = 0
    first: int = 0
    corrected: int = 0
    key: str | None = None

    @staticmethod
    def of(positions: Positions, store: StatisticsCache, number: int) -> "RowOrigins":
        """The positions of chunk `number` in their short form, or else in a working file of that chunk."""
        rows = len(positions)
        kept = int(np.count_nonzero(positions >= 0))
        short = RowOrigins(rows, kept, int(positions[0]) if kept else 0)
        if short.first >= 0 and np.array_equal(short.positions(store), positions):
            return short
        key = digest(["origins", number])
        store.put(key, positions)
        return RowOrigins(rows, kept, corrected=int(np.count_nonzero(positions == CORRECTED)), key=key)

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

    def joined(self, following: "RowOrigins") -> "RowOrigins | None":
        """These rows and the following ones together, if they have a short form."""
        continues = not self.added and following.first == self.first + self.kept
        if self.key or following.key or (following.kept and not continues):
            return None
        return RowOrigins(self.rows + following.rows, self.kept + following.kept, self.first)


def with_origins(spans: Sequence[Span], of_chunks: Iterable[RowOrigins]) -> Iterator[tuple[Span, RowOrigins]]:
    """The spans and their origins, from those of each chunk. A span is cut only where they cannot be joined."""
    chunks = iter(of_chunks)
    for span in spans:
        skipped = 0
        origins = next(chunks)
        for _ in chunk_ranges(span.start, span.stop)[1:]:
            following = next(chunks)
            if both := origins.joined(following):
                origins = both
                continue
            yield part_of(span, skipped, origins.rows), origins
            skipped += origins.rows
            origins = following
        yield part_of(span, skipped, origins.rows), origins


def part_of(span: Span, skipped: int, rows: int) -> Span:
    """So many rows of a span, after those that are skipped."""
    start = span.start + skipped
    return replace(span, start=start, stop=start + rows, offset=span.offset + skipped)
