"""Each kept row of a grid beside the one before it along a dimension, across tiles, partitions and files."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from blr_dask.arrays.axis import Axis
from blr_dask.arrays.block import Block, Floats
from blr_dask.noise.base import Edges, Whitened, Whitener
from blr_dask.noise.lanes import Ends, Lanes, Pairs
from blr_dask.noise.pairing import PairRule
from blr_dask.statistics.tile import Tile

_NO_COLUMNS = Tile.of(np.empty((0, 0)))


class GridPairing(Whitener):
    """A lane for each cell of the later dimensions, which restarts whenever an earlier dimension moves on.

    So a partition's lanes do not depend on which files come before it. Rows end with their fold.
    """

    def __init__(self, axis: Axis, rule: PairRule) -> None:
        self._axis = axis
        self._rule = rule
        self._lanes: Lanes | None = None
        self._like = _NO_COLUMNS

    def identity(self) -> Any:
        return [self._rule.identity(), self._axis.stride, self._axis.length]

    def marked(self, block: Block) -> Block:
        axis = self._axis
        start = int(block.positions[0])
        self._lanes = self._lanes or Lanes()
        restarts = axis.run_of_steps(start, block.rows) == 0 if axis.length else None
        self._lanes.mark(start, block.positions % axis.stride, restarts=restarts)
        return block

    def whitened(self, tile: Tile, block: Block) -> Iterator[Whitened]:
        assert self._lanes
        self._like = tile[:0]
        folds = np.zeros(tile.rows) if block.folds is None else block.folds
        rows = np.ascontiguousarray(np.vstack([tile.dense, tile.value, tile.index, folds]).T)
        pairs = self._lanes.pair(block.positions, rows)
        yield from self._paired(pairs.only(pairs.gaps >= 0), self._like)

    def _paired(self, pairs: Pairs, like: Tile | None = None) -> list[Whitened]:
        if not len(pairs.gaps):
            return []
        gaps = np.where(pairs.gaps == 0, np.inf, pairs.gaps)
        folds = pairs.rows[:, -1].astype(int)
        return list(self._rule(_tile(pairs.rows, like), _tile(pairs.before, like), gaps, folds))

    def edges(self) -> Edges | None:
        if self._lanes is None:
            return None
        like = self._like
        ends = self._lanes.ends(len(like.columns) + 2 * like.slots + 1)
        firsts, lasts = (
            np.column_stack([_tile(each, like).full().T, each[:, -1]]) for each in (ends.firsts, ends.lasts)
        )
        return _edges(replace(ends, firsts=firsts, lasts=lasts))

    def joined(self, left: Edges, right: Edges) -> tuple[Edges, list[Whitened]]:
        width = max((each["rows"].shape[1] for each in (left, right) if len(each["rows"])), default=0)
        ends, _, pairs = _ends(left, width).then(_ends(right, width))
        return _edges(ends), self._paired(pairs)

    def closed(self, edges: Edges) -> list[Whitened]:
        return self._paired(_ends(edges, edges["rows"].shape[1]).starts()[1])


def _tile(rows: Floats, like: Tile | None) -> Tile:
    """From rows laid out as `like`'s dense values, sparse values and their columns; or else from whole rows."""
    values = np.ascontiguousarray(rows[:, :-1].T)
    if like is None:
        return Tile.of(values)
    dense, value, index = np.split(values, [len(like.columns), len(like.columns) + like.slots])
    return Tile(like.size, like.columns, dense, index.astype(np.uint32), value)


def _edges(ends: Ends) -> Edges:
    """With `rows` only for the lanes that kept some."""
    kept = ends[ends.leads > 0]
    lanes = {name: values for name, values in vars(ends).items() if name not in ("firsts", "lasts")}
    return {"lanes": lanes, "folds": kept.firsts[:, -1], "rows": np.vstack([kept.firsts, kept.lasts])[:, :-1]}


def _ends(edges: Edges, width: int) -> Ends:
    has_rows = edges["lanes"]["leads"] > 0
    firsts, lasts = np.zeros((2, len(has_rows), width + 1))
    if has_rows.any():
        firsts[has_rows, :-1], lasts[has_rows, :-1] = np.split(edges["rows"], 2)
        firsts[has_rows, -1] = edges["folds"]
    return Ends(**edges["lanes"], firsts=firsts, lasts=lasts)
