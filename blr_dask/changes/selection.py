"""The added or the corrected rows of a source, as a set of rows that any pass can read."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, fields, replace

from blr_dask.arrays.block import Block
from blr_dask.changes.origins import ADDED, RowOrigins, part_of
from blr_dask.execution.row_sets import RowSet
from blr_dask.rows.partition import PartitionInput, Span
from blr_dask.rows.pipeline import RowPipeline
from blr_dask.storage.cache import StatisticsCache


@dataclass(frozen=True, kw_only=True)
class _SelectingPipeline(RowPipeline):
    """Sets aside the rows whose origin is not `kind`. `scattered` has the spans that have such rows, by offset."""

    kind: int
    scattered: Mapping[int, RowOrigins]
    store: StatisticsCache

    def numbered(self, part: PartitionInput) -> Iterator[Block]:
        (span,) = part.spans
        if (origins := self.scattered.get(span.offset)) is None:
            yield from super().numbered(part)
            return
        is_other = origins.positions(self.store) != self.kind
        for block in super().numbered(part):
            yield replace(block, aside=is_other[block.positions - span.offset])


def rows_of_kind(
    rows: RowSet, located: Iterable[tuple[Span, RowOrigins]], kind: int, store: StatisticsCache
) -> RowSet:
    """Those of the rows that are ADDED, or CORRECTED. `located` has their spans, each with its origins."""
    spans = []
    scattered = {}
    for span, origins in located:
        if not (origins.added if kind == ADDED else origins.corrected):
            continue
        if origins.key:
            scattered[span.offset] = origins
        spans.append(span if origins.key else part_of(span, origins.kept, origins.added))
    own = {each.name: getattr(rows.pipeline, each.name) for each in fields(RowPipeline)}
    pipeline = _SelectingPipeline(**own, kind=kind, scattered=scattered, store=store)
    return RowSet(rows.table, [(span,) for span in spans], pipeline)
