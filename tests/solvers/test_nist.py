"""NIST's Statistical Reference Datasets for linear least squares, from the folder in BLR_REFERENCE_DATA."""

import json
import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import blr_dask

FOLDER = os.environ.get("BLR_REFERENCE_DATA")
SETS = ["Norris", "Pontius", "NoInt1", "NoInt2", "Filip", "Longley", *(f"Wampler{n}" for n in range(1, 6))]


def digits(actual, certified):
    certified = np.array(certified, float)
    error = np.abs(np.array(actual) - certified) / np.where(certified == 0, 1, np.abs(certified))
    return -np.log10(max(error.max(), 1e-16))


@pytest.mark.skipif(not FOLDER, reason="BLR_REFERENCE_DATA names no folder")
@pytest.mark.filterwarnings("ignore:The features fit the target exactly")
@pytest.mark.parametrize("chunk_rows", [3, 10, 1000])
@pytest.mark.parametrize("name", SETS)
def test_certified_digits(name, chunk_rows):
    certified = json.loads(Path(FOLDER, "certified.json").read_text())[name]
    model = certified["model"]
    found = blr_dask.fit(
        pd.read_csv(Path(FOLDER, f"{name}.csv")),
        target="y",
        features=[{"kind": "polynomial", "columns": model["predictors"], "degree": model["degree"]}],
        intercept=model["intercept"],
        prior="flat",
        chunk_rows=chunk_rows,
    ).summary()["targets"]["y"]
    required = certified["required_digits"]
    assert digits(found["mean"], certified["estimates"]) >= required
    assert digits(found["std"], certified["standard_deviations"]) >= required
    assert digits(found["noise_variance"] ** 0.5, certified["residual_standard_deviation"]) >= required
    assert digits(found["r_squared"], certified["r_squared"]) >= required
