"""Saved statistics take about as much room as their entries that are not zero, and come back bit for bit."""

import numpy as np
import pandas as pd
import pytest

from blr_dask.fitting.structures.dense import dense_block, dense_block_tree
from blr_dask.jobs import Job, steps
from blr_dask.statistics.statistic import Statistic
from blr_dask.storage.cache import StatisticsCache
from blr_dask.storage.packing import digest


@pytest.mark.parametrize("size", [5, 256, 300])
@pytest.mark.parametrize("shape", ["symmetric", "triangular", "uneven in one bit", "full"])
def test_every_bit_returns(tmp_path, size, shape):
    random = np.random.default_rng(0)
    full = random.standard_normal((size, size))
    upper = np.where(np.triu(random.random((size, size)) < 0.1) | np.eye(size, dtype=bool), full, 0.0)
    matrix = {"full": full, "triangular": np.asfortranarray(upper)}.get(shape, upper + upper.T)
    if shape == "uneven in one bit":
        matrix[0, -1], matrix[-1, 0] = 0.0, -0.0
    cache = StatisticsCache(str(tmp_path), "")
    cache.put(digest(0), dense_block_tree(Statistic(matrix, False))[1])
    assert dense_block(cache.get(digest(0)), False).matrix.tobytes() == matrix.tobytes()


def test_a_wide_factor_saves_little_more_than_its_rows(tmp_path):
    random = np.random.default_rng(0)
    for month in range(4):
        frame = pd.DataFrame({"item": random.integers(400, size=1500), "t": random.normal(size=1500)})
        frame.to_parquet(tmp_path / f"{month}.parquet")
    keys = {"source": f"{tmp_path}/*.parquet", "target": "t", "model": f"{tmp_path}/model"}
    steps.train(Job.parse(keys | {"features": [{"kind": "categorical", "columns": ["item"]}]}), True)
    saved, source = (
        sum(path.stat().st_size for path in tmp_path.glob(pattern))
        for pattern in ("model/saved/*", "*.parquet")
    )
    assert 0 < saved < 3 * source
