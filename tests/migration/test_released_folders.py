"""What each release wrote in two nights opens as it was, and then updates, appends and rolls back."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import blr_dask
from blr_dask.jobs import load_job, steps
from blr_dask.jobs.steps.history import history
from blr_dask.storage.models import ModelStore
from tests.migration import nights
from tests.oracles import close

ARCHIVES = sorted((Path(__file__).parent / "archives").glob("nights-*.tar.xz"))
IN_FORMAT_1 = ("plain", "ingested", "ar1", "learned", "calibrated")
CASES = [
    pytest.param(archive, name, id=f"{archive.name.partition('.')[0]}-{name}")
    for archive in ARCHIVES
    for name in nights.JOBS
    if name in IN_FORMAT_1 or archive != ARCHIVES[0]
]


def unpacked(archive, folder):
    shutil.unpack_archive(archive, folder, filter="data")
    return json.loads((folder / "expected.json").read_text())


@pytest.mark.parametrize(("archive", "name"), CASES)
def test_a_job_goes_on_where_an_earlier_release_left_it(archive, name, tmp_path):
    expected = unpacked(archive, tmp_path)[name]
    job = load_job(tmp_path / f"{name}.yaml")
    store = ModelStore(job.model)
    versions = list(expected["versions"])
    withdrawn = expected.get("withdrawn", [])
    close(nights.predictions(blr_dask.load(job.model)), expected["versions"][versions[-1]], 1e-10)
    published = [row["version"] for row in history(store) if row["verdict"] == "published"]
    assert published == sorted(versions + withdrawn)
    assert store.withdrawn() == set(withdrawn)
    if job.predict:
        before = nights.read_output(job.predict.output)
        close(before.t_mean, expected["output"], 1e-12)

    nights.deliver(tmp_path, 3)
    rows = pd.concat(map(nights.delivery, (1, 2, 3)), ignore_index=True)
    with nights.small_factors_eliminated():
        updated = steps.train(job, refit=False)
    assert updated.action == "update"
    summary = updated.model.summary()
    assert summary["rows"] + (summary["rows_held_out"] if name == "calibrated" else 0) == len(rows)
    means = blr_dask.load(job.model).predict(rows).t_mean.values
    assert np.std(means - rows.t) < 0.23

    if job.predict:
        steps.predict(job, updated.model)
        after = nights.read_output(job.predict.output)
        for column in nights.KEEP:
            assert after[column].tolist() == rows[column].tolist()
        kept = len(before) if job.predict.rows == "new" else 0
        close(after.t_mean[kept:], means[kept:])
        if kept:
            pd.testing.assert_frame_equal(after[:kept], before)
    if job.totals:
        totals = xr.open_zarr(steps.totals(job, updated.model).location)
        close(totals.t_mean, pd.Series(means).groupby(rows.shop).sum())

    for version in reversed(versions):
        assert steps.rollback(store).version == version
        close(nights.predictions(blr_dask.load(job.model)), expected["versions"][version], 1e-10)


def test_a_flat_model_of_format_1_learns_which_rows_it_cannot_predict(tmp_path):
    """Its two inputs were equal in every row."""
    expected = unpacked(ARCHIVES[0], tmp_path)["dependent"]
    rows = pd.DataFrame({"x": [2.0, 2.0], "copy": [2.0, 2.1]})
    with pytest.warns(blr_dask.BlrWarning, match="not estimable"):
        found = blr_dask.load(tmp_path / "dependent").predict(rows).compute()
    close(found.t_variance[0], expected["variance"], 1e-10)
    assert np.isnan(found.t_mean.values).tolist() == [False, True]


@pytest.mark.parametrize("archive", ARCHIVES, ids=lambda path: path.name.partition(".")[0])
def test_a_reader_of_an_earlier_release_s_output_cannot_read_its_replacement(archive, tmp_path):
    unpacked(archive, tmp_path)
    job = load_job(tmp_path / "plain.yaml")
    opened = xr.open_zarr(job.predict.output)
    (tmp_path / "rows/1.parquet").unlink()
    nights.deliver(tmp_path, 3)
    steps.predict(job, steps.current(job))
    for name in ("t_mean", "shop"):
        with pytest.raises(ValueError, match=r"reshape|checksum"):
            opened[name].compute()
