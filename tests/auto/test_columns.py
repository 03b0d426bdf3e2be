"""Columns that are not what they seem, rows that repeat, and inputs unlike any in the fit."""

import numpy as np
import pandas as pd
import pytest

import blr_dask
from tests.oracles import close

pytestmark = pytest.mark.filterwarnings("ignore:.*nearly a copy")


def fit(rows, **keys):
    return blr_dask.fit(rows, target="y", features="auto", noise="constant", **keys)


def error_of(model, rows, truth):
    return np.sqrt(np.mean((model.predict(rows).y_mean.to_numpy() - truth) ** 2))


def is_covered(model, rows, truth):
    found = model.predict(rows, interval=0.9).compute()
    return (found.y_lower.values <= truth) & (truth <= found.y_upper.values)


def notes(model):
    return " ".join(model.summary()["notes"])


def kinds_of(model, column):
    terms = (part for term in model.summary()["chosen"] for part in term.get("of", [term]))
    return {term["kind"] for term in terms if column in term["columns"]}


@pytest.mark.parametrize(
    "function",
    [lambda x, g: 3 * x, lambda x, g: 30 * np.sqrt(np.abs(x)), lambda x, g: np.where(g == "a", x, -x)],
    ids=["line", "curve", "slope by level"],
)
def test_an_interval_beyond_the_range_holds_where_the_function_goes_on(function):
    random = np.random.default_rng(0)
    rows = pd.DataFrame({"x": random.uniform(0, 100, 1000), "g": random.choice(["a", "b"], 1000)})
    model = fit(rows.assign(y=function(rows.x, rows.g) + random.normal(0, 5, 1000)))
    new = pd.DataFrame({"x": [50.0, 100.5, 130, 200, 1000, -100], "g": "a"})
    assert is_covered(model, new, function(new.x, new.g)).all()
    found = model.predict(new).compute()
    assert (found.y_variance[:2] < 50).all()
    joint = model.predictive_covariance(new)[0].values
    close(np.diag(joint), found.y_model_variance)
    assert joint[3, 4] > 0.5 * np.sqrt(joint[3, 3] * joint[4, 4])  # rows beyond one end share the slope
    close(model.total(new).y_model_variance, joint.sum())
    close(model.sample(new, 2000)[0].var("draw"), np.diag(joint), 0.15)


def test_not_knowing_the_slope_lifts_no_mean_on_a_log_scale():
    random = np.random.default_rng(0)
    x = random.uniform(0, 1, 500)
    model = fit(pd.DataFrame({"x": x, "y": np.exp(3 * x + random.normal(0, 0.1, 500))}), transform="log")
    found = model.predict(pd.DataFrame({"x": [x.max(), 2.0]}), interval=0.9).compute()
    close(found.y_mean[1], found.y_mean[0])
    assert found.y_upper[1] > np.exp(6)


@pytest.mark.parametrize("kind", ["flag", "skewed", "wave"])
def test_an_input_that_is_missing_for_the_first_time_is_covered(kind):
    random = np.random.default_rng(0)
    inputs = {"flag": random.random(2000) < 0.4, "skewed": random.gamma(2, size=2000)}
    x = inputs.get(kind, random.uniform(0, 12, 2000)).astype(float)
    rows = pd.DataFrame({"x": x, "y": 10 * (np.sin(x) if kind == "wave" else x) + random.normal(size=2000)})
    model = fit(rows[:1000])
    new = rows[1000:].assign(x=np.nan)
    with pytest.warns(blr_dask.BlrWarning, match="lack an input that it always had"):
        assert is_covered(model, new, new.y).mean() > 0.85
    assert model.predict(new[:1]).y_variance[0] < 3 * rows.y.var()


@pytest.mark.parametrize("goes_on", [True, False])
def test_a_line_follows_a_few_far_rows_only_if_they_bear_it_out(goes_on):
    random = np.random.default_rng(0)
    x = random.lognormal(2, 1, 3000)
    truth = 10 * (x if goes_on else np.minimum(x, 60))
    rows = pd.DataFrame({"x": x, "z": random.random(3000), "y": truth + random.normal(0, 10, 3000)})
    assert error_of(fit(rows), rows[x > 80], truth[x > 80]) < 15


def test_rows_that_were_delivered_three_times_buy_no_terms():
    random = np.random.default_rng(0)
    rows = pd.DataFrame(random.normal(size=(1200, 4)), columns=[*"abcd"])
    rows["y"] = 2 * rows.a + random.normal(size=1200)
    model = fit(pd.concat([rows[:200]] * 3, ignore_index=True))
    assert "200 of 600" in notes(model)
    assert error_of(model, rows[200:], rows.y[200:].values) < 1.05
    assert model.summary()["targets"]["y"]["noise_variance"] == pytest.approx(1, abs=0.2)


def test_rows_that_are_alike_by_chance_all_count():
    random = np.random.default_rng(0)
    rows = pd.DataFrame({"g": random.choice([*"abc"], 2000), "k": random.integers(4, size=2000)})
    model = fit(rows.assign(y=random.poisson(1 + (rows.g == "a"))))
    assert "identical" not in notes(model) and kinds_of(model, "g") == {"categorical"}


@pytest.mark.parametrize("has_regions", [False, True])
def test_a_yes_or_no_that_repeats_among_few_inputs_is_no_copy(has_regions):
    random = np.random.default_rng(0)
    a, b = random.integers(30, size=(2, 5000))
    chance = 1 / (1 + np.exp(-0.7 * (random.normal(size=30)[a] + random.normal(size=30)[b])))
    rows = pd.DataFrame({"a": a, "b": b, **({"c": a // 3, "d": b // 3} if has_regions else {})}).map(
        "g{}".format
    )
    model = fit(rows.assign(y=random.random(5000) < chance))
    assert "identical" not in notes(model)
    assert error_of(model, rows, chance) < 0.06  # a constant misses by 0.2


def test_a_yes_or_no_that_was_delivered_twice_is_searched_once():
    random = np.random.default_rng(0)
    rows = pd.DataFrame({"x": random.normal(size=300), "y": random.random(300) < 0.3})
    assert "300 of 600" in notes(fit(pd.concat([rows, rows], ignore_index=True)))


@pytest.mark.parametrize(("count", "step", "rise"), [(1100, 1, 0), (1100, 1, 8), (150, 37, 0)])
def test_numbers_that_name_things_become_levels(count, step, rise):
    random = np.random.default_rng(0)
    units = np.arange(8 * count) % count
    rows = pd.DataFrame({"store": 1 + step * units, "age": random.integers(18, 80, len(units))})
    truth = random.normal(0, 5, count)[units] + rise * units / count + 0.2 * rows.age.values
    model = fit(rows.assign(y=truth + random.normal(size=len(units))))
    assert (kinds_of(model, "store"), kinds_of(model, "age")) == ({"categorical"}, {"spline"})
    assert error_of(model, rows, truth) < 0.4


@pytest.mark.parametrize(("is_shuffled", "runs"), [(False, 1), (True, 1), (False, 4)])
def test_the_row_number_of_a_table_sorted_by_its_target_is_no_input(is_shuffled, runs):
    random = np.random.default_rng(0)
    x = random.normal(size=600)
    rows = pd.DataFrame({"x": x, "y": x + random.normal(size=600)})
    rows = rows.iloc[np.lexsort([rows.y, np.arange(600) % runs])].assign(n=np.arange(600))
    model = fit(rows.sample(frac=1, random_state=0) if is_shuffled else rows)
    assert "n (it only orders the rows)" in notes(model) and kinds_of(model, "x")


def test_a_count_of_the_rows_stays_if_it_is_the_main_input():
    random = np.random.default_rng(0)
    rows = pd.DataFrame({"x": np.arange(300), "z": random.random(300)})
    assert kinds_of(fit(rows.assign(y=3 * rows.x + random.normal(size=300))), "x") == {"spline"}


def test_a_copy_adds_nothing_to_its_original():
    random = np.random.default_rng(0)
    rows = pd.DataFrame({"x": random.random(500), "g": random.choice([*"abc"], 500), "z": random.random(500)})
    rows = rows.assign(
        x2=rows.x, h=rows.g * 2, y=np.sin(5 * rows.x) + (rows.g == "a") + random.normal(0, 0.3, 500)
    )
    assert "z (no effect found); x2 (adds nothing to x); h (adds nothing to g)" in notes(fit(rows))


def test_a_shortlist_of_many_columns_keeps_curves_and_hidden_effects(monkeypatch):
    monkeypatch.setattr("blr_dask.auto.shortlist._MOST_NUMBERS", 15)
    random = np.random.default_rng(0)
    rows = pd.DataFrame(random.normal(size=(1000, 200))).add_prefix("x")
    is_missing = random.random(1000) < 0.2
    truth = 20 * rows.x10 + 0.3 * rows.x50 + np.abs(rows.x100) + rows.x10 * rows.x150 + is_missing
    rows = rows.assign(x199=rows.x199.mask(is_missing), y=truth + random.normal(0, 0.5, 1000))
    model = blr_dask.fit(rows, target="y", features="auto", family="normal", noise="constant")
    assert all(f"'x{each}'" in str(model.summary()["chosen"]) for each in (10, 50, 100, 150, 199))
    assert error_of(model, rows, truth) < 0.25
    assert "no effect found" in notes(model)
