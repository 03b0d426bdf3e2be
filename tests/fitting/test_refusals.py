"""Bad input gets one error that names the cause."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import blr_dask
from blr_dask import BlrError, BlrWarning
from blr_dask.locations import redact
from tests.oracles import TERMS, table

X = [{"kind": "linear", "columns": ["x"]}]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"prior": {"kind": "normal", "covariance": [[1, 0.5], [0.2, 1]]}}, r"symmetric.*\[0, 1\] is 0.5"),
        ({"prior": {"kind": "normal", "covariance": [[1, 2], [2, 1]]}}, "eigenvalue -1"),
        ({"prior": {"kind": "normal", "precision": [[1, 1], [1, 1]]}}, "positive definite"),
        ({"prior": {"kind": "normal", "precision": -2}}, "-2"),
        ({"prior": {"kind": "normal", "precision": 1, "covariance": 1}}, "either"),
        ({"prior": {"kind": "normal", "covariance": "absent.npy"}}, "absent.npy"),
        ({"prior": {"kind": "penalty", "strength": 1, "q": 0}}, "prior.q.*it is 0"),
        ({"prior": {"kind": "penalty", "strength": -1}}, "not -1"),
        ({"prior": {"kind": "evidense"}}, "Did you mean 'evidence'"),
        ({"noise": {"kind": "ar1", "rho": -1}}, "noise.rho.*it is -1"),
        ({"noise": {"kind": "blocks", "covariance": [[1, 1], [1, 1]]}}, "positive definite"),
        ({"noise": {"kind": "blocks", "covariance": np.zeros((4097, 1))}}, "limit of 4,096"),
        ({"noise": {"kind": "constant", "variance": 0}}, "noise.variance"),
        ({"features": [{"kind": "spline", "colums": ["x"]}]}, r"features\[0\].*Did you mean 'columns'"),
        ({"features": [{"kind": "linear", "columns": ["t"]}]}, "both a target and an input"),
        ({"intervals": "calibrated"}, "holdout"),
        ({"holdout": 10}, "holdout.*10"),
        ({"intercept": False}, "no features"),
        ({"hold_out": 0.1}, "Did you mean 'holdout'"),
    ],
)
def test_a_bad_job_is_refused_before_the_source_is_opened(keys, message):
    with pytest.raises(BlrError, match=message):
        blr_dask.fit("nowhere.zarr", target="t", **keys)


def spoilt(column, value):
    data = table()
    data.loc[57, column] = value
    return data


@pytest.mark.parametrize(
    ("data", "keys", "message"),
    [
        (spoilt("x", np.inf), {}, "'x' is inf in row 57"),
        (spoilt("t", -np.inf), {}, "'t' is -inf in row 57"),
        (spoilt("x", np.nan), {"missing": "error"}, "'x' is missing in row 57"),
        (spoilt("g", None), {"missing": "error", "features": TERMS}, "'g' is missing in row 57"),
        (spoilt("v", -1), {"noise": {"kind": "per_row", "variance": "v"}}, "'v' is -1 in row 57"),
        (spoilt("v", 0), {"noise": {"kind": "per_row", "variance": "v"}}, "'v' is 0 in row 57"),
        (spoilt("v", -1), {"noise": {"kind": "per_row", "weight": "v"}}, "weight must not be negative"),
        (spoilt("x", 1e200), {}, "overflow"),
        (table()[:0], {}, "no rows"),
        (table().assign(x=np.nan), {}, r"No rows are left.*\(x 120\)"),
        (table().rename(columns={"x": "xx"}), {}, "Did you mean 'xx'"),
        (table(), {"prior": {"kind": "normal", "covariance": np.eye(3)}}, "size 3, but the features have 1"),
        (table(), {"noise": {"kind": "blocks", "covariance": np.eye(119)}}, "119×119, but the table has 120"),
        (table().assign(s=np.arange(120)), {"noise": {"kind": "ar1", "series": "s"}}, "values repeat"),
        (
            table(),
            {"features": [{"kind": "polynomial", "columns": list("xzvs"), "degree": 40}]},
            "135,750 features",
        ),
    ],
)
def test_bad_data_is_refused(data, keys, message):
    with pytest.raises(BlrError, match=message):
        blr_dask.fit(data, **{"target": "t", "features": X, "chunk_rows": 25, **keys})


def test_more_levels_than_memory_holds_are_refused_with_both_sizes(monkeypatch):
    monkeypatch.setattr("blr_dask.execution.memory.memory_limit", lambda: 2**29)
    data = pd.DataFrame({"id": np.arange(10**6), "t": 0.0})
    with pytest.raises(BlrError, match=r"'id' has at least [\d,]+ levels.*need .*iB.*has .*iB.*Group"):
        blr_dask.fit(data, target="t", features=[{"kind": "categorical", "columns": ["id"]}])


def test_a_giant_chunk_is_refused_before_it_is_read(tmp_path):
    import zarr

    for name in "xt":
        zarr.open_group(tmp_path).create_array(
            name, shape=10**12, chunks=(10**12,), dtype="f8", dimension_names=["row"]
        )
    with pytest.raises(BlrError, match=r"needs .*TiB and can use .*smaller chunks"):
        blr_dask.fit(tmp_path, target="t", features=X)


def test_drops_are_counted_by_column_and_loud_when_they_are_most():
    data = table()
    data.loc[:69, "x"] = data.loc[60:79, "t"] = np.nan
    with pytest.warns(BlrWarning, match="MOST ROWS WERE DROPPED: 80 of 120"):
        summary = blr_dask.fit(data, target="t", features=X).summary()
    assert (summary["rows"], summary["rows_dropped"]) == (40, 80)
    assert summary["rows_dropped_by_column"] == {"x": 70, "t": 20}


def test_a_source_is_never_modified():
    data = xr.Dataset.from_dataframe(spoilt("x", np.nan))
    before = data.copy(deep=True)
    blr_dask.fit(data, target="t", features=TERMS, noise="ar1", solver="qr").predict(
        data, interval=0.5
    ).compute()
    xr.testing.assert_identical(data, before)


def test_arguments_without_names_and_a_path_through_a_file(tmp_path):
    with pytest.raises(BlrError, match="by name: columns"):
        blr_dask.Spline("x")
    (tmp_path / "file").touch()
    with pytest.raises(BlrError, match="is a file"):
        blr_dask.fit(table(), target="t").save(tmp_path / "file" / "model")


def test_levels_that_are_all_new_are_a_warning():
    data = table(200)
    model = blr_dask.fit(data, target="t", features=[blr_dask.Categorical(columns="g")])
    with pytest.warns(BlrWarning, match="200 of 200 rows have a level"):
        predicted = model.predict(data.assign(g=data.g + "2"), keep=data.columns[:2]).compute()
    assert {"x", "z"} < set(predicted)


def test_a_query_without_keys_is_a_secret_too():
    assert (
        redact("at https://host/a.csv?TOKEN or s3://b/day?.csv") == "at https://host/a.csv or s3://b/day?.csv"
    )
