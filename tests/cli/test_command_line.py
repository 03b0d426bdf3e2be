"""The `blr` command, as a process."""

import json
import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import blr_dask
from benchmarks.measure import peak_memory
from blr_dask.jobs import steps
from tests.oracles import TERMS, close, store, table


@pytest.fixture
def blr(tmp_path):
    def run(*arguments, status=0):
        command = [sys.executable, "-m", "blr_dask", *arguments]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=120)
        assert done.returncode == status and "Traceback" not in done.stderr, done.stderr
        return done

    return run


def test_help_and_import_load_nothing_heavy():
    code = "import sys, blr_dask.cli.commands; print(*sys.modules); blr_dask.fit; print(*sys.modules)"
    light, whole = subprocess.check_output([sys.executable, "-c", code], text=True).splitlines()
    assert not {"numpy", "dask", "prefect"} & set(light.split())
    assert "prefect" not in whole.split()


def test_from_a_csv_to_predictions(blr, tmp_path):
    data = table(2000).assign(g=lambda frame: frame.g.replace({"a": "[bold]a"}))
    data.to_csv(tmp_path / "rows.csv", sep=";", decimal=",", index=False)
    assert "2,000 rows" in blr("ingest", "rows.csv", "rows.zarr", "--set", "read.decimal=,").stdout
    (tmp_path / "job.yaml").write_text(blr("init", "rows.zarr", "--target", "t").stdout)
    places = ["--set", "model=m", "--set", "predict.output=p.zarr", "--set", "cluster.workers=1"]

    fitted = json.loads(blr("fit", "job.yaml", "--json", *places).stdout)
    model = blr_dask.load(tmp_path / "m")
    assert fitted["rows_read"] == 2000 and fitted["targets"] == model.summary()["targets"]
    assert json.loads(blr("show", "m", "--json").stdout) == model.summary()
    assert "g[[bold]a]" in blr("show", "m", "--all").stdout

    scores = json.loads(blr("evaluate", "job.yaml", "--json", "--set", "evaluate.by=[g]", *places).stdout)
    assert scores["targets"]["t"]["rmse"] == pytest.approx(0.4, abs=0.08)
    assert list(scores["targets"]["t"]["by"]["g"]) == ["[bold]a", "b", "c"]
    blr("predict", "job.yaml", *places)
    close(xr.open_zarr(tmp_path / "p.zarr").t_mean, model.predict(data).t_mean)


@pytest.mark.parametrize("encoding", ["ascii", "cp1252"])
def test_names_survive_an_output_encoding_that_lacks_them(blr, tmp_path, monkeypatch, encoding):
    monkeypatch.setenv("PYTHONIOENCODING", encoding)
    data = table().rename(columns={"g": "都市"})
    data.rename(columns={"t": "価格"}).to_csv(tmp_path / "rows.csv", index=False)
    blr_dask.fit(data, target="t", features=[blr_dask.Categorical(columns=["都市"])]).save(tmp_path / "m")
    assert "都市[a]" in blr("show", "m", "--all").stdout
    assert "価格" in blr("init", "rows.csv", "--target", "価格").stdout


def test_failures_have_their_exit_status_and_harm_nothing(blr, job, tmp_path):
    store(table(), tmp_path / "rows.zarr")
    job(features=TERMS, holdout=0.3, cluster={"workers": 1})
    blr_dask.fit(pd.DataFrame({"t": [1, 2]}), target="t").save(tmp_path / "model")
    version = blr_dask.load(tmp_path / "model").version
    for arguments, status, message in [
        (["run", "absent.yaml"], 2, "Cannot read the job file"),
        (["fit", "job.yaml", "--json", "--set", "target=tt"], 2, "Did you mean 't'"),
        (["update", "job.yaml", "--set", "gate.max_rmse=0.01"], 3, "The gate failed"),
        (["rollback", "model"], 2, "no version before"),
    ]:
        done = blr(*arguments, status=status)
        assert message in done.stderr and done.stderr.count("Error:") == 1 and not done.stdout
    assert blr_dask.load(tmp_path / "model").version == version
    rows = json.loads(blr("history", "model", "--json").stdout)
    assert [(row["verdict"], row["version"]) for row in rows] == [
        (verdict, version) for verdict in ("published", "failed", "rejected")
    ]


def test_a_night_with_a_copy_a_correction_and_a_plan_in_other_units(blr, job, tmp_path):
    for number in (1, 2):
        table(150, seed=number).to_parquet(tmp_path / f"day{number}.parquet")
    table(150).assign(x=lambda rows: 60 * rows.x).to_parquet(tmp_path / "plan.parquet")
    predict = {"source": "plan.parquet", "output": "out.parquet"}
    steps.train(job(source="day*.parquet", features=TERMS, predict=predict, cluster={"workers": 1}), False)
    shutil.copy(tmp_path / "day1.parquet", tmp_path / "day1 (2).parquet")
    table(150, seed=2).assign(t=lambda rows: rows.t + 1).to_parquet(tmp_path / "day2.parquet")
    done = blr("update", "job.yaml")
    assert done.stderr.count("is a copy of") == 1 and "outgoing model, corrected rows" in done.stdout
    assert "'x' far outside" in blr("predict", "job.yaml", status=3).stderr
    assert not (tmp_path / "out.parquet").exists()


def test_workers_that_keep_dying_are_named_as_the_cause(blr, job, tmp_path, monkeypatch):
    (tmp_path / "fatal.py").write_text(
        "import multiprocessing, os\n"
        "def features(x): return os._exit(1) if multiprocessing.parent_process() else x\n"
    )
    monkeypatch.setenv("DASK_DISTRIBUTED__SCHEDULER__ALLOWED_FAILURES", "1")
    store(table(), tmp_path / "rows.zarr", 120)
    job(features=[{"kind": "linear", "columns": ["x"]}], cluster={"workers": 1})
    fatal = "features.0={kind: custom, columns: [x], function: 'fatal:features'}"
    assert (
        "2 workers died in turn on the same task" in blr("fit", "job.yaml", "--set", fatal, status=1).stderr
    )


@pytest.mark.parametrize(("rows", "columns", "levels"), [(2_000_000, 12, 5), (600_000, 1, 2500)])
def test_the_projected_memory_bounds_what_is_used(blr, job, tmp_path, rows, columns, levels):
    random = np.random.default_rng(0)
    data = pd.DataFrame(random.integers(9, size=(rows, columns)).astype(float)).add_prefix("x")
    features = [{"kind": "linear", "columns": list(data)}, {"kind": "categorical", "columns": ["g"]}]
    store(
        data.assign(g=np.arange(rows) % levels, t=random.normal(size=rows)), tmp_path / "rows.zarr", rows // 2
    )
    job(
        features=features,
        cluster={"workers": 1},
        prior={"kind": "normal", "precision": 1},
        noise={"kind": "constant", "variance": 1},
    )
    checked = json.loads(blr("check", "job.yaml", "--json").stdout)
    assert (checked["rows"], checked["features"], checked["passes"]) == (rows, 1 + columns + levels, 2)
    command = [sys.executable, "-m", "blr_dask", "fit", "job.yaml"]
    with subprocess.Popen(command, cwd=tmp_path) as process, peak_memory(process.pid) as peaks:
        assert process.wait(120) == 0
    assert checked["memory_per_worker"] / 3 < peaks.child < checked["memory_per_worker"]
    assert checked["memory_on_client"] / 3 < peaks.own < checked["memory_on_client"]
