"""What `auto` chooses besides terms: the family, the transform and learned noise."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import blr_dask
from blr_dask import BlrWarning
from blr_dask.jobs import steps
from tests.families.tables import drawn
from tests.oracles import close


def table(kind, rows=2400, seed=0):
    random = np.random.default_rng(seed)
    x = random.uniform(-2, 2, rows)
    item = random.integers(20, size=rows)
    smooth = np.sin(1.5 * x) + 0.5 * np.cos(item)
    size = np.geomspace(7, 1100, 20)[item] * np.exp(0.2 * x)
    t = {
        "normal": lambda: random.normal(20 + smooth),
        "yes or no": lambda: np.where(random.random(rows) < expit(2 * smooth), "yes", "no"),
        "counts": lambda: random.poisson(np.exp(smooth)),
        "spread counts": lambda: random.poisson(np.exp(smooth) * random.gamma(1, 1, rows)),
        "costs": lambda: random.gamma(
            2 * random.poisson(0.2 * np.exp(0.5 * smooth)), 20 * np.exp(0.5 * smooth)
        ),
        "sizes": lambda: size * random.normal(1, 0.1, rows),
        "prices": lambda: np.exp(random.normal(smooth, 1.0)),
        "spreads": lambda: random.normal(smooth, np.exp(0.6 * x)),
        "heavy tails": lambda: 3 * smooth + random.standard_t(2.5, rows),
    }[kind]()
    return pd.DataFrame({"x": x, "item": [f"item {each}" for each in item], "t": t})


def chosen(model):
    summary = model.summary()
    return summary["family"]["kind"], summary["transform"], summary["noise"]["kind"]


@pytest.mark.parametrize(
    ("kind", "expected"),
    [
        ("normal", ("normal", None, "constant")),
        ("yes or no", ("binomial", None, "constant")),
        ("counts", ("poisson", None, "constant")),
        ("spread counts", ("negative_binomial", None, "constant")),
        ("costs", ("tweedie", None, "constant")),
        ("sizes", ("gamma", None, "constant")),
        ("prices", ("normal", "log", "constant")),
        ("spreads", ("normal", None, "learned")),
        ("heavy tails", ("student_t", None, "constant")),
    ],
)
def test_auto_chooses_what_made_the_rows_and_covers_them(kind, expected):
    model = blr_dask.fit(table(kind), target="t", features="auto")
    assert chosen(model) == expected
    rows = table(kind, 8000, seed=1)
    segments = model.evaluate(rows, by=["item", "x"])["targets"]["t"]["by"]
    assert all(0.83 < each["coverage"] < 0.96 for own in segments.values() for each in own.values())
    found = model.predict(rows[:50], interval=0.9)
    assert set(found) == {"t_mean", "t_variance", "t_model_variance", "t_lower", "t_upper"}
    pinned = blr_dask.fit(table(kind), **model.summary()["pinned"])
    close(pinned.predict(rows[:50]).t_mean, found.t_mean)


def test_the_chance_of_a_cost_is_the_share_of_rows_that_have_one():
    rows = table("costs")
    found = blr_dask.fit(rows, target="t", features="auto").predict(rows, interval=0.9, exceed=[0])
    assert found.t_exceedance.values.mean() == pytest.approx(np.mean(rows.t > 0), abs=0.01)
    assert (found.t_lower == 0).all()


def test_one_absurd_reading_does_not_hide_the_daily_cycle():
    truth = 1000 + 600 * np.sin(np.arange(4800) * np.pi / 12)
    rows = pd.DataFrame({"at": pd.date_range("2024-01-01", periods=4800, freq="h")})
    rows["t"] = truth + np.random.default_rng(0).normal(0, 50, 4800)
    rows.loc[1234, "t"] = 350_000
    model = blr_dask.fit(rows, target="t", features="auto")
    assert np.sqrt(np.mean((model.predict(rows).t_mean.values - truth) ** 2)) < 10


@pytest.mark.filterwarnings("ignore::blr_dask.BlrWarning")  # of a Poisson that chance favoured
def test_a_few_hundred_spread_counts_are_never_normal_and_seldom_poisson():
    families = []
    for seed in range(4):
        random = np.random.default_rng(seed)
        x = random.normal(size=450)
        t = random.poisson(0.5 * np.exp(0.5 * x) * random.gamma(0.7, 1 / 0.7, 450))
        families.append(chosen(blr_dask.fit(pd.DataFrame({"x": x, "t": t}), target="t", features="auto"))[0])
    assert set(families) <= {"negative_binomial", "poisson"}
    assert families.count("poisson") <= 1


def test_what_the_job_gives_is_not_chosen():
    rows = table("counts", 600)
    assert chosen(blr_dask.fit(rows, target="t", features="auto", noise="constant"))[0] == "normal"
    assert chosen(blr_dask.fit(rows, target="t", features="auto", family="normal"))[:2] == ("normal", None)
    both = blr_dask.fit(rows.assign(u=table("normal", 600).t - 20), target=["t", "u"], features="auto")
    assert chosen(both)[0] == "normal"


def test_an_exposure_leaves_the_choice_among_the_families_that_have_one():
    rows = drawn("negative_binomial").drop(columns=["w", "mean"])
    model = blr_dask.fit(rows, target="t", features="auto", exposure="n")
    assert chosen(model)[0] == "negative_binomial"
    assert all("n" not in term.get("columns", ()) for term in model.summary()["chosen"])


def test_a_choice_suits_the_rows_outside_the_sample_too():
    rows = table("sizes", 1200)
    rows["day"] = np.arange(1200) % 7
    for row in range(3):  # one of which is held out
        refunded = rows.assign(t=rows.t.where(rows.day != row, rows.t.where(rows.index != row, -5.0)))
        holdout = {"by": "item", "share": 0.5, "rejoin": True}
        assert chosen(blr_dask.fit(refunded, target="t", features="auto", holdout=holdout))[:2] == (
            "normal",
            None,
        )


@pytest.mark.parametrize("kind", ["sizes", "prices"])
def test_a_first_refund_makes_an_update_choose_again(kind, job, tmp_path):
    table(kind).to_parquet(tmp_path / "0.parquet")
    job = job(source="*.parquet", features="auto")
    first = steps.train(job, refit=False).model
    assert any("did not fit" in note for note in first.summary()["notes"])
    rows = table(kind, 200, seed=1)
    rows.loc[3, "t"] = -20.0
    with pytest.warns(BlrWarning, match="rules out"):
        figures = first.evaluate(rows)["targets"]["t"]
    assert figures["rows"] == 200 and figures["nlpd"] is None
    close(figures["bias"], np.mean(first.predict(rows).t_mean.values - rows.t))
    rows.to_parquet(tmp_path / "1.parquet")
    with pytest.warns(BlrWarning, match="chose again|rules out") as warned:
        model = steps.train(job, refit=False).model
    assert any("chose again" in str(each.message) for each in warned)
    assert chosen(model)[0] in ("normal", "student_t") and model.summary()["transform"] is None


@pytest.mark.filterwarnings("ignore:The features are linearly")
@pytest.mark.parametrize("keys", [{"prior": "flat"}, {"per": "half"}])
@pytest.mark.parametrize("is_text", [True, False])
def test_a_yes_or_no_is_binomial_where_no_other_family_is_searched_for(keys, is_text):
    rows = table("yes or no", 400).assign(half=lambda rows: rows.index % 2).drop(columns="item")
    given = rows if is_text else rows.assign(t=(rows.t == "yes").astype(int))
    model = blr_dask.fit(given, target="t", features="auto", **keys)
    assert chosen(model)[0] == "binomial"
    close(model.predict(rows).t_mean.mean(), np.mean(rows.t == "yes"), 1e-3)


@pytest.mark.parametrize(
    ("kind", "family"),
    [("spread counts", "negative_binomial"), ("costs", "tweedie"), ("prices", "gamma"), ("normal", "normal")],
)
def test_few_rows_get_bounds_that_the_target_can_take(kind, family):
    model = blr_dask.fit(table(kind, 100), target="t", features="auto")
    assert chosen(model)[0] == family
    rows = table(kind, 1000, seed=1)
    assert model.predict(rows, interval=0.9).t_lower.min() >= 0
    assert 0.8 < model.evaluate(rows)["targets"]["t"]["coverage"] < 0.97


def test_few_rows_on_a_line_from_zero_stay_normal():
    x = np.linspace(0.5, 10, 100)
    rows = pd.DataFrame({"x": x, "t": np.random.default_rng(0).normal(3 * x, 1.0)})
    assert chosen(blr_dask.fit(rows, target="t", features="auto"))[0] == "normal"


@pytest.mark.parametrize("count", [100, 2000])
def test_successes_out_of_trials_are_binomial(count):
    rows = drawn("binomial", count).drop(columns=["w", "mean"])
    model = blr_dask.fit(rows, target="t", features="auto", exposure="n")
    assert chosen(model)[0] == "binomial"
    assert (model.predict(rows, interval=0.99).t_upper.values <= rows.n).all()


def test_a_negative_target_beside_an_exposure_blames_no_family():
    rows = drawn("poisson", 200)
    rows.loc[7, "t"] = -1
    with pytest.raises(blr_dask.BlrError, match="an `exposure` allows no target below 0"):
        blr_dask.fit(rows, target="t", features="auto", exposure="n")
