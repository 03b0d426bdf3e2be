"""A pandas index that several threads may search at once."""

import pandas as pd

from blr_dask.arrays.block import Integers


def shared_index(keys: Integers) -> pd.Index:
    """An index of distinct keys. Its hash table is built now, since pandas does not guard that against threads."""
    index = pd.Index(keys)
    index.get_indexer(index[:1])
    return index
