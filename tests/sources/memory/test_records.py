"""Rows as dicts and lists, against the same rows in a frame."""

import pickle

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import blr_dask
from blr_dask import BlrError
from tests.oracles import close, table

DATA = table(60).assign(day=pd.date_range("2024-01-01", periods=60))[["x", "g", "day", "t"]]
KEYS = {
    "target": "t",
    "features": [{"kind": "linear", "columns": ["x", "day"]}, {"kind": "categorical", "columns": ["g"]}],
}
PLAN = pd.DataFrame({"x": [1.0, 2.0], "g": "a", "day": pd.to_datetime(["2024-02-01", "2024-02-01"])})


@pytest.fixture(scope="module")
def model():
    return blr_dask.fit(DATA, **KEYS)


@pytest.mark.parametrize(
    ("source", "rows"),
    [
        ({"x": 1, "g": "a", "day": "2024-02-01"}, 1),
        ({"x": np.array(1.0), "g": np.str_("a"), "day": pd.Timestamp("2024-02-01")}, 1),
        ({"x": [1, 2], "g": ("a", "a"), "day": ["2024-02", "2024-02-01T01:00+01:00"]}, 2),
        ({"x": pd.Series([1, 2], [7, 3]), "g": "a", "day": np.array(["2024-02-01"] * 2)}, 2),
        (PLAN.assign(day="2024-02-01 00:00").to_dict("records"), 2),
        (PLAN.assign(day="2024-02-01"), 2),
        ({"x": [1, 2], "g": "a", "day": [np.datetime64("2024-02-01"), np.datetime64("2024-02-01T00")]}, 2),
    ],
)
def test_rows_in_plain_values_predict_as_a_frame_does(model, source, rows):
    close(model.predict(source).t_mean, model.predict(PLAN[:rows]).t_mean)


@pytest.mark.parametrize(
    "keys",
    [
        {"features": [*KEYS["features"], {"kind": "spline", "columns": ["x"]}], "chunk_rows": 7},
        {"derive": {"x": "x * 2", "t": "exp(t / 10)"}, "transform": "log"},
    ],
)
def test_a_dict_is_predicted_at_once_with_the_bits_of_a_frame(keys):
    model = blr_dask.fit(DATA, **KEYS | keys)
    rows = DATA.assign(at=DATA.day.dt.tz_localize("Asia/Tokyo").dt.as_unit("us"))
    for asked in {"interval": 0.9}, {"interval": 0.5, "quantiles": [0.1, 0.7], "keep": ["g", "at"]}:
        found = model.predict(rows.to_dict("list"), **asked)
        assert not found.chunks
        xr.testing.assert_identical(found, model.predict(rows, **asked).compute())
    copied = pickle.loads(pickle.dumps(model))
    xr.testing.assert_identical(copied.explain(rows.to_dict("records")), model.explain(rows).compute())


def test_a_small_dict_warns_at_once_and_a_large_one_stays_lazy(model):
    with pytest.warns(blr_dask.BlrWarning, match="far outside the training range of 'x'"):
        model.predict({"x": 1e6, "g": "a", "day": "2024-02-01"})
    assert model.predict({"x": np.zeros(10_001), "g": "a", "day": "2024-02-01"}).chunks
    assert model.predict(PLAN.to_xarray()).t_mean.chunks  # a dataset is a mapping too


def test_a_value_that_a_row_lacks_is_missing(model):
    rows = [{"x": 1, "g": "a", "day": "2024-02-01"}, {"x": 1, "g": "a"}, {"x": None, "g": "a", "day": ""}]
    close(model.predict(rows).t_mean, [model.predict(PLAN).t_mean[0], np.nan, np.nan], gaps=True)
    assert model.predict({"x": 1, "g": "a", "day": None}).t_mean.isnull().all()


def test_a_bad_date_that_only_an_expression_reads_is_refused():
    model = blr_dask.fit(
        DATA, target="t", derive={"w": "dayofweek(day)"}, features=[blr_dask.Linear(columns="w")]
    )
    with pytest.raises(BlrError, match=r"'day' must hold a date.*2024-02-30"):
        model.predict({"day": "2024-02-30"})


def test_a_model_is_fitted_to_records(model):
    records = DATA.assign(day=DATA.day.dt.strftime("%Y-%m-%d")).to_dict("records")
    close(blr_dask.fit(records, **KEYS).predict(PLAN).t_mean, model.predict(PLAN).t_mean)


def test_long_integers_and_known_text_keep_their_spelling(read):
    known = {"code": blr_dask.sources.Traits("text")}
    found = read([{"id": 2**62 + 1, "code": "2024-01"}, {}], levels=["id", "code"], known=known)
    assert found.levels == {"id": [str(2**62 + 1), None], "code": ["2024-01", None]}


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ({"x": [1, 2], "g": ["a"], "day": "2024-02-01"}, "'x' has 2 values, but 'g' has 1"),
        ({"x": {"a": 1}, "g": "a", "day": "2024-02-01"}, "neither a list nor a single value"),
        ({"x": 1, "g": "a", "day": "01/02/2024"}, "held dates in the fit.*ISO"),
        ({"x": 1, "g": "a", "day": "2024-02-30"}, "held dates in the fit.*ISO"),
        ({"x": 1, "day": "2024-02-01"}, "no column 'g'"),
        ({"x": [], "g": [], "day": []}, "no rows"),
    ],
)
def test_bad_records_are_refused(model, source, message):
    with pytest.raises(BlrError, match=message):
        model.predict(source)
