"""Integer ids are merged and looked up as integers, and must give the model of their text."""

import numpy as np
import pandas as pd
import pytest

import blr_dask
from blr_dask.jobs import steps
from tests.oracles import close, store

FEATURES = [{"kind": "categorical", "columns": ["g"]}]
PRIOR = {"kind": "normal", "precision": 2.0}


@pytest.mark.filterwarnings("ignore:.*a level that the fit never saw")
def test_an_update_takes_in_new_ids(job, tmp_path):
    random = np.random.default_rng(0)
    old = random.integers(-500, 2500, size=6000) * 2
    new = random.integers(4900, 5100, size=200)  # a narrow range, which is read as text
    ids = pd.DataFrame({"g": np.append(old, new), "t": random.normal(size=6200)})
    store(ids[:6000], tmp_path / "rows.zarr")
    job = job(features=FEATURES, prior=PRIOR)
    steps.train(job, refit=False)
    store(ids[6000:], job.source, append_dim="row")
    updated = steps.train(job, refit=False)
    assert updated.rows_reused == 6000
    texts = blr_dask.fit(ids.astype({"g": str}), target="t", features=FEATURES, prior=PRIOR)
    rows = pd.DataFrame({"g": np.append(ids.g, [-1001, 7, 9000])})
    close(updated.model.predict(rows).t_mean, texts.predict(rows.astype(str)).t_mean)
