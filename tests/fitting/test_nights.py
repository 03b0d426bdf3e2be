"""What an update reads, and when it places the model again."""

import logging

import numpy as np
import pandas as pd
import pytest

import blr_dask
from blr_dask.jobs import steps
from blr_dask.rows.pipeline import RowPipeline
from blr_dask.storage.cache import StatisticsCache
from tests.oracles import TERMS, close, table

NEW = table(20, seed=77)


def write_day(folder, day, frame=None):
    frame = table(60, seed=day) if frame is None else frame
    at = pd.Timestamp("2024-01-01") + pd.to_timedelta(day + np.arange(len(frame)) / len(frame), "D")
    frame.assign(at=at).to_parquet(folder / f"{day:03d}.parquet")


def update(job):
    return steps.train(job, refit=False).model


def equals_full_fit(job, model):
    close(
        model.predict(NEW).to_dataarray(),
        blr_dask.fit(job.source, **job.spec().written()).predict(NEW).to_dataarray(),
        1e-6,
    )


def test_a_night_reads_the_files_at_the_cut_and_loads_few_statistics(job, tmp_path, monkeypatch):
    for day in range(40):
        write_day(tmp_path, day)
    job = job(source="*.parquet", features=TERMS, holdout={"by": "at", "last": "60h", "rejoin": True})
    update(job)
    write_day(tmp_path, 40)
    read, loaded, numbered, get = set(), set(), RowPipeline.numbered, StatisticsCache.get
    monkeypatch.setattr(
        RowPipeline, "numbered", lambda self, part: read.add(part.spans[0].name) or numbered(self, part)
    )
    monkeypatch.setattr(StatisticsCache, "get", lambda self, key: loaded.add(key) or get(self, key))
    model = update(job)
    assert steps.evaluate(job, model).figures["targets"]["t"]["rows"] == 150
    assert read == {f"{day:03d}.parquet" for day in (37, 38, 39, 40)} and len(loaded) < 20
    equals_full_fit(job, model)


@pytest.mark.parametrize("noise", ["constant", {"kind": "ar1", "rho": 0.5}])
def test_saved_merges_give_the_bits_of_a_fresh_pass_and_are_made_again_if_damaged(job, tmp_path, noise):
    for day in range(9):
        write_day(tmp_path, day)
    job = job(source="*.parquet", features=TERMS, noise=noise)
    update(job)
    write_day(tmp_path, 9)
    reused = update(job).statistics
    for path in (tmp_path / "model" / "saved").iterdir():
        path.write_bytes(path.read_bytes()[:-9])
    write_day(tmp_path, 9)
    assert update(job).statistics.equals(reused)


@pytest.mark.parametrize(
    ("column", "keys"),
    [
        ("x", {"features": [{"kind": "spline", "columns": ["x"]}]}),
        ("x", {"features": [{"kind": "gaussian", "columns": ["x"], "size": 8}]}),
        ("t", {"features": TERMS, "noise": {"kind": "learned", "features": TERMS[2:]}}),
        ("t", {"features": TERMS, "noise": "ar1"}),
    ],
)
@pytest.mark.filterwarnings("ignore::blr_dask.errors.BlrWarning")
def test_what_a_mended_value_placed_is_placed_again(job, tmp_path, caplog, column, keys):
    spoilt = table(300)
    spoilt.loc[7, column] = 1e9
    write_day(tmp_path, 0, spoilt)
    write_day(tmp_path, 1, table(300, seed=1))
    job = job(source="*.parquet", **keys)
    update(job)
    write_day(tmp_path, 0, table(300))
    with caplog.at_level(logging.INFO, "blr_dask"):
        model = update(job)
    assert "place the knots and estimate the noise afresh" in caplog.text and not model.summary()["warnings"]
    equals_full_fit(job, model)


def test_learned_noise_is_estimated_again_when_the_noisy_rows_have_left(job, tmp_path):
    noisy = table(500)
    write_day(tmp_path, 0, noisy.assign(t=noisy.t + np.random.default_rng(0).normal(0, 1.5, 500)))
    write_day(tmp_path, 1, table(500, seed=1))
    job = job(source="*.parquet", features=TERMS, noise={"kind": "learned", "features": TERMS[2:]})
    update(job)
    (tmp_path / "000.parquet").unlink()
    equals_full_fit(job, update(job))


@pytest.mark.parametrize("is_deleted", [False, True])
@pytest.mark.filterwarnings("ignore::blr_dask.errors.BlrWarning")
def test_nothing_that_withdrawn_rows_gave_the_noise_survives(job, tmp_path, is_deleted):
    random = np.random.default_rng(0)
    days = [table(400, seed=day).assign(t=random.normal(0, 0.1, 400)) for day in range(3)]
    for day, frame in enumerate(days):
        write_day(tmp_path, day, frame.assign(t=frame.t + (day == 1)))
    job = job(source="*.parquet", features=TERMS, noise="ar1")
    assert update(job).summary()["noise"]["rho"] > 0.9
    (tmp_path / "001.parquet").unlink()
    if not is_deleted:
        write_day(tmp_path, 1, days[1])
    model = update(job)
    assert abs(model.summary()["noise"]["rho"]) < 0.1
    equals_full_fit(job, model)


def test_knots_along_the_clock_follow_the_rows(job, tmp_path):
    for day in range(4):
        write_day(tmp_path, day)
    job = job(source="*.parquet", features=[{"kind": "spline", "columns": ["at"], "size": 6}])
    update(job)
    for day in range(4, 8):
        write_day(tmp_path, day)
    close(
        update(job).posterior.weight_mean,
        blr_dask.fit(job.source, **job.spec().written()).posterior.weight_mean,
    )
