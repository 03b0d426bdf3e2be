"""Which columns of [Φ | t] belong to the levels of one huge factor, and which are the rest."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from blr_dask.arrays.block import Integers


@dataclass(frozen=True)
class LevelLayout:
    """Among `size` columns, each of `count` levels owns k: its j-th is firsts[j] + level·strides[j]."""

    size: int
    count: int
    firsts: tuple[int, ...]
    strides: tuple[int, ...]

    @staticmethod
    def of(owned: Integers, size: int) -> "LevelLayout":
        """From the columns (levels, k) of two levels or more."""
        return LevelLayout(size, len(owned), tuple(owned[0].tolist()), tuple((owned[1] - owned[0]).tolist()))

    @property
    def width(self) -> int:
        """k, the columns that a level owns."""
        return len(self.firsts)

    def owned(self, levels: Integers | None = None) -> Integers:
        """The columns of these levels, or of all: (levels, k)."""
        levels = np.arange(self.count) if levels is None else levels
        return np.array(self.firsts) + levels[:, None] * np.array(self.strides)

    @property
    def rest(self) -> Integers:
        """The columns that no level owns, which end in the targets."""
        return _tables(self)[0]

    @property
    def places(self) -> Integers:
        """For each column its place in the rest, or else the negative number ~(level·k + j)."""
        return _tables(self)[1]

    def lines(self, levels: Integers) -> Integers:
        """level·k + j for each of these levels and each j."""
        return (levels[:, None] * self.width + np.arange(self.width)).ravel()


@lru_cache(maxsize=2)  # so that a layout stays small enough to travel with every statistic
def _tables(layout: LevelLayout) -> tuple[Integers, Integers]:
    places = np.zeros(layout.size, np.int32)
    places[layout.owned().ravel()] = ~np.arange(layout.count * layout.width)
    rest = np.flatnonzero(places == 0)
    places[rest] = np.arange(len(rest))
    return rest, places
