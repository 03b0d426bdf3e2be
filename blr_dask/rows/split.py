"""Which rows are held out, and which fold each row is in.

Every row has a fixed draw in [0, 1). Those below the split's `share` are held out, and the lower half of
these calibrate the intervals, where those are calibrated.
"""

import hashlib
from dataclasses import dataclass
from typing import Any

import numpy as np

from blr_dask.arrays.block import Block, Floats, Integers, Levels
from blr_dask.rows.partition import Band, Span
from blr_dask.sources import Request


def draws(name: str, start: int, rows: int) -> Floats:
    """A draw for each position in a file. NumPy keeps a bit generator's raw stream the same in every release."""
    bits = np.random.PCG64(int.from_bytes(hashlib.sha256(name.encode()).digest()[:16]))
    return (bits.advance(start).random_raw(rows) >> np.uint64(11)) * 2.0**-53


def _group_draws(groups: Levels) -> Floats:
    """A draw for each row's level, from its spelling alone."""
    used, codes = np.unique(groups.codes, return_inverse=True)
    labels = (groups.labels[code] if code >= 0 else "" for code in used)
    hashes = b"".join(hashlib.sha256(label.encode(errors="replace")).digest()[:8] for label in labels)
    return ((np.frombuffer(hashes, ">u8") >> np.uint64(11)) * 2.0**-53)[codes]


@dataclass(frozen=True)
class Split:
    """A holdout with its cut settled: a `share` of the rows or of the `groups`, or the rows with `time` > `cut`."""

    share: float = 0.0
    groups: str | None = None
    time: str | None = None
    cut: float = np.inf

    @property
    def training(self) -> Band:
        return self.share, 1.0

    @property
    def calibrating(self) -> Band:
        return 0.0, self.share / 2

    def request(self) -> Request:
        """The columns that decide a row's side."""
        return Request((self.time,) if self.time else (), (self.groups,) if self.groups else ())

    def draws(self, span: Span, start: int, block: Block) -> Floats:
        """The draws of a block that begins at row `start` of the span's file."""
        if self.groups:
            return _group_draws(block.levels[self.groups])
        drawn = draws(span.name, start, block.rows)
        if self.time:
            return np.where(block.numbers[self.time] > self.cut, drawn * self.share, self.share)
        return drawn

    def spares(self, span: Span) -> bool:
        """Whether the span is known to have no held-out row."""
        return span.extent is not None and span.extent[1] <= self.cut

    def identity(self, span: Span) -> Any:
        """What decides the sides of the span's rows. A moving cut counts only while it lies within them."""
        if self.spares(span):
            return [self.time, "before"]
        if span.extent is not None and span.extent[0] > self.cut:
            return [self.time, "after"]
        return [self.share, self.groups, self.time, self.cut]


@dataclass(frozen=True)
class Folds:
    """Folds for cross-validation: each `count` neighbours go to different folds, from a random first one.

    So folds are of one size, and neither sorted nor periodic rows fall into the same few.
    """

    count: int

    def __call__(self, span: Span, start: int, block: Block) -> Integers:
        positions = np.arange(start, start + block.rows)
        runs = positions // self.count
        firsts = draws(f"folds of {span.name}", int(runs[0]), int(runs[-1] - runs[0]) + 1) * self.count
        return (positions + firsts.astype(int)[runs - runs[0]]) % self.count


@dataclass(frozen=True)
class Periods:
    """Folds for a backtest: fold k has edges[k − 1] < `time` ≤ edges[k]."""

    time: str
    edges: tuple[float, ...]

    def __call__(self, span: Span, start: int, block: Block) -> Integers:
        return np.searchsorted(self.edges, block.numbers[self.time])
