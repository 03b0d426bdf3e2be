"""What the commands print, called in this process and on Dask's threads."""

import json

import numpy as np
import pandas as pd
import pytest
import xarray as xr
import yaml
from typer.testing import CliRunner

import blr_dask
from blr_dask.cli import terminal
from blr_dask.cli.commands import app
from blr_dask.orchestration import markdown, pages
from tests.oracles import TERMS, close, table


@pytest.fixture
def blr(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(terminal, "show_messages", lambda: None)

    def run(*arguments):
        done = CliRunner().invoke(app, arguments, catch_exceptions=False)
        assert done.exit_code == 0, done.output
        return done.stdout

    return run


@pytest.fixture
def rows(tmp_path):
    (frame := table(600).assign(day=lambda frame: frame.index // 60)).to_parquet(tmp_path / "rows.parquet")
    return frame


def test_show_leads_with_importance_and_prints_terms_that_give_the_same_model(blr, job, rows, tmp_path):
    job(source="rows.parquet", features="auto")
    blr("fit", "job.yaml", "--set", "features.0.exclude=[s, day]")
    model, shown = blr_dask.load(tmp_path / "model"), blr("show", "model")
    first_cells = [line.split()[0] for line in shown.splitlines()[3:5]]
    assert first_cells == list(model.terms().index[:2]) and model.summary()["notes"][0] in shown
    terms = blr("show", "model", "--terms")
    assert yaml.safe_load(terms) == model.summary()["pinned"]
    (tmp_path / "pinned.yaml").write_text(f"source: rows.parquet\nmodel: pinned\n{terms}")
    blr("fit", "pinned.yaml")
    close(blr_dask.load(tmp_path / "pinned").predict(rows).t_mean, model.predict(rows).t_mean, 1e-6)


def test_backtest_takes_its_keys_from_the_job_and_from_overrides(blr, job, rows):
    job(source="rows.parquet", features=TERMS, backtest={"by": "day", "horizon": 2})
    found = json.loads(blr("backtest", "job.yaml", "--json", "--set", "backtest.folds=2"))
    assert [(fold["start"], fold["rows_fitted"]) for fold in found["folds"]] == [(5, 360), (7, 480)]
    refit = blr_dask.fit(rows[:480], target="t", features=TERMS).evaluate(rows[480:])
    assert found["folds"][1]["targets"]["t"]["rmse"] == pytest.approx(refit["targets"]["t"]["rmse"])
    assert "7 to 9" in blr("backtest", "job.yaml", "--set", "backtest.folds=2")


@pytest.mark.parametrize("by", [[], ["g", "day"]])
def test_predict_writes_totals_and_leaves_them_until_their_rows_change(blr, job, rows, tmp_path, by):
    keys = {
        "predict": {"source": "new.parquet", "output": "p.zarr"},
        "totals": {"by": by, "output": "t.zarr"},
    }
    job(source="rows.parquet", features=TERMS, **keys)
    blr("fit", "job.yaml")
    for new in (rows[:100], rows[:150]):
        new.to_parquet(tmp_path / "new.parquet")
        blr("predict", "job.yaml", "--set", "predict.quantiles=[0.1]", "--set", "totals.interval=0.8")
        predicted, totals = (xr.open_zarr(tmp_path / name, chunks=None) for name in ("p.zarr", "t.zarr"))
        close(totals.t_mean.sum(), predicted.t_mean.sum())
    assert totals.t_lower.dims == tuple(by) and predicted.t_quantile.shape == (1, 150)
    assert f"rows {totals.rows.values.flat[0]}" in markdown.rendered(
        pages.totals(totals, "t.zarr", [])
    ).replace("| ", "")
    written = (tmp_path / "t.zarr" / "zarr.json").stat().st_mtime_ns
    assert "Totals:" in blr("predict", "job.yaml", "--set", "totals.interval=0.8")
    assert (tmp_path / "t.zarr" / "zarr.json").stat().st_mtime_ns == written


def test_predict_replaces_what_a_withdrawn_version_predicted(blr, job, rows, tmp_path):
    job(source="rows.parquet", features=TERMS, predict={"output": "p.parquet", "rows": "new"})
    for command in ("fit", "fit", "predict"):
        blr(command, "job.yaml")
    blr("rollback", "model")
    blr("predict", "job.yaml")
    assert set(pd.read_parquet(tmp_path / "p.parquet").model_version.str[:4]) == {"0001"}


def test_compare_gives_the_difference_between_two_models(blr, rows, tmp_path):
    errors = []
    for name, features in (("a", TERMS[1:]), ("b", TERMS)):
        (model := blr_dask.fit(table(seed=1), target="t", features=features)).save(tmp_path / name)
        errors.append(np.abs(rows.t.to_numpy() - model.predict(rows).t_mean.values))
    mae = json.loads(blr("compare", "a", "b", "--source", "rows.parquet", "--json"))["targets"]["t"]["mae"]
    assert mae["difference"] == pytest.approx(np.mean(errors[1] - errors[0]))
    assert f"{mae['difference']:.4g}" in blr("compare", "a", "b", "--source", "rows.parquet")


@pytest.mark.filterwarnings("ignore:.*outside the training range")
def test_dates_are_printed_as_dates(blr, job, rows, tmp_path):
    rows["day"] = pd.Timestamp("2024-01-01") + pd.to_timedelta(rows.day, "D")
    rows.to_parquet(tmp_path / "rows.parquet")
    spline = {"kind": "spline", "columns": ["day"], "size": 5}
    term = spline | {"range": [19722.5, 19733]}  # in days since 1970, as `auto` gives them
    job(source="rows.parquet", features=[term], backtest={"by": "day", "horizon": "2D", "folds": 1})
    blr("fit", "job.yaml")
    (shown,) = yaml.safe_load(blr("show", "model", "--terms"))["features"]
    assert shown["range"] == ["2023-12-31T12:00", "2024-01-11"]
    assert "2024-01-08 to 2024-01-10" in blr("backtest", "job.yaml")
    with pytest.raises(blr_dask.BlrError, match="'day' is 2024-01-01 in every row"):
        blr_dask.fit(rows[:60], target="t", features=[spline])
    rows.loc[0, "day"] = pd.Timestamp("2042-01-01")
    with pytest.warns(blr_dask.BlrWarning, match="even knots from 2024-01-01 to 2042-01-01"):
        blr_dask.fit(rows, target="t", features=[spline | {"size": 10, "knots": "even"}])
