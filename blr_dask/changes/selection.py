"""The added or the corrected rows of a source, as a set of rows that any pass can read."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from blr_dask.arrays.block import Block
from blr_dask.changes.origins import ADDED, Origins
from blr_dask.execution.row_sets import RowSet
from blr_dask.rows.partition import PartitionInput
from blr_dask.rows.pipeline import RowPipeline
from blr_dask.storage.cache import StatisticsCache


@dataclass(frozen=True, kw_only=True)
class _SelectingPipeline(RowPipeline):
    """Sets aside the rows whose origin is not `kind`. `scattered` has the spans that have such rows, by offset."""

    kind: int
    scattered: Mapping[int, Origins]
    store: StatisticsCache

    def numbered(self, part: PartitionInput) -> Iterator[Block]:
        (span,) = part.spans
        origins = self.scattered.get(span.offset)
        is_other = origins.positions(self.store) != self.kind if origins else np.zeros(span.rows, bool)
        for block in super().numbered(part):
            yield replace(block, aside=is_other[block.positions - span.offset])


def rows_of_kind(rows: RowSet, origins: Sequence[Origins], kind: int, store: StatisticsCache) -> RowSet:
    """Those of the rows that are ADDED, or CORRECTED. `origins` are those of each of their spans."""
    spans = []
    scattered = {}
    for span, own in zip(rows.spans, origins, strict=True):
        if not (own.added if kind == ADDED else own.corrected):
            continue
        if own.key:
            scattered[span.offset] = own
            spans.append(span)
        else:
            spans.append(replace(span, start=span.start + own.kept, offset=span.offset + own.kept))
    pipeline = _SelectingPipeline(**vars(rows.pipeline), kind=kind, scattered=scattered, store=store)
    return RowSet(rows.table, [(span,) for span in spans], pipeline)
