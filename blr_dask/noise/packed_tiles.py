"""Sparse tiles as plain matrices, so that a series' boundary rows take no more room than they do in a tile."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from blr_dask.arrays.block import Floats, Integers
from blr_dask.noise.boundary import BoundaryRows
from blr_dask.statistics.tile import Tile


class TilePairs(NamedTuple):
    """Rows that lie `gaps` steps after their predecessors in `before`. A gap of 0 starts a series."""

    rows: Tile
    before: Tile
    gaps: Integers
    folds: Integers | None


def packed(tile: Tile, folds: Integers | None) -> Floats:
    """(rows, width): each row's dense values, its sparse values, the columns of those, and its fold."""
    own_folds = np.zeros(tile.rows, int) if folds is None else folds
    return np.vstack([tile.dense, tile.value, tile.index, own_folds], dtype=np.float64).T


def packed_width(like: Tile) -> int:
    """How many numbers a packed row takes."""
    return len(like.columns) + 2 * like.slots + 1


def packed_parts(rows: Floats, like: Tile) -> list[Floats]:
    """Views of the four parts of packed rows."""
    return np.split(rows, np.cumsum([len(like.columns), like.slots, like.slots]), axis=1)


def unpacked(rows: Floats, like: Tile) -> tuple[Tile, Integers]:
    """The tile, which has the columns and the slots of `like`, and the folds."""
    dense, value, index, folds = (np.ascontiguousarray(each.T) for each in packed_parts(rows, like))
    return replace(like, dense=dense, index=index.astype(np.uint32), value=value), folds[0].astype(int)


@dataclass(frozen=True)
class TileBoundary:
    """Boundary rows that are `packed` from tiles `like` this one, which is None if no row was kept."""

    rows: BoundaryRows
    like: Tile | None

    def as_tree(self, named: Callable[[Integers], Any]) -> dict[str, Any]:
        """As plain values. `named` names rising columns, so that a feature map with other levels can place them."""
        if self.like is None:
            return {"rows": vars(self.rows)}
        kept = self.rows[self.rows.leads > 0]
        indices = [unpacked(each, self.like)[0].index.ravel() for each in (kept.firsts, kept.lasts)]
        used = np.unique(np.concatenate([self.like.columns, *indices]))
        layout = {"used": used, "names": named(used), "dense": self.like.columns, "slots": self.like.slots}
        return {"rows": vars(self.rows), **layout}

    @staticmethod
    def from_tree(tree: Any, placed: Callable[[Any], Integers | None], like: Tile) -> "TileBoundary | None":
        """The saved rows, for tiles `like` this one. None if those lack a column of theirs, or differ in slots."""
        rows = BoundaryRows(**tree["rows"])
        if "used" not in tree:
            return TileBoundary(rows, None)
        places = placed(tree["names"])
        if places is None or tree["slots"] != like.slots:
            return None

        def moved(values: Floats) -> Floats:
            old, folds = unpacked(values, replace(like, columns=tree["dense"]))
            dense = np.zeros((len(like.columns), old.rows))
            dense[np.searchsorted(like.columns, places[np.searchsorted(tree["used"], old.columns)])] = (
                old.dense
            )
            index = places[np.searchsorted(tree["used"], old.index)]
            return packed(replace(like, dense=dense, index=index.astype(np.uint32), value=old.value), folds)

        return TileBoundary(replace(rows, firsts=moved(rows.firsts), lasts=moved(rows.lasts)), like)
