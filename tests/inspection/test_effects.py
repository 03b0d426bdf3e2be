import numpy as np
import pandas as pd
import pytest

import blr_dask

ROWS = 300
LINE = {"kind": "linear", "columns": ["x"]}
LEVELS = {"kind": "categorical", "columns": ["g"]}


@pytest.fixture(scope="module")
def frame():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({name: rng.uniform(3, 6, ROWS) for name in ("x", "z", "u", "weight")})
    data["g"], data["h"] = rng.choice(list("abc"), ROWS), rng.choice(list("pq"), ROWS)
    data["t"] = np.sin(data.x) * data.z + (data.g == "b") + rng.normal(0, 0.3, ROWS)
    data["s"] = 100 - 3 * data.z + rng.normal(0, 2, ROWS)
    return data


@pytest.mark.parametrize("solver", ["gram", "qr"])
@pytest.mark.parametrize("intercept", [True, False])
def test_effects_equal_weighted_least_squares_by_hand(frame, solver, intercept):
    features = [{"kind": "polynomial", "columns": ["x"], "degree": 2}, {"kind": "linear", "columns": ["z"]}]
    noise = {"kind": "per_row", "weight": "weight"}
    model = blr_dask.fit(
        frame,
        target=["t", "s"],
        features=features,
        prior="flat",
        noise=noise,
        solver=solver,
        intercept=intercept,
    )
    weight = frame.weight.to_numpy()
    design = np.column_stack([frame.x, frame.x**2, frame.z, *[np.ones(ROWS)] * intercept])
    inverse = np.linalg.inv(design.T * weight @ design)
    effect = model.effects()["polynomial(x)"]
    assert effect.x.values[[0, -1]].tolist() == [frame.x.min(), frame.x.max()]
    contrast = np.column_stack([effect.x, effect.x**2]) - intercept * np.average(design[:, :2], 0, weight)
    for target in ("t", "s"):
        mean = inverse @ design.T @ (weight * frame[target])
        variance = weight @ (frame[target] - design @ mean) ** 2 / (ROWS - len(mean))
        std = np.sqrt(variance * np.sum(contrast @ inverse[:2, :2] * contrast, axis=1))
        np.testing.assert_allclose(effect.effect_mean.sel(target=target), contrast @ mean[:2], atol=1e-8)
        np.testing.assert_allclose(effect.effect_std.sel(target=target), std, rtol=1e-7)


def test_levels_are_centred_on_the_rows_and_freed_of_the_intercept(frame):
    effect = blr_dask.fit(frame, target="t", features=[LEVELS], prior="flat", intercept=False).effects()["g"]
    np.testing.assert_allclose(effect.effect_mean[0], frame.groupby("g").t.mean())
    noise, prior = {"kind": "constant", "variance": 1.0}, {"kind": "normal", "precision": 1e-6}
    effect = blr_dask.fit(frame, target="t", features=[LEVELS], prior=prior, noise=noise).effects()["g"]
    groups = frame.groupby("g").t
    assert list(effect.g.values) == ["a", "b", "c"]
    np.testing.assert_allclose(effect.effect_mean[0], groups.mean() - frame.t.mean(), atol=1e-6)
    np.testing.assert_allclose(effect.effect_std[0], np.sqrt(1 / groups.size() - 1 / ROWS), rtol=1e-6)


def spline(column):
    return {"kind": "spline", "columns": [column], "size": 5}


def product(left, right):
    return {"kind": "product", "of": [left, right]}


@pytest.mark.parametrize(
    ("term", "dims"),
    [
        (spline("x"), [("x",)]),
        ({"kind": "gaussian", "columns": ["x", "z"], "size": 9}, [("x", "z")]),
        (product(spline("x"), spline("z")), [("x", "z")]),
        (product(spline("x"), LEVELS), [("g", "x")]),
        (product(LEVELS, {"kind": "categorical", "columns": ["h"]}), [("g", "h")]),
        ({"kind": "polynomial", "columns": ["x", "z", "u"], "degree": 2}, [("x",), ("z",), ("u",)]),
        (product(product(LINE, spline("z")), LEVELS), [("g",), ("x",), ("z",)]),
    ],
)
def test_a_lone_term_is_the_prediction_less_its_mean(frame, term, dims):
    model = blr_dask.fit(frame, target="t", features=[term])
    effects = model.effects().values()
    assert [each.effect_mean.dims for each in effects] == [("target", *each) for each in dims]
    for effect in effects:
        points = effect.isel(target=0).to_dataframe().reset_index()
        points = points.sample(min(len(points), 20), random_state=0)
        rows = pd.concat([points, frame], join="inner", ignore_index=True)
        contrast = np.hstack([np.eye(len(points)), np.full((len(points), ROWS), -1 / ROWS)])
        covariance = contrast @ model.predictive_covariance(rows).values[0] @ contrast.T
        np.testing.assert_allclose(
            points.effect_mean, contrast @ model.predict(rows).t_mean.values, atol=1e-8
        )
        np.testing.assert_allclose(points.effect_std, np.sqrt(np.diag(covariance)), rtol=1e-5)


def test_noise_effects_follow_the_predicted_noise_and_survive_saving(tmp_path):
    rng = np.random.default_rng(1)
    x = rng.uniform(10, 12, 4000)
    data = pd.DataFrame({"x": x, "t": rng.normal(0, np.exp(x - 11))})
    blr_dask.fit(data, target="t", noise={"kind": "learned", "features": [LINE]}).save(tmp_path / "model")
    model = blr_dask.load(tmp_path / "model")
    effect = model.effects()["noise: x"]
    predicted = model.predict(pd.DataFrame({"x": effect.x.values}))
    logs = np.log(predicted.t_variance - predicted.t_model_variance).values
    np.testing.assert_allclose(effect.effect_mean[0], logs - logs.mean(), atol=1e-9)
    np.testing.assert_allclose(effect.effect_mean[0], 2 * (effect.x - 11), atol=0.15)
    assert effect.attrs["of"] == "log variance"
    assert effect.effect_std.isnull().all()


def test_dates_stay_dates_and_a_cycle_is_shown_once():
    days = np.arange(1400)
    data = pd.DataFrame({"day": pd.Timestamp("2020-01-01") + pd.to_timedelta(days, "D")})
    data["t"] = np.sin(2 * np.pi * days / 7) + np.random.default_rng(2).normal(0, 0.1, len(days))
    weekly = {"kind": "fourier", "columns": ["day"], "period": 7, "order": 1}
    effects = blr_dask.fit(
        data, target="t", features=[weekly, {"kind": "linear", "columns": ["day"]}]
    ).effects()
    np.testing.assert_array_equal(effects["day"].day[[0, -1]], data.day.iloc[[0, -1]])
    cycle = effects["fourier(day)"]
    elapsed = (cycle.day.values - np.datetime64("2020-01-01")) / np.timedelta64(1, "D")
    assert elapsed[-1] == cycle.day.attrs["period"] == 7
    np.testing.assert_allclose(cycle.effect_mean[0], np.sin(2 * np.pi * elapsed / 7), atol=0.02)


def test_names_that_collide_are_numbered(frame):
    term = {"kind": "spline", "columns": ["target"]}
    effects = blr_dask.fit(frame.rename(columns={"x": "target"}), target="t", features=[term, term]).effects()
    assert list(effects) == ["spline(target)", "spline(target) (2)"]
    assert effects["spline(target)"].effect_mean.dims == ("target", "target (2)")


def test_a_function_that_is_undefined_on_the_grid_gives_nan_and_the_reason(frame):
    term = {"kind": "custom", "columns": ["x", "z"], "function": lambda a: np.log(a[:, 1:] - a[:, :1])}
    effect = blr_dask.fit(frame[frame.z > frame.x], target="t", features=[term]).effects()["custom(x,z)"]
    assert effect.effect_mean.isnull().all()
    assert "finite" in effect.attrs["error"]
