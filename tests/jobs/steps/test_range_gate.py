"""`gate.max_outside`: rows in the wrong units are refused, and nothing is written."""

import numpy as np
import pandas as pd
import pytest

from blr_dask import GateError
from blr_dask.jobs import steps
from blr_dask.storage import files
from tests.oracles import TERMS, table

pytestmark = pytest.mark.filterwarnings("ignore::blr_dask.BlrWarning")


def in_seconds(wrong, rows=500):
    frame = table(rows, seed=wrong)
    frame.loc[: wrong - 1, "x"] *= 60
    return frame


@pytest.fixture
def run(job, tmp_path):
    """Updates a model and writes the outputs for plan/*.parquet, as `blr update` and `blr predict` do."""
    table(300).to_parquet(tmp_path / "rows.parquet")
    (tmp_path / "plan").mkdir()

    def run(output="out.zarr", rows="all", **keys):
        predict = {"source": "plan/*.parquet", "output": output, "rows": rows}
        loaded = job(**{"source": "rows.parquet", "features": TERMS, "predict": predict, **keys})
        model = steps.train(loaded, refit=False).model
        outcome = steps.predict(loaded, model) if loaded.predict else None
        return steps.totals(loaded, model) if loaded.totals else outcome

    return run


@pytest.mark.parametrize("name", ["out.zarr", "out.parquet"])
@pytest.mark.parametrize("place", ["disk", pytest.param("s3", marks=pytest.mark.processes)])
def test_a_night_in_other_units_leaves_the_output_as_it_was(run, tmp_path, name, place, request):
    output = f"{request.getfixturevalue('bucket') if place == 's3' else tmp_path}/{name}"

    def contents():
        times = files.modified_times(output)
        return {path: time for path, time in times.items() if not path.startswith((".rows", ".lock"))}

    in_seconds(0, 2000).to_parquet(tmp_path / "plan" / "1.parquet")
    run(output, "new")
    before = contents()
    in_seconds(251).to_parquet(tmp_path / "plan" / "2.parquet")
    with pytest.raises(GateError, match="251 of the 500 rows to predict have a value of 'x' far outside"):
        run(output, "new")
    assert contents() == before and not list(tmp_path.glob("*partial*"))
    in_seconds(250).to_parquet(tmp_path / "plan" / "2.parquet")
    assert run(output, "new").rows == 2500


def test_the_limit_can_be_set_or_turned_off_and_needs_100_rows(run, tmp_path):
    in_seconds(400).to_parquet(tmp_path / "plan" / "1.parquet")
    with pytest.raises(GateError, match="'x'"):
        run()
    assert not (tmp_path / "out.zarr").exists()
    assert (
        run("a.zarr", gate={"max_outside": 0.8}).rows == run("b.zarr", gate={"max_outside": None}).rows == 500
    )
    in_seconds(99, 99).to_parquet(tmp_path / "plan" / "1.parquet")
    assert run().rows == 99


def test_totals_are_refused_too_and_then_no_prediction_is_written(run, tmp_path):
    in_seconds(0).to_parquet(tmp_path / "plan" / "1.parquet")
    in_seconds(400).to_parquet(tmp_path / "wrong.parquet")
    totals = {"source": "wrong.parquet", "by": ["g"], "output": "totals.parquet"}
    for keys in ({}, {"predict": None}):
        with pytest.raises(GateError, match="400 of the 500 rows to predict have a value of 'x'"):
            run(totals=totals, **keys)
    assert not (tmp_path / "out.zarr").exists() and not (tmp_path / "totals.parquet").exists()


def test_times_and_constants_do_not_count(run, tmp_path):
    def rows(year, constant):
        dates = pd.Timestamp(year, 1, 1) + pd.to_timedelta(np.arange(300) % 10, "D")
        return table(300).assign(date=dates, step=year * 10 + np.arange(300) % 10, c=constant)

    rows(2020, 1.0).to_parquet(tmp_path / "rows.parquet")
    rows(2024, 5.0).to_parquet(tmp_path / "plan" / "1.parquet")
    features = [{"kind": "linear", "columns": ["date", "step", "c", "n", "x"]}]
    derive = {"n": "year(date) * 400 + dayofyear(date)"}
    assert run(features=features, derive=derive, holdout={"by": "step", "last": 2}).rows == 300
