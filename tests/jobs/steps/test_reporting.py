from pathlib import Path

import fsspec
import numpy as np
import pandas as pd
import pytest

from blr_dask import BlrError
from blr_dask.jobs import Job, steps


@pytest.fixture
def job_with(tmp_path):
    rng = np.random.default_rng(0)
    pd.DataFrame(rng.normal(size=(400, 2)), columns=["x", "t"]).to_parquet(tmp_path / "rows.parquet")
    keys = {"source": "rows.parquet", "target": "t", "model": "model"}
    return lambda **more: Job.parse(keys | more, {"folder": tmp_path})


def test_the_evaluation_is_reused_until_the_settings_or_the_version_change(job_with):
    job = job_with(holdout=0.25)
    model = steps.train(job, False).model
    assert steps.needs_data(job, model)
    assert steps.report(job, model, steps.evaluate(job, model)) == f"{job.model}/report.html"
    assert not steps.needs_data(job, model)
    for settings in ({"interval": 0.5}, {"by": ["x"]}, {"bins": {"x": [0]}}, {"source": "other.parquet"}):
        assert steps.needs_data(job_with(holdout=0.25, evaluate=settings), model)
    assert steps.needs_data(job, steps.train(job, True).model)

    halves = job_with(holdout=0.25, evaluate={"interval": 0.5})
    first = Path(steps.report(halves, model)).read_text("utf-8")
    Path(job.source).unlink()
    second = Path(steps.report(halves, model)).read_text("utf-8")
    assert "their 50% interval" in first
    assert "held-out rows" in first
    assert first.partition("<footer>")[0] == second.partition("<footer>")[0]


def test_without_held_out_rows_the_page_says_so_and_may_go_to_a_url(job_with, tmp_path):
    job = job_with(report=f"memory://{tmp_path.name}/page.html")
    with fsspec.open(steps.report(job, steps.train(job, False).model), encoding="utf-8", mode="rt") as file:
        assert "The figures are on 400 rows of the training data." in file.read()


def test_a_report_never_overwrites_the_source(job_with):
    model = steps.train(job := job_with(), False).model
    before = Path(job.source).read_bytes()
    with pytest.raises(BlrError, match="overlaps the source"):
        steps.report(job_with(report="rows.parquet"), model)
    assert Path(job.source).read_bytes() == before
