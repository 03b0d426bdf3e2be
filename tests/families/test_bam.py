"""Smooth terms under the evidence prior, against mgcv's `bam` where R has it."""

import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, logit

import blr_dask

pytestmark = [pytest.mark.processes, pytest.mark.skipif(not shutil.which("Rscript"), reason="needs R")]
ROWS = 4000
SCRIPT = """
if (!requireNamespace("mgcv", quietly = TRUE)) quit(status = 77)
rows <- read.csv("rows.csv")
families <- list(poisson = poisson(), binomial = binomial(), gamma = Gamma("log"))
for (name in names(families)) {
  terms <- c("s(x, bs = 'ps', k = 20)", "s(z, bs = 'ps', k = 20)")
  model <- mgcv::bam(reformulate(terms, name), families[[name]], rows)
  write.csv(as.data.frame(predict(model, rows, se.fit = TRUE)), paste0(name, ".csv"))
}
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """It holds the rows, and for each family `bam`'s η and its standard error."""
    folder = tmp_path_factory.mktemp("bam")
    random = np.random.default_rng(0)
    x, z = random.uniform(-1, 1, (2, ROWS))
    linear = np.sin(4 * x) + np.exp(-8 * z**2)
    targets = {
        "poisson": random.poisson(np.exp(linear)),
        "binomial": random.binomial(1, expit(linear)),
        "gamma": random.gamma(2, np.exp(linear) / 2),
    }
    pd.DataFrame({"x": x, "z": z, **targets}).to_csv(folder / "rows.csv", index=False)
    (folder / "fit.R").write_text(SCRIPT)
    done = subprocess.run(["Rscript", "fit.R"], cwd=folder)
    if done.returncode == 77:
        pytest.skip("needs mgcv")
    done.check_returncode()
    return folder


@pytest.mark.parametrize(("family", "link"), [("poisson", np.log), ("binomial", logit), ("gamma", np.log)])
def test_smooth_terms_agree_with_those_of_bam(folder, family, link):
    rows = pd.read_csv(folder / "rows.csv")
    peer = pd.read_csv(folder / f"{family}.csv")
    features = [{"kind": "spline", "columns": ["x", "z"], "size": 20}]
    found = blr_dask.fit(rows, target=family, features=features, family=family).predict(rows)
    mean = found[f"{family}_mean"].values
    slope = mean * (1 - mean) if family == "binomial" else mean
    error = np.sqrt(found[f"{family}_model_variance"].values) / slope
    gaps = np.abs(link(mean) - peer.fit) / peer["se.fit"]
    assert gaps.max() < 0.1
    np.testing.assert_allclose(error, peer["se.fit"], rtol=0.03)
