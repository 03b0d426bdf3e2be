"""The gate judges the model that will be in use, on enough rows that it never saw, on every run."""

import numpy as np
import pytest

from blr_dask import BlrError, GateError
from blr_dask.jobs import steps
from blr_dask.jobs.steps.history import history
from blr_dask.storage.models import ModelStore
from tests.oracles import TERMS, table

pytestmark = pytest.mark.filterwarnings("ignore::blr_dask.BlrWarning")


@pytest.fixture
def update(job, tmp_path):
    """Updates a model of days/*.parquet that is evaluated on test.parquet."""
    (tmp_path / "days").mkdir()
    table(300).to_parquet(tmp_path / "days" / "1.parquet")
    table(200, seed=1).to_parquet(tmp_path / "test.parquet")
    usual = {"source": "days/*.parquet", "features": TERMS, "evaluate": {"source": "test.parquet"}}
    return lambda refit=False, **keys: steps.train(job(**usual | keys), refit)


@pytest.fixture
def store(tmp_path):
    return ModelStore(str(tmp_path / "model"))


def test_with_nothing_new_a_tighter_limit_or_drifted_rows_still_fail(update, store, tmp_path):
    version = update(gate={"max_rmse": 1}).model.version
    assert update(gate={"max_rmse": 1}).action == "none"
    with pytest.raises(GateError, match=r"above the limit of 0\.1"):
        update(gate={"max_rmse": 0.1})
    table(200, seed=1).assign(t=lambda rows: rows.t + 4).to_parquet(tmp_path / "test.parquet")
    with pytest.raises(GateError, match=r"RMSE is [34]\.\d+, above the limit of 1"):
        update(gate={"max_rmse": 1})
    assert store.history() == [version]
    assert [row["verdict"] for row in history(store)] == ["published", "unchanged", *["fails its gate"] * 2]


def but_for(count, column, value):
    rows = table(1000, seed=1)
    rows.loc[count:, column] = value
    return rows


@pytest.mark.parametrize(
    ("rows", "keys", "message"),
    [
        (but_for(3, "x", np.nan), {}, r"only 3 of the evaluation rows could be scored \(997 lack a value"),
        (but_for(400, "t", np.nan), {}, "only 400 of the evaluation rows"),
        (but_for(400, "g", "new"), {"prior": "flat"}, "600 have no prediction"),
        (but_for(0, "x", np.nan), {}, "No rows are left"),
        (table(29, seed=1), {}, "only 29 rows could be evaluated, and the gate needs 30"),
        (table(200, seed=1), {"evaluate": {}, "holdout": 0.03}, "rows could be evaluated"),
        (
            table(50, seed=1),
            {"evaluate": {"source": "test.parquet", "by": ["g"]}, "gate": {"segment_coverage_within": 0.1}},
            "no segment has the 30 rows",
        ),
    ],
    ids=range(7),
)
def test_a_gate_fails_without_enough_rows_to_judge_by(update, store, tmp_path, rows, keys, message):
    rows.to_parquet(tmp_path / "test.parquet")
    with pytest.raises(GateError, match=message):
        update(**{"gate": {"max_rmse": 100}} | keys)
    assert store.current() is None and [row["verdict"] for row in history(store)] == ["rejected"]


@pytest.mark.parametrize("kind", ["symlink", "hardlink", "folder"])
def test_a_link_to_a_training_file_is_no_evaluation_source(update, store, tmp_path, kind):
    link, fitted = tmp_path / "link.parquet", tmp_path / "days" / "1.parquet"
    if kind == "folder":
        (link := tmp_path / "latest").symlink_to(fitted.parent)
    else:
        getattr(link, f"{kind}_to")(fitted)
    with pytest.raises(BlrError, match="files that were fitted"):
        update(evaluate={"source": link.name}, gate={"max_rmse": 100})
    assert store.current() is None


@pytest.mark.parametrize(
    ("delivery", "message"),
    [
        (table(10, seed=2).assign(t=50.0), "forward RMSE, on the new rows, is 4"),
        (but_for(5, "z", np.nan), "only 5 of the new rows"),
        (but_for(0, "z", np.nan), "no new row can be scored"),
    ],
    ids=range(3),
)
def test_a_bad_delivery_is_stopped_until_it_is_mended(update, store, tmp_path, delivery, message):
    keys = {"gate": {"max_forward_rmse": 1}, "evaluate": None}
    version = update(**keys).model.version
    delivery.to_parquet(tmp_path / "days" / "2.parquet")
    for refit in (False, False, True):
        with pytest.raises(GateError, match=message):
            update(refit, **keys)
    assert store.history() == [version]
    table(50, seed=2).to_parquet(tmp_path / "days" / "2.parquet")
    assert update(**keys).action == "update"


def test_new_rows_that_all_fail_where_are_no_bad_delivery(update, tmp_path):
    keys = {"gate": {"max_forward_rmse": 1}, "where": "v < 5"}
    update(**keys)
    table(50).assign(v=9.0).to_parquet(tmp_path / "days" / "2.parquet")
    assert update(**keys).forward is None
