"""A model with a drift against the dense Gaussian process of the variances that it reports."""

import numpy as np
import pandas as pd
import pytest

import blr_dask
from tests.drift.oracle import START, dense_process, stores
from tests.oracles import close

pytestmark = pytest.mark.filterwarnings("ignore:.*unseen|.*did not|.*never:blr_dask.BlrWarning")
LINE = {"kind": "linear", "columns": ["x"]}
ALL = {"kind": "drift", "columns": ["day"]}
EACH = {"kind": "drift", "columns": ["day"], "by": ["store"]}
TERMS = {"all": [ALL], "each": [EACH], "both": [ALL, EACH], "two steps": [ALL, EACH | {"step": "2D"}]}
# Periods of two days count from 1970, and START is an even number of days after that.
STEPS = {"two steps": {"drift(day) by store": 2}}


@pytest.fixture(scope="module")
def rows():
    """Shuffled rows with gaps, a store that opens late and one that closes; and rows of every kind to predict."""
    frame = stores(days=48, kept=0.6)
    age = (frame.day - START).dt.days
    is_absent = (
        ((frame.store == "s1") & (age < 15)) | ((frame.store == "s2") & (age > 25)) | age.between(20, 22)
    )
    past = frame[~is_absent & (age < 40)].sample(frac=1, random_state=0)
    ahead = frame[age >= 40]
    ahead = pd.concat([ahead, ahead[ahead.store == "s0"].assign(store="new")])
    within = frame[age.between(18, 27) & (frame.store != "s1")]
    return past, {"ahead": ahead, "anywhere": pd.concat([within, ahead])}


@pytest.fixture(scope="module", params=TERMS)
def fitted(request, rows):
    model = blr_dask.fit(
        rows[0], target="t", features=[LINE, *TERMS[request.param]], prior="flat", chunk_rows=64
    )
    return model, STEPS.get(request.param)


def oracle(fitted, past, future):
    model, steps = fitted
    figures = model.summary()["targets"]["t"]
    return dense_process(figures["drift"], figures["noise_variance"], past, future, steps)


@pytest.mark.parametrize("which", ["ahead", "anywhere"])
def test_means_variances_covariances_and_totals_are_those_of_the_dense_process(fitted, rows, which):
    model = fitted[0]
    future = rows[1][which].drop(columns="t").reset_index(drop=True)
    mean, covariance, _ = oracle(fitted, rows[0], future)
    found = model.predict(future)
    close(found.t_mean.values, mean, 1e-6)
    close(found.t_model_variance.values, np.diag(covariance), 1e-6)
    close(model.predictive_covariance(future).values[0], covariance, 1e-6)
    for column in ("store", "day"):
        totals = model.total(future, by=[column], weight="x")
        weights = (totals[column].values[:, None] == future[column].to_numpy()) * future.x.to_numpy()
        close(totals.t_mean.values, weights @ mean, 1e-6)
        close(totals.t_model_variance.values, np.diag(weights @ covariance @ weights.T), 1e-6)


def test_no_nearby_variances_have_more_evidence(fitted, rows):
    figures = fitted[0].summary()["targets"]["t"]
    past, future = rows[0], rows[0][:1]
    best = oracle(fitted, past, future)[2]
    for label, level in figures["drift"].items():
        for name in ("level_variance", "slope_variance", "fading_variance", "shock_variance"):
            for value in (level[name] / 2, level[name] * 2 + 0.001):
                other = figures["drift"] | {label: level | {name: value}}
                assert (
                    dense_process(other, figures["noise_variance"], past, future, fitted[1])[2] < best + 0.05
                )


def test_draws_have_the_posterior_moments_and_are_one_function_on_any_rows(fitted, rows):
    future = rows[1]["anywhere"][::4]
    mean, covariance, _ = oracle(fitted, rows[0], future)
    draws = fitted[0].sample(future, draws=4000, seed=1).values[0]
    deviations = np.sqrt(np.diag(covariance))
    assert np.abs((draws.mean(axis=0) - mean) / deviations).max() < 0.07
    assert np.abs((np.cov(draws.T) - covariance) / np.outer(deviations, deviations)).max() < 0.1
    close(fitted[0].sample(future[5::3], draws=4000, seed=1).values[0], draws[:, 5::3])


def test_a_saved_model_predicts_and_explains_the_same(fitted, rows, tmp_path):
    model = fitted[0]
    future = rows[1]["anywhere"]
    model.save(tmp_path / "model")
    loaded = blr_dask.load(tmp_path / "model")
    expected = model.predict(future).compute()
    assert loaded.predict(future).compute().equals(expected)
    close(loaded.explain(future).t_effect.sum("term").values, expected.t_mean.values)
    on_past = loaded.explain(rows[0]).t_effect
    for term, figures in loaded.terms().iterrows():
        assert abs(on_past.sel(term=term).mean()) < 1e-8
        close(figures.importance, float(on_past.sel(term=term).std()), 1e-6)


def test_known_row_variances_weight_the_cells(rows):
    past = rows[0].assign(v=np.random.default_rng(0).uniform(0.3, 3, len(rows[0])))
    future = rows[1]["anywhere"].assign(v=1.0)
    noise = {"kind": "per_row", "variance": "v"}
    model = blr_dask.fit(past, target="t", features=[LINE, ALL, EACH], prior="flat", noise=noise)
    mean, covariance, _ = dense_process(
        model.summary()["targets"]["t"]["drift"], past.v.to_numpy(), past, future
    )
    found = model.predict(future)
    close(found.t_mean.values, mean, 1e-6)
    close(found.t_model_variance.values, np.diag(covariance), 1e-6)
