"""Features of numbers that may be missing."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import sparse

from blr_dask.arrays.block import Block, Flags, Floats, Integers
from blr_dask.features.basis import Basis, Entries, Index, Labels
from blr_dask.solvers.structure import Scales, VarianceComponent


class TypicalValues(NamedTuple):
    """An ordinary value of a column, and two that show how far it usually strays."""

    middle: float
    low: float
    high: float


class WithMissingIndicators(Basis):
    """A basis, and then an indicator for each of its inputs that was `missing` in some training row.

    A missing input counts as its middle value, so nothing depends on the input's origin. In a sparse basis
    the indicator takes the place of the other features, as one more level would.
    """

    def __init__(self, plain: Basis, typical: Mapping[str, TypicalValues], missing: Collection[str]) -> None:
        self.plain = plain
        self.typical = {name: typical[name] for name in plain.numbers}
        self.missing = [name for name in plain.numbers if name in missing]
        self.label = plain.label
        self.numbers = plain.numbers
        self.periods = plain.periods
        self.size = plain.size + len(self.missing)
        self.slots = plain.slots
        self.unbounded = (np.arange(self.size) < plain.size) & plain.unbounded
        self.amplification = plain.amplification
        self.sums_to_one = plain.sums_to_one
        self.is_local = plain.is_local
        self.is_shifted = plain.is_shifted
        self.is_smoother = plain.is_smoother
        self.curve_key = plain.curve_key
        self.is_daily = plain.is_daily
        self.timezone = plain.timezone

    @property
    def extrapolated(self) -> tuple[str, ...]:
        return self.plain.extrapolated

    def names(self) -> list[str]:
        return [*self.plain.names(), *(f"{name}[missing]" for name in self.missing)]

    def labels(self, chosen: Integers) -> Labels:
        """An indicator's label is its column."""
        values = [*range(self.plain.size), *self.missing]
        return [[values[each] for each in chosen.tolist()]]

    def find(self, labels: Labels) -> Integers:
        places: dict[object, int] = {name: place for place, name in enumerate(self.missing, self.plain.size)}
        return np.array([each if isinstance(each, int) else places.get(each, -1) for each in labels[0]], int)

    def fill(self, block: Block, value: Floats, index: Index) -> None:
        gaps = {name: np.isnan(block.numbers[name]) for name in self.numbers}
        middles = {name: self.typical[name].middle for name in gaps if gaps[name].any()}
        filled = _filled(block, middles)
        if not self.slots:
            self.plain.fill(filled, value[: self.plain.size], index)
            for place, name in enumerate(self.missing, self.plain.size):
                value[place] = gaps[name]
            return
        self.plain.fill(filled, value, index)
        for name in middles.keys() & self.missing:
            rows = np.flatnonzero(gaps[name])
            # The slots stay on adjacent columns, which the kernel is quickest at.
            index[:, rows] = np.arange(self.size - self.slots, self.size)[:, None]
            value[:, rows] = np.eye(self.slots)[:, -1:]

    def lacks(self, block: Block) -> Flags:
        flags = np.zeros(block.rows, bool)
        for name in self.numbers:
            if name not in self.missing:
                flags |= np.isnan(block.numbers[name])
        return flags

    def stand_in(self, block: Block) -> Entries:
        """Half the change from a low value to a high one: what not knowing the input leaves in doubt."""
        if not (lacking := self.lacks(block)).any():
            return self.entries(block)
        if self.plain.gap_value is not None:
            index, value = self.entries(block)
            value[:, lacking] = self.plain.gap_value * np.eye(self.slots, 1)
            return index, value
        lows = {}
        highs = {}
        for name, (middle, low, high) in self.typical.items():
            if name in self.periods:
                low, high = middle - self.periods[name] / 4, middle + self.periods[name] / 4
            if name not in self.missing:
                lows[name], highs[name] = low, high
        low_index, low_value = self.entries(_filled(block, lows))
        high_index, high_value = self.entries(_filled(block, highs))
        signs = np.where(lacking, -1.0, 1.0)
        return np.vstack([high_index, low_index]), np.vstack([high_value, signs * low_value]) / 2

    def overshoot(self, block: Block) -> Floats | None:
        return self.plain.overshoot(block)

    def shift(self, sign: int) -> sparse.csc_array:
        return sparse.block_diag([self.plain.shift(sign), sparse.eye_array(len(self.missing))], format="csc")

    def components(self, scales: Scales | None) -> list[VarianceComponent]:
        """Each indicator has its own precision, about the mean effect of the rows that have a value."""
        if not self.missing:
            return self.plain.components(scales)
        if self.is_local and scales is None:
            return super().components(scales)
        size = self.plain.size
        own = None if scales is None else scales[:size]
        pull = np.zeros((len(self.missing), size))
        if scales is not None and len(self.numbers) == 1:
            gap = self.entries(Block(1, {self.numbers[0]: np.array([np.nan])}))[1][:, 0]
            at_gap = np.zeros(size) if self.slots else gap[:size]
            share = scales.means[size]
            pull[0] = (scales.means[:size] - at_gap) / max(1 - share, 1e-12)
            own = replace(scales[:size], means=pull[0] + at_gap)
        components = []
        for component in self.plain.components(own):
            rows = np.ones((len(pull), 1)) if component.is_constant else pull @ component.factor
            factor = sparse.vstack([component.factor, sparse.csc_array(rows)], format="csc")
            components.append(replace(component, factor=factor))
        identity = sparse.eye_array(self.size, format="csc")
        places = enumerate(self.missing, size)
        return components + [
            VarianceComponent(f"{name}[missing]", identity[:, [place]], is_plain=bool(np.any(self.unbounded)))
            for place, name in places
        ]


def _filled(block: Block, values: Mapping[str, float]) -> Block:
    """With these values where their columns are missing."""
    for name, value in values.items():
        block = block.having(name, np.where(np.isnan(block.numbers[name]), value, block.numbers[name]))
    return block
