"""Each family's fit, against statsmodels and scipy, and with the job's other keys."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy import optimize, stats

import blr_dask
from blr_dask import BlrError, BlrWarning
from blr_dask.fitting import irls
from blr_dask.jobs import steps
from tests.families.tables import KINDS, TERMS, WITH_SHOPS, drawn, glm, keys
from tests.oracles import close

LOG = sm.families.links.Log()
PEERS = [
    ({"kind": "binomial"}, sm.families.Binomial()),
    ({"kind": "poisson"}, sm.families.Poisson()),
    ({"kind": "negative_binomial", "dispersion": 0.5}, sm.families.NegativeBinomial(alpha=0.5)),
    ({"kind": "gamma"}, sm.families.Gamma(LOG)),
    ({"kind": "tweedie", "power": 1.4}, sm.families.Tweedie(LOG, 1.4)),
]


def flat(rows, kind, **more):
    return blr_dask.fit(rows, **keys(kind, features=TERMS, prior="flat", **more)).summary()


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize(("family", "peer"), PEERS, ids=[each["kind"] for each, _ in PEERS])
def test_a_flat_prior_gives_the_weights_and_errors_of_statsmodels(family, peer, weighted):
    rows = drawn(family["kind"], 600)
    noise = {"kind": "per_row", "weight": "w"} if weighted else "constant"
    found = flat(rows, family["kind"], family=family, noise=noise, chunk_rows=250)["targets"]["t"]
    oracle = glm(rows, peer, var_weights=rows.w if weighted else None)
    close(found["mean"], oracle.params, 1e-7)
    close(found["std"], oracle.bse, 1e-6)
    close(found["deviance"], oracle.deviance, 1e-7)


def test_a_large_table_starts_from_its_sample_and_ends_at_the_same_mode():
    rows = drawn("poisson", 110_000)
    found = flat(rows, "poisson")["targets"]["t"]
    oracle = glm(rows, sm.families.Poisson())
    close(found["mean"], oracle.params, 1e-7)
    close(found["std"], oracle.bse, 1e-5)


def test_the_negative_binomials_dispersion_is_that_of_maximum_likelihood():
    rows = drawn("negative_binomial", 1000)
    found = flat(rows, "negative_binomial")
    oracle = sm.NegativeBinomial(rows.t, sm.add_constant(rows[["x", "z"]]), exposure=rows.n)
    best = oracle.fit(method="bfgs", gtol=1e-9, maxiter=200, disp=False).params
    close([*found["targets"]["t"]["mean"], found["family"]["dispersion"]], best, 1e-4)


def test_students_fit_is_that_of_maximum_likelihood_with_the_expected_information():
    rows = drawn("student_t", 1000)
    design = sm.add_constant(rows[["x", "z"]]).to_numpy()
    best = optimize.minimize(
        lambda each: -stats.t.logpdf(rows.t, each[3], design @ each[:3], each[4]).mean(),
        [0, 1, 0, 4, 0.5],
        method="L-BFGS-B",
        bounds=[(None, None)] * 3 + [(2, 50), (0.1, 2)],
        tol=1e-14,
    ).x
    found = flat(rows, "student_t")
    df, scale = found["family"]["df"], found["family"]["scale"]
    close([*found["targets"]["t"]["mean"], df, scale], best, 2e-3)
    covariance = np.linalg.inv(design.T @ design) * scale**2 * (df + 3) / (df + 1)
    close(found["targets"]["t"]["std"], np.sqrt(np.diag(covariance)), 1e-6)


def test_tweedies_power_and_dispersion_are_recovered():
    family = blr_dask.fit(drawn("tweedie", 8000), **keys("tweedie")).summary()["family"]
    assert family["power"] == pytest.approx(1.4, abs=0.02)
    assert family["dispersion"] == pytest.approx(3, rel=0.05)


def test_one_absurd_reading_leaves_the_daily_cycle():
    hour = np.arange(4800) % 24
    truth = 1000 + 600 * np.sin(hour * np.pi / 12)
    rows = pd.DataFrame({"hour": hour, "t": truth + np.random.default_rng(0).normal(0, 50, 4800)})
    rows.loc[1234, "t"] = 350_000
    for term in ("categorical", "spline"):
        model = blr_dask.fit(
            rows, target="t", features=[{"kind": term, "columns": ["hour"]}], family="student_t"
        )
        assert np.sqrt(np.mean((model.predict(rows).t_mean.values - truth) ** 2)) < 8


def test_a_rare_level_far_from_the_rest_is_reached():
    rows = drawn("poisson", 110_000)
    rows.loc[[7, 50_001], ["shop", "t", "n"]] = ["rare", 90_000.0, 1.0]
    model = blr_dask.fit(rows, **keys("poisson"))
    close(model.predict(rows.loc[[7, 50_001]]).t_mean.sum(), 180_000, 1e-3)


def test_each_target_has_its_own_weights_and_shapes():
    rows = drawn("negative_binomial", 800)
    rows["u"] = np.random.default_rng(1).poisson(np.exp(rows.z) * rows.n)
    both = flat(rows, "negative_binomial", target=["t", "u"])["targets"]
    for name in "tu":
        alone = flat(rows, "negative_binomial", target=name)["targets"][name]
        close(both[name]["mean"], alone["mean"], 1e-5)
    assert both["u"]["family"]["dispersion"] < 0.05 < both["t"]["family"]["dispersion"]


def test_a_huge_factor_gives_the_dense_answer(monkeypatch):
    rows = drawn("poisson", 3000, shops=60)
    dense = blr_dask.fit(rows, **keys("poisson")).predict(rows).compute()
    monkeypatch.setattr("blr_dask.fitting.structures.choice.FEWEST_LEVELS", 50)
    by_level = blr_dask.fit(rows, **keys("poisson")).predict(rows).compute()
    close(by_level.t_mean, dense.t_mean, 1e-3)
    close(by_level.t_model_variance, dense.t_model_variance, 1e-2)


def test_a_level_drifts_on_the_scale_of_the_link():
    random = np.random.default_rng(0)
    day = np.repeat(np.arange(150), 20)
    rate = np.exp(1 + np.cumsum(random.normal(0, 0.08, 150)))[day]
    rows = pd.DataFrame({"day": day, "t": random.poisson(rate)})
    model = blr_dask.fit(rows, target="t", features=[{"kind": "drift", "columns": ["day"]}], family="poisson")
    assert np.std(np.log(model.predict(rows).t_mean.values / rate)) < 0.1 < np.std(np.log(rate)) / 2


@pytest.mark.parametrize("kind", KINDS)
def test_a_saved_model_predicts_the_same(kind, tmp_path):
    model = blr_dask.fit(drawn(kind, 500), **keys(kind))
    model.save(tmp_path / "model")
    loaded = blr_dask.load(tmp_path / "model")
    rows = drawn(kind, 20, seed=1)
    assert loaded.predict(rows, interval=0.9).compute().equals(model.predict(rows, interval=0.9).compute())
    assert blr_dask.fit(drawn(kind, 500), **loaded.summary()["pinned"]).summary() == loaded.summary()


def test_a_yes_or_no_may_be_text_booleans_or_numbers():
    rows = drawn("binomial", 400).assign(t=lambda rows: rows.t > 1)
    settings = {"target": "t", "features": WITH_SHOPS, "family": "binomial"}
    text = rows.assign(t=rows.t.map({True: "it's so", False: "false"}))
    models = [blr_dask.fit(each, **settings) for each in (rows, rows.astype({"t": int}), text)]
    for model in models[1:]:
        close(model.predict(rows.drop(columns="t")).t_mean, models[0].predict(rows).t_mean)
    assert models[2].summary()["family"] == {
        "kind": "binomial",
        "classes": ["false", "it's so"],
        "positive": "it's so",
    }
    assert models[2].evaluate(text)["targets"] == models[0].evaluate(rows)["targets"]
    assert models[2].predict(text, keep=["t"]).t.values.tolist() == text.t.tolist()
    text.loc[5, "t"] = "maybe"
    with pytest.raises(BlrError, match=r"must have two values, and it has 'false', .*'maybe'"):
        blr_dask.fit(text, **settings)
    with pytest.raises(BlrError, match=r"row 5 .*neither 'false' nor"):
        models[2].evaluate(text)


@pytest.mark.parametrize(
    ("kind", "column", "value", "reason"),
    [
        ("poisson", "t", -1, "no target below 0"),
        ("negative_binomial", "t", 1.5, "whole numbers"),
        ("gamma", "t", 0, "above 0"),
        ("tweedie", "t", -0.1, "no target below 0"),
        ("binomial", "t", 9, "successes out of"),
        ("poisson", "n", -1, "must not be negative"),
    ],
)
def test_an_impossible_value_is_refused_with_its_row(kind, column, value, reason):
    rows = drawn(kind, 100)
    rows.loc[17, column] = value
    with pytest.raises(BlrError, match=f"Column '{column}' is {value} in row 17 .*{reason}"):
        blr_dask.fit(rows, **keys(kind))


def test_a_row_without_exposure_counts_for_nothing_and_is_predicted_as_zero():
    rows = drawn("poisson", 200)
    rows.loc[:9, ["t", "n"]] = 0.0
    close(flat(rows, "poisson")["targets"]["t"]["mean"], flat(rows[10:], "poisson")["targets"]["t"]["mean"])
    rows.loc[3, "t"] = 2
    with pytest.raises(BlrError, match=r"row 3 .*`exposure` is 0"):
        flat(rows, "poisson")


@pytest.mark.parametrize(
    ("more", "reason"),
    [
        ({"noise": "ar1"}, "takes the rows as independent"),
        ({"transform": "log"}, "cannot have a `transform`"),
        ({"per": "shop", "target": ["t", "w"]}, "with `per` it takes one target"),
        ({"family": "normal"}, "`exposure` multiplies the mean"),
    ],
)
def test_a_pairing_without_meaning_is_refused(more, reason):
    with pytest.raises(BlrError, match=reason):
        blr_dask.fit(drawn("poisson", 100), **keys("poisson", **more))


def test_separated_rows_are_refused_under_a_flat_prior_and_shrunk_under_the_default():
    rows = drawn("binomial", 300).assign(n=1, t=lambda rows: rows.x > 0)
    with pytest.raises(BlrError, match="'t' is separated: x"):
        flat(rows, "binomial")
    chances = blr_dask.fit(rows, **keys("binomial")).predict(rows).t_mean.values
    assert np.mean((chances > 0.5) == rows.t) > 0.98
    counts = drawn("poisson", 300)
    counts["idle"] = counts.shop == "3"
    counts.loc[counts.idle, "t"] = 0
    features = [{"kind": "linear", "columns": ["x", "idle"]}]
    with pytest.raises(BlrError, match="'t' is separated: idle"):
        blr_dask.fit(counts, **keys("poisson", features=features, prior="flat"))
    with pytest.raises(BlrError, match="is 0 in every row"):
        blr_dask.fit(counts.assign(t=0), **keys("poisson"))


def test_rounds_that_do_not_converge_are_refused(monkeypatch):
    monkeypatch.setattr(irls, "MOST_ROUNDS", 2)
    monkeypatch.setattr(irls, "_PATIENCE", 2)
    with pytest.raises(BlrError, match="had not converged after 2 rounds"):
        flat(drawn("gamma", 300), "gamma")


def test_counts_that_vary_too_much_for_the_poisson_get_a_warning():
    with pytest.warns(BlrWarning, match="Use `family: negative_binomial`"):
        blr_dask.fit(drawn("negative_binomial", 500), **keys("poisson"))


@pytest.mark.parametrize(("family", "peer"), PEERS[:4], ids=[each["kind"] for each, _ in PEERS[:4]])
def test_each_group_of_per_has_the_fit_of_its_own_rows(family, peer):
    rows = drawn(family["kind"], 600, shops=3)
    model = blr_dask.fit(
        rows, **keys(family["kind"], family=family, features=TERMS, prior="flat", per="shop")
    )
    for group, (_, own) in enumerate(rows.groupby("shop")):
        oracle = glm(own, peer)
        close(model.posterior.weight_mean[0, group], oracle.params, 1e-6)
        close(model.posterior.weight_std[0, group], oracle.bse, 1e-5)


@pytest.mark.parametrize("kind", ["student_t", "negative_binomial"])
def test_the_groups_of_per_share_the_shapes_and_their_intervals_cover(kind):
    model = blr_dask.fit(drawn(kind, 6000, shops=60), **keys(kind, features=TERMS, per="shop"))
    figures = model.evaluate(drawn(kind, 6000, seed=1, shops=60))["targets"]["t"]
    assert figures["coverage"] == pytest.approx(0.9, abs=0.015)


def test_a_group_without_a_mode_gets_nan_and_a_warning(job, tmp_path):
    rows = drawn("poisson", 400)
    rows.loc[rows.shop == "3", "t"] = 0.0
    rows[:300].to_parquet(tmp_path / "0.parquet")
    job = job(source="*.parquet", **keys("poisson", features=TERMS, per="shop"))
    with pytest.warns(BlrWarning, match="1 of 5 groups, such as shop 3"):
        steps.train(job, refit=False)
    rows[300:].to_parquet(tmp_path / "1.parquet")
    with pytest.warns(BlrWarning):
        means = steps.train(job, refit=False).model.predict(rows).t_mean.values
    assert (np.isnan(means) == (rows.shop == "3")).all()
    close(np.nansum(means), rows.t.sum(), 1e-3)


def test_students_t_refuses_a_target_that_is_mostly_one_value():
    rows = drawn("poisson", 300).assign(t=lambda rows: rows.t * (rows.x > 0.6))
    with pytest.raises(BlrError, match="Most targets are equal"):
        blr_dask.fit(rows, **keys("student_t"))
