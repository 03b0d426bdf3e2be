"""`missing: keep`, from the fit to predictions."""

import numpy as np
import pandas as pd
import pytest

import blr_dask
from blr_dask import BlrError, BlrWarning, Categorical, Custom, Fourier, Gaussian, Linear, Product, Spline
from tests.oracles import close, indicators, splines, table

WHOLE = table(200)
DATA = WHOLE.assign(
    x=WHOLE.x.mask(WHOLE.x > 5.5), z=WHOLE.z.mask(WHOLE.index % 7 == 0), g=WHOLE.g.mask(WHOLE.index % 9 == 0)
)
G, Z, CURVE = Categorical(columns="g"), Linear(columns="z"), Spline(columns="x", size=5, range=[2, 6])


def fit(data, features, **keys):
    return blr_dask.fit(data, target="t", features=features, missing="keep", **keys)


def test_each_term_gets_one_more_weight():
    model = fit(DATA, [CURVE, G, Product(of=[G, Z])], prior="flat", chunk_rows=60)
    levels = indicators(DATA.g.fillna("?"), list("abc?"))
    curve = splines(DATA.x.fillna(2).to_numpy(), 5, 2, 6) * DATA[["x"]].notna().to_numpy()
    slopes = [levels * each.to_numpy()[:, None] for each in (DATA.z.fillna(0), DATA.z.isna())]
    phi = np.column_stack([curve, DATA.x.isna(), levels, *slopes])
    close(model.predict(DATA).t_mean, phi @ np.linalg.lstsq(phi, DATA.t)[0], 1e-7)
    names = model.summary()["features"]
    assert len(names) == 19 and {"x[missing]", "g[missing]", "g[a]*z[missing]"} <= set(names)
    assert list(model.effects()["g"].g) == ["a", "b", "c", "missing"]


def logarithm(points):
    return np.log(points)


@pytest.mark.parametrize(
    "term",
    [
        Linear(columns="x"),
        CURVE,
        Fourier(columns="x", period=np.pi, order=1),
        Gaussian(columns=["x", "z"], size=12),
        Custom(columns="x", function=logarithm),
        Product(of=[G, Spline(columns="x", degree=1, size=4)], cells="seen"),
    ],
)
def test_an_input_that_was_never_missing_widens_the_interval(term):
    data = WHOLE.assign(t=WHOLE.t + WHOLE.x)
    model = fit(data, [term])
    assert not any("missing" in name for name in model.summary()["features"])
    predicted = model.predict(pd.concat([data, data[:150].assign(x=np.nan)], ignore_index=True)).compute()
    variances, lacking = predicted.t_model_variance.values, predicted.to_dataframe()[200:]
    assert np.median(variances[200:]) > 5 * np.median(variances[:200])
    assert np.mean(np.abs(lacking.t_mean - data.t.to_numpy()[:150]) < 2 * np.sqrt(lacking.t_variance)) > 0.85


def test_without_a_prior_a_new_gap_is_nan_and_counted():
    model = fit(WHOLE, [Z], prior="flat")
    with pytest.warns(BlrWarning, match="1 rows"):
        predicted = model.predict(pd.DataFrame({"z": [1, 2, np.nan]})).compute()
    assert predicted.t_mean.isnull().values.tolist() == [False, False, True]


def test_learned_noise_has_a_weight_for_a_gap():
    data = table(3000)
    data["t"] = np.random.default_rng(1).normal(0, np.where(data.index % 3 == 0, 3.0, 1.0))
    data = data.assign(x=data.x.mask(data.index % 3 == 0))
    model = fit(data, [], noise={"kind": "learned", "features": [CURVE]})
    np.testing.assert_allclose(model.predict(data[:3]).t_variance, [9, 1, 1], rtol=0.2)


def test_an_input_without_any_value_is_refused():
    with pytest.raises(BlrError, match="'z' is missing in every row"):
        fit(WHOLE.assign(z=np.nan), [Z])
