"""Small inputs on which regression programs go wrong."""

import numpy as np
import pandas as pd
import pytest

import blr_dask
from blr_dask import BlrError, BlrWarning
from tests.oracles import TERMS, close, table

X = [{"kind": "linear", "columns": ["x"]}]
UNIT = {"kind": "constant", "variance": 1}


def fit(columns, features=X, prior="flat", **keys):
    return blr_dask.fit(pd.DataFrame(columns), target="y", features=features, prior=prior, **keys)


def figures(model):
    return model.summary()["targets"]["y"]


def test_the_intercept_is_uncertain_too():
    model = fit({"x": [99, 100, 101], "y": [1, 2, 3]}, noise=UNIT)
    with pytest.warns(BlrWarning, match="far outside"):
        close(model.predict(pd.DataFrame({"x": [100, 0]})).y_variance, [4 / 3, 15004 / 3], 1e-12)


def test_evidence_includes_the_noise_determinant():
    keys = {"intercept": False, "noise": {"kind": "per_row", "variance": "v"}}
    model = fit({"x": [1, 2], "y": [1, 2], "v": [1, 4]}, prior={"kind": "normal", "precision": 1}, **keys)
    close(figures(model)["log_evidence"], -3.41366372463668, 1e-13)


def test_only_a_constant_term_is_shrunk():
    data, prior = {"x": [-1, 0, 1], "y": [99, 100, 101]}, {"kind": "normal", "precision": 2}
    close(figures(fit(data, prior=prior, noise=UNIT))["mean"], [100, 0.5])
    close(
        figures(fit(data, [{"kind": "constant"}, *X], prior, noise=UNIT, intercept=False))["mean"], [60, 0.5]
    )


def test_new_rows_bring_their_own_noise():
    model = fit({"y": [0, 5], "v": [1, 4]}, [], noise={"kind": "per_row", "variance": "v"}, chunk_rows=1)
    close([figures(model)["mean"][0], figures(model)["std"][0] ** 2], [1, 0.8])
    close(model.predict(pd.DataFrame({"v": [9, 16]})).y_variance, [9.8, 16.8])


@pytest.mark.parametrize("prior", ["flat", "evidence"])
def test_a_timestamp_offset_cancels(prior):
    with pytest.warns(BlrWarning, match="exactly"):
        model = fit({"x": 1_700_000_000 + np.arange(4), "y": [1, 3, 5, 7]}, prior=prior)
    close(figures(model)["mean"][1], 2, 1e-12)
    close(model.predict(pd.DataFrame({"x": [1_700_000_004]})).y_mean, [9], 1e-12)
    assert figures(model)["log_likelihood"] is None


def test_identical_features():
    data, terms = {"a": [1, 1], "b": [1, 1], "y": [3, 3]}, [{"kind": "linear", "columns": ["a", "b"]}]
    model = fit(data, terms, {"kind": "normal", "precision": 1}, noise=UNIT, intercept=False)
    close(model.posterior.weight_mean[0], [1.2, 1.2])
    close(model.posterior.weight_covariance[0], [[0.6, -0.4], [-0.4, 0.6]])
    with pytest.warns(BlrWarning, match="dependent.*: a, b"):
        close(figures(fit(data, terms, noise=UNIT, intercept=False))["mean"], [1.5, 1.5])


def test_least_norm_is_taken_in_the_users_units():
    with pytest.warns(BlrWarning) as caught:
        model = fit({"g": list("aabb"), "y": [1, 1, 3, 3]}, [{"kind": "categorical", "columns": ["g"]}])
    close(figures(model)["mean"], [4 / 3, -1 / 3, 5 / 3])
    assert ["exactly" in str(each.message) for each in caught] == [True]


def test_a_constant_input_shares_the_intercept_and_is_named():
    with pytest.warns(BlrWarning, match="dependent.*: intercept, x"):
        close(figures(fit({"x": [2, 2, 2], "y": [4, 5, 6]}))["mean"], [1, 2])


def test_cross_validation_does_not_leak():
    model = fit({"y": [0, 6]}, [], {"kind": "penalty", "strength": "cv", "folds": 2})
    close(figures(model)["cross_validation"]["squared_error"], [36])


@pytest.mark.parametrize("level", [np.repeat(np.arange(5), 40), np.tile(np.arange(5), 40)])
def test_cross_validation_of_sorted_or_periodic_rows(level):
    y = 3.0 * level + np.random.default_rng(0).normal(0, 0.5, 200)
    model = fit({"g": level, "y": y}, [TERMS[2]], {"kind": "penalty", "strength": "cv"})
    assert min(figures(model)["cross_validation"]["squared_error"]) < 0.55**2
    close(model.predict(pd.DataFrame({"g": np.arange(5)})).y_mean, pd.Series(y).groupby(level).mean(), 5e-3)


@pytest.mark.parametrize("kind", ["spline", "gaussian", "sigmoid"])
def test_a_term_on_a_constant_column_is_refused(kind):
    with pytest.raises(BlrError, match="'x' is 5 in every row"):
        fit({"x": [5, 5, 5], "y": [1, 2, 3]}, [{"kind": kind, "columns": ["x"], "size": 5}])


def test_a_search_stopped_early_warns_and_reports_its_own_precisions(monkeypatch):
    monkeypatch.setattr("blr_dask.solvers.search.MOST_STEPS", 1)
    terms = [{"kind": "linear", "columns": ["x", "z"]}, TERMS[2]]
    with pytest.warns(BlrWarning, match="stopped before it converged for [xzg]"):
        early = blr_dask.fit(table(), target="t", features=terms, prior=blr_dask.Evidence().limited(0.0))
    found = early.summary()["targets"]["t"]
    prior = {"kind": "normal", "precision": [found["prior_precision"][name] for name in "xzggg"]}
    noise = {"kind": "constant", "variance": found["noise_variance"]}
    same = blr_dask.fit(table(), target="t", features=terms, prior=prior, noise=noise)
    close(early.posterior.weight_covariance, same.posterior.weight_covariance)
    close(early.posterior.weight_mean, same.posterior.weight_mean)


@pytest.mark.parametrize("prior", ["evidence", "flat", {"kind": "normal", "precision": 1}])
@pytest.mark.parametrize("level", [0.0, 7.0])
def test_a_constant_target_is_predicted(prior, level):
    with pytest.warns(BlrWarning, match="exactly"):
        model = fit({"x": [0, 1, 2, 5], "y": [level] * 4}, prior=prior)
    np.testing.assert_allclose(model.predict(pd.DataFrame({"x": [9]})).y_mean, level, atol=1e-12)
    assert figures(model)["r_squared"] is None


def test_as_many_rows_as_weights_leave_the_noise_undefined():
    with pytest.warns(BlrWarning, match="nothing to estimate the noise from"):
        found = figures(fit({"x": [0, 1], "y": [1, 3]}))
    close(found["mean"], [1, 2])
    assert found["noise_variance"] is None and found["std"] == [None, None]
