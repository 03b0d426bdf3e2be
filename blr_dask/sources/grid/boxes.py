"""Index arithmetic for grids: a run of C-order rows is a few boxes, and a box meets some chunks."""

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

Box = tuple[range, ...]
FilledBox = tuple[Box, NDArray[Any]]


def shape_of(box: Box) -> tuple[int, ...]:
    """The lengths of a box's sides."""
    return tuple(map(len, box))


def slices(box: Box, within: Box | None = None) -> tuple[slice, ...]:
    """The index of `box` in an array that holds `within`, or else everything."""
    origin = [side.start for side in within] if within else [0] * len(box)
    return tuple(slice(side.start - at, side.stop - at) for side, at in zip(box, origin, strict=True))


def overlap(one: Box, other: Box) -> Box:
    """What two boxes share. Some side is empty if they share nothing."""
    return tuple(range(max(a.start, b.start), min(a.stop, b.stop)) for a, b in zip(one, other, strict=True))


def covers(outer: Box, inner: Box) -> bool:
    """Whether one box lies wholly in another."""
    return all(a.start <= b.start and b.stop <= a.stop for a, b in zip(outer, inner, strict=True))


def hull(boxes: Sequence[Box]) -> Box:
    """The smallest box that holds them all."""
    return tuple(
        range(min(side.start for side in sides), max(side.stop for side in sides))
        for sides in zip(*boxes, strict=True)
    )


def slabs(shape: Sequence[int], start: int, stop: int) -> Iterator[Box]:
    """The fewest boxes that hold rows start:stop, in order."""
    while start < stop:
        corner = []
        axis = -1
        stride = 1
        for each in range(len(shape)):
            inner = math.prod(shape[each + 1 :])
            corner.append(start // inner % shape[each])
            if start % inner == 0 and start + inner <= stop:
                axis = each
                stride = inner
                break
        count = min((stop - start) // stride, shape[axis] - corner[axis])
        yield (
            *(range(at, at + 1) for at in corner[:axis]),
            range(corner[axis], corner[axis] + count),
            *map(range, shape[axis + 1 :]),
        )
        start += count * stride


def chunks_met(box: Box, chunk: Sequence[int]) -> Iterator[tuple[int, ...]]:
    """The indices of the regular chunks that the box meets."""
    spans = (range(side.start // n, -(-side.stop // n)) for side, n in zip(box, chunk, strict=True))
    return itertools.product(*spans)


def chunk_box(index: Sequence[int], chunk: Sequence[int]) -> Box:
    """The extent of the regular chunk at that index."""
    return tuple(range(at * n, (at + 1) * n) for at, n in zip(index, chunk, strict=True))


def assembled(box: Box, pieces: Iterable[FilledBox]) -> NDArray[Any]:
    """The box's values from pieces that cover it between them: a view, if one piece does."""
    whole = None
    for extent, values in pieces:
        if covers(extent, box):
            return values[slices(box, extent)] if box else values
        if all(shared := overlap(extent, box)):
            if whole is None:
                whole = np.empty(shape_of(box), object if values.dtype.kind in "SU" else values.dtype)
            whole[slices(shared, box)] = values[slices(shared, extent)]
    assert whole is not None
    return whole
