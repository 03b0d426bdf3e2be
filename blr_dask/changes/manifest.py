"""A manifest: the rows that a source had at one moment, as a list of spans with the hashes of their rows."""

import operator
from collections.abc import Collection, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import accumulate
from typing import Any

from blr_dask.changes.hashes import RowHasher, RowHashes, chunk_ranges
from blr_dask.changes.recording import record_key, sorted_columns
from blr_dask.execution.row_sets import RowSet
from blr_dask.rows.partition import PartitionInput, Span
from blr_dask.rows.pipeline import RowPipeline
from blr_dask.sources import Request, Table
from blr_dask.sources.storage import in_bulk
from blr_dask.storage.cache import StatisticsCache


@dataclass(frozen=True)
class ManifestEntry:
    """Rows start:stop of one file.

    `fingerprint` changes when the file is written. `digests`, one for each chunk of the rows' hashes, change only
    when the values do. There are none if the rows were not hashed.
    """

    name: str
    location: str
    start: int
    stop: int
    fingerprint: str | None = None
    digests: Sequence[str] = ()

    @staticmethod
    def of(span: Span) -> "ManifestEntry":
        return ManifestEntry(span.name, span.location, span.start, span.stop, span.fingerprint)

    @property
    def rows(self) -> int:
        return self.stop - self.start

    def is_stored(self, keys: Set[str]) -> bool:
        """Whether all its hashes are in a store that has these keys."""
        return bool(self.digests) and all(digest in keys for digest in self.digests)

    def chunks(self) -> Iterator["ManifestEntry"]:
        """An entry for each chunk of its hashes."""
        for number, (start, stop) in enumerate(chunk_ranges(self.start, self.stop)):
            digests = tuple(self.digests[number : number + 1])
            yield ManifestEntry(self.name, self.location, start, stop, self.fingerprint, digests)


@dataclass(frozen=True)
class Manifest:
    """A source's rows in order. `request` names the columns that identify a row, and includes the `targets`."""

    request: Request
    targets: tuple[str, ...]
    entries: Sequence[ManifestEntry]

    @staticmethod
    def of(spans: Sequence[Span], request: Request, targets: tuple[str, ...] = ()) -> "Manifest":
        """The manifest of some spans, whose rows are not hashed yet."""
        return Manifest(request, targets, [ManifestEntry.of(span) for span in spans])

    @cached_property
    def offsets(self) -> list[int]:
        """The number of each entry's first row in the source, and then the number of rows."""
        return list(accumulate((entry.rows for entry in self.entries), initial=0))

    @property
    def cuts(self) -> dict[str, list[int]]:
        """Where each file's entries end, by the file's name."""
        cuts: dict[str, list[int]] = {}
        for entry in self.entries:
            cuts.setdefault(entry.name, []).append(entry.stop)
        return cuts

    @property
    def digests(self) -> set[str]:
        """The keys under which the hashes of its rows are stored."""
        return {digest for entry in self.entries for digest in entry.digests}

    def chunked(self) -> "Manifest":
        """The same rows, in entries that are short enough to compare in memory."""
        return replace(self, entries=[chunk for entry in self.entries for chunk in entry.chunks()])

    def has_columns(self, request: Request) -> bool:
        """Whether its rows were hashed by these columns, in whatever order."""
        return sorted_columns(self.request) == sorted_columns(request)

    def to_json(self) -> dict[str, Any]:
        """Plain values, equal to what comes back from a file."""
        return {
            "request": {form: list(names) for form, names in vars(self.request).items()},
            "targets": list(self.targets),
            "entries": [[*_identity(entry), entry.location, *entry.digests] for entry in self.entries],
        }

    @staticmethod
    def from_json(plain: Mapping[str, Any]) -> "Manifest":
        """The inverse of `to_json`."""
        request = Request(**{form: tuple(names) for form, names in plain["request"].items()})
        entries = [
            ManifestEntry(name, location, start, stop, fingerprint, tuple(digests))
            for name, start, stop, fingerprint, location, *digests in plain["entries"]
        ]
        return Manifest(request, tuple(plain["targets"]), entries)


def fingerprinted(table: Table, request: Request, spans: Sequence[Span]) -> list[Span]:
    """The spans with their fingerprints of these columns. No rows are read."""
    return RowSet(table, [(span,) for span in spans], RowPipeline(request)).fingerprinted(request).spans


def hashed(
    manifest: Manifest,
    table: Table,
    spans: Mapping[int, Span],
    store: StatisticsCache,
    earlier: Manifest | None,
) -> Manifest:
    """The manifest with the digests of each entry that is given a span.

    A span is read only if its digests are neither in the `earlier` manifest nor recorded in the store.
    """
    stored = store.keys()
    known = {}
    if earlier and earlier.has_columns(manifest.request):
        known = {_identity(entry): entry.digests for entry in earlier.entries}

    entries = list(manifest.entries)
    for number, span in spans.items():
        entry = ManifestEntry.of(span)
        found = replace(entry, digests=tuple(known.get(_identity(entry), ())))
        entries[number] = found if span.fingerprint and found.is_stored(stored) else entry
    keyed = {number: (span, span.key) for number, span in spans.items() if not entries[number].digests}
    for number, entry in recorded_entries(manifest.request, keyed, store, stored).items():
        entries[number] = entry
    unknown = {number: span for number, span in spans.items() if not entries[number].digests}
    return with_hashes(replace(manifest, entries=entries), table, unknown, store)


def recorded_entries(
    request: Request, spans: Mapping[int, tuple[Span, str | None]], store: StatisticsCache, stored: Set[str]
) -> dict[int, ManifestEntry]:
    """The entries of those spans, each given with its key, that a pass hashed as it read them."""
    keys = {number: record_key(request, span, key) for number, (span, key) in spans.items() if key}
    keys = {number: key for number, key in keys.items() if key in stored}
    entries = {}
    for number, record in zip(keys, in_bulk(store.location, store.get, list(keys.values())), strict=True):
        span, _ = spans[number]
        fingerprint, *digests = record or [None]
        entries[number] = ManifestEntry(
            span.name, span.location, span.start, span.stop, fingerprint, tuple(digests)
        )
    return {number: entry for number, entry in entries.items() if entry.is_stored(stored)}


def _identity(entry: ManifestEntry) -> tuple[Any, ...]:
    return entry.name, entry.start, entry.stop, entry.fingerprint


def with_hashes(
    manifest: Manifest, table: Table, spans: Mapping[int, Span], store: StatisticsCache
) -> Manifest:
    """Read the span of each of some entries, store its hashes, and give the entry their digests if it has none."""
    if not spans:
        return manifest
    work = partial(_hash_and_store, manifest.targets, store)
    partitions = [(span,) for span in spans.values()]
    found = RowSet(table, partitions, RowPipeline(manifest.request)).reduced("Hashing", work, operator.add)
    entries = list(manifest.entries)
    for number, digests in zip(spans, found, strict=True):
        entries[number] = replace(entries[number], digests=entries[number].digests or tuple(digests))
    return replace(manifest, entries=entries)


def _hash_and_store(
    targets: tuple[str, ...], store: StatisticsCache, part: PartitionInput
) -> list[list[str]]:
    hasher = RowHasher(targets, store)
    for block in RowPipeline(Request()).numbered(part):
        hasher.add(block)
    return [hasher.finish()]


def read_hashes(chunk: ManifestEntry, store: StatisticsCache) -> RowHashes | None:
    """The hashes of an entry of one chunk, or None if they were never stored or have been lost."""
    tree = store.get(chunk.digests[0]) if chunk.digests else None
    return RowHashes(**tree) if tree else None


def spans_in_place(manifest: Manifest, numbers: Collection[int], table: Table) -> dict[int, Span]:
    """For each of some entries, the rows that now lie in its place, if its file is there and long enough."""
    by_location = {file.location: number for number, file in enumerate(table.files)}
    by_name = {file.name: number for number, file in enumerate(table.files)}
    offsets = list(accumulate((file.rows for file in table.files), initial=0))
    spans = {}
    for number in numbers:
        entry = manifest.entries[number]
        found = by_location.get(entry.location, by_name.get(entry.name))
        if found is not None and entry.stop <= (file := table.files[found]).rows:
            offset = offsets[found] + entry.start
            spans[number] = Span(found, file.name, file.location, entry.start, entry.stop, offset)
    return dict(zip(spans, fingerprinted(table, manifest.request, list(spans.values())), strict=True))


def restored(manifest: Manifest, table: Table, store: StatisticsCache) -> Manifest:
    """An earlier manifest, after hashing the rows in the place of each entry whose hashes are not stored.

    Hashes are stored under their digest, so they return only if those rows are the same. An entry that has no
    digests must have kept its fingerprint.
    """
    stored = store.keys()
    lacking = [number for number, entry in enumerate(manifest.entries) if not entry.is_stored(stored)]
    spans = {}
    for number, span in spans_in_place(manifest, lacking, table).items():
        entry = manifest.entries[number]
        if entry.digests or (span.fingerprint and span.fingerprint == entry.fingerprint):
            spans[number] = span
    return with_hashes(manifest, table, spans, store)
