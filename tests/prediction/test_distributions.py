"""Transforms, quantiles and exceedance, against scipy's distributions."""

import numpy as np
import pandas as pd
import pytest
from scipy import integrate, stats

import blr_dask
from blr_dask import BlrError
from blr_dask.model import fitted_of
from blr_dask.prediction.evaluation import evaluate
from blr_dask.prediction.settings import EvaluateSettings
from tests.oracles import TERMS, close, table

LINE = [{"kind": "linear", "columns": ["x"]}]
MIDDLE = pd.DataFrame({"x": [0.5]})


@pytest.fixture(scope="module", params=[("log", 0), ("log1p", 1)])
def lognormal(request):
    """A model with a transform, new rows, and their distribution from a model of the logarithm itself."""
    transform, offset = request.param
    train, rows = table(), table(30, seed=3).assign(z=lambda rows: rows.z.clip(-1, 3))
    logs = blr_dask.fit(train, target="t", features=TERMS).predict(rows).compute()
    train, rows = (each.assign(t=np.exp(each.t) - offset) for each in (train, rows))
    model = blr_dask.fit(train, target="t", features=TERMS, transform=transform, chunk_rows=17)
    return model, rows, stats.lognorm(logs.t_variance.values**0.5, -offset, np.exp(logs.t_mean.values))


def test_predictions_are_those_of_the_lognormal(lognormal):
    model, rows, oracle = lognormal
    found = model.predict(rows, interval=0.8, quantiles=[0.01, 0.7], exceed=[-5, 40, 300]).compute()
    close(found.t_mean, oracle.mean(), 1e-6)
    close(found.t_median, oracle.median(), 1e-6)
    close(found.t_variance, oracle.var(), 1e-6)
    close([found.t_lower, found.t_upper], oracle.interval(0.8), 1e-6)
    assert (found.t_quantile.dims, found.t_exceedance.dims) == (("quantile", "row"), ("threshold", "row"))
    close(found.t_quantile, oracle.ppf(found["quantile"].values[:, None]), 1e-6)
    close(found.t_exceedance, oracle.sf(found.threshold.values[:, None]), 1e-6)


def test_figures_and_plots_are_in_the_targets_own_units(lognormal):
    model, rows, oracle = lognormal
    found = evaluate(fitted_of(model), rows, False, EvaluateSettings())
    observed, (lower, upper) = rows.t.to_numpy(), oracle.interval(0.9)
    chances = (np.arange(20_000)[:, None] + 0.5) / 20_000
    errors = oracle.ppf(chances) - observed
    expected = {
        "rmse": np.mean((observed - oracle.mean()) ** 2) ** 0.5,
        "mae": np.abs(observed - oracle.mean()).mean(),
        "r_squared": 1 - np.mean((observed - oracle.mean()) ** 2) / observed.var(),
        "nlpd": -oracle.logpdf(observed).mean(),
        "crps": integrate.trapezoid(2 * ((errors > 0) - chances) * errors, chances, axis=0).mean(),
        "coverage": np.mean((lower < observed) & (observed < upper)),
        "width": np.mean(upper - lower),
    }
    figures = found.figures["targets"]["t"]
    assert {name: figures[name] for name in expected} == pytest.approx(expected, rel=1e-5)
    close(figures["model_variance"] + figures["noise_variance"], oracle.var().mean(), 1e-6)
    close(found.residuals[0, 1].sum(), np.sum(observed - oracle.mean()), 1e-6)
    close(
        found.scatter[0].sum(axis=0), np.histogram(observed.clip(*found.edges[0, [0, -1]]), found.edges[0])[0]
    )


def calibrated(noise, **keys):
    x = np.linspace(0, 1, len(noise))
    rows = pd.DataFrame({"x": x, "t": np.exp(x + noise) if keys else x + noise})
    return blr_dask.fit(rows, target="t", features=LINE, holdout=0.8, intervals="calibrated", **keys)


def test_calibrated_quantiles_and_exceedance_follow_skewed_noise():
    model, chances = (
        calibrated(np.random.default_rng(0).exponential(size=50_000)),
        np.array([0.02, 0.5, 0.95]),
    )
    quantiles = model.predict(MIDDLE, quantiles=[1e-9, *chances, 1 - 1e-9]).t_quantile.values[:, 0]
    np.testing.assert_allclose(quantiles[1:-1], 0.5 + stats.expon.ppf(chances), rtol=0.04)
    above = model.predict(MIDDLE, exceed=[-1e9, *quantiles[1:-1], 1e9]).t_exceedance.values[:, 0]
    close(above, [1, *(1 - chances), 0], 1e-6)
    assert (np.diff(quantiles) > 0).all()


def test_the_calibrated_mean_comes_from_the_residuals():
    skewed = np.log(np.random.default_rng(0).exponential(size=50_000))  # a normal's mean would be 28% high
    found = calibrated(skewed, transform="log").predict(MIDDLE).compute()
    expected = [np.exp(0.5), np.exp(0.5) * np.log(2), np.exp(1)]
    np.testing.assert_allclose([found.t_mean[0], found.t_median[0], found.t_variance[0]], expected, rtol=0.06)


def test_a_few_wild_residuals_leave_the_calibrated_mean_sane():
    noise = np.random.default_rng(0).normal(0, 0.3, 20_000)
    noise[::2500] = 25
    found = calibrated(noise, transform="log").predict(MIDDLE).compute()
    assert found.t_mean[0] == pytest.approx(np.exp(0.5 + 0.3**2 / 2), rel=0.1)


@pytest.mark.parametrize("keys", [{"quantiles": [1]}, {"exceed": [np.nan]}, {"exceed": np.arange(101)}])
def test_bad_quantiles_and_thresholds_are_refused(keys):
    with pytest.raises(BlrError, match=next(iter(keys))):
        blr_dask.fit(table(), target="t").predict(table(), **keys)


def test_bias_and_the_interval_score_follow_their_definitions(lognormal):
    model, rows, oracle = lognormal
    figures = model.evaluate(rows, interval=0.5)["targets"]["t"]
    lower, upper = oracle.interval(0.5)
    miss = np.abs(rows.t - rows.t.clip(lower, upper))
    assert miss.any()
    close(figures["bias"], np.mean(oracle.mean() - rows.t), 1e-6)
    close(figures["interval_score"], np.mean(upper - lower + 4 * miss), 1e-6)


def test_a_total_has_quantiles_and_chances_to_exceed(lognormal):
    model, rows, oracle = lognormal
    each = model.total(rows.assign(n=range(30)), by="n", quantiles=[0.1, 0.7], exceed=[40])
    assert (each.t_quantile.dims, each.t_exceedance.dims) == (("quantile", "n"), ("threshold", "n"))
    close(each.t_quantile, oracle.ppf([[0.1], [0.7]]), 1e-6)
    close(each.t_exceedance[0], oracle.sf(40), 1e-6)
    contrast = model.total(rows.assign(c=[1, -1] * 15), weight="c", quantiles=[0.2], exceed=[0])
    normal = stats.norm(contrast.t_mean, contrast.t_variance**0.5)
    close([contrast.t_quantile[0], contrast.t_exceedance[0]], [normal.ppf(0.2), normal.sf(0)])


@pytest.mark.parametrize("keys", [{}, {"holdout": 0.5, "intervals": "calibrated"}])
def test_log1p_predicts_nothing_below_zero_unless_a_row_was(keys):
    x = np.linspace(0, 1, 2000)
    rows = pd.DataFrame({"x": x, "t": np.random.default_rng(0).poisson(4 * x**3).astype(float)})
    keys = {"target": "t", "features": LINE, "transform": "log1p", **keys}
    model = blr_dask.fit(rows, **keys)
    found = model.predict(rows, interval=0.9, quantiles=[0.01], exceed=[-0.1, 0]).compute()
    assert [found[name].min() for name in ("t_mean", "t_median", "t_lower", "t_quantile")] == [0] * 4
    assert (found.t_exceedance[0] == 1).all() and found.t_exceedance[1, 0] < 0.5
    assert model.total(rows[:3], interval=0.9).t_lower == 0
    rows.loc[:9, "t"] = -0.5
    assert blr_dask.fit(rows, **keys).predict(rows, interval=0.9).t_lower.min() < -0.3
