"""What the search finds in tables whose truth is known."""

import numpy as np
import pandas as pd
import pytest

import blr_dask
from blr_dask import auto
from blr_dask.arrays.block import Block, Levels
from blr_dask.errors import BlrError, BlrWarning
from blr_dask.features import Linear
from blr_dask.features.auto import Auto
from blr_dask.features.map import FeatureMap

ROWS = 1500


def table(rows=ROWS, seed=0):
    """Inputs, and `e` to make noise of."""
    random = np.random.default_rng(seed)
    numbers = {name: random.uniform(-1, 1, rows) for name in "abc"}
    return pd.DataFrame({**numbers, "g": random.choice(list("pqrs"), rows), "e": random.normal(size=rows)})


def block_of(frame):
    levels = {}
    for name in frame:
        codes, labels = pd.factorize(frame[name])
        levels[name] = Levels(codes, tuple(map(str, labels)))
    numbers = {name: frame[name].to_numpy(float) for name in frame.select_dtypes("number")}
    return Block(len(frame), numbers, levels)


def choose(frame, *targets, term=None, noise=None, **keys):
    term, frame = term or Auto(), frame.drop(columns="e")
    whole = block_of(frame)
    inputs = auto.inputs(term, {name: "number" if name in whole.numbers else "text" for name in frame}, ())
    named = {f"y{place}": np.asarray(each, float) for place, each in enumerate(targets)}
    sample = Block(len(frame), whole.numbers | named, {name: whole.levels[name] for name in inputs.levels})
    return auto.choose(
        term, sample, named, inputs=inputs, rows=len(frame), noise=noise, noise_inputs=inputs, **keys
    )


def inputs_of(terms):
    return {frozenset(term.numbers + term.levels) for term in terms}


def columns_of(terms):
    return set().union(*inputs_of(terms))


def test_it_leaves_out_identifiers_constants_and_noise_and_says_so():
    frame = table().assign(order_id=np.arange(ROWS), still=1.0, blank=np.nan, far=np.inf)
    frame = frame.assign(name=[f"n{row}" for row in range(ROWS)], store_id=np.arange(ROWS) % 9 * 7)
    choice = choose(frame, np.sin(3 * frame.a) + frame.store_id % 5 + 0.3 * frame.e)
    assert inputs_of(choice.terms) == {frozenset("a"), frozenset(["store_id"])}
    assert {term.kind for term in choice.terms if "store_id" in term.columns} == {"categorical"}
    assert choice.notes[1] == (
        "It left out order_id, name (like an identifier); still (constant); blank (empty); "
        "far (with infinite values); b, c, g (no effect found)."
    )
    assert not choice.warnings


@pytest.mark.parametrize("tails", [100, 1.5])
def test_noise_alone_gets_no_term(tails):
    noise = np.random.default_rng(1).standard_t(tails, ROWS)
    assert choose(table(), noise).terms == ()


@pytest.mark.parametrize(("slope", "fewest", "most"), [(0.0, 1, 1), (0.05, 15, 25)])
def test_faint_effects_come_together_and_pure_noise_stays_out(slope, fewest, most):
    faint = pd.DataFrame(np.random.default_rng(2).normal(size=(ROWS, 24))).add_prefix("x")
    frame = table()[["a", "e"]].join(faint)
    choice = choose(frame, frame.a + slope * faint.sum(axis=1) + frame.e)
    assert fewest <= len(columns_of(choice.terms)) <= most


def test_limits_on_order_and_features_hold():
    frame = table(800)
    target = frame.a * frame.b * (1 + 2 * frame.c) + 0.1 * frame.e
    assert frozenset("abc") in inputs_of(choose(frame, target).terms)
    assert max(map(len, inputs_of(choose(frame, target, term=Auto(max_order=2)).terms))) == 2
    few = choose(frame, np.sin(9 * frame.a) + frame.b + 0.01 * frame.e, term=Auto(max_features=12)).terms
    assert 5 < FeatureMap.learned(few, block_of(frame), intercept=False).size <= 12


def test_targets_share_the_terms_and_weights_count():
    frame = table()
    assert columns_of(
        choose(frame, frame.a + frame.e, 1e9 + 1e-3 * (frame.b + frame.e), 0 * frame.a).terms
    ) == {"a", "b"}
    spread = np.where(np.arange(ROWS) % 2, 100, 0.3)
    target = frame.a + spread * frame.e
    assert columns_of(choose(frame, target, weights=spread**-2.0).terms) == {"a"}
    assert choose(frame, target).terms == ()


def test_written_terms_are_not_chosen_again():
    frame = table()
    choice = choose(frame, 3 * frame.a + frame.b**2 + 0.3 * frame.e, written=[Linear(columns="a")])
    assert columns_of(choice.terms) == {"b"}


def test_the_noise_gets_terms_for_what_drives_its_variance():
    frame = table()
    choice = choose(frame, 2 * frame.a + np.exp(frame.b) * frame.e * 0.3, noise=Auto())
    assert columns_of(choice.noise_terms) == {"b"}


@pytest.mark.parametrize("rows", [1, 4, 30])
def test_tiny_and_exact_tables(rows):
    frame = table(rows)[["a", "e"]]
    assert columns_of(choose(frame, 2 * frame.a).terms) == ({"a"} if rows > 1 else set())


def test_a_wide_short_table_keeps_what_matters():
    random = np.random.default_rng(0)
    frame = pd.DataFrame(random.normal(size=(200, 31)), columns=[*(f"x{each}" for each in range(30)), "e"])
    used = columns_of(choose(frame, frame.x3 + np.abs(frame.x17) + 0.4 * frame.e).terms)
    assert {"x3", "x17"} <= used and len(used) <= 3


def test_bad_columns_are_refused():
    kinds = {"size": "number", "y": "number", "time_bnds[0]": "date"}
    assert auto.inputs(Auto(), kinds, ["y"]).numbers == ("size",)
    for keys, message in ({"exclude": "sise"}, "Did you mean 'size'"), ({"columns": "y"}, "uses as a target"):
        with pytest.raises(BlrError, match=message):
            auto.inputs(Auto(**keys), kinds, ["y"])
    with pytest.raises(BlrError, match="Leave at least one"):
        Auto(columns="size", exclude="size")


def error_of(model, frame, truth):
    return np.sqrt(np.mean((model.predict(frame).y_mean.to_numpy() - truth) ** 2))


def test_a_fit_recovers_curves_slopes_by_level_and_gaps_at_any_chunking():
    def made(seed):
        frame = table(seed=seed)
        frame.loc[::4, "b"] = np.nan
        truth = np.sin(3 * frame.a) + (frame.g == "p") * frame.c + frame.b.fillna(2)
        return frame.assign(y=truth + 0.3 * frame.e).drop(columns="e"), truth

    model = blr_dask.fit(made(0)[0], target="y", features="auto")
    assert error_of(model, *made(1)) < 0.07
    chunked = blr_dask.fit(made(0)[0], target="y", features="auto", chunk_rows=400)
    assert chunked.summary()["chosen"] == model.summary()["chosen"]


def test_cycles_on_the_local_clock_carry_into_the_future_and_the_trend_does_not_run_away():
    times = pd.date_range("2020-01-01", "2023-06-01", freq="7h", tz="Europe/Paris")
    cycles = (
        np.cos(2 * np.pi * times.day_of_year / 365.25)
        + (times.day_of_week >= 5)
        + times.hour.isin(range(8, 18))
    )
    known = times.year < 2023
    truth = np.asarray(cycles + np.minimum(np.arange(len(times)) / known.sum(), 1))
    frame = pd.DataFrame({"at": times, "y": truth + np.random.default_rng(0).normal(0, 0.3, len(times))})
    model = blr_dask.fit(frame[known], target="y", features="auto", timezone="Europe/Paris")
    assert error_of(model, frame[~known], truth[~known]) < 0.1


def test_a_column_that_copies_the_target_is_warned_of():
    frame = table(200).assign(y=lambda frame: frame.a + frame.e)
    with pytest.warns(BlrWarning, match="'with_tax' is nearly a copy of the target 'y'"):
        blr_dask.fit(frame.assign(with_tax=(1.2 * frame.y).round(1)), target="y", features="auto")


def test_a_year_has_the_length_of_the_calendar():
    days = np.arange(15.0, 360 * 40, 30)
    target = np.sin(2 * np.pi * days / 360) + np.random.default_rng(0).normal(0, 0.3, len(days))
    inputs = auto.inputs(Auto(), {"time": "date"}, (), {"time": "360_day"})
    choice = auto.choose(
        Auto(), Block(len(days), {"time": days, "y": target}), {"y": target}, inputs=inputs, rows=len(days)
    )
    assert {term.period for term in choice.terms} == {360}


def test_one_large_factor_comes_beyond_the_limit_if_it_matters():
    random = np.random.default_rng(1)
    customers, visits = random.integers(4000, size=(2, 8000))
    frame = table(8000).assign(customer=customers.astype(str), visit=visits.astype(str))[
        ["a", "customer", "visit", "e"]
    ]
    target = frame.a + random.normal(size=4000)[customers] + frame.e
    assert columns_of(choose(frame, target, all_rows=auto.AllRows()).terms) == {"a", "customer"}
    assert columns_of(choose(frame, frame.a + frame.e, all_rows=auto.AllRows()).terms) == {"a"}
    assert "customer, visit (more levels than max_features)" in choose(frame, target).notes[1]
