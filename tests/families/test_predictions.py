"""Each family's predictive distribution, against scipy and seeded simulations."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn import metrics

import blr_dask
from blr_dask.arrays import sketch
from blr_dask.families.binomial import SuccessDistribution
from blr_dask.families.counts import CountDistribution
from blr_dask.families.gamma import GammaDistribution
from blr_dask.families.student import StudentDistribution
from blr_dask.families.tweedie import TweedieDistribution
from blr_dask.model import fitted_of
from blr_dask.prediction.evaluation import evaluate
from blr_dask.prediction.settings import EvaluateSettings
from tests.families.tables import KINDS, drawn, keys
from tests.oracles import close


def three(value):
    return np.full(3, float(value))


@cache
def model_of(kind):
    return blr_dask.fit(drawn(kind, 4000), **keys(kind))


@pytest.mark.parametrize(
    ("own", "oracle"),
    [
        (CountDistribution(three(0.3), three(0)), stats.poisson(0.3)),
        (CountDistribution(three(900), three(0)), stats.poisson(900)),
        (CountDistribution(three(6), three(4)), stats.nbinom(1.5, 0.2)),
        (SuccessDistribution(three(0.2), three(1), three(1)), stats.binom(1, 0.2)),
        (SuccessDistribution(three(10.8), three(12), three(1)), stats.binom(12, 0.9)),
        (GammaDistribution(three(3), three(1.5)), stats.gamma(1.5, scale=2)),
        (StudentDistribution(three(1), three(2), three(5)), stats.t(5, 1, 2)),
    ],
)
def test_a_distribution_is_scipys(own, oracle):
    values = oracle.ppf([0.03, 0.55, 0.96])
    close(own.above(values) + 1, oracle.sf(values) + 1, 1e-6)
    close(own.above(values - 0.5), oracle.sf(values - 0.5), 1e-6)
    close([own.quantile(each)[0] + 1 for each in (0.03, 0.55, 0.96)], values + 1, 1e-7)
    is_count = hasattr(oracle.dist, "pmf")
    close(own.log_density(values), (oracle.logpmf if is_count else oracle.logpdf)(values), 1e-5)
    grid, step = (np.arange(2000), 1) if is_count else np.linspace(-150, 150, 300_001, retstep=True)
    crps = ((oracle.cdf(grid) - (grid >= values[:, None])) ** 2).sum(axis=1) * step
    close(own.crps(values), crps, 2e-3)


@pytest.mark.parametrize(("events", "shape"), [(0.2, 1.0), (3, 0.3), (12, 6.0), (80, 1.5)])
def test_tweedies_distribution_is_that_of_its_draws(events, shape):
    random = np.random.default_rng(0)
    draws = random.gamma(shape * random.poisson(events, 400_000), 5 / events / shape)
    own = TweedieDistribution(three(5), three(events), three(shape))
    values = np.quantile(draws, [0.1, 0.85, 0.97])
    assert own.above(values) == pytest.approx(np.mean(draws > values[:, None], axis=1), abs=0.003)
    close([own.quantile(each)[0] for each in (0.1, 0.85, 0.97)], values, 0.01)
    crps = np.abs(draws - values[:, None]).mean(axis=1) - np.abs(np.diff(draws)).mean() / 2
    close(own.crps(values), crps, 0.01)
    grid = np.linspace(values[1], values[2], 500)
    along = TweedieDistribution(*(np.full(500, float(each)) for each in (5, events, shape)))
    assert np.trapezoid(np.exp(along.log_density(grid)), grid) == pytest.approx(0.12, abs=0.003)


@pytest.mark.parametrize("kind", KINDS)
def test_intervals_cover_fairly_and_end_at_values_that_the_target_can_take(kind):
    model = model_of(kind)
    rows = drawn(kind, 8000, seed=1)
    found = model.predict(rows, interval=0.8, exceed=[0, 2]).compute()
    figures = model.evaluate(rows, interval=0.8, by=["n"])["targets"]["t"]
    assert all(abs(each["coverage"] - 0.8) < 0.035 for each in figures["by"]["n"].values())
    assert np.mean((found.t_lower <= rows.t) & (rows.t <= found.t_upper)) > 0.78
    assert found.t_exceedance.mean("row").values == pytest.approx(
        [np.mean(rows.t > 0), np.mean(rows.t > 2)], abs=0.02
    )
    assert found.t_variance.mean() == pytest.approx(figures["squared_loss"], rel=0.15)
    assert np.abs(found.t_mean - rows["mean"]).mean() < 0.06 * rows["mean"].abs().mean()
    ends = np.array([found.t_lower, found.t_upper])
    assert kind == "student_t" or ends.min() >= 0
    assert kind in ("student_t", "gamma", "tweedie") or (ends == np.round(ends)).all()
    assert kind != "binomial" or (ends <= rows.n.values).all()


@pytest.mark.parametrize("kind", KINDS)
def test_totals_add_the_means_and_cover(kind):
    model = model_of(kind)
    rows = drawn(kind, 6000, seed=2).assign(batch=np.arange(6000) // 10)
    found = model.total(rows.drop(columns="t"), by="batch", interval=0.9)
    close(found.t_mean, model.predict(rows).t_mean.values.reshape(-1, 10).sum(axis=1))
    actual = rows.groupby("batch").t.sum().values
    assert 0.865 < np.mean((found.t_lower <= actual) & (actual <= found.t_upper)) < 0.96
    weighted = model.total(rows, by="batch", weight="w", average=True, interval=0.9)
    actual = (rows.t * rows.w).groupby(rows.batch).sum().values / rows.groupby("batch").w.sum().values
    assert 0.86 < np.mean((weighted.t_lower <= actual) & (actual <= weighted.t_upper)) < 0.94


@pytest.mark.parametrize("kind", KINDS[1:])
def test_rows_that_lack_an_input_get_nan_and_those_without_exposure_zero(kind):
    rows = drawn(kind, 4, seed=3).assign(x=[np.nan, 0, 0, 0], n=[1, np.nan, 0, 1]).drop(columns="t")
    found = model_of(kind).predict(rows, interval=0.9, exceed=[0]).compute().squeeze()
    for name, values in found.data_vars.items():
        assert np.isnan(values[:2]).all() and values[2] == 0 and np.isfinite(values[3]), name


def test_a_new_level_has_the_mean_and_the_spread_of_all_levels():
    random = np.random.default_rng(0)
    rows = drawn("poisson", 12_000, shops=300)
    rows["t"] = random.poisson(20 * np.exp(random.normal(0, 0.5, 300))[rows.shop.astype(int)])
    model = blr_dask.fit(rows, **keys("poisson", exposure=None))
    with pytest.warns(blr_dask.BlrWarning, match="never saw"):
        found = model.predict(rows.assign(shop="new"), interval=0.9).compute()
    assert found.t_mean.mean() == pytest.approx(rows.t.mean(), rel=0.03)
    assert 0.87 < np.mean((found.t_lower <= rows.t) & (rows.t <= found.t_upper)) < 0.95


@pytest.mark.filterwarnings("ignore::blr_dask.BlrWarning")
@pytest.mark.parametrize("kind", ["poisson", "binomial", "gamma"])
def test_levels_with_little_information_add_up_whether_fitted_or_new(kind):
    random = np.random.default_rng(0)
    shop = np.arange(6000) % 2000
    mean = 0.15 * np.exp(random.normal(0, 1, 2000))[shop]
    targets = {
        "poisson": random.poisson(mean),
        "binomial": random.binomial(1, mean / (1 + mean)),
        "gamma": random.exponential(mean),
    }
    rows = pd.DataFrame({"shop": shop.astype(str), "t": targets[kind]})
    model = blr_dask.fit(
        rows, target="t", features=[{"kind": "categorical", "columns": ["shop"]}], family=kind
    )
    assert model.predict(rows).t_mean.values.mean() == pytest.approx(rows.t.mean(), rel=0.06)
    new = pd.DataFrame({"shop": ["new", None, "other"]})
    found = model.predict(new).t_mean.values
    assert found[0] == pytest.approx(rows.t.mean(), rel=0.08)
    close(model.total(new.dropna()).t_mean, np.nansum(found))


def test_deviance_and_the_binomials_figures_are_scikit_learns():
    rows = drawn("poisson", 500, seed=4)
    deviance = metrics.mean_poisson_deviance(rows.t, model_of("poisson").predict(rows).t_mean)
    close(model_of("poisson").evaluate(rows)["targets"]["t"]["deviance"], deviance)
    rows = rows.assign(n=1, t=rows.t > 1)
    chances = model_of("binomial").predict(rows).t_mean.values
    figures = model_of("binomial").evaluate(rows, by=["shop"])["targets"]["t"]
    close(
        [figures["log_loss"], figures["nlpd"], figures["deviance"] / 2],
        [metrics.log_loss(rows.t, chances)] * 3,
    )
    close(figures["brier"], metrics.brier_score_loss(rows.t, chances))
    for own, chosen in ((figures, rows.n > 0), (figures["by"]["shop"]["2"], rows.shop == "2")):
        close(own["auc"], metrics.roc_auc_score(rows.t[chosen], chances[chosen]), 1e-3)


def test_calibration_mends_a_family_whose_spread_is_wrong():
    rows = drawn("negative_binomial", 12_000).assign(day=np.arange(12_000) // 100)
    settings = keys("poisson", holdout=0.5)
    with pytest.warns(blr_dask.BlrWarning, match="times as much"):
        plain, mended = (blr_dask.fit(rows, **settings, intervals=each) for each in ("normal", "calibrated"))
    assert plain.evaluate()["targets"]["t"]["coverage"] < 0.8
    assert mended.evaluate()["targets"]["t"]["coverage"] == pytest.approx(0.9, abs=0.02)


def test_a_backtest_fits_each_fold_with_the_family():
    rows = drawn("poisson", 3000).assign(day=np.arange(3000) // 30)
    found = blr_dask.backtest(rows, by="day", horizon=10, folds=2, **keys("poisson"))
    alone = blr_dask.fit(rows[rows.day < 90], **keys("poisson")).evaluate(rows[rows.day >= 90])
    close(found["folds"][1]["targets"]["t"]["deviance"], alone["targets"]["t"]["deviance"], 1e-4)


def test_a_quantile_beyond_the_calibrating_rows_errs_on_the_wide_side():
    chances = np.array([1e-5, 1 - 1e-5])
    beyond = []
    for seed in range(40):
        counts = sketch.sketch(np.random.default_rng(seed).standard_t(3, 500))
        far = sketch.quantiles(counts, chances)
        close(sketch.chance_above(counts, far), 1 - chances, 1e-6)
        beyond.append(stats.t.sf(np.abs(far), 3))
    assert np.mean(beyond) < 1e-5


@pytest.mark.parametrize("kind", ["binomial", "tweedie"])
def test_the_report_shows_ratios_and_deciles(kind, tmp_path):
    rows = drawn(kind, 3000, seed=5)
    model = model_of(kind)
    predicted = model.predict(rows).t_mean.values
    tenths = pd.DataFrame([predicted, rows.t]).T.groupby(pd.qcut(predicted, 10), observed=True).mean()
    close(evaluate(fitted_of(model), rows, False, EvaluateSettings()).deciles[0][1:], tenths.T, 0.02)
    model.report(tmp_path / "report.html", rows)
    page = (tmp_path / "report.html").read_text()
    assert "by decile" in page and f"of the {kind} family" in page
    assert ("factor on the odds of t" if kind == "binomial" else "factor on t") in page


@pytest.mark.parametrize("scale", [{"family": "gamma"}, {"transform": "log"}])
def test_a_doubtful_mean_above_every_target_is_drawn_back_and_a_sure_one_is_not(scale):
    random = np.random.default_rng(0)
    x, z, gap = random.uniform(0, 1, (3, 400))
    rows = pd.DataFrame({"x": x, "z": z * (1 - x), "twin": x + 0.003 * gap})
    rows["t"] = np.exp(random.normal(rows.x + rows.z + 0.03 * gap, 0.05))
    new = pd.DataFrame({"x": [0.95, 0.1], "z": [0.9, 0.1], "twin": [0.9515, 0.9]})
    means = {}
    for cautious in (False, True):
        line = {"kind": "spline", "columns": ["x", "z", "twin"], "size": 1, "degree": 1, "cautious": cautious}
        model = blr_dask.fit(rows, target="t", features=[line], prior="flat", **scale)
        means[cautious] = model.predict(new).t_mean.values
    assert means[False][1] > 50 * rows.t.max()
    assert means[True][1] < 1.2 * rows.t.max()
    assert means[True][0] == pytest.approx(np.exp(1.865), rel=0.03)
