"""`per` with more groups than memory: refused before any statistic is made, on tables as on grids."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import blr_dask
from blr_dask import BlrError
from blr_dask.execution.memory import Limits
from blr_dask.fitting.groups.accumulate import GroupAccumulation
from blr_dask.fitting.outline import outline
from blr_dask.model_spec import ModelSpec

GIB = 2**30
WIDE = {"target": "t", "features": [{"kind": "spline", "columns": ["x"], "size": 289}], "per": "shop"}
VALUES = np.random.default_rng(0).random((2, 3, 100_000))
GRID = xr.Dataset({"t": (("day", "shop"), VALUES[0]), "x": (("day", "shop"), VALUES[1])})
TABLE = pd.DataFrame({"t": VALUES[0].ravel(), "x": VALUES[1].ravel(), "shop": np.arange(300_000) // 3})


@pytest.mark.parametrize("source", [TABLE, GRID], ids=["table", "grid"])
@pytest.mark.parametrize(
    ("client", "message"),
    [
        (6, r"100,000 groups with 290 features each need 64\.\d+ GiB on the client, which has 6\.00 GiB"),
        (
            100,
            r"100,000 groups with 290 features each need 1\d\d\.\d+ GiB on a worker, which can use 6\.00 GiB",
        ),
    ],
)
def test_too_many_groups_are_refused_at_once_with_both_sizes(source, client, message, monkeypatch):
    monkeypatch.setattr(Limits, "here", lambda: Limits(6 * GIB, 1, client * GIB))
    monkeypatch.setattr(GroupAccumulation, "__call__", lambda *_: pytest.fail("the pass began"))
    with pytest.raises(BlrError, match=message):
        blr_dask.fit(source, **WIDE)
    with pytest.raises(BlrError, match=message):
        outline(source, ModelSpec.parse(WIDE))


def test_the_projection_grows_with_the_groups():
    keys = WIDE | {"features": [{"kind": "spline", "columns": ["x"], "size": 9}]}
    few, many = (outline(TABLE[:rows], ModelSpec.parse(keys)).projection for rows in (3000, 300_000))
    roots = 8 * 99_000 * 55  # the packed triangles of ten weights
    assert 2 * roots < many.client - few.client < 4 * roots
    assert many.arithmetic == pytest.approx(100 * few.arithmetic, rel=0.01)
