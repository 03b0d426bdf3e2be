"""The output that an earlier run wrote: what it records of itself, and its rows."""

from bisect import bisect_right
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np

from blr_dask.changes.manifest import Manifest
from blr_dask.changes.origins import Positions
from blr_dask.sources.values import TEXT
from blr_dask.storage.columns import Columns, count_rows, join_rows
from blr_dask.storage.outputs import OutputLayout, PublishedOutput

VERSION = "model_version"
_LONGEST_SKIP = 2**18  # rows; it is cheaper to read across a shorter gap than to start again after it


@dataclass(frozen=True)
class OutputRecord:
    """The `manifest` of the source rows that an output holds, in its order.

    `settings` is a digest of what the job asks to have predicted. `types` has the type of each variable, and
    `sizes` the output's dimensions. `code` has the digests of the model's functions, where they decide whether
    the output is up to date. The rows were written in segments: segment k ends at `stops[k]`, and was predicted
    by the `versions[k]`. `unverified` has what a migration could not check without the job and the source.
    """

    settings: str
    types: Mapping[str, str]
    sizes: Mapping[str, int]
    code: Sequence[str | None]
    manifest: Manifest
    stops: Sequence[int]
    versions: Sequence[Sequence[str]]
    unverified: Mapping[str, Any] = field(default_factory=dict)

    def to_json(self) -> dict[str, Any]:
        """Plain values, equal to what comes back from a file."""
        return {
            "settings": self.settings,
            "types": dict(self.types),
            "sizes": dict(self.sizes),
            "code": list(self.code),
            "manifest": self.manifest.to_json(),
            "stops": list(self.stops),
            "versions": [list(each) for each in self.versions],
        }

    @staticmethod
    def from_json(plain: Mapping[str, Any]) -> "OutputRecord":
        """The inverse of `to_json`."""
        return OutputRecord(**{**plain, "manifest": Manifest.from_json(plain["manifest"])})

    @cached_property
    def segments(self) -> list[range]:
        """The rows of each segment."""
        return [range(start, stop) for start, stop in pairwise([0, *self.stops])]

    def segments_within(self, rows: range) -> range:
        """The numbers of the segments that have some of these rows."""
        if not rows:
            return range(0)
        return range(bisect_right(self.stops, rows.start), bisect_right(self.stops, rows.stop - 1) + 1)


@dataclass(frozen=True)
class EarlierOutput:
    """A published output and its record. `layout` is that of the output that will replace it."""

    published: PublishedOutput
    record: OutputRecord
    layout: OutputLayout

    def read(self, rows: range, names: Collection[str]) -> Iterator[Columns]:
        """Some rows of some variables. An output of all rows has its one version as an attribute instead."""
        layout = replace(self.layout, sizes=self.record.sizes)
        if VERSION in self.record.types:
            yield from self.published.read(rows, layout, names)
            return
        version = self.published.attributes[VERSION]
        stored = [name for name in names if name != VERSION] or [next(iter(layout.variables))]
        for columns in self.published.read(rows, layout, stored):
            yield columns | {VERSION: np.full(count_rows(columns), version, TEXT)}

    def gather(self, positions: Positions, names: Collection[str]) -> Columns:
        """The rows at these positions, of which there must be some, in their order."""
        order = np.argsort(positions)
        rising = positions[order]
        parts = []
        for wanted in np.split(rising, np.flatnonzero(np.diff(rising) > _LONGEST_SKIP) + 1):
            start = int(wanted[0])
            for columns in self.read(range(start, int(wanted[-1]) + 1), names):
                stop = start + count_rows(columns)
                chosen = wanted[slice(*np.searchsorted(wanted, [start, stop]))] - start
                parts.append({name: values[..., chosen] for name, values in columns.items()})
                start = stop
        places = np.argsort(order)
        return {name: values[..., places] for name, values in join_rows(parts).items()}
