"""The compiled evaluation of cubic B-splines."""

import numpy as np

from blr_dask.core.block import Floats
from blr_dask.core.compiled import compiled
from blr_dask.features.base import Index


@compiled
def fill_splines(inputs: Floats, span: float, size: int, cyclic: bool, value: Floats, index: Index) -> None:
    """The four non-zero splines at each of the finite `inputs`, which count from the start of the range."""
    pieces = size if cyclic else size - 3
    scale = pieces / span
    if cyclic:
        inputs = inputs % span
    for row in range(len(inputs)):
        place = inputs[row] * scale
        inside = min(max(place, 0.0), float(pieces))
        piece = min(np.floor(inside), pieces - 1.0)
        beyond, u = place - inside, inside - piece
        v = 1.0 - u
        value[0, row] = v * v * (v / 6.0 - beyond / 2.0)
        value[1, row] = 2.0 / 3.0 - u * u * (1.0 - u / 2.0) + beyond * u * (1.5 * u - 2.0)
        value[2, row] = 2.0 / 3.0 - v * v * (1.0 - v / 2.0) - beyond * v * (1.5 * v - 2.0)
        value[3, row] = u * u * (u / 6.0 + beyond / 2.0)
        index[0, row] = np.int32(piece)
    for slot in range(1, 4):
        for row in range(len(inputs)):
            column = index[0, row] + slot
            index[slot, row] = column - size if column >= size else column
