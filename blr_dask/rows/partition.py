"""The runs of rows that a task reads."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from blr_dask.sources import Reader
from blr_dask.storage.packing import digest

Band = tuple[float, float]
EVERY_ROW: Band = (0.0, 1.0)


@dataclass(frozen=True)
class Span:
    """Rows start:stop of the table's file number `file`; the first is row `offset` of the table.

    Each row has a fixed draw in [0, 1) (see rows.split), and only those within `band` are used.
    `fingerprint` names the rows as they are stored, and `extent` is the range of the column that a holdout
    or a backtest cuts. Both are None until a pass needs them.
    """

    file: int
    name: str
    location: str
    start: int
    stop: int
    offset: int
    band: Band = EVERY_ROW
    fingerprint: str | None = None
    extent: Sequence[float] | None = None

    @property
    def rows(self) -> int:
        return self.stop - self.start

    @property
    def is_in_memory(self) -> bool:
        """Whether the rows are a frame's or a dataset's. fsspec's `memory://` holds files."""
        return self.location.startswith("memory:") and "://" not in self.location

    @cached_property
    def key(self) -> str | None:
        """A name for these rows as they are stored, wherever the source lies."""
        return self.fingerprint and digest([self.fingerprint, self.name, self.start, self.stop])


Partition = tuple[Span, ...]


def rows_of(partition: Partition) -> int:
    """How many rows of the source a partition covers."""
    return sum(span.rows for span in partition)


def row_name(spans: Sequence[Span], position: int) -> str:
    """The row at this position of the table, as a message names it: by its number in its own file."""
    span = next(span for span in reversed(spans) if span.offset <= position)
    where = "" if span.is_in_memory else f" of {span.location}"
    return f"row {position - span.offset + span.start}{where} (counting from 0)"


@dataclass(frozen=True)
class PartitionInput:
    """What a task is given: its partition, a reader for each span of it, and a way to report progress."""

    number: int
    spans: Partition
    readers: Sequence[Reader]
    tick: Callable[..., None]

    @property
    def rows(self) -> int:
        return rows_of(self.spans)

    def key(self, *context: Any) -> str | None:
        """A name for these rows as they are stored now, in a context; None if they are in memory."""
        prints = [reader.fingerprint() for reader in self.readers]
        if None in prints:
            return None
        return digest([context, prints, [(span.name, span.start, span.stop) for span in self.spans]])
