"""Nightly updates of a family's fit: what they read, and how near they stay to a full fit."""

import numpy as np
import pytest

import blr_dask
from blr_dask.jobs import steps
from tests.families.tables import drawn, keys


def distance(job, model):
    """The largest difference from a full fit's weights, in their standard deviations."""
    full = blr_dask.fit(job.source, **job.spec().written()).posterior
    return float(np.abs((model.posterior.weight_mean - full.weight_mean) / full.weight_std).max())


@pytest.mark.parametrize("kind", ["negative_binomial", "student_t"])
def test_a_night_reads_three_times_its_rows_at_most_and_stays_near_a_full_fit(kind, job, tmp_path):
    drawn(kind, 200).to_parquet(tmp_path / "00.parquet")
    job = job(source="*.parquet", **keys(kind))
    steps.train(job, refit=False)
    for night in range(1, 6):
        drawn(kind, 200, seed=night, shops=5 + night // 4).to_parquet(tmp_path / f"{night:02d}.parquet")
        done = steps.train(job, refit=False)
        assert done.rows_read == min(600, 200 * (night + 1))
    assert distance(job, done.model) < 0.2


@pytest.mark.filterwarnings("ignore:The target varies")
def test_an_update_reads_every_row_once_the_weights_have_moved_far(job, tmp_path):
    drawn("poisson", 20_000).to_parquet(tmp_path / "0.parquet")
    job = job(source="*.parquet", **keys("poisson"))
    steps.train(job, refit=False)
    drawn("poisson", 1000, seed=1).to_parquet(tmp_path / "1.parquet")
    assert steps.train(job, refit=False).rows_read == 1000
    drawn("poisson", 1000, seed=2).assign(t=lambda rows: 10 * rows.t).to_parquet(tmp_path / "2.parquet")
    done = steps.train(job, refit=False)
    assert done.rows_read == 22_000
    assert distance(job, done.model) < 0.05


def test_a_text_target_keeps_its_classes_in_an_update(job, tmp_path):
    rows = drawn("binomial", 400).assign(t=lambda rows: np.where(rows.t > 1, "yes", "no"))
    rows[:300].to_csv(tmp_path / "0.csv", index=False)
    job = job(source="*.csv", **keys("binomial", exposure=None))
    steps.train(job, refit=False)
    rows[300:].to_csv(tmp_path / "1.csv", index=False)
    model = steps.train(job, refit=False).model
    assert model.summary()["family"]["positive"] == "yes"
    assert distance(job, model) < 0.2
