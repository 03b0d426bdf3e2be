"""The compiled evaluation of B-splines."""

import numpy as np

from blr_dask.arrays.block import Floats
from blr_dask.arrays.compiled import compiled
from blr_dask.features.basis import Index

_ROUNDING = 1e-7  # of the distance between knots; a date in days is good to about 4e-12


@compiled
def fill_cubics(inputs: Floats, span: float, size: int, cyclic: bool, value: Floats, index: Index) -> None:
    """The four non-zero splines at each of the finite `inputs`, which count from the start of the range."""
    pieces = size if cyclic else size - 3
    scale = pieces / span
    if cyclic:
        inputs = inputs % span
    for row in range(len(inputs)):
        place = inputs[row] * scale
        inside = min(max(place, 0.0), float(pieces))
        piece = min(np.floor(inside), pieces - 1.0)
        beyond = place - inside
        u = inside - piece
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


@compiled
def fill_uneven_cubics(inputs: Floats, knots: Floats, taylor: Floats, value: Floats, index: Index) -> None:
    """As `fill_cubics`, from the splines' `taylor` coefficients about each of the `knots`, which start at 0."""
    for row in range(len(inputs)):
        knot = max(np.searchsorted(knots, inputs[row], side="right") - 1, 0)
        step = inputs[row] - knots[knot]
        bend = step if 0.0 <= inputs[row] < knots[-1] else 0.0  # beyond the range, only the line is left
        for slot in range(4):
            own = taylor[knot, slot]
            value[slot, row] = own[0] + step * (own[1] + bend * (own[2] + bend * own[3]))
            index[slot, row] = min(knot, len(knots) - 2) + slot


@compiled
def fill_hats(inputs: Floats, span: float, size: int, cyclic: bool, value: Floats, index: Index) -> None:
    """The two non-zero linear splines at each input, which are flat beyond the range."""
    pieces = size if cyclic else size - 1
    scale = pieces / span
    if cyclic:
        inputs = inputs % span
    for row in range(len(inputs)):
        place = min(max(inputs[row] * scale, 0.0), float(pieces))
        if abs(place - np.rint(place)) < _ROUNDING:  # rounding must not give rows to a knot's neighbour
            place = np.rint(place)
        piece = min(np.floor(place), pieces - 1.0)
        value[0, row], value[1, row] = 1.0 - (place - piece), place - piece
        index[0, row] = np.int32(piece)
        index[1, row] = np.int32(piece) + 1 if piece + 1.0 < size else 0


@compiled
def fill_steps(inputs: Floats, span: float, size: int, cyclic: bool, value: Floats, index: Index) -> None:
    """The one bin of each input. An input on an edge, to within rounding, is in the bin above."""
    scale = size / span
    for row in range(len(inputs)):
        piece = np.floor(inputs[row] * scale + _ROUNDING)
        value[0, row] = 1.0
        index[0, row] = np.int32(piece % size if cyclic else min(max(piece, 0.0), size - 1.0))


@compiled
def to_ranks(inputs: Floats, points: Floats) -> None:
    """Replace each input by its rank, between `points` (values, ranks). This search has no branch to miss."""
    values = points[0]
    ranks = points[1]
    slopes = (ranks[1:] - ranks[:-1]) / (values[1:] - values[:-1])
    below = np.zeros(len(inputs), np.uint32)
    left = len(slopes)
    while left > 1:
        half = np.uint32(left // 2)
        for row in range(len(inputs)):
            below[row] += half * np.uint32(values[below[row] + half] <= inputs[row])
        left -= left // 2
    for row in range(len(inputs)):
        at = below[row]
        inputs[row] = min(max(ranks[at] + (inputs[row] - values[at]) * slopes[at], 0.0), 1.0)
