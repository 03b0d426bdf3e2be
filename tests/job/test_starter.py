import numpy as np
import pandas as pd
import pytest
import yaml

from blr_dask.errors import BlrError
from blr_dask.job.starter import starter_job
from blr_dask.sources import ReadOptions, sampling

ROWS = 600
RANDOM = np.random.default_rng(0)
FRAME = pd.DataFrame(
    {
        "number": np.arange(ROWS),
        "customer": [f"c{row}" for row in range(ROWS)],
        "store_id": RANDOM.integers(20, size=ROWS),
        "size": RANDOM.normal(size=ROWS),
        "late": np.arange(ROWS) // 400,
        "no": RANDOM.choice(["a", "b"], ROWS),
        "007": RANDOM.normal(size=ROWS),
        "a: #b\nc": 1,
        "sparse": np.where(np.arange(ROWS) % 2, np.nan, RANDOM.normal(size=ROWS)),
        "price": RANDOM.normal(size=ROWS),
    }
)


@pytest.mark.parametrize("name", ["t.parquet", "t.csv"])
def test_columns_get_fitting_terms_and_names_stay_text(tmp_path, name):
    (FRAME.to_csv if name == "t.csv" else FRAME.to_parquet)(tmp_path / name, index=False)
    text = starter_job(tmp_path / name, "Price", ReadOptions(missing_values=["null"], skip_rows=0))
    assert yaml.safe_load(text) == {
        "source": str(tmp_path / name),
        "read": {"skip_rows": 0, "missing_values": ["null"]},
        "target": "Price",
        "features": [
            {"kind": "spline", "columns": ["size", "007"], "size": 10},
            {"kind": "linear", "columns": ["late"]},
            {"kind": "categorical", "columns": ["store_id", "no"]},
        ],
        "holdout": 0.1,
        "model": "out/model",
        "predict": {
            "source": str(tmp_path / name),
            "output": "out/predictions.zarr",
            "interval": 0.9,
            "keep": ["number", "customer"],
        },
    }
    assert "it is constant" in text and "50% of its values are missing" in text


@pytest.mark.parametrize("name", ["t.parquet", "t.csv"])
def test_a_large_table_is_sampled_from_end_to_end(tmp_path, monkeypatch, name):
    monkeypatch.setattr(sampling, "_MOST_CELLS", 1)
    frame = pd.DataFrame({"late": np.arange(9000) // 8000, "t": 1.0})
    (frame.to_csv if name == "t.csv" else frame.to_parquet)(tmp_path / name, index=False)
    assert yaml.safe_load(starter_job(tmp_path / name, "t"))["features"] == [
        {"kind": "linear", "columns": ["late"]}
    ]


def test_a_tiny_table_and_bad_targets(tmp_path):
    (tmp_path / "t.csv").write_text("x,y,name\n0,1,a\n1,3,b\n2,5,c\n3,7,d\n")
    job = yaml.safe_load(starter_job(tmp_path / "t.csv", "y"))
    assert job["features"] == [{"kind": "linear", "columns": ["x"]}] and "holdout" not in job
    for target, message in ("name", "must hold numbers"), ("nme", "Did you mean 'name'"):
        with pytest.raises(BlrError, match=message):
            starter_job(tmp_path / "t.csv", target)
