"""The basis of a product in which only the cells that have rows get a weight."""

import math
from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np
from scipy import sparse

from blr_dask.arrays.block import Block, Floats, Integers
from blr_dask.features.basis import Basis, Entries, Index, Labels, Unseen, Value
from blr_dask.features.tensor_product import TensorProduct

_LARGEST_TABLE = 2**20  # past this many possible cells, a search takes the place of a table


class SeenCells(Basis):
    """The features of `whole` that have these `cells` for labels. `name` is its key in a survey's cells."""

    def __init__(self, name: str, whole: TensorProduct, cells: Labels) -> None:
        self.name = name
        self.whole = whole
        self.cells = cells
        self.label = whole.label
        self.size = len(cells[0])
        self.slots = whole.slots
        self.numbers = whole.numbers
        self.levels = whole.levels
        self.periods = whole.periods
        # A missing number has a weight only through the cells that it lies in.
        self.missing = [name for name in whole.missing if name in whole.levels]

    @property
    def parts(self) -> tuple[Basis, ...]:
        return self.whole.parts

    @property
    def extrapolated(self) -> tuple[str, ...]:
        return ()

    @cached_property
    def _codes(self) -> Integers:
        """Each feature's index in the whole product."""
        return self.whole.find(self.cells)

    @cached_property
    def _has_every_cell(self) -> bool:
        """Whether it has all the cells but those of missing numbers, which come last in their parts."""
        shape = [part.size - len({*part.missing} & {*part.numbers}) for part in self.parts]
        indices = np.unravel_index(self._codes[self._codes >= 0], self.whole.shape)
        return np.count_nonzero(np.all(np.transpose(indices) < shape, axis=1)) == math.prod(shape)

    @cached_property
    def _table(self) -> Integers:
        table = np.full(self.whole.size + 1, -1, np.int32)  # the last is for the code −1
        table[self._codes] = np.arange(self.size)
        return table

    @cached_property
    def _order(self) -> Integers:
        return np.argsort(self._codes)

    def _places(self, codes: Integers) -> Integers:
        """The features that have these indices in the whole product; −1 where there is none."""
        if self.whole.size <= _LARGEST_TABLE:
            return self._table.take(codes)
        nearest = self._order.take(np.searchsorted(self._codes[self._order], codes), mode="clip")
        return np.where(self._codes[nearest] == codes, nearest, -1)

    def names(self) -> list[str]:
        indices = np.unravel_index(self._codes, self.whole.shape)
        names = [np.array(part.names(), object)[each] for part, each in zip(self.parts, indices, strict=True)]
        return ["*".join(each) for each in zip(*names, strict=True)]

    def labels(self, chosen: Integers) -> Labels:
        return [[values[each] for each in chosen.tolist()] for values in self.cells]

    def find(self, labels: Labels) -> Integers:
        return self._places(self.whole.find(labels))

    def fill(self, block: Block, value: Floats, index: Index) -> None:
        self.combine([part.entries(block) for part in self.parts], value, index)

    def combine(self, entries: Sequence[Entries], value: Floats, index: Index) -> None:
        codes, values = self.whole.joined(entries)
        places = self._places(codes)
        np.multiply(values, places >= 0, out=value)
        np.maximum(places, 0, out=index, casting="unsafe")

    def stand_in_beyond(self, block: Block, part: int, values: Floats) -> Entries:
        _, products = self.whole.stand_in_beyond(block, part, values)
        return super().stand_in_beyond(block, 0, np.linalg.norm(products, axis=0))

    def unseen(self, block: Block) -> Iterator[Unseen]:
        """Every weight has the same prior, so the first stands in for any.

        A row may lie in several new cells. They are dealt by colour, which neighbouring hats never share, so
        that a row comes once in each lot and a cell always comes in the same lot.
        """
        lacks = self.whole.lacks(block)
        has_gaps = any(np.isnan(block.numbers[name]).any() for name in self.numbers)
        if self._has_every_cell and not (has_gaps or lacks.any()):
            return
        codes, values = self.whole.stand_in(block)
        slots, rows = np.nonzero((values != 0) & ((self._places(codes) < 0) | lacks))
        if not len(rows):
            return
        codes = codes[slots, rows]
        values = values[slots, rows]
        colours = np.zeros(len(rows), int)
        for part, indices in zip(self.parts, np.unravel_index(codes, self.whole.shape), strict=True):
            if part.slots > 1:
                colours = 3 * colours + np.where(indices == 0, 2, indices % 2)
        for colour in np.unique(colours):
            lot = np.flatnonzero(colours == colour)
            entries = (values[lot], np.zeros(len(lot), int), np.arange(len(lot) + 1))
            yield Unseen(rows[lot], sparse.csr_array(entries, (len(lot), self.size)), codes[lot])


def cells_with_rows(whole: TensorProduct, encoded: Block) -> frozenset[tuple[Value, ...]]:
    """The labels of the product's features that are not zero in all of these rows."""
    found = [np.empty(0, int)]
    step = max(2**18 // whole.slots, 1)
    for start in range(0, encoded.rows, step):
        rows = encoded[start : start + step]
        codes, values = whole.joined([part.entries(rows) for part in whole.parts])
        used = codes[values != 0]
        found.append(np.flatnonzero(np.bincount(used)) if whole.size <= _LARGEST_TABLE else np.unique(used))
    return frozenset(zip(*whole.labels(np.unique(np.concatenate(found))), strict=True))
