"""Agreement with scikit-learn, statsmodels and mpmath, where they solve the same problem."""

import logging

import mpmath
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from sklearn import linear_model
from sklearn.model_selection import PredefinedSplit, cross_val_predict

import blr_dask
from blr_dask.arrays.block import Block
from blr_dask.rows.partition import Span
from blr_dask.rows.split import Folds
from tests.oracles import close

pytestmark = pytest.mark.filterwarnings("ignore:With q =")
RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(203, 8)) @ (np.eye(8) + 0.5) * np.arange(1, 9) + 5
Y = X[:, :3] @ [1, -0.5, 0.2] + RANDOM.normal(0, 2, 203)
NAMES = [f"x{n}" for n in range(8)]
DATA = pd.DataFrame(X, columns=NAMES).assign(y=Y, w=RANDOM.uniform(0, 2, 203) * (np.arange(203) % 9 > 0))


def fit(prior, data=DATA, **keys):
    return blr_dask.fit(
        data, target="y", features=[blr_dask.Linear(columns=NAMES)], prior=prior, chunk_rows=50, **keys
    )


def test_least_squares_against_statsmodels():
    model, peer = fit(blr_dask.Flat()), sm.OLS(Y, sm.add_constant(X)).fit()
    found = model.summary()["targets"]["y"]
    close(found["mean"], peer.params)
    close(found["std"], peer.bse)
    names = ("noise_variance", "noise_variance_ml", "log_likelihood", "r_squared", "effective_dof")
    np.testing.assert_allclose(
        [found[n] for n in names], [peer.scale, peer.ssr / 203, peer.llf, peer.rsquared, 9]
    )
    close(model.predict(DATA, leverage=True).y_leverage, peer.get_influence().hat_matrix_diag)


def test_weights_against_statsmodels_without_the_weightless_rows():
    used = DATA.w > 0
    peer = sm.WLS(Y[used], sm.add_constant(X[used]), DATA.w[used]).fit()
    summary = fit("flat", noise=blr_dask.PerRowNoise(weight="w")).summary()
    found = summary["targets"]["y"]
    assert summary["rows"] == used.sum()
    close(found["std"], peer.bse)
    np.testing.assert_allclose([found["log_likelihood"], found["r_squared"]], [peer.llf, peer.rsquared])


@pytest.mark.parametrize("strength", [0.1, 30, 3000])
def test_ridge_and_lasso_against_scikit_learn(strength):
    peers = {
        2: linear_model.Ridge(strength),
        1: linear_model.Lasso(strength / 2 / 203, tol=1e-14, max_iter=10**6),
    }
    for q, peer in peers.items():
        peer.fit(X, Y)
        found = np.array(fit(blr_dask.Penalty(strength=strength, q=q)).summary()["targets"]["y"]["mean"])
        close(found, [peer.intercept_, *peer.coef_])
        assert ((found[1:] == 0) == (peer.coef_ == 0)).all()


@pytest.mark.parametrize("solver", ["gram", "qr"])
@pytest.mark.parametrize("q", [1, 2])
def test_the_path_equals_refitting_on_each_fold(q, solver):
    noisy = Y + np.random.default_rng(1).normal(0, 8, 203)  # so that shrinkage helps
    prior = {"kind": "penalty", "strength": "cv", "q": q, "folds": 7}
    found = fit(prior, DATA.assign(y=noisy), solver=solver).summary()["targets"]["y"]
    strengths, errors = found["cross_validation"].values()
    folds = Folds(7)(Span(0, "", "", 0, len(X), 0), 0, Block(len(X)))
    assert np.ptp(np.bincount(folds)) <= 1
    for strength, error in list(zip(strengths, errors, strict=True))[::9]:
        lasso = linear_model.Lasso(strength / 2 / 174, tol=1e-12, max_iter=10**6)
        held_out = cross_val_predict(
            lasso if q == 1 else linear_model.Ridge(strength), X, noisy, cv=PredefinedSplit(folds)
        )
        close(error, np.mean((held_out - noisy) ** 2), 1e-7)
    assert found["strength"] == strengths[np.argmin(errors)] and 0 < np.argmin(errors) < len(errors) - 1


def test_one_precision_against_bayesian_ridge():
    data, centres = pd.DataFrame({"x": X[:, 0], "y": np.sin(X[:, 0]) + Y / 9}), np.linspace(0, 10, 12)
    terms = [blr_dask.Gaussian(columns=["x"], centers=centres, width=1)]
    found = blr_dask.fit(data, target="y", features=terms, intercept=False).summary()["targets"]["y"]
    flat = dict.fromkeys(("alpha_1", "alpha_2", "lambda_1", "lambda_2"), 0)
    peer = linear_model.BayesianRidge(fit_intercept=False, tol=1e-14, max_iter=9999, **flat)
    peer.fit(np.exp(-((X[:, :1] - centres) ** 2) / 2), data.y)
    close(found["mean"], peer.coef_, 1e-6)
    close(
        [found["noise_variance"], found["prior_precision"]["gaussian(x)"]],
        [1 / peer.alpha_, peer.lambda_],
        1e-6,
    )


def test_the_evidence_prior_ignores_units_and_origins():
    terms = [blr_dask.Polynomial(columns=["x0", "x1"], degree=2), blr_dask.Spline(columns=["x2"], size=8)]
    moved = DATA.assign(x0=DATA.x0 * 1e6 + 3e8, x1=DATA.x1 * 1e-5, x2=DATA.x2 * 60 - 9, y=DATA.y * 1e-4 + 2)
    ours, theirs = (blr_dask.fit(each, target="y", features=terms).predict(each) for each in (DATA, moved))
    close((theirs.y_mean - 2) * 1e4, ours.y_mean, 1e-7)
    close(theirs.y_variance * 1e8, ours.y_variance, 1e-7)


def test_the_search_converges_on_hundreds_of_terms():
    inputs = np.random.default_rng(2).normal(size=(1500, 300))
    inputs[:, 1:] += 0.7 * inputs[:, :-1]
    data = pd.DataFrame(inputs).rename(columns=str)
    terms = [blr_dask.Linear(columns=list(data))]
    data["y"] = inputs[:, :20].sum(axis=1) + np.random.default_rng(3).normal(size=1500)
    weights = blr_dask.fit(data, target="y", features=terms).posterior.weight_mean.values[0, 1:]
    assert np.abs(weights[:20] - 1).max() < 0.25 and np.mean(np.abs(weights[20:]) < 1e-6) > 0.5


@pytest.mark.parametrize("prior", ["flat", "evidence"])
def test_auto_takes_the_square_root_only_when_it_must_and_says_why(prior, caplog):
    assert fit(prior).summary()["solver"] == "gram"
    near = DATA.assign(x1=DATA.x0 + 1e-8 * DATA.x1)
    with caplog.at_level(logging.INFO, "blr_dask"):
        model = fit(prior, near)
    assert model.summary()["solver"] == "qr" and "depend" in caplog.text
    if prior == "flat":
        with mpmath.workdps(50):
            exact = mpmath.qr_solve(mpmath.matrix(sm.add_constant(near[NAMES]).to_numpy()), mpmath.matrix(Y))[
                0
            ]
        close(model.posterior.weight_mean[0], [float(each) for each in exact], 1e-5)
        with pytest.warns(blr_dask.BlrWarning) as caught:
            fit(prior, near, solver="gram")
        assert any("in doubt" in str(each.message) for each in caught)


def test_slopes_per_level_on_timestamps():
    data = DATA.assign(g=np.arange(203) % 2, when=1.7e9 + np.arange(203.0))
    data["y"] = (1 + data.g) * (data.when - 1.7e9) + Y / 100
    levels = blr_dask.Categorical(columns=["g"])
    terms = [levels, blr_dask.Product(of=[levels, blr_dask.Linear(columns=["when"])])]
    model = blr_dask.fit(data, target="y", features=terms, prior="flat", intercept=False)
    slopes = [np.polyfit(each.when - 1.7e9, each.y, 1)[0] for _, each in data.groupby("g")]
    close(model.posterior.weight_mean[0, 2:], slopes, 1e-6)


@pytest.mark.parametrize("q", [1, 2])
def test_the_path_reaches_small_columns_beside_huge_ones(q):
    data = DATA.assign(x7=DATA.x7 * 1e13)
    found = fit({"kind": "penalty", "strength": "cv", "q": q}, data).summary()["targets"]["y"]
    assert found["r_squared"] == pytest.approx(sm.OLS(Y, sm.add_constant(X)).fit().rsquared, abs=0.02)
