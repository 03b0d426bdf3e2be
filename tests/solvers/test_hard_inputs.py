"""Large offsets and nearly dependent columns, where a search or a solver can end on a wrong answer."""

import numpy as np
import pandas as pd
import pytest

import blr_dask
from blr_dask import BlrWarning
from tests.oracles import close


def figures(model):
    return model.summary()["targets"]["t"]


def linear(*columns):
    return {"kind": "linear", "columns": columns}


@pytest.mark.parametrize("spread", [1e2, 1e4, 1e6])
@pytest.mark.parametrize("seed", range(3))
def test_the_evidence_keeps_columns_that_matter_only_together(spread, seed):
    random = np.random.default_rng(seed)
    start, length = random.uniform(0, spread, 2000), random.uniform(0, 1, 2000)
    data = pd.DataFrame(
        {"start": start, "end": start + length, "t": 3 * length + random.normal(0, 0.3, 2000)}
    )
    found = figures(blr_dask.fit(data, target="t", features=[linear("start", "end")]))
    np.testing.assert_allclose(found["mean"][1:], [-3, 3], rtol=0.03)
    assert found["noise_variance"] == pytest.approx(0.09, rel=0.1)


@pytest.mark.parametrize("seed", range(3))
def test_the_evidence_finds_slopes_per_level_on_dates(seed):
    random = np.random.default_rng(seed)
    days, levels = random.uniform(-5, 5, 2000), random.integers(4, size=2000)
    target = days * np.array([1, -1, 2, -2])[levels] + random.normal(0, 0.3, 2000)
    data = pd.DataFrame(
        {"day": pd.Timestamp("2024-01-01") + pd.to_timedelta(days, "D"), "g": levels, "t": target}
    )
    by_level = {"kind": "categorical", "columns": ["g"]}
    model = blr_dask.fit(
        data, target="t", features=[by_level, {"kind": "product", "of": [by_level, linear("day")]}]
    )
    np.testing.assert_allclose(figures(model)["mean"][-4:], [1, -1, 2, -2], atol=0.03)


@pytest.mark.parametrize("offset", [0, 1e3, 1e6, 1e9])
@pytest.mark.parametrize("degree", [1, 2, 3])
def test_dependent_features_far_from_zero_predict_as_independent_ones_do(offset, degree):
    random = np.random.default_rng(0)
    a, b = random.integers(100, size=(2, 300))
    data = pd.DataFrame(
        {"a": a + offset, "b": b + offset, "t": a - b + (a / 30) ** degree + random.normal(size=300)}
    )
    data["c"] = data.a + data.b
    curve = {"kind": "polynomial", "columns": ["a"], "degree": degree}
    with pytest.warns(BlrWarning, match="linearly dependent|have few digits"):
        model = blr_dask.fit(data, target="t", features=[curve, linear("a", "b", "c")], prior="flat")
    basis = np.linalg.qr(np.column_stack([np.vander(a - 50.0, degree + 1), b]))[0]
    expected = basis @ (basis.T @ data.t)
    variance = np.sum((data.t - expected) ** 2) / (300 - basis.shape[1])
    predicted = model.predict(data)
    close(predicted.t_mean, expected, 1e-7)
    close(predicted.t_model_variance, variance * np.sum(basis**2, axis=1), 1e-7)


@pytest.mark.parametrize("solver", ["auto", "qr"])
@pytest.mark.parametrize("slope", [1e7, 1e10])
def test_rho_does_not_depend_on_the_size_of_the_signal(slope, solver):
    random = np.random.default_rng(0)
    x, noise = random.normal(size=(2, 3000))
    for at in range(1, 3000):
        noise[at] += 0.6 * noise[at - 1]
    noise[random.choice(3000, 100)] = np.nan

    def rho(slope):
        data = pd.DataFrame({"x": x, "t": slope * x + noise})
        model = blr_dask.fit(
            data, target="t", features=[linear("x")], noise="ar1", solver=solver, chunk_rows=700
        )
        return model.summary()["noise"]["rho"]

    assert rho(slope) == pytest.approx(rho(100), abs=1e-4) == pytest.approx(0.6, abs=0.05)


@pytest.mark.parametrize("q", [0.5, 1, 1.5])
def test_a_light_penalty_on_a_curve_of_timestamps_fits_the_curve(q):
    random = np.random.default_rng(0)
    u = random.integers(-100, 100, 500)
    data = pd.DataFrame({"x": 1.7e9 + u, "t": (u / 20) ** 2 + random.normal(0, 0.1, 500)})
    prior = {"kind": "penalty", "strength": 1e-12, "q": q}
    with pytest.warns(BlrWarning):
        model = blr_dask.fit(
            data, target="t", features=[{"kind": "polynomial", "columns": ["x"], "degree": 2}], prior=prior
        )
    np.testing.assert_allclose(model.predict(data).t_mean, np.polyval(np.polyfit(u, data.t, 2), u), atol=1e-3)
