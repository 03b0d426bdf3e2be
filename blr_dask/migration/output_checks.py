"""The two digests in a format 2 output. They can be checked only against the job and the source's rows."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray


def output_settings(
    variables: Mapping[str, Any], attributes: Mapping[str, Any], sizes: Mapping[str, int]
) -> Any:
    """The tree whose digest was the output's `settings`. `attributes` are those that the output has."""
    first, *inner = sizes.items()
    own = {name: value for name, value in attributes.items() if name != "model_version"}
    return [variables, own, first[0], inner]


def rows_checksum(blocks: Iterable[Any], start: int) -> int:
    """The sum of the hashes of some blocks' rows and their positions, which begin at `start`."""
    total = 0
    for block in blocks:
        state = pd.util.hash_array(np.arange(start, start + block.rows))
        columns = [pd.util.hash_array(values) for _, values in sorted(block.numbers.items())]
        columns += [_hash_column(values) for _, values in sorted(block.raw.items())]
        for _, levels in sorted(block.levels.items()):
            columns.append(_hash_column(np.array([*levels.labels, ""], object))[levels.codes])
        for column in columns:
            state = pd.util.hash_array(state ^ column)
        total += int(state.sum())
        start += block.rows
    return total % 2**64


def _hash_column(values: NDArray[Any]) -> NDArray[np.uint64]:
    if values.dtype.kind == "f":
        with np.errstate(invalid="ignore"):
            whole = values.astype(np.int64)
        return pd.util.hash_array(np.where(whole == values, whole, values.astype(float).view(np.int64)))
    types: dict[str, Any] = {"T": object, "b": np.int64, "i": np.int64, "u": np.int64}
    return pd.util.hash_array(values.astype(types.get(values.dtype.kind, values.dtype), copy=False))
