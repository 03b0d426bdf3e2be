"""A set of basis functions that are evaluated together. Terms make bases, and a feature map sets them side by side."""

from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from types import MappingProxyType

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from blr_dask.arrays.block import Block, Flags, Floats, Integers
from blr_dask.solvers.structure import Scales, VarianceComponent

Index = NDArray[np.uint32]
Entries = tuple[Index, Floats]  # each is (entries in a row, rows)

# A feature's label is a value for each part of its basis: an index, a level, or what marks a missing input.
# It stays the same when levels come and go, and is turned into a name only to be shown.
Value = int | str | None
Labels = Sequence[Sequence[Value]]  # (parts, features)


@dataclass(frozen=True)
class Unseen:
    """The `rows` that need a weight which the basis lacks, and `features` (rows, size) that stand in for it.

    `cells` tell apart the weights that rows with the same levels need, if they differ.
    """

    rows: Integers
    features: sparse.csr_array
    cells: Integers | None = None


@dataclass(frozen=True)
class OtherBases:
    """What a basis must know of the others in its map, to avoid repeating their variance components.

    `keys` are those of all the bases, and `superseded` those of the splines that have a finer one of the same curve.
    """

    keys: frozenset[Hashable] = frozenset()
    superseded: frozenset[Hashable] = frozenset()


class Basis:
    """A set of `size` basis functions of some columns.

    A sparse one has `slots` non-zeros in each row, and a dense one has 0 slots.
    `unbounded` features grow with the data's units. `amplification` is how far their offset from zero
    magnifies rounding in ΦᵀΦ when no shift removes it.
    """

    label: str
    size: int
    key: Hashable = None  # in one map, bases with the same key have the same features
    curve_key: Hashable = None  # equal for cubic splines that differ only in how many knots they have
    numbers: tuple[str, ...] = ()
    levels: Mapping[str, Sequence[str]] = MappingProxyType({})  # each categorical column's labels
    periods: Mapping[str, float] = MappingProxyType({})  # of the numbers in which it repeats
    timezone: str | None = None  # the clock of its period
    missing: Sequence[str] = ()  # the inputs that have a weight for being missing
    slots = 0
    unbounded: bool | Flags = False
    amplification = 1.0
    sums_to_one = False  # in every row
    is_smoother = False  # it can come close to any smooth function
    is_local = False  # it is sparse and bounded, and its weights are independent under one precision
    is_daily = False  # it is constant within a day, and zero on most
    gap_value: float | None = None  # if set, the first missing input acts as this value on a new weight
    is_shifted = False  # its inputs are taken about a centre, which the intercept or `margins` make up for

    @property
    def parts(self) -> tuple["Basis", ...]:
        """The bases of which it is the product."""
        return (self,)

    @property
    def margins(self) -> tuple["Basis", ...]:
        """The bases of lower order that a shift of its inputs spills into, besides the intercept."""
        return ()

    @property
    def extrapolated(self) -> tuple[str, ...]:
        """The numbers in which it neither repeats nor stays flat beyond the training range."""
        return tuple(name for name in self.numbers if name not in self.periods)

    def names(self) -> list[str]:
        """A name for each feature, to show."""
        return [f"{self.label}[{j}]" for j in range(self.size)]

    def labels(self, chosen: Integers) -> Labels:
        """The labels of the features at these indices."""
        return [chosen.tolist()]

    def find(self, labels: Labels) -> Integers:
        """The indices of the features with these labels; −1 for one that it lacks."""
        return np.array(labels[0], int)

    def fill(self, block: Block, value: Floats, index: Index) -> None:
        """Write `value` (size, rows) if dense; else `value` and `index`, both (slots, rows)."""
        raise NotImplementedError

    def combine(self, entries: Sequence[Entries], value: Floats, index: Index) -> None:
        """Fill a product from the entries of its parts, which other products may share."""
        raise NotImplementedError

    def components(self, scales: Scales | None) -> list[VarianceComponent]:
        """The evidence prior's components over its margins and itself. A product's part may have no `scales`."""
        return [VarianceComponent(self.label, sparse.eye_array(self.size, format="csc"))]

    def own_components(self, scales: Scales, others: OtherBases) -> list[VarianceComponent]:
        """Its components, less those that other bases take over."""
        components = self.components(scales)
        return components[1:] if self.key in others.superseded else components

    def shift(self, sign: int) -> sparse.csc_array:
        """The user's features as sums of the shifted ones, or with sign −1 the reverse.

        It has a column for each feature, and rows for a constant 1, for its margins and for itself.
        """
        steps = np.arange(self.size + 1)
        return sparse.csc_array((np.ones(self.size), steps[1:], steps), (self.size + 1, self.size))

    def entries(self, block: Block) -> Entries:
        """The index and value of each row's entries, whether dense or sparse."""
        value = np.empty((self.slots or self.size, block.rows))
        index = np.empty(value.shape, np.uint32)
        if not self.slots:
            index[:] = np.arange(self.size)[:, None]
        self.fill(block, value, index)
        return index, value

    def matrix(self, block: Block) -> sparse.csr_array:
        """The features as (rows, size)."""
        return as_matrix(self.entries(block), self.size)

    def lacks(self, block: Block) -> Flags:
        """The rows with a level, or a missing input, for which it has no weight."""
        return np.zeros(block.rows, bool)

    def stand_in(self, block: Block) -> Entries:
        """Each row's entries; where it `lacks` a weight, features whose weights have a like prior."""
        return self.entries(block)

    def unseen(self, block: Block) -> Iterator[Unseen]:
        """What the prior must supply for these rows."""
        if len(rows := np.flatnonzero(self.lacks(block))):
            yield Unseen(rows, as_matrix(self.stand_in(block[rows]), self.size))

    def overshoot(self, block: Block) -> Floats | None:
        """If it is cautious and some rows lie beyond its range: their value on a new weight, negative below it."""
        return None

    def stand_in_beyond(self, block: Block, part: int, values: Floats) -> Entries:
        """Entries on weights with a like prior, for rows in which one of its `parts` has these values on a new one."""
        return np.zeros((1, block.rows), np.uint32), values[None]


def distinct(names: Iterable[str]) -> list[str]:
    """A name that two terms share becomes `x`, then `x (2)`."""
    result = list(names)
    if len(set(result)) < len(result):
        seen: Counter[str] = Counter()
        for place, name in enumerate(result):
            seen[name] += 1
            if seen[name] > 1:
                result[place] = f"{name} ({seen[name]})"
    return result


def as_matrix(entries: Entries, size: int) -> sparse.csr_array:
    """Entries as a (rows, size) matrix."""
    index, value = entries
    slots, rows = index.shape
    starts = np.arange(rows + 1) * slots
    return sparse.csr_array((value.T.ravel(), index.T.ravel().astype(int), starts), (rows, size))
