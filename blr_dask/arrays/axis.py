"""One dimension of a grid whose cells are rows in C order."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from blr_dask.arrays.block import Integers


@dataclass(frozen=True)
class Axis:
    """Neighbours along it are `stride` rows apart. The first dimension may grow, and so has no `length`."""

    name: str
    stride: int
    length: int | None

    @staticmethod
    def of(sizes: Mapping[str, int], name: str) -> "Axis":
        """The dimension of that name."""
        place = [*sizes].index(name)
        return Axis(name, math.prod([*sizes.values()][place + 1 :]), sizes[name] if place else None)

    def steps(self, positions: Integers) -> Integers:
        """Each row's index along the dimension."""
        steps = positions // self.stride
        return steps % self.length if self.length else steps

    def run_of_steps(self, start: int, rows: int) -> Integers:
        """The same for consecutive rows, without a division for each."""
        if self.length and (period := self.stride * self.length) < rows:
            return np.tile(self.run_of_steps(start, period), -(-rows // period))[:rows]
        bounds = np.arange(start // self.stride, -(-(start + rows) // self.stride) + 1) * self.stride
        return np.repeat(self.steps(bounds[:-1]).astype(np.int32), np.diff(bounds.clip(start, start + rows)))

    def lines(self, positions: Integers) -> Integers:
        """The number of each row's line along the dimension, in the C order of the other dimensions."""
        lines = positions - positions // self.stride * self.stride
        if self.length:
            lines += positions // (self.stride * self.length) * self.stride
        return lines
