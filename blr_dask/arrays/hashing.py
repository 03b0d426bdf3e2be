"""64-bit keys for the labels of categorical columns."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from blr_dask.arrays.block import Integers, Levels


def hashed(columns: Sequence[Levels], within: Integers | None = None) -> Integers:
    """A key for each row's labels, whatever else its block holds. It is 0 where a label is missing.

    Rows that differ in the keys `within` get different keys too.
    """
    keys = np.zeros(len(columns[0].codes), np.uint64) if within is None else within.astype(np.uint64)
    for each in columns:
        own = pd.util.hash_array(np.array([*each.labels, ""], object), categorize=False)
        keys = (keys ^ keys >> 29) * np.uint64(0x9E3779B97F4A7C15) + own[each.codes]
    return keys.view(np.int64) * np.all([each.codes >= 0 for each in columns], axis=0)
