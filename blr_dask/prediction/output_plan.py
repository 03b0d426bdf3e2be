"""The plan of a run that writes predictions: which rows it predicts, and which it keeps from the earlier output."""

import operator
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, partial

import numpy as np

from blr_dask.arrays.block import Flags
from blr_dask.changes.difference import difference
from blr_dask.changes.manifest import Manifest, fingerprinted, hashed, restored, spans_in_place, with_hashes
from blr_dask.changes.origins import ADDED, RowOrigins, part_of, with_origins
from blr_dask.errors import BlrError, warn
from blr_dask.execution import plan
from blr_dask.execution.row_sets import RowSet
from blr_dask.locations import redact
from blr_dask.migration.output_checks import rows_checksum
from blr_dask.prediction.earlier_output import VERSION, EarlierOutput
from blr_dask.prediction.prediction import Prediction
from blr_dask.rows.partition import PartitionInput, Span
from blr_dask.rows.pipeline import RowPipeline
from blr_dask.sources import Request, Table
from blr_dask.storage.cache import StatisticsCache
from blr_dask.storage.columns import join_rows


@dataclass(frozen=True)
class PlannedSegment:
    """A span of the source, the `origins` of its rows in the earlier output, and the `versions` that predict them."""

    span: Span
    origins: RowOrigins
    versions: Sequence[str]

    @property
    def rows(self) -> range:
        """Its rows in the output."""
        return range(self.span.offset, self.span.offset + self.span.rows)

    @property
    def earlier_start(self) -> int | None:
        """Where its rows start in the earlier output, if they all lie together there."""
        return self.origins.first if self.origins.kept and not self.origins.key else None


@dataclass(frozen=True)
class OutputPlan:
    """The `manifest` of the source, and its rows in `segments`."""

    manifest: Manifest
    segments: Sequence[PlannedSegment]

    @property
    def kept(self) -> int:
        """How many rows keep their predictions."""
        return sum(segment.origins.kept for segment in self.segments)


def plan_all_rows(prediction: Prediction, version: str, hashes: StatisticsCache | None) -> OutputPlan:
    """Every row is predicted. The rows are hashed for the next run if there is a store for `hashes`."""
    spans = _spans(prediction, None)
    manifest = Manifest.of(spans, prediction.request)
    if hashes:
        manifest = hashed(manifest, prediction.table, dict(enumerate(spans)), hashes, None)
    return OutputPlan(manifest, [PlannedSegment(span, RowOrigins(span.rows), [version]) for span in spans])


def plan_new_rows(
    prediction: Prediction,
    version: str,
    earlier: EarlierOutput,
    withdrawn: Collection[str],
    hashes: StatisticsCache,
) -> OutputPlan:
    """A row keeps the prediction that the earlier output has for it, unless a `withdrawn` version made that."""
    spans = _spans(prediction, earlier.record.manifest)
    # After a refit the model may have other inputs. Rows are compared by the columns that were hashed then.
    request = earlier.record.manifest.request
    has_same_columns = earlier.record.manifest.has_columns(prediction.request)
    table = prediction.table if has_same_columns else _reopened(prediction, request)
    if table is None:
        warn(
            f"The source no longer has all the columns by which {redact(earlier.published.location)} "
            "recognised its rows, so every row is predicted again."
        )
        return plan_all_rows(prediction, version, hashes)
    then = _verified(restored(earlier.record.manifest, table, hashes), earlier, table, hashes)
    compared = spans if has_same_columns else fingerprinted(table, request, spans)
    manifest = hashed(Manifest.of(compared, request), table, dict(enumerate(compared)), hashes, then)
    found = difference(then, manifest, hashes)
    if found.unknown and found.added and then.digests - hashes.keys():
        warn(
            f"The hashes of {found.unknown:,} earlier rows are missing from {redact(hashes.location)}. If those "
            "rows were moved or rewritten, they are predicted again."
        )
    if not has_same_columns:
        manifest = Manifest.of(spans, prediction.request)
        manifest = hashed(manifest, prediction.table, dict(enumerate(spans)), hashes, None)
    origins = _without_withdrawn(found.origins, earlier, withdrawn, hashes)
    segments = []
    for span, own in with_origins(spans, origins):
        for segment in _segments(span, own, earlier, version, hashes):
            segments.append(replace(segment, versions=sorted(set(segment.versions).difference(withdrawn))))
    return OutputPlan(manifest, segments)


def _spans(prediction: Prediction, earlier: Manifest | None) -> list[Span]:
    table = prediction.table
    cuts = earlier.cuts if earlier else None
    partitions = plan.plan(table, prediction.request, prediction.fitted.spec.chunk_rows, earlier=cuts)
    return fingerprinted(table, prediction.request, [span for (span,) in partitions])


def _reopened(prediction: Prediction, request: Request) -> Table | None:
    """The source with other columns, or None if it cannot give them for the same rows."""
    try:
        table = prediction.fitted.opened(prediction.source, request)
    except BlrError:
        return None
    has_same_rows = [file.rows for file in table.files] == [file.rows for file in prediction.table.files]
    return table if has_same_rows else None


def _verified(manifest: Manifest, earlier: EarlierOutput, table: Table, hashes: StatisticsCache) -> Manifest:
    """With the hashes of the entries that have only a checksum, where the rows in their place still pass it."""
    checksums = earlier.record.unverified.get("checksums", ())
    doubtful = [n for n, each in enumerate(checksums) if each is not None and not manifest.entries[n].digests]
    if not (spans := spans_in_place(manifest, doubtful, table)):
        return manifest
    rows = RowSet(table, [(span,) for span in spans.values()], RowPipeline(manifest.request))
    found = rows.reduced("Comparing", partial(_checksum, rows.pipeline), operator.add)
    same = {n: spans[n] for n, checksum in zip(spans, found, strict=True) if checksum == checksums[n]}
    return with_hashes(manifest, table, same, hashes)


def _checksum(pipeline: RowPipeline, part: PartitionInput) -> list[int]:
    return [rows_checksum(pipeline.numbered(part), part.spans[0].start)]


def _without_withdrawn(
    origins: Sequence[RowOrigins], earlier: EarlierOutput, withdrawn: Collection[str], hashes: StatisticsCache
) -> Iterator[RowOrigins]:
    """The origins, in which the rows that a withdrawn version predicted count as added."""
    record = earlier.record
    affected = {number for number, own in enumerate(record.versions) if set(own).intersection(withdrawn)}

    @lru_cache(maxsize=4)
    def is_withdrawn(segment: int) -> Flags:
        versions = join_rows(list(earlier.read(record.segments[segment], [VERSION])))[VERSION]
        return np.logical_or.reduce(
            [versions == name for name in record.versions[segment] if name in withdrawn]
        )

    for number, own in enumerate(origins):
        if affected and (segments := affected.intersection(_segments_met(own, earlier, hashes))):
            positions = own.positions(hashes)
            for segment in sorted(segments):
                rows = record.segments[segment]
                inside = np.flatnonzero((positions >= rows.start) & (positions < rows.stop))
                if set(record.versions[segment]).difference(withdrawn):
                    inside = inside[is_withdrawn(segment)[positions[inside] - rows.start]]
                positions[inside] = ADDED
            yield RowOrigins.of(positions, hashes, number)
        else:
            yield own


def _segments_met(origins: RowOrigins, earlier: EarlierOutput, hashes: StatisticsCache) -> Sequence[int]:
    """The numbers of the earlier output's segments that some of the kept rows come from."""
    if not origins.key:
        return earlier.record.segments_within(range(origins.first, origins.first + origins.kept))
    positions = origins.positions(hashes)
    return np.unique(np.searchsorted(earlier.record.stops, positions[positions >= 0], "right")).tolist()


def _segments(
    span: Span, origins: RowOrigins, earlier: EarlierOutput, version: str, hashes: StatisticsCache
) -> Iterator[PlannedSegment]:
    """A span's segments. Kept rows are cut as they were before, so that whole files of them can be reused."""
    record = earlier.record
    met = _segments_met(origins, earlier, hashes)
    if origins.key:
        versions = [each for number in met for each in record.versions[number]]
        yield PlannedSegment(span, origins, [*versions, version] if origins.added else versions)
        return
    for number in met:
        first = max(record.segments[number].start, origins.first)
        rows = min(record.segments[number].stop, origins.first + origins.kept) - first
        part = part_of(span, first - origins.first, rows)
        yield PlannedSegment(part, RowOrigins(rows, rows, first), record.versions[number])
    if origins.added:
        yield PlannedSegment(part_of(span, origins.kept, origins.added), RowOrigins(origins.added), [version])
