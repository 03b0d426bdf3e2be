"""A column that cannot be read matters only to a job that uses it."""

import datetime
import json
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pytest
import zarr

from blr_dask.errors import BlrError


@pytest.mark.parametrize(
    "odd",
    [
        pl.Series([2**127 - 1], dtype=pl.Int128),
        pl.Series([1], dtype=pl.UInt128),
        pl.Series([[1]], dtype=pl.List(pl.Int128)),
        pl.Series([{"a": 1}], dtype=pl.Struct({"a": pl.Int128})),
    ],
)
def test_wide_integers_of_polars(read, tmp_path, odd):
    instant = pl.Series([datetime.datetime(1970, 1, 2, 1)]).dt.replace_time_zone("CET")
    frame = pl.DataFrame({"wait": [datetime.timedelta(2)], "odd": odd, "at": instant})
    frame.write_parquet(tmp_path / "t.parquet")
    for source in frame, frame.lazy(), tmp_path / "t.parquet":
        found = read(source, ["wait", "at"])
        assert (found.numbers["wait"].tolist(), found.numbers["at"].tolist()) == ([2], [1])
        assert found.table.source_types["at"].tz == "CET"
    with pytest.raises(BlrError, match=r"'odd' .* has the type"):
        read(tmp_path / "t.parquet", ["odd"])


@pytest.mark.parametrize("odd", [[Decimal("inf")], ["\ud800"], [1j], [np.ones((2, 2))], [2**200]])
def test_odd_objects_in_a_frame(read, odd):
    frame = pd.DataFrame({"x": np.ones(1, np.longdouble), "odd": pd.Series(odd, dtype=object)})
    assert read(frame, ["x"]).numbers["x"].tolist() == [1]


@pytest.mark.parametrize(
    "change", [{"data_type": "int128"}, {"codecs": [{"name": "bytes"}, {"name": "new"}]}]
)
def test_a_zarr_array_of_an_unknown_type_or_codec(read, tmp_path, change):
    group = zarr.open_group(tmp_path / "t.zarr")
    for name in "x", "odd":
        group.create_array(name, data=np.ones(1))
    document = tmp_path / "t.zarr/odd/zarr.json"
    document.write_text(json.dumps(json.loads(document.read_text()) | change))
    assert read(tmp_path / "t.zarr", ["x"]).numbers["x"].tolist() == [1]
    with pytest.raises(BlrError, match=r"'odd' .* cannot be opened by Zarr: .*(int128|new)"):
        read(tmp_path / "t.zarr", ["odd"])
