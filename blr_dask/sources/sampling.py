"""A bounded sample of rows from all over a table, since its first rows are seldom typical."""

from collections.abc import Iterator

import numpy as np
from dask.delayed import Delayed

from blr_dask.arrays.block import Block
from blr_dask.sources.table import File, Request, Table

_MOST_CELLS = 2**23
_PLACES = 24


def sample(table: Table, request: Request) -> Block:
    """Every row of a small table. Of a large one, rows from a few places, or a share of a CSV file."""
    wanted = max(1000, _MOST_CELLS // len(request.names))
    files = [file for file in table.files if file.rows]
    if table.rows > wanted:
        files = [files[at] for at in np.unique(np.linspace(0, len(files) - 1, _PLACES).astype(int))]
    share = min(1.0, wanted / sum(file.rows for file in files))
    places = -(-_PLACES // len(files))
    return Block.joined([block for file in files for block in _blocks(file, request, share, places)])


def _blocks(file: File, request: Request, share: float, places: int) -> Iterator[Block]:
    runs = [(0, file.rows)]
    if file.seekable and share < 1:
        length = max(1, int(file.rows * share / places))
        starts = np.unique(np.linspace(0, file.rows - length, places).astype(int)).tolist()
        runs = [(start, start + length) for start in starts]
        share = 1
    random = np.random.default_rng(0)
    for start, stop in runs:
        reader = file.reader(request, start, stop)
        for block in (reader.compute() if isinstance(reader, Delayed) else reader).blocks():
            yield block[np.flatnonzero(random.random(block.rows) < share)].compacted()
