"""Rows that were only moved, merged or sent again are not new: to the fit, the gate or the predictions."""

import shutil

import deltalake
import numpy as np
import pandas as pd
import pytest
import xarray as xr

from blr_dask import BlrWarning, GateError
from blr_dask.execution.progress import watching
from blr_dask.jobs import steps
from blr_dask.jobs.steps.history import history
from blr_dask.report import sections
from blr_dask.storage.models import ModelStore
from tests.oracles import TERMS, close, store, table

FORMATS = pytest.mark.parametrize("output", ["out.parquet", "out.zarr"])


@pytest.fixture(autouse=True)
def short_chunks(monkeypatch):
    """So that a file's hashes take several chunks."""
    monkeypatch.setattr("blr_dask.changes.hashes.CHUNK_ROWS", 128)


def day(number, rows=100):
    return table(rows, seed=number).assign(id=10_000 * number + np.arange(rows), day=number)


class Nightly:
    """A job that predicts the rows of its own source."""

    def __init__(self, job, source, output="out.parquet", **keys):
        predict = {"output": output, "rows": "new", "keep": ["id"]}
        self.job = job(source=source, features=TERMS, predict=predict, gate={"max_forward_rmse": 2}, **keys)

    def run(self):
        """The night's candidate, and how many rows it predicted."""
        found = steps.train(self.job, refit=False)
        outcome = steps.predict(self.job, found.model)
        return found, outcome.rows - outcome.reused

    def output(self):
        location = self.job.predict.output
        if location.endswith(".zarr"):
            return xr.open_zarr(location, chunks=None).to_dataframe().set_index("id")
        return pd.read_parquet(location).set_index("id")


def assert_kept(before, after):
    pd.testing.assert_frame_equal(after.loc[before.index], before)


def append(folder, rows):
    deltalake.write_deltalake(str(folder), rows, mode="append")


def compact(folder):
    assert deltalake.DeltaTable(str(folder)).optimize.compact()["numFilesRemoved"] > 1


@FORMATS
def test_a_compaction_changes_nothing_and_hides_nothing(job, tmp_path, output):
    nightly = Nightly(job, "delta", output)
    for number in (1, 2):
        append(tmp_path / "delta", day(number, 1500))
        version = nightly.run()[0].model.version
    before = nightly.output()
    compact(tmp_path / "delta")
    found, predicted = nightly.run()
    assert (found.action, found.model.version, found.forward, predicted) == ("none", version, None, 0)
    assert_kept(before, nightly.output())

    append(tmp_path / "delta", new := day(9, 40))
    compact(tmp_path / "delta")
    errors = new.t.to_numpy() - found.model.predict(new).t_mean.values
    found, predicted = nightly.run()
    forward = found.forward["targets"]["t"]
    assert (predicted, forward["rows"]) == (40, 40)
    close(forward["rmse"], np.sqrt(np.mean(errors**2)))
    assert_kept(before, nightly.output())
    close(nightly.output().t_mean[new.id], found.model.predict(new).t_mean)

    append(tmp_path / "delta", day(20).assign(t=lambda rows: rows.t + 5))  # among all rows, the RMSE is 1
    compact(tmp_path / "delta")
    with pytest.raises(GateError, match=r"forward RMSE, on the new rows, is [45]"):
        nightly.run()


@pytest.fixture
def days(tmp_path):
    (tmp_path / "days").mkdir()
    return tmp_path / "days"


@pytest.mark.parametrize(("suffix", "output"), [("parquet", "out.zarr"), ("csv", "out.parquet")])
def test_files_that_are_renamed_merged_shuffled_and_corrected(job, days, suffix, output):
    def write(name, rows):
        getattr(rows, f"to_{suffix}")(days / f"{name}.{suffix}", index=False)

    nightly = Nightly(job, f"days/*.{suffix}", output, holdout={"by": "day", "last": 1, "rejoin": True})
    write(1, day(1))
    for number in (2, 3):
        write(number, day(number))
        nightly.run()
    before = nightly.output()
    assert before.model_version.nunique() == 2
    (days / f"1.{suffix}").rename(days / f"later.{suffix}")
    assert nightly.run()[0].action == "none"
    assert_kept(before, nightly.output())

    month = pd.concat(map(day, (1, 2, 3)), ignore_index=True).sample(frac=1, random_state=0)
    for path in days.iterdir():
        path.unlink()
    write("month", month)
    found, predicted = nightly.run()
    assert (found.action, predicted) == ("none", 0)
    assert nightly.output().index.tolist() == month.id.tolist()
    assert_kept(before, nightly.output())

    month.loc[month.id == 10_005, "z"] += 0.5
    month.loc[month.id == 20_005, "t"] += 0.5  # which is no input, so its prediction stays
    inserted = day(4, 7)
    write("month", pd.concat([month[:150], inserted, month[150:]]))
    found, predicted = nightly.run()
    assert predicted == 8
    assert [each["targets"]["t"]["rows"] for each in (found.forward, found.corrected)] == [7, 2]
    assert_kept(before.drop(10_005), nightly.output())
    fresh = pd.concat([month[month.id == 10_005], inserted], ignore_index=True)
    close(nightly.output().t_mean[fresh.id], found.model.predict(fresh).t_mean)
    assert set(nightly.output().model_version[fresh.id]) == {found.model.version}


def test_a_store_that_is_rechunked_and_grows(job, tmp_path):
    nightly = Nightly(job, "rows.zarr", "out.zarr", chunk_rows=70)
    store(day(1, 300), tmp_path / "rows.zarr", 50)
    nightly.run()
    before = nightly.output()
    store(day(1, 300), tmp_path / "rows.zarr", 128, mode="w")
    assert nightly.run()[0].action == "none"
    store(pd.concat([day(1, 300), day(2, 30)]), tmp_path / "rows.zarr", 33, mode="w")
    found, predicted = nightly.run()
    assert (found.forward["targets"]["t"]["rows"], predicted) == (30, 30)
    assert_kept(before, nightly.output())


def test_a_correction_is_not_scored_as_forward_but_a_bad_one_fails(job, days):
    nightly = Nightly(job, "days/*.parquet")
    for number in (1, 2):
        day(number).to_parquet(days / f"{number}.parquet")
    nightly.run()
    for bad in (day(2).assign(t=lambda rows: rows.t * 60), day(2).assign(t=np.nan)):
        bad.to_parquet(days / "2.parquet")
        with pytest.raises(GateError, match="corrected row"):
            nightly.run()
    day(2).assign(t=lambda rows: rows.t + 0.1).to_parquet(days / "2.parquet")
    found, predicted = nightly.run()
    assert (found.action, found.forward, found.corrected["targets"]["t"]["rows"]) == ("update", None, 100)
    assert predicted == 0
    runs = history(ModelStore(nightly.job.model))
    assert (runs[0]["corrected"], runs[-1]["forward"]) == (None, None)
    table = sections.history(runs).tables[0]
    assert [row[table.head.index("corrected rows")] for row in table.rows] == ["100", "–", "100", "–"]
    day(1).assign(t=lambda rows: rows.t.where(rows.index > 2)).to_parquet(days / "1.parquet")
    assert nightly.run()[0].model.summary()["rows"] == 197


def test_a_merge_keeps_rho_and_a_correction_estimates_it_again(job, days):
    job = job(source="days/*.parquet", features=TERMS, noise="ar1")

    def rho():
        return steps.train(job, refit=False).model.summary()["noise"]["rho"]

    day(1).to_parquet(days / "1.parquet")
    day(2).assign(t=lambda rows: rows.t + 3).to_parquet(days / "2.parquet")
    first = rho()
    merged = pd.concat([pd.read_parquet(days), day(3)])
    (days / "2.parquet").unlink()
    merged.to_parquet(days / "1.parquet", index=False)
    assert rho() == first > 0.7
    pd.concat(map(day, (1, 2, 3))).to_parquet(days / "1.parquet", index=False)
    assert abs(rho()) < 0.3


def test_a_holdout_by_share_is_drawn_again_only_when_rows_change_their_places(job, days):
    nightly = Nightly(job, "days/*.parquet", holdout=0.3)
    day(1).to_parquet(days / "1.parquet")
    nightly.run()
    day(1).to_parquet(days / "1.parquet", compression="gzip")
    assert nightly.run()[0].action == "none"
    (days / "1.parquet").rename(days / "one.parquet")
    found, predicted = nightly.run()
    assert (found.action, found.forward, predicted) == ("update", None, 0)


def test_an_ordinary_night_reads_only_its_new_rows(job, days):
    nightly = Nightly(job, "days/*.parquet")
    day(1, 500).to_parquet(days / "1.parquet")
    with watching((passes := []).append):
        steps.train(nightly.job, refit=False)
    assert passes and "Hashing" not in {
        each.label for each in passes
    }  # the fit hashed the rows as it read them
    nightly.run()
    day(2, 60).to_parquet(days / "2.parquet")
    with watching((passes := []).append):
        nightly.run()
    assert max(each.rows - each.reused for each in passes) == 60


@FORMATS
def test_a_withdrawn_version_is_replaced_even_after_a_merge_and_a_later_version(job, days, output):
    nightly = Nightly(job, "days/*.parquet", output)
    versions = []
    for number in (1, 2):
        day(number).to_parquet(days / f"{number}.parquet")
        versions.append(nightly.run()[0].model.version)
    before = nightly.output()
    (days / "2.parquet").unlink()
    pd.concat(map(day, (1, 2))).sample(frac=1, random_state=0).to_parquet(days / "1.parquet", index=False)
    nightly.run()
    assert steps.rollback(ModelStore(nightly.job.model)).version == versions[0]
    found, predicted = nightly.run()
    assert (found.forward["targets"]["t"]["rows"], predicted) == (100, 100)
    assert_kept(before[:100], nightly.output())
    assert set(nightly.output().model_version[day(2).id]) == {found.model.version}
    assert nightly.run()[1] == 0
    assert steps.rollback(ModelStore(nightly.job.model)).version == versions[0]
    steps.predict(nightly.job, restored := steps.current(nightly.job))
    assert set(nightly.output().model_version) == {versions[0]}
    close(nightly.output().t_mean[day(2).id], restored.predict(day(2)).t_mean)


def test_lost_hashes_return_from_the_rows_that_are_still_in_place(job, days, tmp_path):
    def lose_hashes():
        shutil.rmtree(tmp_path / ".out.parquet.rows")
        shutil.rmtree(tmp_path / "model" / "rows")

    nightly = Nightly(job, "days/*.csv")
    day(1)[:80].to_csv(days / "1.csv", index=False)
    nightly.run()
    before = nightly.output()
    lose_hashes()
    day(1).to_csv(days / "1.csv", index=False)
    found, predicted = nightly.run()
    assert (found.forward["targets"]["t"]["rows"], predicted) == (20, 20)
    assert_kept(before, nightly.output())
    lose_hashes()
    day(1)[::-1].to_csv(days / "1.csv", index=False)
    with pytest.warns(BlrWarning, match="hashes of 100 earlier rows are missing"):
        assert nightly.run()[1] == 100
