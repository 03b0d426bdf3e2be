"""The split of a table into partitions. It follows the data and the job, never the cluster."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np

from blr_dask.arrays.block import Integers
from blr_dask.rows.partition import Band, Partition, Span
from blr_dask.sources import File, Request, Table

USUAL_ROWS = 250_000
MOST_CHUNKS = 1000  # in one partition: each costs about half a millisecond a column, however small
MOST_PARTITIONS = 20_000  # the scheduler's share, unless `chunk_rows` or the number of files asks for more

Cuts = Mapping[str, Sequence[int]]


def _grouped(stored: Integers, start: int, stop: int, rows: int) -> list[int]:
    """Cuts after `start` that gather stored chunks into runs of about `rows`."""
    cuts: list[int] = []
    at = int(np.searchsorted(stored, start, side="right"))
    while at < len(stored):
        at = min(int(np.searchsorted(stored, start + rows)), at + MOST_CHUNKS - 1, len(stored) - 1)
        cuts.append(start := int(stored[at]))
        at += 1
    return cuts if start == stop else [*cuts, stop]


def _cuts(file: File, request: Request, rows: int, exact: bool, earlier: Sequence[int]) -> list[int]:
    if not file.seekable:
        return [file.rows]
    stored = np.empty(0, int) if exact else file.cuts(request)
    # An update keeps the earlier cuts that still end a chunk, so that what was saved for them still counts.
    known = np.array(earlier, int)
    kept = known[np.isin(known, stored) | (known == file.rows)] if len(stored) else known[known % rows == 0]
    kept = kept[kept <= file.rows]
    start = int(kept[-1]) if len(kept) else 0
    if len(stored):
        return [*kept.tolist(), *_grouped(stored, start, file.rows, rows)]
    cuts = [*kept.tolist(), *range(start + rows, file.rows, rows)]
    return [*cuts, file.rows] if start < file.rows else cuts


def plan(
    table: Table, request: Request, chunk_rows: int | None, least_rows: int = 0, earlier: Cuts | None = None
) -> list[Partition]:
    """Runs of whole stored chunks within one file, or of exactly `chunk_rows` rows."""
    rows = max(USUAL_ROWS, least_rows)
    while rows * MOST_PARTITIONS < table.rows:
        rows *= 2
    partitions: list[Partition] = []
    offset = 0
    for number, file in enumerate(table.files):
        if file.rows:
            cuts = _cuts(
                file, request, chunk_rows or rows, bool(chunk_rows), (earlier or {}).get(file.name, ())
            )
            partitions += [
                (Span(number, file.name, file.location, start=start, stop=stop, offset=offset + start),)
                for start, stop in pairwise([0, *cuts])
            ]
            offset += file.rows
    return partitions


def cuts_of(partitions: Sequence[Partition]) -> dict[str, list[int]]:
    """Where each file's partitions end, by its name."""
    cuts: dict[str, list[int]] = {}
    for (span,) in partitions:
        cuts.setdefault(span.name, []).append(span.stop)
    return cuts


def aligned(partitions: Sequence[Partition], stride: int) -> list[Partition]:
    """With each boundary moved on to a multiple of `stride` rows of the table, across files if need be."""
    result: list[Partition] = []
    open_spans: list[Span] = []
    for span in (span for partition in partitions for span in partition):
        if open_spans and (lacking := -span.offset % stride):
            taken = min(lacking, span.rows)
            head = replace(span, stop=span.start + taken)
            if open_spans[-1].file == span.file:
                head = replace(open_spans.pop(), stop=head.stop)
            open_spans.append(head)
            span = replace(span, start=head.stop, offset=span.offset + taken)
        if span.rows:
            if open_spans:
                result.append(tuple(open_spans))
            open_spans = [span]
    return [*result, tuple(open_spans)] if open_spans else result


def within(partitions: Sequence[Partition], band: Band) -> list[Partition]:
    """The partitions, of which only the rows in this band are used."""
    return [tuple(replace(span, band=band) for span in partition) for partition in partitions]
