"""Coefficients, tests of terms and sandwich errors, against statsmodels and the dense formula."""

import json

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from typer.testing import CliRunner

import blr_dask
from blr_dask import BlrError, BlrWarning, Categorical, Linear, Product, Spline
from blr_dask.cli.commands import app
from blr_dask.jobs import Job, steps
from tests.oracles import close

pytestmark = pytest.mark.filterwarnings("ignore:The features are linearly")
X = Linear(columns=["x", "z"])
G = Categorical(columns="g")
CLUSTERED = {"cluster": "firm"}


def panel(rows=400, firms=25):
    random = np.random.default_rng(0)
    firm = random.integers(0, firms, rows)
    frame = pd.DataFrame(
        {
            "firm": firm,
            "x": 50 + random.normal(size=rows) + random.normal(size=firms)[firm],
            "z": random.normal(size=rows),
            "g": random.choice(["a", "b", "c"], rows, p=[0.2, 0.5, 0.3]),
            "h": random.choice(["p", "q"], rows, p=[0.7, 0.3]),
            "w": random.uniform(0.5, 2, rows),
        }
    )
    linear = 0.2 * (frame.x - 50) + 0.2 * (frame.g == "c") + 0.4 * random.normal(size=firms)[firm]
    return frame.assign(
        t=linear + random.normal(size=rows) * (1 + abs(frame.z)),
        n=random.poisson(np.exp(linear)),
        yes=random.binomial(1, 1 / (1 + np.exp(-linear))),
        size=random.gamma(2, np.exp(linear) / 2),
    )


DATA = panel()
NAMES = {"intercept": "Intercept", "x": "x", "z": "z", "g[a]": "C(g, Treatment('b'))[T.a]"}
FORMULA = "~ x + z + C(g, Treatment('b'))"


def agree(table, result, names=NAMES, tolerance=1e-7):
    theirs = np.column_stack([result.params, result.bse, result.conf_int(), result.pvalues])
    theirs = pd.DataFrame(theirs, result.params.index).loc[list(names.values())]
    for ours, column in zip(["estimate", "std", "lower", "upper", "p_value"], theirs, strict=True):
        close(table.loc[list(names), ours], theirs[column], tolerance)


@pytest.mark.parametrize(
    ("errors", "keys"),
    [
        ("model", {}),
        ("robust", {"cov_type": "HC1"}),
        (CLUSTERED, {"cov_type": "cluster", "cov_kwds": {"groups": DATA.firm}}),
    ],
)
def test_least_squares_is_statsmodels_at_any_chunking_and_once_saved(errors, keys, tmp_path, monkeypatch):
    monkeypatch.setattr("blr_dask.fitting.sandwich._SHARD_ENTRIES", 500)
    noise = {"kind": "per_row", "weight": "w"}
    blr_dask.fit(
        DATA, target="t", features=[X, G], prior="flat", noise=noise, standard_errors=errors, chunk_rows=70
    ).save(tmp_path / "model")
    model = blr_dask.load(tmp_path / "model")
    result = smf.wls("t" + FORMULA, DATA, weights=DATA.w).fit(use_t=True, **keys)
    agree(model.coefficients(), result)
    assert list(model.coefficients().index) == ["intercept", "x", "z", "g[a]", "g[c]"]
    close(model.posterior.weight_std.sel(feature="x"), [result.bse["x"]])
    close(model.posterior.weight_covariance.sel(feature="x", feature_2="z"), [result.cov_params().x.z])
    tests = result.wald_test_terms(scalar=True).table.pvalue
    close(model.terms().p_value[["g", "x", "z"]], tests.iloc[1:].astype(float), 1e-6)
    effect = model.effects()["z"]
    close(effect.effect_std[0], abs(effect.z - np.average(DATA.z, weights=DATA.w)) * result.bse["z"], 1e-6)


def test_interactions_are_treatment_contrasts_against_the_given_reference():
    h = Categorical(columns="h")
    z = Linear(columns="z")
    model = blr_dask.fit(
        DATA, target="t", features=[z, G, h, Product(of=[G, h]), Product(of=[G, z])], prior="flat"
    )
    result = smf.ols("t ~ g * h + g * z", DATA).fit()
    names = {"intercept": "Intercept", "z": "z", "g[c]": "g[T.c]", "h[q]": "h[T.q]"}
    names |= {"g[b]*h[q]": "g[T.b]:h[T.q]", "g[c]*z": "g[T.c]:z"}
    agree(model.coefficients(reference={"g": "a"}), result, names)
    assert len(model.coefficients()) == len(result.params)
    close(
        model.terms().p_value[["g*h", "g*z"]],
        sm.stats.anova_lm(result, typ=2).iloc[:, -1][["g:h", "g:z"]],
        1e-6,
    )


@pytest.mark.parametrize(
    ("target", "family"), [("n", sm.families.Poisson()), ("yes", sm.families.Binomial())]
)
def test_a_glm_has_ratios_and_statsmodels_clustered_errors(target, family):
    keys = {"target": target, "features": [X, G], "prior": "flat", "family": type(family).__name__.lower()}
    theirs = smf.glm(target + FORMULA, DATA, family=family)
    table = blr_dask.fit(DATA, **keys).coefficients()
    agree(table, theirs.fit(tol=1e-12), tolerance=1e-4)
    close(table[["ratio", "ratio_lower", "ratio_upper"]], np.exp(table[["estimate", "lower", "upper"]]))
    clustered = theirs.fit(cov_type="cluster", cov_kwds={"groups": DATA.firm}, use_t=True)
    close(
        blr_dask.fit(DATA, **keys, standard_errors=CLUSTERED).coefficients()["std"].x, clustered.bse.x, 1e-4
    )


@pytest.mark.parametrize("errors", ["robust", CLUSTERED])
@pytest.mark.parametrize("prior", [{"kind": "normal", "precision": 30}, "evidence"])
def test_the_sandwich_of_a_shrunk_gamma_model_includes_the_prior(prior, errors):
    keys = {"target": "size", "features": [X], "family": "gamma", "prior": prior}
    plain = blr_dask.fit(DATA, **keys)
    model = blr_dask.fit(DATA, **keys, standard_errors=errors, chunk_rows=90)
    figures = plain.summary()["targets"]["size"]
    design = np.column_stack([np.ones(len(DATA)), DATA.x, DATA.z])
    residuals = DATA["size"] / np.exp(design @ figures["mean"]) - 1
    scores = pd.DataFrame(design).mul(residuals / figures["noise_variance"], axis=0)
    scores = scores.groupby(DATA.index if errors == "robust" else DATA.firm).sum().to_numpy()
    factor = len(scores) / (len(scores) - 1) * (len(DATA) - 1) / (len(DATA) - figures["effective_dof"])
    bread = plain.posterior.weight_covariance[0].values
    precision = np.linalg.inv(bread) - design.T @ design / figures["noise_variance"]
    close(
        model.posterior.weight_covariance[0], bread @ (factor * scores.T @ scores + precision) @ bread, 1e-4
    )
    close(model.predict(DATA[:5]).size_variance, plain.predict(DATA[:5]).size_variance, 1e-5)


@pytest.mark.parametrize("errors", ["robust", CLUSTERED])
def test_an_eliminated_factor_leaves_the_other_errors_as_they_are(errors, monkeypatch):
    keys = {"target": ["t", "n"], "features": [X, G, Categorical(columns="firm")], "standard_errors": errors}
    dense = blr_dask.fit(DATA, **keys)
    monkeypatch.setattr("blr_dask.fitting.structures.choice.FEWEST_LEVELS", 10)
    eliminated = blr_dask.fit(DATA, **keys)
    with pytest.warns(BlrWarning, match=r"no standard error for intercept, firm\["):
        table = eliminated.coefficients()
    assert table.filter(like="firm[", axis=0)["std"].isna().all()
    named = {"feature": ["x", "z", "g[a]"]}
    close(eliminated.posterior.weight_std.sel(named), dense.posterior.weight_std.sel(named), 1e-4)
    assert np.isnan(dense.terms().p_value["t", "firm"]) == (errors == CLUSTERED)
    assert np.isnan(dense.effects()["firm"].effect_std).all() == (errors == CLUSTERED)


def test_under_per_each_group_has_its_own_students_intervals():
    rows = DATA.groupby("firm").head(6)
    table = blr_dask.fit(rows, target="t", features=[X], prior="flat", per="firm").coefficients()
    agree(
        table.loc[7], smf.ols("t ~ x + z", rows[rows.firm == 7]).fit(), {"x": "x", "intercept": "Intercept"}
    )


def test_what_a_search_or_a_lasso_picked_has_no_p_value(tmp_path):
    rows = DATA.assign(t=DATA.t + 2 * DATA.z)[["t", "x", "z"]]
    features = [Linear(columns="x"), {"kind": "auto", "columns": ["z"]}]
    blr_dask.fit(rows, target="t", features=features, noise="constant").save(tmp_path / "model")
    model = blr_dask.load(tmp_path / "model")
    assert list(model.terms().p_value.dropna().index) == ["x"] and len(model.terms()) > 1
    assert set(model.coefficients().p_value.dropna().index) == {"intercept", "x"}
    with pytest.warns(BlrWarning, match="With q = 1"):
        lasso = blr_dask.fit(rows, target="t", features=[X], prior={"kind": "penalty", "strength": 9, "q": 1})
    assert lasso.terms().p_value.isna().all()


def test_a_reference_may_be_given_as_its_column_holds_it():
    rows = DATA.assign(g=DATA.g.map({"a": 1.0, "b": 2.0, "c": 2.5}))
    table = blr_dask.fit(rows, target="t", features=[G], prior="flat").coefficients(reference={"g": 1.0})
    means = rows.groupby("g").t.mean()
    close(table.estimate[["g[2]", "g[2.5]"]], means[[2.0, 2.5]] - means[1.0], 1e-8)


def test_bad_references_and_contrasts_that_are_not_estimable():
    rows = DATA.assign(twice=2 * DATA.z)
    model = blr_dask.fit(rows, target="t", features=[X, Linear(columns="twice"), G], prior="flat")
    with pytest.warns(BlrWarning, match="cannot tell z, twice apart"):
        table = model.coefficients()
    assert list(table.dropna().index) == ["intercept", "x", "g[a]", "g[c]"]
    assert np.isnan(model.terms().p_value["z"])
    with pytest.raises(BlrError, match=r"'d' is no level of 'g'.*a, b, c"):
        model.coefficients(reference={"g": "d"})
    with pytest.raises(BlrError, match="'x', which is no categorical input"):
        model.coefficients(reference={"x": 1})


@pytest.mark.parametrize(
    ("rows", "keys", "message"),
    [
        (DATA.assign(firm=DATA.firm.mask(DATA.index == 7)), {}, "'firm' is missing in row 7"),
        (DATA.assign(firm=1), {}, "'firm' has one value"),
        (DATA.drop(columns="firm"), {}, "firm"),
        (DATA, {"per": "g"}, "must be `model` with `per`"),
        (DATA, {"noise": "ar1"}, "must be `model` with correlated noise"),
        (DATA, {"standard_errors": "hc3"}, "give `model`, `robust` or"),
    ],
)
def test_clusters_that_cannot_work_are_refused(rows, keys, message):
    with pytest.raises(BlrError, match=message):
        blr_dask.fit(rows, **{"target": "t", "features": [X], "standard_errors": CLUSTERED, **keys})


@pytest.mark.filterwarnings("ignore:Model A. It was fitted on these files")
def test_a_nightly_job_with_clusters_that_span_files_is_shown_and_compared(tmp_path, monkeypatch):
    monkeypatch.setattr("blr_dask.cli.terminal.show_messages", lambda: None)
    (tmp_path / "rows").mkdir()
    keys = {"target": "t", "features": [X, G], "prior": "flat", "standard_errors": CLUSTERED}
    job = Job.parse({"source": str(tmp_path / "rows"), "model": str(tmp_path / "a"), **keys})
    DATA[:250].to_parquet(tmp_path / "rows" / "0.parquet")
    steps.train(job, refit=False)
    DATA[250:].to_parquet(tmp_path / "rows" / "1.parquet")
    model = steps.train(job, refit=False).model
    result = smf.ols("t" + FORMULA, DATA).fit(cov_type="cluster", cov_kwds={"groups": DATA.firm}, use_t=True)
    shown = json.loads(CliRunner().invoke(app, ["show", job.model, "--coefficients", "--json"]).stdout)
    agree(pd.DataFrame(shown["coefficients"]).set_index("feature"), result)
    assert (
        "Levels are compared with g[b]."
        in CliRunner().invoke(app, ["show", job.model, "--coefficients"]).stdout
    )
    model.report(tmp_path / "page.html")
    assert "clustered by firm" in (page := (tmp_path / "page.html").read_text()) and "Coefficients" in page

    other = blr_dask.fit(DATA, target="t", features=[Spline(columns="z")])
    other.save(tmp_path / "b")
    arguments = [
        "compare",
        job.model,
        str(tmp_path / "b"),
        "--source",
        job.source,
        "--cluster",
        "firm",
        "--json",
    ]
    found = json.loads(CliRunner().invoke(app, arguments).stdout)["targets"]["t"]["mae"]
    a, b = (abs(each.predict(DATA).t_mean.values - DATA.t) for each in (model, other))
    mean = sm.OLS(b - a, np.ones(len(DATA))).fit(cov_type="cluster", cov_kwds={"groups": DATA.firm})
    close([found["difference"], found["standard_error"]], [mean.params.iloc[0], mean.bse.iloc[0]])
