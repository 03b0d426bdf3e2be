"""Each kind of feature against its formula, seen through the statistics of a fit."""

import numpy as np
import pandas as pd
import pytest
from scipy.interpolate import BSpline

import blr_dask
from blr_dask import BlrError, BlrWarning
from blr_dask.features.gaussian_loop import fill_bumps
from tests.oracles import TERMS, close, design, function_space, indicators, splines, table

DATA = table(150)
x, z = DATA.x.to_numpy(), DATA.z.to_numpy()
G = indicators(DATA.g, list("abc"))
KNOWN = {
    "prior": {"kind": "normal", "precision": 2, "mean": 0.3},
    "noise": {"kind": "constant", "variance": 1},
}


def ratio(points):
    return np.column_stack([points[:, 1] / points[:, 0], np.log(points[:, 0])])


def cyclic(values, size, period):
    wide = BSpline(np.arange(-3, size + 4) * period / size, np.eye(size + 3), 3)(values % period)
    wide[:, :3] += wide[:, size:]
    return wide[:, :size]


def pairs(left, right):
    return np.einsum("ni,nj->nij", left, right).reshape(len(left), -1)


def term(kind, columns, **keys):
    return {"kind": kind, "columns": list(columns), **keys}


CASES = {
    "polynomial": (term("polynomial", "xz", degree=2), [x, z, x * x, x * z, z * z], "x z x^2 x*z z^2"),
    "gaussian": (
        term("gaussian", "xz", centers=[[3, 0], [5, 2]], width=0.7),
        [np.exp(-((x - a) ** 2 + (z - b) ** 2) / 0.98) for a, b in [(3, 0), (5, 2)]],
        "gaussian(x,z)[0] gaussian(x,z)[1]",
    ),
    "far gaussian": (
        term("gaussian", "x", centers=[3, 1e7], width=0.5),
        [np.exp(-((x - 3) ** 2) / 0.5), 0 * x],
        None,
    ),
    "even gaussians": (
        term("gaussian", "x", size=5),
        [np.exp(-(((x - c) * 4 / np.ptp(x)) ** 2) / 2) for c in np.linspace(x.min(), x.max(), 5)],
        None,
    ),
    "sigmoid": (
        term("sigmoid", "xz", centers=[1, 4], width=2),
        [1 / (1 + np.exp(-(a - c) / 2)) for a in (x, z) for c in (1, 4)],
        None,
    ),
    "spline": (term("spline", "x", size=7), splines(x, 7, x.min(), x.max()).T, None),
    "beyond the range": (term("spline", "x", size=5, range=[3, 5]), splines(x, 5, 3, 5).T, None),
    "cyclic": (term("spline", "z", size=5, period=1.5), cyclic(z, 5, 1.5).T, None),
    "fourier": (
        term("fourier", "z", period=3, order=2),
        [wave(2 * np.pi * k * z / 3) for k in (1, 2) for wave in (np.sin, np.cos)],
        "fourier(z)[sin1] fourier(z)[cos1] fourier(z)[sin2] fourier(z)[cos2]",
    ),
    "slopes": (
        {"kind": "product", "of": [TERMS[2], term("linear", "x")]},
        (G * x[:, None]).T,
        "g[a]*x g[b]*x g[c]*x",
    ),
    "surface": (
        {"kind": "product", "of": [TERMS[0], term("spline", "z", size=10, range=[-1, 3])]},
        pairs(splines(x, 6, 2, 6), splines(z, 10, -1, 3)).T,
        None,
    ),
    "dense product": (
        {"kind": "product", "of": [term("linear", "x"), TERMS[1]]},
        [x * z, x * z * z],
        "x*z x*z^2",
    ),
    "custom": (term("custom", "xz", function=ratio), [z / x, np.log(x)], None),
}


@pytest.mark.parametrize("case", CASES)
def test_features_follow_their_formulas(case):
    keys, columns, names = CASES[case]
    phi = np.array(columns).T
    model = blr_dask.fit(DATA, target="t", features=[keys], chunk_rows=40, **KNOWN)
    size = phi.shape[1]
    expected = function_space(phi, DATA.t.to_numpy(), np.eye(150), np.eye(size) / 2, np.full(size, 0.3), phi)
    close(model.statistics.gram[0, 1:, 1:], phi.T @ phi)
    close(model.posterior.weight_mean[0], expected["mean"])
    close(model.predict(DATA).t_model_variance, np.diag(expected["joint"]))
    assert names is None or model.summary()["features"] == ["intercept", *names.split()]
    learned = blr_dask.fit(DATA, target="t", features=[keys])
    assert 0 <= learned.summary()["targets"]["t"]["r_squared"] + 1e-9 < 1


def test_random_features_approximate_their_kernel():
    features = [term("random_fourier", "xz", size=1200, width=1.5, seed=4)]
    keys = {"prior": {"kind": "normal", "precision": 1}, "noise": {"kind": "constant", "variance": 1e12}}
    model = blr_dask.fit(DATA[:9], target="t", features=features, intercept=False, **keys)
    squares = np.subtract.outer(x[:9], x[:9]) ** 2 + np.subtract.outer(z[:9], z[:9]) ** 2
    np.testing.assert_allclose(model.predictive_covariance(DATA[:9])[0], np.exp(-squares / 4.5), atol=0.1)


def test_what_the_survey_finds_does_not_depend_on_the_chunking():
    data, features = table(9000), [term("gaussian", "xz", size=20), term("random_fourier", "xz", size=5)]
    first, second = (
        blr_dask.fit(data, target="t", features=features, chunk_rows=n, **KNOWN) for n in (700, 9000)
    )
    close(first.posterior.weight_mean, second.posterior.weight_mean)


@pytest.mark.parametrize("unit", ["s", "ms", "ns"])
def test_dates_and_durations_count_days(unit):
    days = np.arange(20_000, 20_020)
    data = pd.DataFrame({"d": days.astype("M8[D]").astype(f"M8[{unit}]"), "w": (days % 3).astype("m8[D]")})
    data["t"] = 2.0 * days + 5 * (days % 3)
    model = blr_dask.fit(
        data, target="t", features=[term("linear", "dw")], prior="flat", noise=KNOWN["noise"]
    )
    np.testing.assert_allclose(model.posterior.weight_mean[0], [0, 2, 5], atol=1e-7)
    with pytest.raises(BlrError, match="'d' held dates in the fit"):
        model.predict(data.assign(d=45_000))


def test_numeric_levels_sort_by_value():
    data = pd.DataFrame({"g": [10, 9, 1, 10], "t": [1, 2, 3, 4]})
    model = blr_dask.fit(data, target="t", features=[term("categorical", "g")], **KNOWN)
    assert model.summary()["features"] == ["intercept", "g[1]", "g[9]", "g[10]"]


def test_unseen_levels_are_levels_without_rows():
    features = [TERMS[2], {"kind": "product", "of": [TERMS[2], term("linear", "x")]}]
    new = DATA[:5].assign(g=["a", "y", "y", "w", "c"])

    def phi(frame):
        levels = indicators(frame.g, list("abcwy"))
        return np.hstack([levels, levels * frame[["x"]].to_numpy()])

    model = blr_dask.fit(DATA, target="t", features=features, **KNOWN)
    expected = function_space(
        phi(DATA), DATA.t.to_numpy(), np.eye(150), np.eye(10) / 2, np.full(10, 0.3), phi(new)
    )
    close(model.predict(new).t_mean, expected["prediction"])
    close(model.predict(new).t_model_variance, np.diag(expected["joint"]))
    close(model.predictive_covariance(new)[0], expected["joint"])
    draws = model.sample(new, draws=40_000).values[0]
    np.testing.assert_allclose(np.cov(draws.T), expected["joint"], atol=0.03 * expected["joint"].max())
    np.testing.assert_allclose(draws.mean(axis=0), expected["prediction"], atol=0.08)


def test_an_unseen_level_adds_the_variance_that_the_evidence_found():
    model = blr_dask.fit(DATA, target="t", features=TERMS)
    new = DATA[:1].assign(g="new")
    row = np.append(1, design(new))
    expected = row @ model.posterior.weight_covariance.values[0] @ row
    precision = model.summary()["targets"]["t"]["prior_precision"]["g"]
    close(model.predict(new).t_model_variance, [expected + 1 / precision])


def test_an_unseen_level_without_a_prior_is_nan_and_counted():
    model = blr_dask.fit(DATA, target="t", features=TERMS[2:], prior="flat", intercept=False)
    with pytest.warns(BlrWarning, match="2 rows have a level that the fit never saw"):
        predicted = model.predict(pd.DataFrame({"g": ["a", "q", "r", None]})).compute()
    assert np.isnan(predicted.t_mean.values).tolist() == [False, True, True, True]


def test_a_draw_is_the_same_function_in_every_chunk_and_call():
    model = blr_dask.fit(DATA, target="t", features=TERMS, chunk_rows=4)
    new = DATA[:6].assign(g=["a", "new", "b", "c", "a", "new"])
    twice = model.sample(pd.concat([new, new]), draws=7, seed=3)
    assert twice.dims == ("target", "draw", "row") and twice.shape == (1, 7, 12)
    close(twice[..., :6], twice[..., 6:])
    close(model.sample(new[3:], draws=7, seed=3), twice[..., 3:6])
    assert not np.allclose(model.sample(new, draws=7, seed=4), twice[..., :6])


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda a: a[:, 0], r"returned shape \(64,\)"),
        (lambda a: a[:3], r"returned shape \(3, 1\)"),
        (lambda a: a - a.mean(), "depend on the chunking"),
        (lambda a: np.where(a > 5.9, np.inf, a), "finite"),
        (lambda a: a.nothing, "failed with AttributeError"),
        ("no_such_module:f", "Cannot import the custom function no_such_module:f"),
    ],
)
def test_a_faulty_custom_function_is_refused(function, message):
    with pytest.raises(BlrError, match=message):
        blr_dask.fit(DATA, target="t", features=[term("custom", "x", function=function)])


def test_the_compiled_exponential_is_numpys_to_two_ulp():
    points = np.linspace(0, 24.4, 100_001)[None]
    fill_bumps(points, np.zeros((1, 1)), np.ones(1), found := np.empty_like(points))
    np.testing.assert_array_max_ulp(found, np.exp(-0.5 * points**2), 2)


@pytest.mark.parametrize("other", ["ZÜRICH", "Zürich.", " Zürich", "Zu\u0308rich", "\uff3aürich"])
def test_spellings_of_one_level_stay_apart_with_a_warning(other):
    data = DATA.assign(g=DATA.g.replace({"a": "Zürich", "b": other}))
    with pytest.warns(BlrWarning, match=r"'g' has levels that differ only in .*\(2 levels in all\)"):
        model = blr_dask.fit(data, target="t", features=[blr_dask.Categorical(columns=["g"])])
    assert set(model.summary()["features"]) == {"intercept", "g[Zürich]", f"g[{other}]", "g[c]"}
