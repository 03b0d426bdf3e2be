"""The manifest of the rows that each version of a model was fitted on, and how the source has changed since.

Manifests and the hashes of their rows are kept in the model's folder for as long as their version.
"""

from dataclasses import dataclass
from itertools import pairwise

from blr_dask.changes.difference import Difference, difference
from blr_dask.changes.manifest import Manifest, hashed, recorded_entries, restored, spans_in_place
from blr_dask.changes.origins import with_origins
from blr_dask.changes.selection import rows_of_kind
from blr_dask.execution import plan
from blr_dask.execution.row_sets import RowSet
from blr_dask.fitted import Fitted
from blr_dask.jobs import Job
from blr_dask.model import Model, fitted_of
from blr_dask.prediction.evaluation_rows import as_fitted
from blr_dask.rows.partition import Partition, Span
from blr_dask.sources import Request, Table
from blr_dask.storage.cache import StatisticsCache
from blr_dask.storage.models import ModelStore
from blr_dask.storage.packing import digest


@dataclass(frozen=True)
class SourceChanges:
    """The source's `rows` as they are now, their `manifest`, and its `difference` from that of a version."""

    rows: RowSet
    manifest: Manifest
    difference: Difference
    hashes: StatisticsCache

    def were_fitted_by(self, fitted: Fitted) -> bool:
        """Whether a model was given these very spans and columns, so that the manifest is its own too."""
        has_spans = [span.key for span in self.rows.spans] == list(fitted.inventory.spans)
        return has_spans and self.manifest.has_columns(fitted.spec.training_request())

    def rows_that_are(self, kind: int) -> RowSet:
        """The rows that are ADDED, or those that are CORRECTED."""
        located = with_origins(self.rows.spans, self.difference.origins)
        return rows_of_kind(self.rows, located, kind, self.hashes)


def row_hashes(store: ModelStore) -> StatisticsCache:
    """Where a model's folder keeps its manifests and the hashes of their rows."""
    return StatisticsCache(f"{store.location}/rows", "")


def _key(version: str) -> str:
    return digest(["manifest", version])


def stored_manifest(store: ModelStore, version: str | None) -> Manifest | None:
    """The manifest that is kept for a version, if there is one."""
    tree = row_hashes(store).get(_key(version)) if version else None
    return Manifest.from_json(tree) if tree else None


def keep_manifest(store: ModelStore, version: str, manifest: Manifest) -> None:
    """Store a version's manifest, and remove the manifests and hashes that no kept version needs."""
    if manifest == stored_manifest(store, version):
        return
    row_hashes(store).put(_key(version), manifest.to_json())
    needed = set()
    for name in store.history():
        if found := stored_manifest(store, name):
            needed |= {_key(name), *found.digests}
    store.check_lock()
    row_hashes(store).keep_only(needed)


def source_changes(job: Job, store: ModelStore, model: Model) -> SourceChanges:
    """Compare the source with what a version was fitted on. Only files that were written since are read."""
    fitted = fitted_of(model)
    hashes = row_hashes(store)
    rows = as_fitted(fitted, job.source, Request())
    if earlier := stored_manifest(store, model.version):
        earlier = restored(earlier, rows.table, hashes)
    else:
        earlier = _from_inventory(fitted, rows.table, hashes, None)
    present = Manifest.of(rows.spans, earlier.request, earlier.targets)
    present = hashed(present, rows.table, dict(enumerate(rows.spans)), hashes, earlier)
    return SourceChanges(rows, present, difference(earlier, present, hashes), hashes)


def manifest_of_fit(job: Job, store: ModelStore, fitted: Fitted, known: Manifest | None) -> Manifest:
    """The manifest of the rows that were just fitted. Spans that the `known` manifest has are not read."""
    request = fitted.spec.training_request()
    hashes = row_hashes(store)
    spans = _fitted_spans(fitted)
    keyed = dict(enumerate(zip(spans, fitted.inventory.spans, strict=False)))
    entries = recorded_entries(request, keyed, hashes, hashes.keys())
    if len(entries) == len(spans):  # so the source need not be opened again
        return Manifest(request, fitted.spec.target, list(entries.values()))
    table = fitted.spec.opened(job.source, request, fitted.traits)
    is_comparable = known and known.targets == fitted.spec.target
    return _from_inventory(fitted, table, hashes, known if is_comparable else None)


def _from_inventory(
    fitted: Fitted, table: Table, hashes: StatisticsCache, known: Manifest | None
) -> Manifest:
    """The spans that a model was fitted on, with the hashes of those that are still in the source.

    A span is still there if its fingerprint is unchanged. Adding to a file writes its last chunks again, or all
    of it, so the end of a file that has grown counts too, and so does every span if there are no fingerprints.
    """
    inventory = fitted.inventory
    manifest = Manifest.of(_fitted_spans(fitted), fitted.spec.training_request(), fitted.spec.target)
    spans = spans_in_place(manifest, range(len(manifest.entries)), table)
    last_unchanged = {span.file: span.stop for span in spans.values() if span.key in inventory.spans}

    def is_there(span: Span) -> bool:
        if span.key in inventory.spans or not inventory.spans:
            return True
        has_grown = table.files[span.file].rows > inventory.cuts.get(span.name, [0])[-1]
        return has_grown and span.stop > last_unchanged.get(span.file, 0)

    present = {number: span for number, span in spans.items() if is_there(span)}
    return hashed(manifest, table, present, hashes, known)


def _fitted_spans(fitted: Fitted) -> list[Span]:
    partitions: list[Partition] = []
    offset = 0
    for number, (location, name) in enumerate(fitted.inventory.files.items()):
        cuts = [0, *fitted.inventory.cuts.get(name, ())]
        partitions += [
            (Span(number, name, location, start, stop, offset + start),) for start, stop in pairwise(cuts)
        ]
        offset += cuts[-1]
    return [span for partition in plan.aligned(partitions, fitted.spec.noise.stride) for span in partition]
