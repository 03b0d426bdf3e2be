"""Every example job in configs/ that needs no cluster of its own."""

import runpy
import shutil
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr

from blr_dask.jobs import load_job, steps

CONFIGS = Path(__file__).parents[2] / "configs"
JOBS = sorted(path.name for path in CONFIGS.glob("*.yaml") if "cluster:" not in path.read_text())


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    copy = shutil.copytree(
        CONFIGS, tmp_path_factory.mktemp("examples") / "configs", ignore=shutil.ignore_patterns("out")
    )
    runpy.run_path(str(copy / "make_data.py"), run_name="__main__")
    return copy


@pytest.mark.filterwarnings("ignore:With q = 1")
@pytest.mark.parametrize("name", JOBS)
def test_an_example_predicts_with_sound_intervals(folder, name, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    job = load_job(folder / name)
    output = xr.open_zarr(steps.predict(job, steps.train(job, refit=False).model).location)
    for target in job.target:
        observed = pd.read_parquet(job.source)[target].to_numpy()
        assert np.corrcoef(observed, output[f"{target}_mean"])[0, 1] > 0.45
        covered = ((output[f"{target}_lower"] < observed) & (observed < output[f"{target}_upper"])).mean()
        assert 0.85 < covered < 0.95
