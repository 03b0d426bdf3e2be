"""The pass that fills an output. Each row is either predicted or copied from the earlier output."""

import operator
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field, replace
from itertools import groupby

import numpy as np

from blr_dask.arrays.block import Block
from blr_dask.changes.origins import Positions
from blr_dask.execution.row_sets import RowSet
from blr_dask.prediction.earlier_output import VERSION, EarlierOutput
from blr_dask.prediction.forecast import RowWork
from blr_dask.prediction.outcome import Outcome
from blr_dask.prediction.output_plan import OutputPlan, PlannedSegment
from blr_dask.prediction.prediction import Prediction
from blr_dask.prediction.range_gate import RangeGate
from blr_dask.rows.partition import Partition, PartitionInput, Span
from blr_dask.rows.pipeline import RowPipeline
from blr_dask.sources.values import TEXT, as_raw
from blr_dask.storage.cache import StatisticsCache
from blr_dask.storage.columns import Columns, count_rows, join_rows, take_rows
from blr_dask.storage.outputs import OutputLayout, OutputWriter
from blr_dask.storage.packing import digest

UNSAVED = "unsaved"  # the version of a model that was never published


def variable_types(layout: OutputLayout) -> dict[str, str]:
    """The name of each variable's type."""
    return {name: "T" if each.dtype == TEXT else each.dtype.str for name, each in layout.variables.items()}


@dataclass
class WrittenRuns:
    """What some runs of rows came to. `outside` has the counts for the RangeGate."""

    outcome: Outcome = field(default_factory=Outcome)
    receipts: list[str] = field(default_factory=list)
    outside: Counter[str] = field(default_factory=Counter)

    def __add__(self, other: "WrittenRuns") -> "WrittenRuns":
        return WrittenRuns(
            self.outcome + other.outcome, self.receipts + other.receipts, self.outside + other.outside
        )


class WritingPass:
    """The task that writes one of the writer's runs of rows, as the plan says."""

    def __init__(
        self,
        forecaster: RowWork,
        gate: RangeGate,
        writer: OutputWriter,
        plan: OutputPlan,
        earlier: EarlierOutput | None,
        hashes: StatisticsCache,
    ) -> None:
        self._forecaster = forecaster
        self._gate = gate
        self._writer = writer
        self._segments = plan.segments
        self._starts = [each.rows.start for each in plan.segments]
        self._earlier = earlier
        self._hashes = hashes
        self._version = writer.layout.attributes[VERSION]
        self._predicted = [*forecaster.outputs, VERSION] if writer.layout.grows else [*forecaster.outputs]
        # Where a new file has changed a kept column's type, that column is read from the source again.
        earlier_types = {VERSION: "T", **earlier.record.types} if earlier else {}
        self._can_copy = variable_types(writer.layout).items() <= earlier_types.items()
        # Which rows are kept depends on the whole source, so a killed run resumes only under the same plan.
        kept = [plan.manifest.to_json(), [each.versions for each in plan.segments]] if earlier else None
        self._context = digest([kept, gate.ranges])

    def run(self, prediction: Prediction) -> WrittenRuns:
        """Write every run."""
        if not self._writer.runs:
            return WrittenRuns()
        partitions = [self._partition(run) for run in self._writer.runs]
        rows = RowSet(prediction.table, partitions, RowPipeline(prediction.request))
        return rows.reduced("Predicting", self, operator.add)

    def _number_at(self, row: int) -> int:
        return bisect_right(self._starts, row) - 1

    def _segment_of(self, span: Span) -> PlannedSegment:
        return self._segments[self._number_at(span.offset)]

    def _partition(self, run: range) -> Partition:
        spans = []
        for segment in self._segments[self._number_at(run.start) : self._number_at(run.stop - 1) + 1]:
            start = max(segment.rows.start, run.start)
            stop = min(segment.rows.stop, run.stop)
            shift = segment.span.start - segment.span.offset
            spans.append(replace(segment.span, start=start + shift, stop=stop + shift, offset=start))
        return tuple(spans)

    def __call__(self, part: PartitionInput) -> WrittenRuns:
        key = None if self._version == UNSAVED else part.key(self._context)
        if mark := self._writer.resume(part.number, key):
            part.tick(part.rows, reused=part.rows)
            outcome = Outcome(**mark["outcome"])
            return WrittenRuns(
                replace(outcome, reused=outcome.rows), [mark["receipt"]], Counter(mark["outside"])
            )
        done = WrittenRuns()
        receipt = self._writer.write(self._writer.runs[part.number], self._reporting(part, done))
        notes = {"outcome": asdict(done.outcome), "outside": done.outside}
        self._writer.mark(part.number, key, receipt, notes)
        return replace(done, receipts=[receipt])

    def _reporting(self, part: PartitionInput, done: WrittenRuns) -> Iterator[Columns]:
        rows = 0
        for columns in self._columns(part, done):
            yield columns
            rows += count_rows(columns)
            part.tick(rows, reused=rows - done.outcome.rows)

    def _columns(self, part: PartitionInput, done: WrittenRuns) -> Iterator[Columns]:
        """Spans that lay together in the earlier output are copied together, since they may share a chunk."""
        readers = dict(zip(part.spans, part.readers, strict=True))
        for shift, group in groupby(part.spans, self._shift):
            spans = list(group)
            if shift is not None:
                yield from self._copy(
                    range(spans[0].offset + shift, spans[-1].offset + spans[-1].rows + shift)
                )
                continue
            for span in spans:
                yield from self._read(
                    replace(part, spans=(span,), readers=(readers[span],), tick=_ignore), done
                )

    def _shift(self, span: Span) -> int | None:
        """How much later a span's rows lie in the earlier output, if they can be copied from there as they are."""
        segment = self._segment_of(span)
        if segment.earlier_start is None or not self._can_copy:
            return None
        return segment.earlier_start - segment.rows.start

    def _copy(self, rows: range) -> Iterator[Columns]:
        assert self._earlier
        types = {name: each.dtype for name, each in self._writer.layout.variables.items()}
        for columns in self._earlier.read(rows, types):
            yield {
                name: values if values.dtype == types[name] else as_raw(values, types[name])
                for name, values in columns.items()
            }

    def _read(self, part: PartitionInput, done: WrittenRuns) -> Iterator[Columns]:
        """Read a span of the source, and predict those of its rows that the earlier output lacks."""
        (span,) = part.spans
        if not (self._earlier and self._segment_of(span).origins.kept):
            for block in self._forecaster.blocks(part):
                yield {**self._predict(block, done), **block.raw}
            return
        positions = self._earlier_positions(span)
        is_kept = positions >= 0
        kept = self._earlier.gather(positions[is_kept], self._predicted) if is_kept.any() else {}
        start = 0
        for block in self._forecaster.blocks(part):
            is_new = ~is_kept[block.positions - span.offset]
            stop = start + block.rows - int(np.count_nonzero(is_new))
            parts = [take_rows(kept, start, stop)] if stop > start else []
            if is_new.any():
                parts.append(self._predict(block.where(is_new), done))
            columns = join_rows(parts)
            if len(parts) > 1:
                places = np.argsort(np.argsort(is_new, kind="stable"))
                columns = {name: values[..., places] for name, values in columns.items()}
            yield {**columns, **block.raw}
            start = stop

    def _earlier_positions(self, span: Span) -> Positions:
        segment = self._segment_of(span)
        skipped = span.offset - segment.rows.start
        return segment.origins.positions(self._hashes)[skipped : skipped + span.rows]

    def _predict(self, block: Block, done: WrittenRuns) -> Columns:
        columns, outcome = self._forecaster(block)
        done.outcome += outcome
        done.outside += self._gate.count(block)
        if self._writer.layout.grows:
            return columns | {VERSION: np.full(block.rows, self._version, TEXT)}
        return columns


def _ignore(rows: int) -> None:
    """Progress is reported for a whole run, not for each of its spans."""
