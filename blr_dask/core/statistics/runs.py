"""Runs: four slots that fill four adjacent columns in every row, as a spline's do.

A product with a run is one vector operation, which halves the cost of an additive model's Gram matrix.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import extending, types
from numba.core import cgutils

from blr_dask.core.block import Floats, Integers
from blr_dask.core.compiled import compiled
from blr_dask.core.statistics.sparse import Index


def divided(index: Index) -> tuple[Integers, Integers]:
    """The first slot of each run, and the slots that are in none."""
    follows = (index[1:] - index[:-1] == 1).all(axis=1).tolist()
    runs, singles, slot = [], [], 0
    while slot < len(index):
        if follows[slot : slot + 3] == [True] * 3:
            runs.append(slot)
            slot += 4
        else:
            singles.append(slot)
            slot += 1
    return np.array(runs, int), np.array(singles, int)


def _four(typing: Any, matrix: Any, i: Any, j: Any, scale: Any, values: Any) -> Any:
    """matrix[i, j:j + 4] += scale·values, for a C-ordered matrix. Numba vectorises only long loops."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        array = context.make_array(matrix)(context, builder, arguments[0])
        vector = ir.VectorType(ir.DoubleType(), 4)
        first = cgutils.get_item_pointer(context, builder, matrix, array, arguments[1:3])
        place = builder.bitcast(first, vector.as_pointer())
        scales = terms = ir.Constant(vector, None)
        for lane in range(4):
            number = ir.IntType(32)(lane)
            scales = builder.insert_element(scales, arguments[3], number)
            terms = builder.insert_element(terms, builder.extract_value(arguments[4], lane), number)
        builder.store(builder.fadd(builder.load(place, align=8), builder.fmul(scales, terms)), place, align=8)

    return types.void(matrix, types.intp, types.intp, types.float64, values), generate


_add_four: Any = extending.intrinsic(_four)


@compiled
def add_runs(index: Index, value: Floats, runs: Integers, singles: Integers, half: Floats) -> None:
    """As sparse.add_pairs, for the pairs of slots of which at least one is in a run."""
    for place, a in enumerate(runs):
        for b in runs[place:]:
            share = 0.5 if a == b else 1.0
            for row in range(index.shape[1]):
                four = (value[a, row], value[a + 1, row], value[a + 2, row], value[a + 3, row])
                i, j = index[b, row], index[a, row]
                for k in range(4):
                    _add_four(half, i + k, j, share * value[b + k, row], four)
        for b in singles:
            for row in range(index.shape[1]):
                four = (value[a, row], value[a + 1, row], value[a + 2, row], value[a + 3, row])
                _add_four(half, index[b, row], index[a, row], value[b, row], four)
