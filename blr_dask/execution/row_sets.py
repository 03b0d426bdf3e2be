"""The rows of a pass: a table, its partitions, and the pipeline that picks from them."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from operator import methodcaller
from typing import Any

import numpy as np

from blr_dask.arrays.block import Block, Integers
from blr_dask.errors import NoRowsError
from blr_dask.execution import plan, reduction
from blr_dask.rows.partition import Band, Partition, PartitionInput, Span, rows_of
from blr_dask.rows.pipeline import RowPipeline
from blr_dask.rows.split import Split
from blr_dask.sources import Request, Table
from blr_dask.sources.storage import concurrently, in_bulk

SAMPLE_ROWS = 4096  # the rows on which knots and bins are placed


@dataclass(frozen=True)
class RowSet:
    """The `partitions` of a `table`, as the `pipeline` reads them."""

    table: Table
    partitions: Sequence[Partition]
    pipeline: RowPipeline

    @staticmethod
    def of(table: Table, pipeline: RowPipeline, chunk_rows: int | None = None) -> "RowSet":
        """Every row of a table, in the partitions that suit the pipeline's columns."""
        return RowSet(table, plan.plan(table, pipeline.request, chunk_rows), pipeline)

    @property
    def spans(self) -> list[Span]:
        return [span for partition in self.partitions for span in partition]

    def reduced(
        self,
        label: str,
        work: Callable[[PartitionInput], Any],
        merge: Callable[[Any, Any], Any],
        more: Request | None = None,
    ) -> Any:
        """One pass, which also reads the columns `more`. `work` takes its rows from the pipeline."""
        if not self.partitions:
            raise NoRowsError("No rows are left. None lies on that side of `holdout`.")
        request = self.pipeline.request | (more or Request())
        return reduction.reduced(label, work, merge, self.table, request, self.partitions)

    def changed(self, change: Callable[[Span], Span]) -> "RowSet":
        """With the change made to every span."""
        return replace(self, partitions=[tuple(map(change, partition)) for partition in self.partitions])

    def within(self, split: Split, band: Band) -> "RowSet":
        """Only the rows whose draws are in the band. Partitions known to have none of a holdout's are left out."""
        partitions = self.partitions
        if band[1] <= split.share:
            partitions = [partition for partition in partitions if not all(map(split.spares, partition))]
        return RowSet(self.table, plan.within(partitions, band), replace(self.pipeline, split=split))

    def fingerprinted(self, request: Request) -> "RowSet":
        """With each span's fingerprint of these columns. No rows are read."""
        files = self.table.files
        stored = [span for span in self.spans if not span.is_in_memory]
        readers = [files[span.file].reader(request, span.start, span.stop) for span in stored]
        runner = in_bulk if getattr(files[0], "has_chunk_versions", False) else concurrently
        prints = iter(runner(files[0].location, methodcaller("fingerprint"), readers))
        return self.changed(
            lambda span: span if span.is_in_memory else replace(span, fingerprint=next(prints))
        )

    def sample_positions(self, count: int) -> Integers:
        """The positions of a seeded sample of the table's rows, which is the same at any chunking."""
        lengths = np.array([span.rows for span in self.spans])
        chosen = np.sort(
            np.random.default_rng(0).choice(self.rows, min(count, self.rows), replace=False, shuffle=False)
        )
        ends = np.cumsum(lengths)
        # The gaps are rows that no partition covers.
        gaps = np.array([span.offset for span in self.spans]) - (ends - lengths)
        return chosen + gaps[np.searchsorted(ends, chosen, side="right")]

    @property
    def rows(self) -> int:
        """How many rows of the source the partitions cover."""
        return sum(map(rows_of, self.partitions))


def sampled(block: Block, positions: Integers) -> Block:
    """The block's rows that are at these rising positions of the table."""
    ours = positions[slice(*np.searchsorted(positions, [block.positions[0], block.positions[-1] + 1]))]
    places = np.searchsorted(block.positions, ours)
    return block[places[block.positions[places] == ours]].compacted()


def by_fold(block: Block) -> Iterator[tuple[int, Block]]:
    """Each fold that a block has rows of, and those rows."""
    assert block.folds is not None
    for fold in np.flatnonzero(np.bincount(block.folds)):
        yield int(fold), block.where(block.folds == fold)
