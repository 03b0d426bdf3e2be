"""The difference between two manifests of a source: which rows were kept, added, corrected or removed.

The rows of a source are a multiset, so each earlier row accounts for at most one present row. Entries are paired
whole by their digests first. Only the entries that remain, which left or changed, are compared row by row.
"""

from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from itertools import compress

import numpy as np
from numpy.typing import NDArray

from blr_dask.arrays.block import Flags
from blr_dask.changes.hashes import RowHashes, Words
from blr_dask.changes.manifest import Manifest, ManifestEntry, read_hashes
from blr_dask.changes.multiset import Multiset, may_have_moved, split_like
from blr_dask.changes.origins import ADDED, CORRECTED, Positions, RowOrigins
from blr_dask.storage.cache import StatisticsCache

BATCH_ROWS = 2**21  # the earlier rows that are held in memory at once, at about 70 bytes each


@dataclass(frozen=True)
class Difference:
    """The `origins` of the rows of each chunk of the present entries.

    `withdrawn` counts the earlier rows with targets that are gone or were corrected, and `unknown` the earlier
    rows that could not be looked for, since their hashes are lost. `moved` is False if every file has its
    earlier name and length, and every row its earlier place.
    """

    origins: Sequence[RowOrigins]
    withdrawn: int
    unknown: int
    moved: bool

    @property
    def added(self) -> int:
        return sum(each.added for each in self.origins)

    @property
    def corrected(self) -> int:
        return sum(each.corrected for each in self.origins)

    @property
    def is_empty(self) -> bool:
        """Whether the source has the same rows as it had, wherever they lie."""
        return not (self.added or self.corrected or self.withdrawn)


def difference(earlier: Manifest, present: Manifest, store: StatisticsCache) -> Difference:
    """Compare two manifests of the same columns, whose hashes are in the store. No rows of the source are read."""
    earlier = earlier.chunked()
    present = present.chunked()
    comparison = _ManifestComparison(earlier, present, store)
    comparison.pair_entries(lambda entry: (entry.name, entry.start, entry.digests))
    comparison.pair_entries(lambda entry: entry.digests)
    for batch in comparison.batches():
        comparison.pair_rows(batch)
    if present.targets:
        comparison.mark_corrections()
    origins = comparison.origins
    in_place = [
        RowOrigins(entry.rows, entry.rows, offset)
        for entry, offset in zip(present.entries, present.offsets, strict=False)
    ]
    return Difference(
        origins=origins,
        withdrawn=comparison.withdrawn + comparison.unknown,
        unknown=comparison.unknown,
        moved=origins != in_place or _lengths(earlier) != _lengths(present),
    )


def _lengths(manifest: Manifest) -> list[tuple[str, int]]:
    return [(name, cuts[-1]) for name, cuts in manifest.cuts.items()]


class _ManifestComparison:
    """A comparison in progress. `departed` and `arrived` number the entries that have no equal on the other side."""

    def __init__(self, earlier: Manifest, present: Manifest, store: StatisticsCache) -> None:
        self.earlier = earlier
        self.present = present
        self.store = store
        self.origins = [RowOrigins(entry.rows) for entry in present.entries]
        self.departed = list(range(len(earlier.entries)))
        self.arrived = list(range(len(present.entries)))
        self.withdrawn = 0
        self.unknown = 0
        # By earlier entry, a bit for each of its rows.
        self._withdrawn_bits: dict[int, NDArray[np.uint8]] = {}
        self._twins: dict[Hashable, int] = {}

    def pair_entries(self, identity: Callable[[ManifestEntry], Hashable]) -> None:
        """Pair the entries that have the same identity."""
        waiting: dict[Hashable, deque[int]] = defaultdict(deque)
        for number in self.departed:
            waiting[identity(self.earlier.entries[number])].append(number)
        unpaired = []
        for number in self.arrived:
            entry = self.present.entries[number]
            if equal := waiting.get(identity(entry)):
                self.origins[number] = RowOrigins(
                    entry.rows, entry.rows, self.earlier.offsets[equal.popleft()]
                )
            else:
                unpaired.append(number)
        self.arrived = unpaired
        self.departed = sorted(number for numbers in waiting.values() for number in numbers)

    def batches(self) -> Iterator[dict[int, RowHashes]]:
        """The hashes of the departed entries, a bounded number of rows at a time."""
        batch = {}
        rows = 0
        for number in self.departed:
            entry = self.earlier.entries[number]
            if (hashes := read_hashes(entry, self.store)) is None:
                self.unknown += entry.rows
                continue
            batch[number] = hashes
            rows += entry.rows
            if rows >= BATCH_ROWS:
                yield batch
                batch = {}
                rows = 0
        if batch:
            yield batch

    def pair_rows(self, batch: dict[int, RowHashes]) -> None:
        """Look for the rows of some departed entries: first where they were, and then anywhere."""
        is_free = {number: self._pair_in_place(number, hashes) for number, hashes in batch.items()}
        unfinished = [number for number in batch if is_free[number].any()]
        arrived = (self._present_hashes(number).values for number in self.arrived)
        sought = list(
            compress(unfinished, may_have_moved([batch[number].values for number in unfinished], arrived))
        )
        if sought:
            values = [batch[number].values[is_free[number]] for number in sought]
            rows = [self.earlier.offsets[number] + np.flatnonzero(is_free[number]) for number in sought]
            is_paired = self._pair_anywhere(np.concatenate(values), np.concatenate(rows))
            for number, own in zip(sought, split_like(is_paired, values), strict=True):
                is_free[number][np.flatnonzero(is_free[number])[own]] = False
        for number, hashes in batch.items():
            self._note_withdrawn(number, hashes, is_free[number] & hashes.has_targets)

    def _pair_anywhere(self, hashes: Words, rows: Positions) -> Flags:
        """Pair the earlier `rows` that have these hashes with equal ones. Returns those that were paired."""
        multiset = Multiset(hashes)
        for number in self.arrived:
            if not self.origins[number].added:
                continue
            positions = self.origins[number].positions(self.store)
            unpaired = np.flatnonzero(positions == ADDED)
            taken = multiset.take(self._present_hashes(number).values[unpaired])
            if (is_found := taken >= 0).any():
                positions[unpaired[is_found]] = rows[taken[is_found]]
                self._set_origins(number, positions)
            if multiset.is_taken.all():
                break
        return multiset.is_taken

    def _pair_in_place(self, earlier_number: int, hashes: RowHashes) -> Flags:
        """Pair an entry's rows with equal ones at the same places of the same file. Returns those that remain."""
        then = self.earlier.entries[earlier_number]
        is_free = np.ones(then.rows, bool)
        for number in self.arrived:
            now = self.present.entries[number]
            if now.name != then.name or now.start >= then.stop or now.stop <= then.start:
                continue
            shared = np.arange(max(now.start, then.start), min(now.stop, then.stop))
            positions = self.origins[number].positions(self.store)
            is_equal = (
                self._present_hashes(number).values[shared - now.start] == hashes.values[shared - then.start]
            )
            paired = shared[is_equal & (positions[shared - now.start] == ADDED)]
            is_free[paired - then.start] = False
            positions[paired - now.start] = self.earlier.offsets[earlier_number] + paired - then.start
            self._set_origins(number, positions)
        return is_free

    def _note_withdrawn(self, number: int, hashes: RowHashes, is_withdrawn: Flags) -> None:
        if count := int(np.count_nonzero(is_withdrawn)):
            self.withdrawn += count
            self._withdrawn_bits[number] = np.packbits(is_withdrawn)
            for key in _column_keys(self.earlier.entries[number], hashes):
                self._twins[key] = number

    def mark_corrections(self) -> None:
        """Mark the unpaired rows that stand in the place of a withdrawn row. Each can be corrected only once."""
        for number in self.arrived:
            if not (self._withdrawn_bits and self.origins[number].added):
                continue
            positions = self.origins[number].positions(self.store)
            unpaired = np.flatnonzero(positions == ADDED)
            owners, places = self._places_replaced(number, positions, unpaired)
            for owner in self._withdrawn_bits.keys() & set(np.unique(owners).tolist()):
                length = self.earlier.entries[owner].rows
                is_withdrawn = np.unpackbits(self._withdrawn_bits[owner], count=length)
                inside = np.flatnonzero((owners == owner) & (places >= 0) & (places < length))
                replacing = inside[is_withdrawn[places[inside]] == 1]
                replaced, firsts = np.unique(places[replacing], return_index=True)
                positions[unpaired[replacing[firsts]]] = CORRECTED
                is_withdrawn[replaced] = 0
                self._withdrawn_bits[owner] = np.packbits(is_withdrawn)
            self._set_origins(number, positions)

    def _places_replaced(
        self, number: int, positions: Positions, unpaired: Positions
    ) -> tuple[Positions, Positions]:
        """For each unpaired row, the earlier entry and the row in it that it would replace.

        That is the same row of an entry in the same place with the same inputs or targets, if there is one.
        Otherwise it is counted from the nearest kept row before it, or failing that, after it.
        """
        keys = _column_keys(self.present.entries[number], self._present_hashes(number))
        twin = next((self._twins[key] for key in keys if key in self._twins), -1)
        kept = np.flatnonzero(positions >= 0)
        if twin >= 0 or not len(kept):
            return np.full(len(unpaired), twin), unpaired
        anchors = kept[np.maximum(np.searchsorted(kept, unpaired) - 1, 0)]
        offsets = np.array(self.earlier.offsets)
        owners = np.searchsorted(offsets, positions[anchors], "right") - 1
        return owners, positions[anchors] - offsets[owners] + unpaired - anchors

    def _present_hashes(self, number: int) -> RowHashes:
        if (hashes := read_hashes(self.present.entries[number], self.store)) is None:
            raise OSError(
                f"The hashes that a worker wrote to {self.store.location} cannot be read. Check that every "
                "worker sees this path, and run the job again."
            )
        return hashes

    def _set_origins(self, number: int, positions: Positions) -> None:
        self.origins[number] = RowOrigins.of(positions, self.store, number)


def _column_keys(entry: ManifestEntry, hashes: RowHashes) -> list[Hashable]:
    place = entry.name, entry.start, entry.stop
    return [(place, "inputs", hashes.inputs_digest), (place, "targets", hashes.targets_digest)]
