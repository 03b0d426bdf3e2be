"""The scikit-learn regressor, in scikit-learn's own checks and tools."""

import numpy as np
import polars as pl
import pytest
from scipy.special import expit
from sklearn.base import clone
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import blr_dask
from blr_dask.sklearn import BlrClassifier, BlrRegressor
from tests.oracles import TERMS, close, table

DATA = table(300)
X, Y = DATA[["x", "z", "g"]], DATA.t
LINEAR = [{"kind": "linear", "columns": ["x0", "x1"]}]
EXPECTED_FAILURES = {
    "check_sample_weight_equivalence_on_dense_data": "a weight is a precision, and not a count of equal rows",
}


@pytest.mark.filterwarnings("ignore")
def test_scikit_learns_checks():
    results = check_estimator(BlrRegressor(), expected_failed_checks=EXPECTED_FAILURES, on_fail=None)
    assert {each["check_name"]: each["exception"] for each in results if each["status"] == "failed"} == {}
    assert sum(each["status"] == "passed" for each in results) > 40


@pytest.mark.filterwarnings("ignore")
def test_the_classifier_passes_scikit_learns_checks():
    results = check_estimator(BlrClassifier(), on_fail=None)
    assert {each["check_name"]: each["exception"] for each in results if each["status"] == "failed"} == {}
    assert sum(each["status"] == "passed" for each in results) > 40


def test_the_classifier_with_a_flat_prior_is_logistic_regression():
    inputs = X[["x", "z"]].to_numpy()
    labels = np.where(np.random.default_rng(7).random(300) < expit(inputs[:, 0] - 0.5), "stay", "leave")
    own = BlrClassifier(LINEAR, prior="flat").fit(inputs, labels)
    peer = LogisticRegression(C=np.inf, tol=1e-12, solver="newton-cholesky").fit(inputs, labels)
    close(own.predict_proba(inputs), peer.predict_proba(inputs), 1e-6)
    assert own.predict(inputs).tolist() == peer.predict(inputs).tolist()


@pytest.mark.parametrize("frame", [X.rename(columns={"z": "Y"}), pl.from_pandas(X).rename({"z": "Y"})])
def test_a_frame_keeps_its_names_and_types(frame):
    terms = [TERMS[0], TERMS[1] | {"columns": ["Y"]}, TERMS[2]]
    mean, deviation = (
        BlrRegressor(terms, transform="log").fit(frame, np.exp(Y)).predict(frame, return_std=True)
    )
    model = blr_dask.fit(DATA.assign(t=np.exp(Y)), target="t", features=TERMS, transform="log")
    close([mean, deviation**2], model.predict(DATA)[["t_mean", "t_variance"]].to_dataarray(), 1e-6)


def test_weights_and_several_targets_equal_least_squares():
    x, y = X[["x", "z"]].to_numpy(), np.column_stack([Y, DATA.v])
    ours, theirs = (
        each.fit(x, y, DATA.v) for each in (BlrRegressor(LINEAR, prior="flat"), LinearRegression())
    )
    close(ours.predict(x), theirs.predict(x))


@pytest.mark.parametrize("noise", [None, {"kind": "constant"}, blr_dask.ConstantNoise()])
def test_weights_go_with_any_spelling_of_the_default_noise(noise):
    ours, usual = (BlrRegressor(TERMS, noise=each).fit(X, Y, DATA.v) for each in (noise, "constant"))
    close(ours.predict(X), usual.predict(X))


def test_a_derived_column_does_not_replace_the_target():
    derived = BlrRegressor(TERMS, derive={"y": "2 * x"}).fit(X, Y)
    close(derived.predict(X), BlrRegressor(TERMS).fit(X, Y).predict(X))


def test_a_lazy_frame_is_sent_to_the_streaming_fit():
    with pytest.raises(TypeError, match=r"X is lazy.*blr_dask\.fit"):
        BlrRegressor().fit(pl.from_pandas(X).lazy(), Y)


def test_a_pipeline_of_frames_takes_a_transformed_target():
    last = BlrRegressor([{"kind": "linear", "columns": ["x", "z"]}], transform="log")
    pipeline = (
        make_pipeline(StandardScaler(), last).set_output(transform="pandas").fit(X[["x", "z"]], np.exp(Y))
    )
    assert list(pipeline[-1].feature_names_in_) == ["x", "z"]


def test_pipelines_and_searches():
    x = X[["x", "z"]].to_numpy()
    ours = cross_val_score(make_pipeline(StandardScaler(), BlrRegressor(LINEAR, prior="flat")), x, Y, cv=3)
    close(ours, cross_val_score(LinearRegression(), x, Y, cv=3))
    grid = {"features": [TERMS[2:], TERMS], "transform": [None, "log1p"]}
    assert GridSearchCV(BlrRegressor(), grid, cv=2).fit(X, Y).best_params_["features"] == TERMS


class LeastSquares(BlrRegressor):
    """It fixes one of our parameters, and adds one of its own."""

    def __init__(self, features=None, scaler=None):
        super().__init__(features, prior="flat")
        self.scaler = scaler


def test_a_subclass_may_add_parameters_and_fix_ours():
    x = X[["x", "z"]].to_numpy()
    ours = clone(LeastSquares(LINEAR, StandardScaler())).set_params(scaler__with_mean=False).fit(x, Y)
    assert ours.get_params()["scaler__with_mean"] is False
    assert set(ours.get_params(deep=False)) == {"features", "scaler"}
    close(ours.predict(x), LinearRegression().fit(x, Y).predict(x))
