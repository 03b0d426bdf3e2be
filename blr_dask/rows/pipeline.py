"""A partition's rows as a stream of blocks: numbered, checked, and rid of those that are not used."""

import hashlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from blr_dask.core.block import FOLD, POSITION, Block, Flags, Floats
from blr_dask.engine.dask.graph import PartitionInput
from blr_dask.engine.dask.plan import Span
from blr_dask.errors import BlrError
from blr_dask.noise import Noise
from blr_dask.rows.counts import MOST_NOTES, RowCounts, merge_ranges
from blr_dask.sources import Request

FOLD_RUN = 65_536
_ASIDE = "\0aside"


def draws(name: str, start: int, rows: int) -> Floats:
    """Each row's place in [0, 1). NumPy keeps a bit generator's raw stream the same in every release."""
    bits = np.random.PCG64(int.from_bytes(hashlib.sha256(name.encode()).digest()[:16]))
    return (bits.advance(start).random_raw(rows) >> np.uint64(11)) * 2.0**-53


def _folds(positions: Floats, file_rows: int, count: int) -> Floats:
    """Runs of rows, dealt in turn; a small file has one run for each fold."""
    if file_rows > count * FOLD_RUN:
        return positions // FOLD_RUN % count
    sizes = file_rows // count + (np.arange(count) < file_rows % count)
    return np.searchsorted(np.cumsum(sizes), positions, side="right").astype(float)


def numbered(part: PartitionInput, folds: int = 1) -> Iterator[Block]:
    """Every row, with its position in the table."""
    done = 0
    for span, reader in zip(part.spans, part.readers, strict=True):
        start = span.start
        for block in reader.blocks():
            if not block.rows:
                continue
            first = span.offset + start - span.start
            extra = {POSITION: np.arange(first, first + block.rows, dtype=float)}
            if folds > 1:
                extra[FOLD] = _folds(extra[POSITION] + (start - first), span.file_rows, folds)
            if span.band != (0.0, 1.0):
                drawn = draws(span.name, start, block.rows)
                extra[_ASIDE] = ((drawn < span.band[0]) | (drawn >= span.band[1])).astype(float)
            elif any(other.band != span.band for other in part.spans):
                extra[_ASIDE] = np.zeros(block.rows)
            yield replace(block, numbers={**block.numbers, **extra})
            start, done = start + block.rows, done + block.rows
            part.tick(done)
        if start != span.stop:
            raise OSError(f"{span.location} changed while it was being read. Run the job again.")


def regrouped(blocks: Iterator[Block], stride: int) -> Iterator[Block]:
    """Blocks of a whole number of strides, but for the last."""
    waiting: list[Block] = []
    for block in blocks:
        waiting.append(block)
        if (rows := sum(each.rows for each in waiting)) >= stride:
            block, whole = Block.joined(waiting), rows - rows % stride
            yield replace(block[:whole], notes=block.notes)
            waiting = [block[whole:]] * (whole < rows)
    if waiting:
        yield Block.joined(waiting)


def refusal(spans: tuple[Span, ...], block: Block, column: str, faulty: Flags, reason: str) -> BlrError:
    row = int(np.argmax(faulty))
    position = int(block.numbers[POSITION][row])
    span = next(span for span in reversed(spans) if span.offset <= position)
    value = block.numbers[column][row] if column in block.numbers else np.nan
    where = "" if span.location.startswith("memory:") else f" of {span.location}"
    return BlrError(
        f"Column {column!r} is {'missing' if np.isnan(value) else format(value, 'g')} in row "
        f"{position - span.offset + span.start}{where} (counting from 0): {reason}."
    )


@dataclass(frozen=True)
class Selection:
    """Which rows count: those in their span's band, with a value in every `required` column."""

    required: Request
    noise: Noise
    strict: bool = False
    folds: int = 1

    def identity(self, part: PartitionInput) -> Any:
        """With the noise's keys and the part's own key, all that decides which rows go where."""
        sizes = [min(span.file_rows, self.folds * FOLD_RUN + 1) for span in part.spans] * (self.folds > 1)
        return [self.required.numbers, self.required.levels, self.strict, self.folds, sizes]

    def lacking(self, part: PartitionInput, block: Block) -> tuple[dict[str, Flags], dict[str, Any]]:
        """The missing values of each column that has some, and the ranges of those that have none."""
        missing, ranges = {}, {}
        for name in self.required.numbers:
            values = block.numbers[name]
            low, high = values.min(), values.max()
            if np.isfinite(low) and np.isfinite(high):
                ranges[name] = (float(low), float(high))
                continue
            if (infinite := np.isinf(values)).any():
                raise refusal(
                    part.spans, block, name, infinite, "make it finite, or NaN to leave the row out"
                )
            missing[name] = np.isnan(values)
        for name in self.required.levels:
            if block.levels[name].codes.min() < 0:
                missing[name] = (block.levels[name].codes < 0) | missing.get(name, False)
        if self.strict and missing:
            name = min(missing, key=lambda each: np.argmax(missing[each]))
            raise refusal(part.spans, block, name, missing[name], "fill it, or set `missing: drop`")
        for name, faulty, reason in self.noise.faults(block):
            if faulty.any():
                raise refusal(part.spans, block, name, faulty, reason)
        return missing, ranges

    def kept(
        self, part: PartitionInput, counts: RowCounts, mark: Callable[[Block], Block] | None = None
    ) -> Iterator[Block]:
        """`mark` sees each block whole. The tally is complete when the stream ends."""
        for block in regrouped(numbered(part, self.folds), self.noise.stride):
            counts.read += block.rows
            counts.notes = list(dict.fromkeys([*counts.notes, *block.notes]))[:MOST_NOTES]
            missing, ranges = self.lacking(part, block)
            block = mark(block) if mark else block
            wanted = np.ones(block.rows, bool)
            for name, flags in missing.items():
                counts.dropped_by[name] = counts.dropped_by.get(name, 0) + int(np.count_nonzero(flags))
                wanted &= ~flags
            counts.dropped += block.rows - int(np.count_nonzero(wanted))
            counts.weightless += _removed(wanted, self.noise.weightless(block))
            counts.set_aside += _removed(
                wanted, block.numbers[_ASIDE] > 0 if _ASIDE in block.numbers else None
            )
            kept = block.where(wanted)
            if not kept.rows:
                continue
            if kept is not block:
                columns = {name: kept.numbers[name] for name in self.required.numbers}
                ranges = {name: (float(each.min()), float(each.max())) for name, each in columns.items()}
            counts.rows += kept.rows
            counts.ranges = merge_ranges(counts.ranges, ranges)
            del block
            yield kept
            del kept


def _removed(wanted: Flags, unwanted: Flags | None) -> int:
    if unwanted is None:
        return 0
    count = int(np.count_nonzero(wanted & unwanted))
    wanted &= ~unwanted
    return count
