"""A source read whole, for tests to look at."""

import pickle

import numpy as np
from dask.delayed import Delayed

from blr_dask.arrays.block import Block
from blr_dask.sources import ReadOptions, Request, open_table


class Read:
    """A whole source, read as the engine would: in ranges of `every` rows, by pickled readers."""

    def __init__(self, source, numbers=(), levels=(), raw=(), anchor=(), every=None, known=None, **options):
        self.request = Request(tuple(numbers), tuple(levels), tuple(raw))
        self.table = open_table(source, self.request, ReadOptions(**options), anchor, known)
        self.blocks = [
            block
            for file in self.table.files
            for start in range(0, file.rows, every or max(1, file.rows))
            for block in self.reader(start, min(file.rows, start + (every or file.rows)), file).blocks()
        ]
        whole = Block.joined(self.blocks or [Block(0)])
        assert whole.rows == self.table.rows
        for block in self.blocks:
            for values in block.numbers.values():
                assert values.dtype == np.float64 and values.flags.c_contiguous and len(values) == block.rows
            for name, values in block.raw.items():
                assert values.dtype == self.table.raw_types[name]
            for each in block.levels.values():
                assert len(set(each.labels)) == len(each.labels)
        self.numbers, self.raw, self.notes = whole.numbers, whole.raw, whole.notes
        self.levels = {
            name: [each.labels[code] if code >= 0 else None for code in each.codes]
            for name, each in whole.levels.items()
        }

    def reader(self, start, stop, file=None):
        reader = (file or self.table.files[0]).reader(self.request, start, stop)
        return pickle.loads(pickle.dumps(reader.compute() if isinstance(reader, Delayed) else reader))
