"""A large model's search for its variances ends early, and must lose nothing that matters by it."""

import numpy as np
import pandas as pd

import blr_dask

ROWS, FACTORS, LEVELS = 4000, 12, 85
NAMES = [f"f{each}" for each in range(FACTORS)]
TERMS = [{"kind": "categorical", "columns": NAMES}]


def factors():
    """The table, and the indicators of its levels."""
    random = np.random.default_rng(0)
    codes = random.integers(LEVELS, size=(ROWS, FACTORS))
    design = np.eye(LEVELS)[codes].reshape(ROWS, -1)
    effects = random.normal(size=FACTORS * LEVELS) * np.repeat(np.geomspace(0.15, 3, FACTORS), LEVELS)
    data = pd.DataFrame(codes.astype(str), columns=NAMES)
    return data.assign(y=design @ effects + random.normal(size=ROWS)), design


def test_the_variances_are_well_within_their_errors_of_mackays_fixed_point():
    data, design = factors()
    model = blr_dask.fit(data, target="y", features=TERMS)
    centred, target = design - design.mean(axis=0), (data.y - data.y.mean()).to_numpy()
    gram, ratios = centred.T @ centred, np.ones(FACTORS)
    for _ in range(10):
        covariance = np.linalg.inv(gram + np.diag(np.repeat(1 / ratios, LEVELS)))
        weights = covariance @ (target @ centred)
        dof = LEVELS - np.diag(covariance).reshape(FACTORS, -1).sum(axis=1) / ratios
        noise = np.sum((target - centred @ weights) ** 2) / (ROWS - 1 - dof.sum())
        ratios = np.sum(weights.reshape(FACTORS, -1) ** 2, axis=1) / dof / noise
    precisions = np.array(list(model.summary()["targets"]["y"]["prior_precision"].values()))
    errors = np.sqrt(2 * LEVELS) / dof
    assert np.sqrt(np.mean((np.log(precisions * ratios * noise) / errors) ** 2)) < 0.3
    assert np.std(model.predict(data).y_mean.to_numpy() - centred @ weights) < 0.02


def test_a_start_and_an_end_that_matter_only_together_are_found_among_many_weights():
    data, _ = factors()
    random = np.random.default_rng(1)
    start, length = random.normal(0, 1e4, ROWS), random.normal(size=ROWS)
    data = data.assign(start=start, end=start + length, y=data.y + 2 * length)
    model = blr_dask.fit(data, target="y", features=[*TERMS, {"kind": "linear", "columns": ["start", "end"]}])
    assert model.summary()["targets"]["y"]["noise_variance"] < 1.1
