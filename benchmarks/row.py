"""One row's prediction with an interval, from a dict, beside the building of the dataset that it returns."""

import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

import blr_dask

_ROWS = 20_000
_ROW = {"price": 0.4, "size": 1.5, "shop": "s7", "item": "i12", "day": "2024-03-05"}
_WRITTEN = [
    {"kind": "spline", "columns": ["price", "size"]},
    {"kind": "categorical", "columns": ["shop", "item"]},
]
_MODELS: dict[str, dict[str, Any]] = {
    "two splines and two factors": {"features": _WRITTEN},
    "terms that `auto` chose, with a date": {"features": "auto"},
    "the first, with a derived column": {"features": _WRITTEN, "derive": {"size": "size * 2"}},
}


def sales(rows: int) -> pd.DataFrame:
    random = np.random.default_rng(0)
    price, size = random.uniform(0, 2, (2, rows))
    shop, item, day = (random.integers(count, size=rows) for count in (20, 100, 730))
    mean = np.sin(3 * price) * size + np.cos(shop) * price + np.sin(item) + (day % 7 > 4) + np.sin(day / 58.1)
    return pd.DataFrame(
        {
            "price": price,
            "size": size,
            "shop": [f"s{each}" for each in shop],
            "item": [f"i{each}" for each in item],
            "day": pd.Timestamp("2023-01-01") + pd.to_timedelta(day, "D"),
            "sales": random.normal(mean),
        }
    )


def _milliseconds(work: Callable[[], Any], calls: int = 50) -> float:
    began = time.thread_time()
    for _ in range(calls):
        work()
    return 1000 * (time.thread_time() - began) / calls


def compare(name: str, model: blr_dask.Model) -> None:
    """The medians of seven rounds, in which the two take turns."""
    predict = partial(model.predict, _ROW, interval=0.9)
    answer = predict()
    xr.testing.assert_identical(answer, model.predict(pd.DataFrame([_ROW]), interval=0.9).compute())
    build = partial(
        xr.Dataset, {name: ("row", each.data) for name, each in answer.items()}, attrs=answer.attrs
    )
    ours, building = np.median([[_milliseconds(predict), _milliseconds(build)] for _ in range(7)], axis=0)
    print(
        f"  {name:<40}{ours:6.2f} ms, {ours / building:5.1f} times its dataset's {building:.2f} ms (target: 12)",
        flush=True,
    )


def row(folder: Path, share: float) -> None:
    frame = sales(int(_ROWS * share))
    for name, keys in _MODELS.items():
        compare(name, blr_dask.fit(frame, target="sales", **keys))
