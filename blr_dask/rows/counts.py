"""The count of what happened to the rows of a pass."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from blr_dask.arrays.block import Block
from blr_dask.arrays.keyed import added_by_key
from blr_dask.errors import listing
from blr_dask.sources import Request

Ranges = dict[str, Sequence[float]]
MOST_NOTES = 5


def merge_ranges(first: Mapping[str, Sequence[float]], second: Mapping[str, Sequence[float]]) -> Ranges:
    """For each name, the lowest and the highest value of both."""
    merged = dict(first)
    for name, (low, high) in second.items():
        other_low, other_high = first.get(name, (low, high))
        merged[name] = (min(low, other_low), max(high, other_high))
    return merged


def ranges_of(block: Block, names: tuple[str, ...]) -> Ranges:
    """The range of each column that has a value."""
    ranges: Ranges = {}
    for name in names:
        values = block.numbers[name]
        low, high = np.fmin.reduce(values, initial=np.inf), np.fmax.reduce(values, initial=-np.inf)
        if low <= high:
            ranges[name] = (float(low), float(high))
    return ranges


def merge_notes(first: Sequence[str], second: Sequence[str]) -> list[str]:
    """The first few distinct warnings from readers."""
    return list(dict.fromkeys([*first, *second]))[:MOST_NOTES]


@dataclass
class RowCounts:
    """How many rows were used, and why the others were not.

    `dropped` rows lacked a value, `filtered` ones failed `where`, and those `set_aside` fell on the other
    side of the holdout. `ranges`, and the missing inputs that were kept (`gaps`), are of the rows used.
    """

    rows: int = 0
    dropped: int = 0
    dropped_by: dict[str, int] = field(default_factory=dict)
    filtered: int = 0
    set_aside: int = 0
    weightless: int = 0
    ranges: Ranges = field(default_factory=dict)
    gaps: dict[str, int] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    @staticmethod
    def of(block: Block, columns: Request) -> "RowCounts":
        """The counts of rows that are all used."""
        gaps = {name: np.isnan(block.numbers[name]) for name in columns.numbers}
        gaps |= {name: block.levels[name].codes < 0 for name in columns.levels}
        counted = {name: int(np.count_nonzero(flags)) for name, flags in gaps.items() if flags.any()}
        return RowCounts(block.rows, ranges=ranges_of(block, columns.numbers), gaps=counted)

    def __add__(self, other: "RowCounts") -> "RowCounts":
        return RowCounts(
            rows=self.rows + other.rows,
            dropped=self.dropped + other.dropped,
            dropped_by=added_by_key(self.dropped_by, other.dropped_by),
            filtered=self.filtered + other.filtered,
            set_aside=self.set_aside + other.set_aside,
            weightless=self.weightless + other.weightless,
            ranges=merge_ranges(self.ranges, other.ranges),
            gaps=added_by_key(self.gaps, other.gaps),
            notes=merge_notes(self.notes, other.notes),
        )

    @property
    def seen(self) -> int:
        """Every row that the pass met."""
        return self.rows + self.dropped + self.filtered + self.set_aside + self.weightless

    def drops(self) -> str:
        """The columns that lacked values, each with its count, for a message."""
        return listing(f"{name} {count:,}" for name, count in Counter(self.dropped_by).most_common())

    def why_empty(self) -> str:
        """A sentence on where the rows went."""
        causes = [
            (self.filtered, "fail `where`"),
            (self.dropped, f"lack a value ({self.drops()})"),
            (self.set_aside, "fall on the other side of `holdout`"),
            (self.weightless, "have weight 0"),
        ]
        if not self.seen:
            return "None is held out"
        return f"Of {self.seen:,} rows, " + " and ".join(f"{n:,} {cause}" for n, cause in causes if n)

    def warnings(self) -> list[str]:
        """The readers' notes, and a warning if most rows lacked a value."""
        wanted = self.seen - self.filtered
        if 2 * self.dropped <= wanted:
            return self.notes
        return [
            *self.notes,
            f"MOST ROWS WERE DROPPED: {self.dropped:,} of {wanted:,} lack a value ({self.drops()}). "
            "Fill those columns, leave them out of the job, or set `missing: keep`.",
        ]
