"""A format 2 output has no hash of each row, and still keeps its predictions when its source is written again."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import blr_dask
from blr_dask.jobs import steps
from tests.oracles import close

# Release 4e22682 wrote out.parquet for the first six ROWS, under `rows: new`, with a model whose mean is x.
ARCHIVE = Path(__file__).parent / "archives" / "growing-csv-2.tar.xz"
ROWS = pd.DataFrame({"x": np.arange(8) / 4, "shop": list("ab") * 4, "id": np.arange(8)})
TERMS = [{"kind": "linear", "columns": ["x"]}, {"kind": "categorical", "columns": ["shop"]}]


@pytest.mark.parametrize(
    ("rows", "kept"), [(ROWS, 6), (ROWS.assign(x=ROWS.x + 1), 0)], ids=["longer", "other"]
)
def test_the_first_rows_of_a_rewritten_file_are_kept_if_they_are_the_same(job, tmp_path, rows, kept):
    shutil.unpack_archive(ARCHIVE, tmp_path, filter="data")
    rows.to_csv(tmp_path / "rows.csv", index=False)
    noise = {"kind": "constant", "variance": 1}
    model = blr_dask.fit(
        rows.assign(t=2 * rows.x), target="t", features=TERMS, prior="flat", noise=noise, intercept=False
    )
    model.version = "2"
    steps.predict(
        job(source="rows.csv", predict={"output": "out.parquet", "rows": "new", "keep": ["id"]}), model
    )
    output = pd.read_parquet(tmp_path / "out.parquet")
    assert output.model_version.tolist() == ["1"] * kept + ["2"] * (8 - kept)
    close(output.t_mean, output.model_version.astype(int) * rows.x)
