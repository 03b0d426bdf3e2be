"""What the screen of all the rows finds, in tables whose sample is too small to show it."""

import dask
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import blr_dask
from blr_dask.model.model import fitted_of
from blr_dask.statistics.by_level import LevelStatistic

PLAIN = {"target": "y", "features": "auto", "family": "normal", "noise": "constant"}


@pytest.fixture(autouse=True)
def small_sample(monkeypatch):
    monkeypatch.setattr("blr_dask.auto.columns.Inputs.rows", 3000)


def sales(rows=40_000, pair=0.5):
    """50 shops, and 60 items that are numbered. `truth` is the mean, and `cell` its part that is the pair's own."""
    random = np.random.default_rng(0)
    shop, item, x = random.integers(50, size=rows), random.integers(60, size=rows), random.normal(size=rows)
    cell = random.normal(size=(50, 60))[shop, item]
    truth = 0.5 * (random.normal(size=50)[shop] + random.normal(size=60)[item] + x) + pair * cell
    frame = pd.DataFrame({"shop": np.char.add("s", shop.astype(str)), "item": item, "x": x})
    return frame.assign(y=random.normal(truth, 0.7)), truth, cell


def error(model, frame, truth):
    return np.sqrt(np.mean((model.predict(frame).y_mean.values - truth) ** 2))


def large_note(model):
    return next((note for note in model.summary()["notes"] if note.startswith("From all the rows")), "")


def test_a_pair_that_shows_only_in_held_out_rows_is_not_found():
    frame, _, cell = sales(pair=0)
    is_late = np.arange(len(frame)) >= 15_000
    frame = frame.assign(y=frame.y + 3 * cell * is_late, part=is_late * 1.0)
    keys = {**PLAIN, "features": [{"kind": "auto", "exclude": "part", "drift": False}]}
    assert not large_note(blr_dask.fit(frame, holdout={"by": "part", "after": 0.5}, **keys))
    assert large_note(blr_dask.fit(frame, **keys))


@pytest.mark.parametrize(("rows", "copies"), [(2500, 300), (5000, 5000), (15_000, 15_000)])
def test_copies_of_rows_do_not_pass_for_an_effect_of_their_cells(rows, copies):
    frame, _, _ = sales(rows, pair=0)
    frame = pd.concat([frame, frame[:copies]], ignore_index=True)
    assert not large_note(blr_dask.fit(frame, chunk_rows=4000, **PLAIN))


def test_a_pair_is_found_among_copies_and_among_counts_that_repeat_by_chance():
    frame, truth, _ = sales(20_000, pair=0.3)
    assert large_note(blr_dask.fit(pd.concat([frame, frame], ignore_index=True), **PLAIN))
    counts = frame[["shop", "item"]].assign(y=np.random.default_rng(1).poisson(np.exp(truth - frame.x / 2)))
    assert large_note(blr_dask.fit(counts, target="y", features="auto", family="poisson"))


def test_a_pair_is_left_out_if_its_statistic_would_be_too_large(monkeypatch):
    monkeypatch.setattr("blr_dask.auto.large_factor._MOST_LINKS", 5000)  # under two for each cell
    frame, truth, _ = sales()
    model = blr_dask.fit(frame, **PLAIN)
    assert not large_note(model)
    assert error(model, frame, truth) < 0.52  # which needs all the main effects


def test_cells_of_few_rows_do_not_come_with_learned_noise():
    frame, _, _ = sales(6000, pair=1.0)
    assert large_note(blr_dask.fit(frame, **PLAIN))
    noise = {"kind": "learned", "features": [{"kind": "linear", "columns": "x"}]}
    assert not large_note(blr_dask.fit(frame, **{**PLAIN, "noise": noise}))


def test_counts_are_screened_on_their_working_response():
    frame, truth, _ = sales()
    exposure = np.random.default_rng(1).uniform(1, 5, len(frame))
    frame = frame.assign(y=np.random.default_rng(2).poisson(exposure * np.exp(truth)), hours=exposure)
    model = blr_dask.fit(frame[1000:], target="y", features="auto", family="poisson", exposure="hours")
    rates = model.predict(frame[:1000]).y_mean.values / exposure[:1000]
    assert np.std(np.log(rates) - truth[:1000]) < 0.25


def test_a_factor_of_many_numbered_levels_gets_the_slope_that_it_needs():
    random = np.random.default_rng(0)
    customer = random.integers(4000, size=40_000)
    (level, slope), (x, z) = random.normal(size=(2, 4000)), random.normal(size=(2, 40_000))
    truth = level[customer] + slope[customer] * x + z
    frame = pd.DataFrame({"customer": customer, "x": x, "z": z, "y": random.normal(truth, 0.5)})
    model = blr_dask.fit(frame[1000:], **PLAIN)
    assert large_note(model).endswith("levels of customer, with a slope on x.")
    assert isinstance(fitted_of(model).statistics[0], LevelStatistic)
    assert error(model, frame[:1000], truth[:1000]) < 0.35


def test_ids_too_long_for_a_float_stay_apart():
    random = np.random.default_rng(0)
    customer = random.integers(2000, size=10_000)
    frame = pd.DataFrame(
        {"customer_id": 2**60 + customer, "y": random.normal(random.normal(size=2000)[customer])}
    )
    assert "2,000 levels of customer_id" in large_note(blr_dask.fit(frame, **PLAIN))


def test_a_day_by_a_factor_widens_the_intervals_of_later_days_and_stays_out_of_a_forecast():
    frame, _, _ = sales(pair=0.4)
    hours = pd.to_timedelta(24 * frame.pop("item") + np.arange(len(frame)) % 24, "h")
    frame = frame.assign(time=pd.Timestamp("2024-03-01") + hours)
    is_late = frame.time >= "2024-04-20"
    keys = {**PLAIN, "features": [{"kind": "auto", "drift": False}]}
    model = blr_dask.fit(frame[~is_late], **keys)
    assert "the day of time" in large_note(model)
    late = frame[is_late]
    found = model.predict(late, interval=0.9).compute()
    covered = (found.y_lower.values <= late.y) & (late.y <= found.y_upper.values)
    assert covered.mean() == pytest.approx(0.9, abs=0.04)
    assert not large_note(blr_dask.fit(frame, holdout={"by": "time", "last": "10D"}, **keys))


def test_a_pair_is_found_eliminated_and_pinned(workers, tmp_path):
    frame, truth, _ = sales()
    model = blr_dask.fit(frame[1000:].reset_index(drop=True), chunk_rows=9000, **PLAIN)
    assert "3,000 pairs of" in large_note(model)
    assert isinstance(fitted_of(model).statistics[0], LevelStatistic)
    # With 13 rows in a cell, the best linear predictor misses by 1/√(1/0.5² + 13/0.7²) = 0.18. Margins miss by 0.5.
    assert error(model, frame[:1000], truth[:1000]) < 0.2
    with dask.config.set(scheduler="synchronous"):
        alone = blr_dask.fit(frame[1000:].reset_index(drop=True), chunk_rows=9000, **PLAIN)
        pinned = blr_dask.fit(frame[1000:], **model.summary()["pinned"])
        model.save(tmp_path / "model")
        for other in (alone, pinned, blr_dask.load(tmp_path / "model")):
            xr.testing.assert_equal(other.predict(frame[:9]), model.predict(frame[:9]))
