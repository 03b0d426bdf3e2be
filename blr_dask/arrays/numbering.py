"""Numbers 0, 1, … for integer keys, in the order in which they are first met. Import this lazily: it compiles."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from blr_dask.arrays.block import Integers
from blr_dask.arrays.compiled import compiled

_SCATTER = 2654435761


@compiled
def _number(keys: Integers, table: Integers, known: Integers, count: int, numbers: Integers) -> int:
    """Open addressing in which neighbouring keys are neighbours, so that a run of cells stays in the cache."""
    mask = len(table) - 1
    for row in range(len(keys)):
        key = keys[row]
        place = (key + (key >> 32) * _SCATTER) & mask
        while table[place] >= 0 and known[table[place]] != key:
            place = (place + ((key * _SCATTER) >> 16 | 1)) & mask
        if table[place] < 0:
            table[place], known[count] = count, key
            count += 1
        numbers[row] = table[place]
    return count


class Numbering:
    """Call it with keys to get their numbers."""

    def __init__(self) -> None:
        self._table = np.empty(0, np.int32)
        self._known = np.empty(0, np.int64)
        self.count = 0

    @property
    def keys(self) -> Integers:
        """The key that has each number."""
        return self._known[: self.count]

    def __call__(self, keys: Integers) -> Integers:
        if (needed := self.count + len(keys)) > len(self._known):
            old = self.keys
            room = 1 << needed.bit_length()
            self._table = np.full(2 * room, -1, np.int32)
            self._known = np.empty(room, np.int64)
            _number(old, self._table, self._known, 0, np.empty(len(old), np.int64))
        numbers = np.empty(len(keys), np.int64)
        keys = np.ascontiguousarray(keys, np.int64)
        self.count = _number(keys, self._table, self._known, self.count, numbers)
        return numbers


def with_room(array: NDArray[Any], rows: int) -> NDArray[Any]:
    """The array, or a copy with zeros after it, so that it has at least this many rows."""
    if rows <= len(array):
        return array
    larger = np.zeros((max(rows, 2 * len(array)), *array.shape[1:]), array.dtype)
    larger[: len(array)] = array
    return larger
