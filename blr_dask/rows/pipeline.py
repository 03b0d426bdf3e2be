"""A partition's rows as a stream of blocks: numbered, filtered, checked, split and transformed."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from blr_dask.arrays.block import Block, Flags, Integers
from blr_dask.arrays.hashing import hashed
from blr_dask.errors import BlrError, ImpossibleTargetError
from blr_dask.noise import ConstantNoise, Noise
from blr_dask.rows.counts import Ranges, RowCounts, merge_notes, merge_ranges, ranges_of
from blr_dask.rows.partition import EVERY_ROW, Partition, PartitionInput, Span, row_name
from blr_dask.rows.split import Folds, Periods, Split
from blr_dask.rows.transform import Transform
from blr_dask.sources import Request


@dataclass(frozen=True)
class RowPipeline:
    """What every pass reads its rows through.

    A row is kept if its column `where` is true, it has a value in each `required` column, and its draw is in
    its span's band. `optional` columns may have gaps, and `carried` ones are read but never looked at. If
    `strict`, a missing value is an error. Rows outside the band count as dropped, if they lack a value, only
    where `audits_all` is set. A value of one of the `targets` that the noise or the transform rules out is an
    error, unless the pipeline `tolerates_targets`.
    """

    required: Request
    optional: Request = field(default_factory=Request)
    carried: Request = field(default_factory=Request)
    noise: Noise = field(default_factory=ConstantNoise)
    where: str | None = None
    transform: Transform | None = None
    split: Split = field(default_factory=Split)
    folds: Folds | Periods | None = None
    strict: bool = False
    audits_all: bool = False
    targets: tuple[str, ...] = ()
    tolerates_targets: bool = False

    @property
    def columns(self) -> Request:
        """The columns whose values a pass uses."""
        return self.required | self.optional

    @property
    def request(self) -> Request:
        """Every column to read."""
        return (
            self.columns | self.carried | self.split.request() | Request((self.where,) if self.where else ())
        )

    def identity(self, partition: Partition) -> Any:
        """With the partition's own key, all that decides which of its rows go where, and as what."""
        sides = [[span.band, self.split.identity(span)] for span in partition]
        return [*self._settings, sides]

    @cached_property
    def _settings(self) -> tuple[str, Any]:
        settings = (
            self.required,
            self.optional,
            self.carried,
            self.where,
            self.transform,
            self.folds,
            self.strict,
        )
        return repr(settings), self.noise.written()

    def numbered(self, part: PartitionInput) -> Iterator[Block]:
        """Every row, with its position in the table, its fold, and whether it is outside its band."""
        done = 0
        is_split = any(span.band != EVERY_ROW for span in part.spans)
        for span, reader in zip(part.spans, part.readers, strict=True):
            start = span.start
            for block in reader.blocks():
                if not block.rows:
                    continue
                first = span.offset + start - span.start
                yield replace(
                    block,
                    positions=np.arange(first, first + block.rows),
                    folds=self.folds(span, start, block) if self.folds else None,
                    aside=self._outside(span, start, block) if is_split else None,
                )
                start = start + block.rows
                done = done + block.rows
                part.tick(done)
            if start != span.stop:
                raise OSError(f"{span.location} changed while it was being read. Run the job again.")

    def _outside(self, span: Span, start: int, block: Block) -> Flags:
        if span.band == EVERY_ROW:
            return np.zeros(block.rows, bool)
        drawn = self.split.draws(span, start, block)
        return (drawn < span.band[0]) | (drawn >= span.band[1])

    def checked(self, part: PartitionInput) -> Iterator[Block]:
        """Every row, for predicting: none is left out, but a value that no model can use is an error."""
        for block in self.numbered(part):
            self._inspect(part.spans, block)
            yield block

    def kept(
        self, part: PartitionInput, counts: RowCounts, mark: Callable[[Block], Block] | None = None
    ) -> Iterator[Block]:
        """The rows that count, with transformed targets. `mark` sees each block before any row leaves it.

        `counts` is complete when the stream ends.
        """
        for block in regrouped(self.numbered(part), self.noise.stride):
            counts.notes = merge_notes(counts.notes, block.notes)
            block = self._selected(part.spans, mark(block) if mark else block, counts)
            if block.rows:
                yield block
            del block  # before the next one is read

    def _selected(self, spans: Partition, block: Block, counts: RowCounts) -> Block:
        if self.where:
            passing = block.numbers[self.where] > 0
            counts.filtered += block.rows - int(np.count_nonzero(passing))
            block = block.where(passing)
        if block.aside is not None and not self.audits_all:
            counts.set_aside += int(np.count_nonzero(block.aside))
            block = replace(block.where(~block.aside), aside=None)
        if not block.rows:
            return block
        missing, ranges = self._inspect(spans, block)
        wanted = np.ones(block.rows, bool)
        for name in missing.keys() & set(self.required.names):
            counts.dropped_by[name] = counts.dropped_by.get(name, 0) + int(np.count_nonzero(missing[name]))
            wanted &= ~missing.pop(name)
        counts.dropped += block.rows - int(np.count_nonzero(wanted))
        counts.weightless += _remove(wanted, self.noise.weightless(block))
        counts.set_aside += _remove(wanted, block.aside)
        for name, flags in missing.items():
            if gaps := int(np.count_nonzero(flags & wanted)):
                counts.gaps[name] = counts.gaps.get(name, 0) + gaps
        kept = block.where(wanted)
        if self.transform:
            kept = self.transform.applied(kept)
        if kept is not block or missing:
            ranges = ranges_of(kept, self.columns.numbers)
        counts.rows += kept.rows
        counts.ranges = merge_ranges(counts.ranges, ranges)
        return kept

    def _inspect(self, spans: Partition, block: Block) -> tuple[dict[str, Flags], Ranges]:
        """Refuse bad values. Returns the missing ones of each column that has some, and the others' ranges."""
        missing: dict[str, Flags] = {}
        ranges: Ranges = {}
        for name in self.columns.numbers:
            values = block.numbers[name]
            low, high = values.min(), values.max()
            if np.isfinite(low) and np.isfinite(high):
                ranges[name] = (float(low), float(high))
                continue
            if (infinite := np.isinf(values)).any():
                raise _refusal(spans, block, name, infinite, "make it finite, or NaN to leave the row out")
            missing[name] = np.isnan(values)
        for name in self.columns.levels:
            if block.levels[name].codes.min() < 0:
                missing[name] = (block.levels[name].codes < 0) | missing.get(name, False)
        if self.strict and missing:
            name = min(missing, key=lambda each: np.argmax(missing[each]))
            raise _refusal(spans, block, name, missing[name], "fill it, or set `missing: drop`")
        faults = [*self.noise.faults(block), *(self.transform.faults(block) if self.transform else ())]
        for name, faulty, reason in faults:
            if faulty.any() and name not in self.targets:
                raise _refusal(spans, block, name, faulty, reason)
            if faulty.any() and not self.tolerates_targets:
                raise ImpossibleTargetError(*_refusal(spans, block, name, faulty, reason).args)
        return missing, ranges


def regrouped(blocks: Iterator[Block], stride: int) -> Iterator[Block]:
    """The rows in blocks of a whole number of strides, but for the last."""
    waiting: list[Block] = []
    for block in blocks:
        waiting.append(block)
        if (rows := sum(each.rows for each in waiting)) >= stride:
            block = Block.joined(waiting)
            whole = rows - rows % stride
            yield replace(block[:whole], notes=block.notes)
            waiting = [block[whole:]] if whole < rows else []
    if waiting:
        yield Block.joined(waiting)


def cluster_keys(spans: Partition, block: Block, column: str) -> Integers:
    """A key for each row's value of a column of clusters, which no row may lack."""
    labels = block.levels[column]
    if labels.codes.min() < 0:
        remedy = "clustered errors need a cluster for every row, so fill it or leave such rows out"
        raise _refusal(spans, block, column, labels.codes < 0, remedy)
    return hashed([labels])


def _remove(wanted: Flags, unwanted: Flags | None) -> int:
    """Clear the unwanted rows in `wanted`, and count those that were set."""
    if unwanted is None:
        return 0
    count = int(np.count_nonzero(wanted & unwanted))
    wanted &= ~unwanted
    return count


def _refusal(spans: Partition, block: Block, column: str, faulty: Flags, reason: str) -> BlrError:
    row = int(np.argmax(faulty))
    value = block.numbers[column][row] if column in block.numbers else np.nan
    return BlrError(
        f"Column {column!r} is {'missing' if np.isnan(value) else format(value, 'g')} in "
        f"{row_name(spans, int(block.positions[row]))}: {reason}."
    )
