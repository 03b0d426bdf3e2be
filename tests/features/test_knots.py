"""A cubic spline's default knots on a skewed column."""

import numpy as np
import pandas as pd
import pytest
from scipy.interpolate import BSpline

import blr_dask
from blr_dask import Spline
from blr_dask.model import fitted_of
from tests.oracles import close

RANDOM = np.random.default_rng(0)
X = RANDOM.lognormal(0, 1, 3000)
NOISE = RANDOM.normal(0, 0.3, len(X))


def fit(x, truth, term=None, **keys):
    data = pd.DataFrame({"x": x, "t": truth + NOISE})
    return blr_dask.fit(data, target="t", features=[term or Spline(columns="x")], **keys)


def mean(model, x):
    return model.predict(pd.DataFrame({"x": x})).t_mean.values


@pytest.mark.parametrize("curve", [np.log, np.sqrt, lambda x: 10 * x, lambda x: np.sin(2 * np.arcsinh(x))])
@pytest.mark.parametrize("sign", [1, -1])
def test_a_skewed_column_is_fitted_well_and_its_intervals_hold(curve, sign):
    predicted = fit(sign * X, curve(X)).predict(pd.DataFrame({"x": sign * X}))
    errors = predicted.t_mean.values - curve(X)
    # Even knots miss the log by over 0.1, and quantile knots the line by over 1.
    assert np.sqrt(np.mean(errors**2)) < 0.04
    assert np.mean(errors**2 < 4 * predicted.t_model_variance.values) > 0.8


def test_an_outlier_does_not_take_the_knots():
    x = np.append(np.linspace(18, 90, len(X) - 1), 9999)
    assert np.std(mean(fit(x, np.sin(x / 15)), x[:-1]) - np.sin(x[:-1] / 15)) < 0.04


def test_a_wild_value_is_named_and_spoils_little():
    with pytest.warns(blr_dask.BlrWarning, match=r"'x' runs from .* to 1e\+08"):
        model = fit(np.append(X[:-1], 1e8), np.log1p(X))
    assert np.std(mean(model, X[:-1]) - np.log1p(X[:-1])) < 0.1


@pytest.mark.filterwarnings("ignore:.*far outside")
def test_it_is_least_squares_on_b_splines_that_go_on_in_a_line(tmp_path):
    fit(X, np.log(X), prior="flat").save(tmp_path / "model")
    model = blr_dask.load(tmp_path / "model")
    knots = X.min() + np.array(fitted_of(model).features.states[0]["knots"][0])
    basis = BSpline(np.pad(knots, 3, "edge"), np.eye(10), 3)
    new = np.array([-3, *knots, *X[:50], 2 * X.max()])
    inside = new.clip(knots[0], knots[-1])
    features = basis(inside) + basis(inside, 1) * (new - inside)[:, None]
    close(mean(model, new), features @ np.linalg.lstsq(basis(X), np.log(X) + NOISE)[0], 1e-7)


def test_a_monotone_one_never_falls():
    model = fit(X, np.minimum(X, 1), Spline(columns="x", monotone="increasing"))
    effect = mean(model, np.geomspace(X.min(), X.max(), 300))
    assert np.diff(effect).min() > -1e-9


def test_a_column_that_is_not_skewed_keeps_even_knots():
    x = np.log(X)
    assert (mean(fit(x, x**2), x) == mean(fit(x, x**2, Spline(columns="x", knots="even")), x)).all()
