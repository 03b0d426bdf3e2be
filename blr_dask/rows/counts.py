"""The count of what happened to the rows of a pass."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from blr_dask.errors import listing

Ranges = dict[str, Sequence[float]]
MOST_NOTES = 5


def merge_ranges(first: Mapping[str, Sequence[float]], second: Mapping[str, Sequence[float]]) -> Ranges:
    return {**first} | {
        name: (min(low, first.get(name, (low,))[0]), max(high, first.get(name, (high,))[-1]))
        for name, (low, high) in second.items()
    }


@dataclass
class RowCounts:
    """`rows` were used and `dropped` lacked a value; `ranges` are of those used.

    `read` counts source rows that were read rather than reused, and `keys` name the saved results.
    """

    rows: int = 0
    dropped: int = 0
    dropped_by: dict[str, int] = field(default_factory=dict)
    set_aside: int = 0
    weightless: int = 0
    ranges: Ranges = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    read: int = 0
    keys: list[str] = field(default_factory=list)

    def __add__(self, other: "RowCounts") -> "RowCounts":
        return RowCounts(
            self.rows + other.rows,
            self.dropped + other.dropped,
            dict(Counter(self.dropped_by) + Counter(other.dropped_by)),
            self.set_aside + other.set_aside,
            self.weightless + other.weightless,
            merge_ranges(self.ranges, other.ranges),
            list(dict.fromkeys(self.notes + other.notes))[:MOST_NOTES],
            self.read + other.read,
            self.keys + other.keys,
        )

    @property
    def seen(self) -> int:
        return self.rows + self.dropped + self.set_aside + self.weightless

    def drops(self) -> str:
        return listing(f"{name} {count:,}" for name, count in Counter(self.dropped_by).most_common())

    def why_empty(self) -> str:
        causes = [
            (self.dropped, f"lack a value ({self.drops()})"),
            (self.set_aside, "fall on the other side of `holdout`"),
            (self.weightless, "have weight 0"),
        ]
        return f"Of {self.seen:,} rows, " + " and ".join(f"{n:,} {cause}" for n, cause in causes if n)

    def warnings(self) -> list[str]:
        if 2 * self.dropped <= self.seen:
            return self.notes
        return [
            *self.notes,
            f"MOST ROWS WERE DROPPED: {self.dropped:,} of {self.seen:,} lack a value ({self.drops()}). "
            "Fill those columns, or leave them out of the job.",
        ]
