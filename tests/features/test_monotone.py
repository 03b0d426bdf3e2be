"""A monotone spline is bounded least squares on its increments."""

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import lsq_linear, minimize

import blr_dask
from blr_dask import BlrError
from blr_dask.jobs import steps
from tests.oracles import close, splines, store

pytestmark = pytest.mark.filterwarnings("ignore:.*far outside")
RISING = {"kind": "spline", "columns": ["x"], "size": 8, "range": [0, 1], "monotone": "increasing"}
FREE = {**RISING, "monotone": None}
Z = {"kind": "linear", "columns": ["z"]}
G = {"kind": "categorical", "columns": ["g"]}
GRID = pd.DataFrame({"x": np.linspace(-0.2, 1.2, 141), "z": 0.0, "g": "0"})


def dipping(rows=400):
    """The true curve rises, but for a dip in its middle."""
    random = np.random.default_rng(0)
    x = random.uniform(size=rows)
    z = x + random.normal(size=rows)
    g = random.integers(20, size=rows)
    linear = x + 0.6 * np.sin(8 * x) + 0.3 * z + random.normal(0, 0.3, 20)[g]
    columns = {"t": random.normal(linear, 0.3), "count": random.poisson(np.exp(linear))}
    columns |= {
        "yes": random.binomial(1, 1 / (1 + np.exp(2 - 3 * linear))),
        "size": random.gamma(5, np.exp(linear)),
    }
    return pd.DataFrame({"x": x, "z": z, "g": g.astype(str), **columns})


DATA = dipping()
BY_INCREMENTS = np.column_stack([splines(DATA.x.to_numpy(), 8, 0, 1) @ np.tri(8), DATA.z])
LOWEST = np.array([-np.inf, *np.zeros(7), -np.inf])


def figures(model):
    (found,) = model.summary()["targets"].values()
    return found


def curve(model):
    (effect,) = next(
        each for name, each in model.effects().items() if name.startswith("spline(x")
    ).effect_mean
    return effect.values


@pytest.mark.filterwarnings("ignore:.*depend")
@pytest.mark.parametrize("solver", ["gram", "qr"])
def test_least_squares_agrees_with_scipy(solver):
    model = blr_dask.fit(DATA, target="t", features=[RISING, Z], prior="flat", solver=solver)
    oracle = lsq_linear(BY_INCREMENTS, DATA.t, (LOWEST, np.inf), method="bvls")
    found = figures(model)
    close(model.predict(DATA).compute().t_mean, BY_INCREMENTS @ oracle.x)
    close(np.diff(found["mean"][1:9]), oracle.x[1:8])
    assert found["noise_variance"] == pytest.approx(2 * oracle.cost / (len(DATA) - 9))
    assert found["variance_is_approximate"]


@pytest.mark.filterwarnings("ignore:.*depend")
def test_counts_reach_the_bounded_maximum_likelihood():
    def cost(weights):
        linear = BY_INCREMENTS @ weights
        return np.sum(np.exp(linear) - DATA["count"] * linear), (
            np.exp(linear) - DATA["count"]
        ) @ BY_INCREMENTS

    bounds = [(low, None) for low in LOWEST]
    oracle = minimize(cost, np.zeros(9), jac=True, bounds=bounds, tol=1e-14)
    model = blr_dask.fit(DATA, target="count", features=[RISING, Z], prior="flat", family="poisson")
    close(np.diff(figures(model)["mean"][1:9]), oracle.x[1:8], 1e-4)


@pytest.mark.parametrize(
    ("keys", "spline"),
    [
        ({"target": "t"}, {"monotone": "decreasing"}),
        ({"target": "t", "standard_errors": "robust"}, {"degree": 0}),
        ({"target": "t", "prior": {"kind": "normal", "precision": 0.1}}, {"degree": 1}),
        ({"target": "t"}, {"degree": 1, "size": 1, "monotone": "decreasing"}),
        ({"target": "t", "family": "student_t"}, {"range": None, "knots": "quantile"}),
        ({"target": "yes", "family": "binomial"}, {}),
        ({"target": "count", "family": "negative_binomial"}, {}),
        ({"target": "size", "family": "gamma"}, {}),
        ({"target": "size", "family": "tweedie"}, {}),
        ({"target": "size", "transform": "log"}, {}),
    ],
)
def test_the_effect_is_monotone(keys, spline):
    model = blr_dask.fit(DATA, features=[RISING | spline, Z, G], **keys)
    sign = -1 if spline.get("monotone") == "decreasing" else 1
    assert (sign * np.diff(curve(model))).min() > -1e-9
    assert sign < 0 or np.ptp(curve(model)) > 0.5
    assert figures(model)["variance_is_approximate"]


def test_a_bound_that_is_not_active_changes_nothing():
    data = DATA.assign(t=DATA.t + 10 * DATA.x)
    bounded, free = (figures(blr_dask.fit(data, target="t", features=[each, Z])) for each in (RISING, FREE))
    assert bounded == free


def test_beside_an_eliminated_factor_and_after_saving(monkeypatch, tmp_path):
    keys = {"target": ["size", "t"], "features": [RISING, Z, G]}
    dense = blr_dask.fit(DATA, **keys).predict(GRID).compute()
    monkeypatch.setattr("blr_dask.fitting.structures.choice.FEWEST_LEVELS", 10)
    blr_dask.fit(DATA, **keys).save(tmp_path / "model")
    eliminated = blr_dask.load(tmp_path / "model").predict(GRID).compute()
    assert np.diff(eliminated.t_mean).min() > -1e-9
    for name in dense.data_vars:
        close(eliminated[name], dense[name], 1e-6)


def test_an_update_is_a_full_fit(job, tmp_path):
    store(DATA[:300], tmp_path / "rows.zarr")
    job = job(features=[RISING, Z])
    steps.train(job, refit=False)
    store(DATA[300:], job.source, append_dim="row")
    updated = steps.train(job, refit=False)
    assert updated.rows_read == 100
    whole = blr_dask.fit(DATA, target="t", features=[RISING, Z])
    close(updated.model.predict(GRID).compute().t_mean, whole.predict(GRID).compute().t_mean, 1e-6)


def test_auto_leaves_the_column_alone():
    model = blr_dask.fit(DATA[["x", "z", "g", "t"]], target="t", features=[RISING, {"kind": "auto"}])
    assert len(model.summary()["chosen"]) > 1
    assert np.diff(model.predict(GRID).compute().t_mean).min() > -1e-9


@pytest.mark.parametrize(
    ("keys", "reason"),
    [
        ({"features": [{**RISING, "period": 1}]}, "returns to its start"),
        ({"features": [{"kind": "product", "of": [G, RISING]}]}, "in a product"),
        ({"features": [RISING, {"kind": "product", "of": [G, FREE]}]}, "could undo"),
        ({"features": [RISING, {"kind": "drift", "columns": ["x"]}]}, "could undo"),
        ({"per": ["g"]}, "with `per`"),
        ({"prior": {"kind": "penalty", "strength": 1, "q": 1}}, "only with q = 2"),
        ({"features": [Z], "noise": {"kind": "learned", "features": [RISING]}}, "of the mean"),
        ({"features": [{**RISING, "range": [0, 5]}], "prior": "flat"}, "do not determine"),
    ],
)
def test_what_cannot_be_monotone_is_refused(keys, reason):
    with pytest.raises(BlrError, match=reason):
        blr_dask.fit(DATA, **{"target": "t", "features": [RISING], **keys})
