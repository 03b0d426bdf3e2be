"""Learned noise, calibrated intervals, and the figures that evaluation reports."""

import numpy as np
import pandas as pd
import pytest
from scipy import integrate, stats

import blr_dask
from blr_dask import BlrError, BlrWarning
from blr_dask.cli.flights import flights_frames
from tests.oracles import TERMS, close, table

SPLINE = {"kind": "spline", "columns": ["x"], "size": 12}
LEVELS = {"kind": "categorical", "columns": ["g"]}
GRID = pd.DataFrame({"x": np.linspace(0.02, 0.98, 25), "g": 0})


def made(deviation, rows=20_000, seed=0, noise=None):
    random = np.random.default_rng(seed)
    data = pd.DataFrame({"x": random.uniform(0, 1, rows), "g": random.integers(3, size=rows)})
    return data.assign(t=data.x * 3 + data.g + deviation(data) * (noise or random.standard_normal)(rows))


def learned(data, target="t", **keys):
    noise = {"kind": "learned", "features": [SPLINE, LEVELS]}
    return blr_dask.fit(data, target=target, features=[SPLINE, LEVELS], noise=noise, **keys)


def deviations(model, rows=GRID, target="t"):
    predicted = model.predict(rows)
    return np.sqrt(predicted[f"{target}_variance"] - predicted[f"{target}_model_variance"]).values


@pytest.mark.parametrize(
    "deviation",
    [lambda d: 0.3 + 0.2 * np.sin(6 * d.x) + 0 * d.g, lambda d: 10 ** (4 * d.x - 3), lambda d: 30.0**d.g],
    ids=["wave", "four orders of magnitude", "by level"],
)
def test_the_true_noise_is_recovered(deviation):
    rows = GRID.assign(g=np.arange(25) % 3)
    np.testing.assert_allclose(deviations(learned(made(deviation, 80_000)), rows), deviation(rows), rtol=0.05)


def test_constant_noise_loses_nothing():
    data, test = made(lambda d: 0.5), made(lambda d: 0.5, seed=1)
    plain = blr_dask.fit(data, target="t", features=[SPLINE, LEVELS])
    ours, theirs = (each.evaluate(test)["targets"]["t"]["nlpd"] for each in (learned(data), plain))
    assert ours < theirs + 5e-4


def test_the_learned_noise_does_not_depend_on_the_chunking():
    data = made(lambda d: 0.2 + d.x, 3000)
    close(deviations(learned(data, chunk_rows=777)), deviations(learned(data)), 1e-6)


@pytest.mark.parametrize("targets", [["t"], ["t", "u"]])
def test_noise_on_the_terms_of_the_mean_is_the_same_in_any_order(targets):
    data = made(lambda d: 0.2 + d.x, 3000).assign(u=made(lambda d: 2 - d.x, 3000, seed=1).t)
    noise = {"kind": "learned", "features": [LEVELS, SPLINE]}
    reordered = blr_dask.fit(data, target=targets, features=[SPLINE, LEVELS], noise=noise)
    shared = learned(data, targets)
    for target in targets:
        close(deviations(shared, target=target), deviations(reordered, target=target), 1e-5)


def test_the_importance_of_a_term_is_its_spread_over_the_rows_however_they_are_weighted():
    data = made(lambda d: 10 ** (2 * d.x - 2), 70_000)
    importance = learned(data).terms()["importance"].to_numpy(float)
    np.testing.assert_allclose(np.sort(importance)[-2:], [data.g.std(), 3 * data.x.std()], rtol=0.02)


def test_each_target_learns_its_own_noise():
    data = made(lambda d: 0.1 + d.x).assign(u=made(lambda d: 110 - 100 * d.x).t)
    model = learned(data, ["t", "u"])
    np.testing.assert_allclose(deviations(model), 0.1 + GRID.x, rtol=0.08)
    np.testing.assert_allclose(deviations(model, target="u"), 110 - 100 * GRID.x, rtol=0.08)


def test_outliers_rare_levels_and_far_inputs_leave_the_noise_sane():
    data = made(lambda d: 0.2 + d.x)
    data.loc[:9, "t"] += 30
    data.loc[10:29, "g"] = np.arange(100, 120)
    with pytest.warns(BlrWarning, match="times the learned variance"):
        model = learned(data)
    np.testing.assert_allclose(deviations(model), 0.2 + GRID.x, rtol=0.25)
    with pytest.warns(BlrWarning, match="far outside"):
        odd = deviations(model, pd.DataFrame({"x": [0.5, 0.5, -1e6, 1e6], "g": [105, 999, 0, 0]}))
    assert (odd > 0.03).all() and (odd < 10).all()


def test_an_unseen_level_gets_the_mean_noise_of_the_levels_not_the_median():
    random = np.random.default_rng(0)
    logs = stats.norm.ppf((np.arange(60) + 0.5) / 60)
    data = pd.DataFrame(
        {"g": (g := random.integers(60, size=30_000)), "t": random.normal(0, np.exp(logs[g] / 2))}
    )
    model = blr_dask.fit(data, target="t", noise={"kind": "learned", "features": [LEVELS]})
    assert deviations(model, pd.DataFrame({"g": [99]})) ** 2 == pytest.approx(np.exp(logs).mean(), rel=0.1)


def test_a_level_without_any_residual():
    data = made(lambda d: 0.5 * (d.g > 0)).assign(t=lambda d: d.t - 3 * d.x)
    found = deviations(learned(data), pd.DataFrame({"x": 0.5, "g": [0, 1, 2]}))
    assert found[0] < 1e-3
    np.testing.assert_allclose(found[1:], 0.5, rtol=0.1)


def test_noise_that_does_not_settle_warns(monkeypatch):
    monkeypatch.setattr("blr_dask.noise.learned.MOST_ROUNDS", 0)
    with pytest.warns(BlrWarning, match="had not settled"):
        learned(made(lambda d: d.x, 500))


@pytest.mark.parametrize("level", [0.5, 0.9, 0.99])
def test_calibration_gives_skewed_noise_the_right_tails(level):
    random = np.random.default_rng(4)
    data, test = (
        made(lambda d: 0.2 + d.x, 60_000, seed, lambda n: random.exponential(size=n) - 1) for seed in (0, 1)
    )
    predicted = learned(data, holdout=0.4, intervals="calibrated").predict(test, interval=level).compute()
    tail = (1 - level) / 2
    for missed in (test.t < predicted.t_lower, test.t > predicted.t_upper):
        assert missed.mean() == pytest.approx(tail, abs=4 * np.sqrt(tail / 10_000))


def test_calibrating_rows_are_never_evaluated(tmp_path):
    made(lambda d: 1.0).to_parquet(path := tmp_path / "rows.parquet")
    normal, calibrated = (
        blr_dask.fit(path, target="t", features=[LEVELS], holdout=0.2, intervals=each)
        for each in ("normal", "calibrated")
    )
    held, spare = (each.evaluate()["targets"]["t"]["rows"] for each in (normal, calibrated))
    assert held == normal.summary()["rows_held_out"] == pytest.approx(4000, abs=200)
    assert spare == pytest.approx(2000, abs=150)
    assert calibrated.evaluate(path)["targets"]["t"]["rows"] == 20_000 - (held - spare)


def test_too_few_rows_to_calibrate():
    with pytest.warns(BlrWarning, match=r"Only \d+ held-out rows"):
        model = blr_dask.fit(table(), target="t", holdout=0.2, intervals="calibrated")
    assert model.summary()["intervals"] == "normal"


def test_the_holdout_is_the_same_rows_at_any_chunking():
    models = [
        blr_dask.fit(table(500), target="t", features=TERMS, holdout=0.3, chunk_rows=n) for n in (7, 500)
    ]
    close(*(each.posterior.weight_mean for each in models))
    close(*(each.evaluate()["targets"]["t"]["rmse"] for each in models))


def test_every_figure_follows_its_definition():
    model, test = blr_dask.fit(table(), target="t", features=TERMS, chunk_rows=13), table(60, seed=9)
    test.loc[4, "z"] = test.loc[5, "v"] = np.nan
    result = model.evaluate(test, by=["g", "x"], interval=0.8, bins={"v": [1]})
    overall, rows = (
        result["targets"]["t"],
        test.join(model.predict(test, interval=0.8).to_dataframe()).drop(4),
    )
    by = overall["by"]
    assert result["rows_dropped"] == 1 and list(by["v"]) == ["up to 1", "above 1", "(missing)"]
    assert len(by["x"]) == 5 and sum(each["rows"] for each in by["x"].values()) == 59

    def crps(row):
        cdf = stats.norm(row.t_mean, row.t_variance**0.5).cdf
        below, above = np.linspace(row.t - 9, row.t, 2001), np.linspace(row.t, row.t + 9, 2001)
        return integrate.simpson(cdf(below) ** 2, below) + integrate.simpson((1 - cdf(above)) ** 2, above)

    for found, own in [
        (overall, rows),
        (by["g"]["b"], rows[rows.g == "b"]),
        (by["v"]["above 1"], rows[rows.v > 1]),
    ]:
        residual = own.t - own.t_mean
        expected = {
            "rows": len(own),
            "rmse": np.mean(residual**2) ** 0.5,
            "mae": residual.abs().mean(),
            "r_squared": 1 - np.mean(residual**2) / own.t.var(ddof=0),
            "nlpd": -stats.norm.logpdf(own.t, own.t_mean, own.t_variance**0.5).mean(),
            "crps": own.apply(crps, axis=1).mean(),
            "coverage": own.t.between(own.t_lower, own.t_upper).mean(),
            "width": (own.t_upper - own.t_lower).mean(),
            "model_variance": own.t_model_variance.mean(),
            "noise_variance": model.summary()["targets"]["t"]["noise_variance"],
        }
        assert {name: found[name] for name in expected} == pytest.approx(expected, rel=1e-7)


def test_too_many_segments_are_refused():
    data = table(3000).assign(name=[f"n{n}" for n in range(3000)])
    with pytest.raises(BlrError, match=r"'name' makes 3,000 segments"):
        blr_dask.fit(data, target="t").evaluate(data, by="name")


def test_flights_intervals_hold_in_every_distance_band():
    train, test = flights_frames()
    features = [
        blr_dask.Spline(columns="distance", size=20),
        blr_dask.Spline(columns=["month", "hour"], size=10),
        blr_dask.Categorical(columns=["carrier", "origin", "dest"]),
    ]
    plain = blr_dask.fit(train, target="air_time", features=features).evaluate(test)["targets"]["air_time"]
    assert plain["rmse"] < 10.63 and plain["nlpd"] < 3.785 and 0.89 < plain["coverage"] < 0.92
    keys = {"noise": blr_dask.LearnedNoise(features=features), "holdout": 0.1, "intervals": "calibrated"}
    model = blr_dask.fit(train, target="air_time", features=features, **keys)
    found = model.evaluate(test, bins={"distance": [400, 750, 1100, 2000]})["targets"]["air_time"]
    assert found["nlpd"] < 3.67
    assert [0.87 < band["coverage"] < 0.93 for band in found["by"]["distance"].values()] == [True] * 5
