"""Each kept row beside the one before it, across tiles, partitions and files.

A partition leaves out its first row and hands it up the merge tree, where it meets its predecessor. So no
partition reads another's rows, and its saved statistic stays valid when its neighbours change.
"""

from collections.abc import Iterator
from dataclasses import replace
from heapq import nsmallest
from typing import Any, Protocol

import numpy as np

from blr_dask.arrays.block import Block, Floats, Integers
from blr_dask.noise.base import Edges, Whitened, Whitener
from blr_dask.statistics.tile import Tile

_WATCHED = 32  # series whose rows are counted, to tell short series from scattered ones
_SHORT_RUN = 3


def _first_lengths(first: dict[str, int], second: dict[str, int]) -> dict[str, int]:
    """The rows of the series whose labels sort first, which are the same ones at any chunking."""
    return {
        label: first.get(label, 0) + second.get(label, 0) for label in nsmallest(_WATCHED, first | second)
    }


class PairRule(Protocol):
    """What is accumulated of a row and the one before it."""

    def identity(self) -> Any:
        """Equal for rules that give the same statistics."""

    def __call__(self, rows: Tile, before: Tile, gaps: Floats, folds: Integers | None) -> Iterator[Whitened]:
        """`gaps` count steps of the series, and are infinite at its start."""


class Pairing(Whitener):
    """A whitener that applies a rule to each row of a table and the one before it in its series."""

    def __init__(self, series: str | None, rule: PairRule) -> None:
        self._series = series
        self._rule = rule
        self._origin = 0
        self._span = 0
        self._changes = 0
        self._lengths: dict[str, int] = {}
        self._labels: list[str] = []  # the first and the last series seen
        self._ends: list[tuple[Tile, dict[str, Any]]] = []  # the first and the last kept row

    def identity(self) -> Any:
        return self._rule.identity()

    def marked(self, block: Block) -> Block:
        if not self._span:
            self._origin = int(block.positions[0])
        self._span += block.rows
        changes = np.zeros(block.rows, int)
        if self._series is not None:
            series = block.levels[self._series]
            if len(named := np.flatnonzero(series.codes >= 0)):
                codes = series.codes[named]
                first, last = series.labels[codes[0]], series.labels[codes[-1]]
                changes[named] = np.append(self._labels[1:] not in ([], [first]), codes[1:] != codes[:-1])
                used, lengths = np.unique(codes, return_counts=True)
                own = {series.labels[code]: int(length) for code, length in zip(used, lengths, strict=True)}
                self._lengths = _first_lengths(self._lengths, own)
                self._labels = [(self._labels or [first])[0], last]
        runs = self._changes + np.cumsum(changes)
        self._changes = int(runs[-1])
        return replace(block, series=runs)

    def whitened(self, tile: Tile, block: Block) -> Iterator[Whitened]:
        assert block.series is not None
        positions = block.positions - self._origin
        runs = block.series
        folds = block.folds
        first, last = (
            (
                tile[np.array([at])],
                {"position": positions[at], "run": runs[at], "fold": 0 if folds is None else folds[at]},
            )
            for at in (0, -1)
        )
        if self._ends:
            first, (carried, mark) = self._ends
            rows = tile
            before = carried.then(tile[:-1])
            positions = np.append(mark["position"], positions)
            runs = np.append(mark["run"], runs)
        else:
            rows = tile[1:]
            before = tile[:-1]
            folds = None if folds is None else folds[1:]
        self._ends = [first, last]
        if rows.rows:
            yield from self._rule(rows, before, np.where(np.diff(runs), np.inf, np.diff(positions)), folds)

    def edges(self) -> Edges:
        return {
            "span": self._span,
            "changes": self._changes,
            "lengths": self._lengths,
            "labels": self._labels,
            "marks": [mark for _, mark in self._ends],
            "rows": np.array([tile.full()[:, 0] for tile, _ in self._ends]),
        }

    def joined(self, left: Edges, right: Edges) -> tuple[Edges, list[Whitened]]:
        changed = bool(left["labels"] and right["labels"] and left["labels"][1] != right["labels"][0])
        changes = left["changes"] + changed
        marks = left["marks"] + [
            {**mark, "position": mark["position"] + left["span"], "run": mark["run"] + changes}
            for mark in right["marks"]
        ]
        rows = [*left["rows"], *right["rows"]]
        labels = left["labels"] + right["labels"]
        pieces = []
        if len(marks) == 4:
            gap = (
                marks[2]["position"] - marks[1]["position"] if marks[2]["run"] == marks[1]["run"] else np.inf
            )
            pieces = self._single(rows[2], rows[1], gap, marks[2]["fold"])
        edges = {
            "span": left["span"] + right["span"],
            "changes": changes + right["changes"],
            "lengths": _first_lengths(left["lengths"], right["lengths"]),
            "labels": labels[:1] + labels[-1:],
            "marks": marks[:1] + marks[-1:],
            "rows": np.array(rows[:1] + rows[-1:]),
        }
        return edges, pieces

    def closed(self, edges: Edges) -> list[Whitened]:
        if not edges["marks"]:
            return []
        return self._single(edges["rows"][0], edges["rows"][0], np.inf, edges["marks"][0]["fold"])

    def warnings(self, edges: Edges) -> list[str]:
        run = edges["span"] / (edges["changes"] + 1)
        lengths = [*edges["lengths"].values()]
        if not lengths or run >= _SHORT_RUN or np.mean(lengths) < 2 * run:
            return []
        return [
            f"The rows of each {self._series!r} are scattered: it changes {edges['changes']:,} times in "
            f"{edges['span']:,} rows, and the noise restarts each time, as if it were independent. Sort the "
            "table by series and then by time."
        ]

    def _single(self, row: Floats, before: Floats, gap: float, fold: int) -> list[Whitened]:
        return list(
            self._rule(Tile.of(row[:, None]), Tile.of(before[:, None]), np.array([gap]), np.array([fold]))
        )
