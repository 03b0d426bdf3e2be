"""Terms read as a whole: their split, importance, effects in rows and plots, against least squares on the rows."""

import numpy as np
import pandas as pd
import pytest

import blr_dask
from blr_dask import Categorical, Fourier, Linear, Product, Spline
from blr_dask.arrays.block import Block, Levels
from blr_dask.inspection.effects import grouped_effects
from blr_dask.inspection.terms import terms
from blr_dask.model.model import fitted_of
from blr_dask.prediction.term_effects import TermEffects
from tests.oracles import close, indicators, splines

ROWS = 1500
G, CURVE = Categorical(columns="g"), Spline(columns="x", size=6, range=[0, 3])


@pytest.fixture(scope="module")
def frame():
    rng = np.random.default_rng(0)
    data = pd.DataFrame(
        {"g": rng.choice(list("abc"), ROWS, p=[0.6, 0.3, 0.1]), "z": rng.lognormal(0, 2, ROWS)}
    )
    data["x"] = rng.uniform(0, 2, ROWS) + (data.g == "b") * rng.uniform(0, 1, ROWS)
    data["t"] = (
        2 * np.sin(2 * data.x) + (data.g == "c") * (1 + data.x) + 0.002 * data.z + rng.normal(0, 0.2, ROWS)
    )
    return data.assign(s=data.z + rng.normal(0, 1, ROWS))


@pytest.fixture(scope="module")
def model(frame):
    features = [Linear(columns="z"), Product(of=[G, CURVE]), G, CURVE]
    return blr_dask.fit(frame, target=["t", "s"], features=features)


def in_rows(model, frame):
    fitted, (codes, labels) = fitted_of(model), pd.factorize(frame.g)
    numbers = {name: frame[name].to_numpy() for name in "xz"}
    effects = TermEffects(fitted)
    block = fitted.features.encoded(Block(len(frame), numbers, {"g": Levels(codes, tuple(labels))}))
    return pd.DataFrame(effects(block)[0].T, columns=effects.names)


def test_a_product_holds_only_what_its_parts_cannot(model, frame):
    mean, found = model.predict(frame).t_mean.values, in_rows(model, frame)
    close(found.sum(axis=1), mean)
    parts = np.hstack([indicators(frame.g, list("abc")), splines(frame.x.to_numpy(), 6, 0, 3)])
    rest = mean - found.z
    weights = np.linalg.lstsq(parts, rest)[0]
    np.testing.assert_allclose(found["g*spline(x)"], rest - parts @ weights, atol=0.005)
    levels = weights[:3] - parts[:, :3].mean(axis=0) @ weights[:3]
    np.testing.assert_allclose(model.effects()["g"].effect_mean[0], levels, atol=0.001)
    assert levels[2] - levels[0] == pytest.approx(2, abs=0.1)


def test_a_band_is_the_spread_of_the_effect_over_draws_of_the_function(frame):
    few = frame[:200]
    model = blr_dask.fit(
        few, target="t", features=[G, Linear(columns="x"), Product(of=[G, Linear(columns="x")])]
    )
    parts = np.column_stack([indicators(few.g, list("abc")), few.x])
    levels = np.linalg.pinv(parts)[:3]
    contrast = levels - parts[:, :3].mean(axis=0) @ levels
    variance = np.diag(contrast @ model.predictive_covariance(few).values[0] @ contrast.T)
    np.testing.assert_allclose(model.effects()["g"].effect_std[0], np.sqrt(variance), rtol=1e-5)


def test_importance_is_the_deviation_of_the_effect_over_the_rows(model, frame):
    found, effects = terms(fitted_of(model)), in_rows(model, frame).drop(columns="intercept")
    assert list(found.loc["t"].index) == ["spline(x)", "g", "g*spline(x)", "z"]  # z has the widest range
    assert found.loc["s"].index[0] == "z" and found.loc["t"].features.tolist() == [6, 3, 18, 1]
    close(found.loc["t"].importance, effects.std(ddof=0)[found.loc["t"].index], 1e-6)
    np.testing.assert_allclose(effects.mean(), 0, atol=1e-9)
    close(found.loc["t"].effective_dof.sum() + 1, model.summary()["targets"]["t"]["effective_dof"], 1e-6)


@pytest.mark.parametrize("prior", [{"kind": "normal", "precision": 1, "mean": 0.3}, "evidence"])
def test_effects_sum_to_the_mean_for_a_new_level_too(frame, prior):
    model = blr_dask.fit(
        frame[:200], target="t", features=[Product(of=[G, Linear(columns="x")])], prior=prior
    )
    new = frame[:9].assign(g=list("abcabcabn"))
    found = in_rows(model, new)
    assert list(found) == ["intercept", "g*x"]
    close(found.sum(axis=1), model.predict(new).t_mean)


def test_pieces_of_an_input_are_one_term_and_one_plot(frame):
    data = frame.assign(z=frame.z.mask(frame.index % 5 == 0))
    pieces = [Spline(columns="z", degree=1, size=size, knots="quantile") for size in (1, 4, 9)]
    model = blr_dask.fit(data, target="s", features=[*pieces, G], missing="keep")
    fitted = fitted_of(model)
    assert terms(fitted).features.to_dict() == {"z": 17, "g": 3}
    (curve,), (levels,) = grouped_effects(fitted).values()
    at = pd.DataFrame({"z": [*curve.z.values, np.nan], "x": 0.0, "g": "a"})
    close(np.append(curve.effect_mean, curve.missing_mean), in_rows(model, at).z)
    close(levels["rows along g"], data.g.value_counts(normalize=True).sort_index())
    assert curve["rows along z"].sel(z=slice(0, 1)).sum() == pytest.approx(
        (data.z.dropna() < 1).mean(), abs=0.02
    )
    assert list(grouped_effects(fitted, ["g"])) == ["g"]


def test_each_cycle_of_a_date_gets_its_own_plot_on_the_local_clock():
    when = pd.date_range("2024-01-01", "2024-12-31", freq="5h", tz="UTC")
    hour, year = when.tz_convert("America/New_York").hour.to_numpy(), np.linspace(-1, 1, len(when))
    noise = np.random.default_rng(0).normal(0, 0.02, len(when))
    data = pd.DataFrame({"d": when, "t": (2 + year) * np.sin(2 * np.pi * hour / 24) + 3 * year + noise})
    daily, trend = (
        Fourier(columns="d", period="1D", order=1, timezone="America/New_York"),
        Linear(columns="d"),
    )
    fitted = fitted_of(blr_dask.fit(data, target="t", features=[daily, trend, Product(of=[daily, trend])]))
    assert list(terms(fitted).index) == ["d"]
    cycle, line, both = grouped_effects(fitted)["d"]
    assert [each.attrs["title"] for each in (cycle, line)] == ["d, every 1D", "d"]
    np.testing.assert_allclose(cycle.effect_mean[0], 2 * np.sin(np.linspace(0, 2 * np.pi, 201)), atol=0.02)
    np.testing.assert_allclose(both.effect_mean[0, [10, 30]][:, [0, -1]], [[-1, 1], [1, -1]], atol=0.02)


@pytest.mark.parametrize(
    "keys",
    [
        {"noise": {"kind": "ar1", "rho": 0.9}},
        {"noise": {"kind": "per_row", "variance": "z"}},
        {"intercept": False},
    ],
)
def test_importance_is_of_the_rows_whatever_the_noise_or_the_intercept(frame, keys):
    data = frame.sort_values("x")
    model = blr_dask.fit(data, target="t", features=[G, CURVE], **keys)
    found = terms(fitted_of(model))
    close(found.importance, in_rows(model, data).std(ddof=0)[found.index], 1e-6)
