"""What a model's folder keeps from night to night: forward figures, the history, evaluations and the report."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest

import blr_dask
from blr_dask import BlrWarning
from blr_dask.cli import model_commands
from blr_dask.execution.progress import watching
from blr_dask.jobs import steps
from blr_dask.jobs.steps import reporting
from blr_dask.jobs.steps.history import history
from blr_dask.storage.models import ModelStore
from tests.oracles import TERMS, store, table


@pytest.fixture(autouse=True)
def plain_pages(monkeypatch):
    """Drawing a page takes seconds, and has its own tests."""

    def page(model, evaluation, run):
        return json.dumps([model.version, evaluation.figures["targets"]["t"]["rows"], len(run["history"])])

    monkeypatch.setattr(reporting, "_page", page)


@pytest.fixture
def deliver(tmp_path):
    (tmp_path / "days").mkdir()

    def write(day, rows=200):
        (frame := table(rows, seed=day).assign(day=day)).to_parquet(tmp_path / "days" / f"{day}.parquet")
        return frame

    write(1)
    return write


@pytest.fixture
def nightly(job):
    return job(
        source="days/*.parquet", features=TERMS, holdout=0.3, gate={"max_rmse": 2}, report="out/r.html"
    )


def night(job):
    found = steps.train(job, refit=False)
    with steps.using_catalog(job):
        steps.report(job, found.model)
    return found


def shown(job):
    return json.loads(Path(job.report_location).read_text())


def test_forward_is_the_outgoing_model_on_the_new_rows(nightly, deliver):
    first = night(nightly)
    new = deliver(2, rows=70)
    errors = new.t.to_numpy() - first.model.predict(new).t_mean.values
    forward = night(nightly).figures()["forward"]["targets"]["t"]
    assert (forward["rows"], forward["rmse"]) == (70, pytest.approx(np.sqrt(np.mean(errors**2))))
    assert first.forward is None and night(nightly).forward is None
    rows = history(ModelStore(nightly.model))
    assert [row["verdict"] for row in rows] == ["published", "published", "unchanged"]
    assert rows[1]["forward"]["targets"]["t"] == forward and rows[1]["rows_read"] == 70
    assert rows[2]["evaluation"] == rows[1]["evaluation"] != rows[0]["evaluation"]


@pytest.mark.parametrize("name", ["rows.parquet", "rows.zarr"])
def test_of_a_source_that_grows_only_the_added_rows_are_new(job, tmp_path, name):
    rows, job = table(330), job(source=name, features=TERMS, chunk_rows=100, gate={"max_forward_rmse": 9})
    write = {"rows.parquet": pd.DataFrame.to_parquet, "rows.zarr": store}[name]
    write(rows[:250], tmp_path / name)
    outgoing = steps.train(job, refit=False).model
    (tmp_path / name).rename(tmp_path / "earlier")
    write(rows, tmp_path / name)
    forward = steps.train(job, refit=False).forward["targets"]["t"]
    errors = rows.t[250:] - outgoing.predict(rows[250:]).t_mean.values
    assert (forward["rows"], forward["rmse"]) == (80, pytest.approx(np.sqrt(np.mean(errors**2))))


def test_a_night_with_nothing_new_opens_no_file_and_writes_only_its_row(
    nightly, deliver, tmp_path, monkeypatch
):
    def written():
        return {path: path.stat().st_mtime_ns for path in tmp_path.rglob("[!.]*") if path.is_file()}

    night(nightly)
    before, passes = written(), []
    for name in ("ParquetFile", "read_metadata"):
        monkeypatch.setattr(pq, name, lambda *_, **keys: pytest.fail("a file was opened"))
    with watching(passes.append):
        night(nightly)
    assert not passes
    assert [path.parent.name for path, _ in written().items() - before.items()] == ["history"]


def test_the_report_notices_new_evaluation_rows_and_a_lost_page(job, deliver, tmp_path):
    job = job(source="days/*.parquet", features=TERMS, evaluate={"source": "test-*.parquet"})
    table(40).to_parquet(tmp_path / "test-1.parquet")
    model = night(job).model
    table(25).to_parquet(tmp_path / "test-2.parquet")
    assert shown(job)[1] == 40 and steps.needs_data(job, model)
    steps.report(job, model)
    assert shown(job)[1] == 65
    Path(job.report_location).unlink()
    steps.report(job, model)
    assert shown(job)[1] == 65


def test_a_rollback_brings_back_the_report_and_joins_the_history(nightly, deliver, capsys):
    first = night(nightly).model.version
    deliver(2)
    second = night(nightly).model.version
    assert shown(nightly)[0] == second
    model_commands.rollback(nightly.model)
    assert shown(nightly)[0] == first
    rows = history(ModelStore(nightly.model))
    assert (rows[2]["verdict"], rows[2]["version"]) == ("rolled back", first)
    assert rows[2]["evaluation"] == rows[0]["evaluation"]
    model_commands.history(nightly.model)
    assert "rolled back" in capsys.readouterr().out


def test_a_rollback_replaces_no_page_but_its_own(nightly, deliver, tmp_path):
    for day in (2, 3):
        deliver(day)
        latest = night(nightly).model.version
    shutil.copytree(nightly.model, copy := tmp_path / "elsewhere" / "model")
    assert steps.rollback(ModelStore(str(copy))).report is None and shown(nightly)[0] == latest
    Path(nightly.report).write_text("mine")
    steps.rollback(ModelStore(nightly.model))
    assert Path(nightly.report).read_text() == "mine"


def test_the_history_has_saved_versions_and_outlives_a_damaged_row(nightly, deliver, tmp_path):
    blr_dask.fit(table(), target="t").save(nightly.model)
    store = ModelStore(nightly.model)
    night(nightly)
    night(nightly)
    assert [row["version"] for row in history(store)] == [*store.history(), store.current()]
    last = max((tmp_path / "model" / "history").iterdir())
    last.write_text(last.read_text().replace("unchanged", "published"))
    with pytest.warns(BlrWarning, match=f"{last.name} fails its checksum"):
        assert len(history(store)) == 2


def test_under_rejoin_the_stored_evaluation_is_of_the_model_without_the_holdout(job, deliver):
    rows = pd.concat([deliver(day) for day in (1, 2, 3)])
    job = job(source="days/*.parquet", features=TERMS, holdout={"by": "day", "last": 1, "rejoin": True})
    assert night(job).model.summary()["rows"] == 600
    unseen = blr_dask.fit(rows[:400], target="t", features=TERMS).evaluate(rows[400:])["targets"]["t"]["rmse"]
    for _ in ("stored", "made again"):
        found = steps.evaluate(job, steps.current(job)).figures
        assert found["targets"]["t"]["rmse"] == pytest.approx(unseen)
        shutil.rmtree(f"{job.model}/evaluations")


def test_a_backtest_is_kept_until_its_rows_change(job, deliver):
    deliver(2)
    job = job(source="days/*.parquet", features=TERMS, backtest={"by": "day", "horizon": 1, "folds": 1})
    model, passes = night(job).model, []
    with watching(passes.append):
        assert steps.kept_backtest(job, model)["folds"][0]["rows_fitted"] == 200
    assert not passes and not steps.needs_data(job, model)
    deliver(3)
    assert steps.kept_backtest(job, model)["folds"][0]["rows_fitted"] == 400
