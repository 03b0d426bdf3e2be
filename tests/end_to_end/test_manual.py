"""The README, the tutorial and the recipes, run from their own text and checked against other libraries."""

import logging
import signal
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
import xarray as xr
from scipy import linalg, stats

import blr_dask
from blr_dask.cli import terminal
from tests.end_to_end.harness import ROOT
from tests.end_to_end.pages import follow, is_excerpt, steps


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, tmp_path_factory, monkeypatch):
    """Also prints warnings as the command does, and undoes what the command sets for its process."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PREFECT_API_URL", "")
    monkeypatch.setenv("PREFECT_HOME", str(tmp_path_factory.getbasetemp() / "manual-prefect"))
    log = logging.getLogger("blr_dask")
    for name in ("handlers", "propagate"):
        monkeypatch.setattr(log, name, getattr(log, name))
    level, on_termination = log.level, signal.getsignal(signal.SIGTERM)
    with warnings.catch_warnings():
        terminal.show_messages()
        yield
    log.setLevel(level)
    signal.signal(signal.SIGTERM, on_termination)


@pytest.mark.parametrize(
    ("shown", "holds"),
    [
        ("all 1200 0.41\nworst ... 3", True),
        ("all 0.42", False),
        ("all 0.41 1200", False),
        ("worst\nall", False),
        ("Warning:", False),
    ],
)
def test_an_excerpt_may_shorten_and_round_but_not_differ(shown, holds):
    printed = "all 1,200 7 0.4083\nworst of 3\n"
    assert is_excerpt(shown, printed) == holds
    assert not is_excerpt("all", printed + "Warning: unseen\n")


def test_every_recipe_is_linked_and_followed():
    for recipe in (ROOT / "docs/recipes").iterdir():
        assert f"(recipes/{recipe.name})" in (ROOT / "docs/tutorial.md").read_text()
        assert f'follow("docs/recipes/{recipe.name}")' in Path(__file__).read_text()


def test_the_readme():
    random = np.random.default_rng(0)
    size, store = random.uniform(1, 5, 6000), random.choice(["north", "south"], 6000)
    price = size**2 + 3 * (store == "north") + random.normal(0, 1, 6000)
    pd.DataFrame({"size": size, "store": store, "price": price}).to_csv("sales.csv", index=False)
    for predictions in (follow("README.md")["predictions"], pd.read_parquet("out/predictions.parquet")):
        assert np.std(predictions.price_mean.values - price) == pytest.approx(1, abs=0.05)


@pytest.mark.parametrize("page", ["docs/data.md", "docs/csv.md"])
def test_the_examples_of_reading(page):
    assert follow(page)["model"].summary()["rows"] > 0


@pytest.mark.parametrize("page", ["rows", "terms", "model", "noise", "groups", "asking", "auto"])
def test_the_example_that_opens_a_page(page):
    _, shown, printed, _ = next(steps(f"docs/{page}.md"))
    assert is_excerpt(shown, printed), printed


def test_the_calls_beside_those_of_other_libraries():
    names = follow("docs/coming-from.md")
    theirs = smf.ols("wage ~ age + C(education)", names["wages"]).fit(cov_type="HC1")
    ours = names["ols"].coefficients().loc["age"]
    np.testing.assert_allclose([ours["estimate"], ours["std"]], [theirs.params["age"], theirs.bse["age"]])

    theirs = smf.mixedlm("Reaction ~ Days", names["sleep"], groups="Subject", re_formula="~ Days").fit()
    np.testing.assert_allclose(names["covariance"]["std"], np.sqrt(np.diag(theirs.cov_re)), rtol=1e-3)

    assert names["forecast"].day.tolist() == list(pd.date_range("2015-08-01", periods=6, freq="MS"))
    assert np.std(names["predictions"].wage_mean.values - names["test"].wage) < 0.9 * names["test"].wage.std()


def test_the_tutorial():
    names = follow("docs/tutorial.md")
    wages, posterior = names["wages"], names["line"].posterior
    theirs = sm.OLS(wages.wage, sm.add_constant(wages.age)).fit()
    np.testing.assert_allclose(posterior.weight_mean[0], theirs.params)
    np.testing.assert_allclose(posterior.weight_std[0], theirs.bse)
    assert Path("out/model/report.html").exists()


def test_forecasting_demand():
    days = follow("docs/recipes/demand.md")["days"]
    stations = pd.read_parquet("out/stations.parquet").groupby("day")
    np.testing.assert_allclose(days.riders_mean, stations.riders_mean.sum())
    assert (days.riders_variance > 1.5 * stations.riders_variance.sum()).all()


def test_prices_on_a_log_scale():
    names = follow("docs/recipes/prices.md")
    quotes, prices = names["quotes"], names["offers"].price.to_numpy()
    theirs = stats.lognorm(
        np.sqrt(2 * np.log(quotes.price_mean / quotes.price_median)), 0, quotes.price_median
    )
    np.testing.assert_allclose(quotes.price_quantile[1], theirs.ppf(0.9))
    np.testing.assert_allclose(quotes.price_exceedance[0], theirs.sf(5000), atol=1e-9)
    plain = blr_dask.load("out/plain").predict(names["offers"]).price_mean.values
    ratio = linalg.norm(prices - quotes.price_mean.values) / linalg.norm(prices - plain)
    assert 1 - ratio == pytest.approx(0.31, abs=0.005)


def test_pricing_claims():
    names = follow("docs/recipes/claims.md")
    people = names["people"]
    assert names["model"].total(people).cost_mean.item() == pytest.approx(people.cost.sum(), rel=0.03)


def test_the_union_wage_premium():
    names = follow("docs/recipes/union-wages.md")
    men = names["men"]
    theirs = sm.formula.ols("lwage ~ union + married + C(year) + C(man)", men)
    theirs = theirs.fit(cov_type="cluster", cov_kwds={"groups": men.man})
    np.testing.assert_allclose(
        names["within"][["estimate", "std"]], [theirs.params.union, theirs.bse.union], 1e-6
    )


def test_a_nightly_job():
    follow("docs/recipes/nightly.md")
    model, written = blr_dask.load("out/model"), pd.read_parquet("out/air-time.parquet")
    assert model.summary()["rows"] == pd.read_parquet("flown").air_time.count()
    assert written.model_version.str[:4].tolist() == ["0001"] * 890 + ["0002"] * (900 + 928)
    restored = model.predict("planned/*.parquet").air_time_mean
    np.testing.assert_allclose(written.air_time_mean[890:], restored[890:])


def test_sea_temperature_trends():
    names = follow("docs/recipes/sea-trends.md")
    with xr.open_dataset(names["path"]) as sea:
        for longitude in (0, 100, 240):
            place = {"latitude": 9, "longitude": longitude}
            series, ours = sea.surface_temperature[place].astype(float), names["trend"][place]
            days = (series.time - series.time[0]).values / np.timedelta64(1, "D")
            angles = np.outer(days, [1, 2]) * 2 * np.pi / 365.25
            design = sm.add_constant(np.column_stack([days, np.sin(angles), np.cos(angles)]))
            correlation = linalg.toeplitz(ours.rho.item() ** np.arange(len(days)))
            theirs = sm.GLS(series.values, design, correlation).fit()
            found = [ours.weight_mean, ours.weight_std]
            np.testing.assert_allclose(found, [theirs.params[1], theirs.bse[1]], rtol=1e-5)
    assert Path("trends.png").exists()


def test_a_slope_for_each_customer():
    names = follow("docs/recipes/customers.md")
    seen = np.unique(names["who"])
    own = names["weights"].loc[[f"customer[{each}]*discount" for each in seen]]
    errors = (own.weight_mean + 20 - names["response"][seen]) / own.weight_std
    assert errors.std() == pytest.approx(1, abs=0.02)
