"""Blocks of rows into tiles of [Φ | further columns], in memory that is reused."""

from collections.abc import Sequence

import numpy as np

from blr_dask.arrays.block import Block, Floats
from blr_dask.features.map import FeatureMap
from blr_dask.statistics.tile import Tile


def tile_rows(width: int) -> int:
    """Enough rows to outweigh Python's overhead, and few enough to stay in cache."""
    return int(np.clip(2 ** int(np.log2(600_000 / max(width, 1))), 1024, 16384))


class Tiler:
    """One thread's buffers. Each tile overwrites the one before."""

    def __init__(self, features: FeatureMap, further: int = 0) -> None:
        self.features = features
        self.size = features.size + further
        self.columns = np.flatnonzero(np.append(features.dense, np.ones(further, bool)))
        starts = [place.start for place in features.places]
        self._offsets = np.repeat(starts, [basis.slots for basis in features.bases]).astype(np.uint32)[
            :, None
        ]
        products = (basis for basis in features.bases if len(basis.parts) > 1)
        self._parts = {(part.key, part.size): part for basis in products for part in basis.parts}
        self._values = np.empty(0)
        self._index = np.empty(0, np.uint32)

    @property
    def width(self) -> int:
        """How many numbers a row takes."""
        return len(self.columns) + 2 * len(self._offsets)

    def empty(self) -> Tile:
        """A tile of no rows."""
        index = np.empty((len(self._offsets), 0), np.uint32)
        return Tile(self.size, self.columns, np.empty((len(self.columns), 0)), index, np.empty(index.shape))

    def __call__(self, encoded: Block, further: Sequence[Floats] = ()) -> Tile:
        """The rows' features, followed by the `further` columns."""
        rows = encoded.rows
        slots = len(self._offsets)
        height = len(self.columns) + slots
        if len(self._values) < height * rows:
            self._values = np.empty(height * rows)
            self._index = np.empty(slots * rows, np.uint32)
        values = self._values[: height * rows].reshape(height, rows)
        index = self._index[: slots * rows].reshape(slots, rows)
        slot = 0
        column = slots
        shared = {key: part.entries(encoded) for key, part in self._parts.items()}
        for basis in self.features.bases:
            if basis.slots:
                into = values[slot : slot + basis.slots], index[slot : slot + basis.slots]
                slot += basis.slots
            else:
                into = values[column : column + basis.size], index[:0]
                column += basis.size
            if len(basis.parts) > 1:
                basis.combine([shared[part.key, part.size] for part in basis.parts], *into)
            else:
                basis.fill(encoded, *into)
        index += self._offsets
        for place, each in enumerate(further, column):
            values[place] = each
        cells = encoded.cells if self.features.drift else None
        return Tile(self.size, self.columns, values[slots:], index, values[:slots], cells)
