"""Figures that the rows cannot determine are null, and the predictions that they do determine stay right."""

import numpy as np
import pandas as pd
import pytest

import blr_dask
from blr_dask import BlrError, BlrWarning
from tests.oracles import close

X = {"kind": "linear", "columns": ["x"]}
G = {"kind": "categorical", "columns": ["g"]}
H = {"kind": "categorical", "columns": ["h"]}


def levels(count, rows_each, seed=0):
    random = np.random.default_rng(seed)
    g = np.repeat(np.arange(count), rows_each)
    x = random.normal(size=len(g))
    t = 2 * x + 2 * random.normal(size=count)[g] + random.normal(size=len(g))
    return pd.DataFrame({"g": g.astype(str), "h": (g + 7).astype(str), "x": x, "t": t})


def figures(model):
    return model.summary()["targets"]["t"]


@pytest.mark.parametrize("count", [200, 2000], ids=["dense", "eliminated"])
def test_a_factor_with_one_row_a_level_is_counted_as_noise(count, tmp_path):
    rows = levels(count, 1)
    with pytest.warns(BlrWarning, match="noise variance is undefined, and so is the prior variance for g,"):
        blr_dask.fit(rows, target="t", features=[X, G]).save(tmp_path / "model")
    model = blr_dask.load(tmp_path / "model")
    without = blr_dask.fit(rows, target="t", features=[X])
    found = figures(model)
    assert found["noise_variance"] is None
    assert found["prior_precision"]["g"] is None
    close(found["prior_precision"]["x"], figures(without)["prior_precision"]["x"], 1e-4)
    close(found["std"][:2], figures(without)["std"], 1e-5)
    assert set(found["std"][2:]) == {None}
    new = pd.DataFrame({"g": ["3", "unseen"], "x": [0.5, -1.0]})
    for name in ("t_mean", "t_variance"):
        close(model.predict(new)[name], without.predict(new)[name], 1e-5)


@pytest.mark.parametrize("known", [True, False])
def test_a_known_noise_or_one_level_with_two_rows_determines_the_factor(known):
    rows = levels(200, 1) if known else levels(200, 2).iloc[[0, *range(1, 400, 2)]]
    noise = {"kind": "constant", "variance": 1.0} if known else "constant"
    found = figures(blr_dask.fit(rows, target="t", features=[X, G], noise=noise))
    assert found["noise_variance"] + 1 / found["prior_precision"]["g"] == pytest.approx(5, rel=0.3)


@pytest.mark.parametrize("prior_levels", [10, 1500], ids=["eliminated", "dense"])
def test_two_terms_with_the_same_span_have_no_variances_of_their_own(prior_levels, monkeypatch):
    monkeypatch.setattr("blr_dask.fitting.structures.choice.FEWEST_LEVELS", prior_levels)
    rows = levels(30, 5)
    with pytest.warns(BlrWarning, match="undefined for g, h, because"):
        twice = blr_dask.fit(rows, target="t", features=[X, G, H])
    once = blr_dask.fit(rows, target="t", features=[X, G])
    precisions = figures(twice)["prior_precision"]
    assert (precisions["g"], precisions["h"]) == (None, None)
    close(precisions["x"], figures(once)["prior_precision"]["x"], 1e-5)
    close(figures(twice)["noise_variance"], figures(once)["noise_variance"], 1e-5)
    close(twice.predict(rows).t_variance, once.predict(rows).t_variance, 1e-5)


def test_a_slope_that_two_terms_share_is_null_with_the_reason_and_needs_no_warning():
    found = figures(
        blr_dask.fit(levels(30, 5).eval("z = 3 * x"), target="t", features=[X | {"columns": ["x", "z"]}])
    )
    assert found["prior_precision"] == {"x": None, "z": None}
    assert "undefined for x, z" in found["why_undefined"]


@pytest.mark.filterwarnings("ignore:Column")
def test_the_weight_of_a_constant_column_has_no_standard_error():
    rows = levels(30, 5).assign(x=3.0)
    found = figures(blr_dask.fit(rows, target="t", features=[X, G]))
    assert [each is None for each in found["std"]] == [False, True] + [False] * 30


@pytest.mark.filterwarnings("ignore:(Column|With q|The features are linearly)")
@pytest.mark.parametrize(
    ("prior", "count"),
    [
        ("evidence", 1),
        ({"kind": "normal", "precision": 1}, 1),
        ({"kind": "penalty", "strength": 1}, 1),
        ({"kind": "penalty", "strength": 1e-6, "q": 1}, 2),
        ("flat", 2),
    ],
)
def test_with_no_residual_degrees_of_freedom_there_is_no_variance(prior, count):
    rows = levels(count, 1)
    with pytest.warns(BlrWarning, match="leave nothing to estimate the noise from"):
        model = blr_dask.fit(rows, target="t", features=[X], prior=prior)
    assert figures(model)["noise_variance"] is None
    predicted = model.predict(rows)
    close(predicted.t_mean, rows.t, 1e-5)
    assert np.isnan(predicted.t_variance).all()


@pytest.mark.parametrize(
    "rows", [levels(3, 1), levels(20, 1).assign(t=lambda frame: 2 * frame.x)], ids=["one residual", "exact"]
)
def test_a_rho_that_does_not_change_the_evidence_is_refused(rows):
    with pytest.raises(BlrError, match="rho cannot be estimated"):
        blr_dask.fit(rows, target="t", features=[X], prior="flat", noise="ar1")


@pytest.mark.parametrize("per", [[], ["shop"]])
def test_rows_two_steps_apart_do_not_show_the_sign_of_rho(per):
    noise = np.random.default_rng(0).normal(size=4000)
    for row in range(1, len(noise)):
        noise[row] += 0.9 * noise[row - 1]
    rows = pd.DataFrame({"t": np.where(np.arange(4000) % 2, np.nan, noise), "shop": "only"})
    with pytest.warns(BlrWarning, match="dropped|Dropped|sign of rho") as caught:
        model = blr_dask.fit(rows, target="t", features=[], noise="ar1", per=per)
    assert any("sign of rho" in str(each.message) for each in caught)
    assert model.summary()["noise"]["rho"] == pytest.approx(0.9, abs=0.02)


def test_weights_that_use_up_every_row_leave_no_variance_pooled_or_under_per():
    inputs = np.random.default_rng(0).normal(size=(210, 30))
    rows = pd.DataFrame(inputs).add_prefix("x")
    keys = {"target": "t", "features": [X | {"columns": list(rows)}]}
    rows["t"] = inputs[:, :3].sum(axis=1) + np.random.default_rng(1).normal(size=210)
    with pytest.warns(BlrWarning, match=r"rows \(10\) leave nothing"):
        assert figures(blr_dask.fit(rows[:10], **keys))["noise_variance"] is None
    with pytest.warns(BlrWarning, match="1 of 2 groups do not have enough rows"):
        model = blr_dask.fit(rows.assign(shop=np.arange(210) >= 10), **keys, per="shop")
    assert np.isnan(model.posterior.noise_variance[0]).values.tolist() == [True, False]


def test_under_per_only_the_groups_with_one_row_a_level_lose_their_figures():
    rows = pd.concat(
        [levels(30, 1).assign(shop="once"), levels(30, 4).assign(shop="often")], ignore_index=True
    )
    with pytest.warns(BlrWarning, match="In 1 of 2 groups, the noise variance is undefined"):
        model = blr_dask.fit(rows, target="t", features=[X, G], per="shop")
    assert np.isnan(model.posterior.noise_variance[0]).values.tolist() == [False, True]
    assert np.isnan(model.posterior.weight_std[0]).sum("feature").values.tolist() == [0, 30]
    without = blr_dask.fit(rows[:30], target="t", features=[X])
    close(model.predict(rows[:30]).t_variance, without.predict(rows[:30]).t_variance, 1e-5)
