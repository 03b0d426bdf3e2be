"""What `rejoin` publishes must suit the rows that come next."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import blr_dask
from blr_dask.jobs import steps

pytestmark = pytest.mark.filterwarnings("ignore::blr_dask.errors.BlrWarning")
KEYS = {"target": "t", "holdout": {"by": "day", "last": "40D", "rejoin": True}, "intervals": "calibrated"}
SHOPS = {"kind": "categorical", "columns": ["shop"]}
CURVE = {"kind": "spline", "columns": ["day"], "size": 40}


def shops(level, deviation):
    """The rows of 30 shops for 300 days, and those of the next five days."""
    number, shop = np.divmod(np.arange(305 * 30), 30)
    noise = np.random.default_rng(0).normal(0, deviation, len(shop))
    day = pd.Timestamp("2024-01-01") + pd.to_timedelta(number, "D")
    data = pd.DataFrame(
        {"day": day, "shop": shop.astype(str), "t": level(number) + deviation * shop / 10 + noise}
    )
    return data[number < 300], data[number >= 300]


def check_next_days(model, future):
    found = model.predict(future, interval=0.9).to_dataframe().reset_index(drop=True)
    assert ((found.t_lower < found.t_mean) & (found.t_mean < found.t_upper)).all()
    assert future.t.reset_index(drop=True).between(found.t_lower, found.t_upper).mean() > 0.84
    return found.t_mean.mean()


@pytest.mark.parametrize("features", ["auto", [SHOPS, CURVE]])
@pytest.mark.parametrize("level", [lambda day: 0.5 * day, lambda day: 20.0 * (day >= 260)])
def test_the_published_model_has_learned_the_holdout(level, features):
    past, future = shops(level, 3)
    model = blr_dask.fit(past, features=features, **KEYS)
    assert check_next_days(model, future) == pytest.approx(future.t.mean(), abs=3)


def test_the_holdouts_bias_does_not_bend_a_transformed_mean():
    past, future = (each.assign(t=np.exp(each.t)) for each in shops(lambda day: 1.0 * (day >= 260), 0.2))
    model = blr_dask.fit(past, features=[SHOPS, CURVE], transform="log", **KEYS)
    assert check_next_days(model, future) == pytest.approx(future.t.mean(), rel=0.1)
    assert (
        model.evaluate()["targets"]["t"]["r_squared"] < 0
    )  # nor does it flatter the model that is evaluated


def test_both_models_keep_their_own_terms_when_stored(tmp_path):
    past, future = shops(lambda day: 20.0 * (day >= 260), 3)
    past.to_parquet(tmp_path / "rows.parquet")
    model = blr_dask.fit(tmp_path / "rows.parquet", features="auto", **KEYS)
    model.save(tmp_path / "model")
    loaded = blr_dask.load(tmp_path / "model")
    assert loaded.predict(future, interval=0.9).equals(model.predict(future, interval=0.9))
    assert model.evaluate()["targets"]["t"]["rmse"] == pytest.approx(np.hypot(20, 3), rel=0.1)


def test_after_a_random_holdout_a_large_model_has_the_evaluated_terms_and_every_level(monkeypatch):
    monkeypatch.setattr("blr_dask.fitting.fit.MANY_WEIGHTS", 0)
    random = np.random.default_rng(0)
    shop = np.append(np.arange(600) % 5, np.arange(5, 45))
    data = pd.DataFrame({"shop": shop.astype(str), "x": random.normal(size=len(shop))})
    data["t"] = random.normal(size=45)[shop] + np.sin(2 * data.x) + random.normal(0, 0.2, len(shop))
    keys = {"target": "t", "family": "normal", "noise": "constant"}
    evaluated = blr_dask.fit(data, features="auto", holdout=0.5, **keys)
    published = blr_dask.fit(data, features="auto", holdout={"share": 0.5, "rejoin": True}, **keys)
    assert published.summary()["chosen"] == evaluated.summary()["chosen"]
    plain = blr_dask.fit(data, features=evaluated.summary()["chosen"], missing="keep", **keys)
    assert published.posterior.sizes["feature"] > evaluated.posterior.sizes["feature"]
    np.testing.assert_allclose(published.predict(data).t_mean, plain.predict(data).t_mean, atol=1e-5)


@pytest.mark.parametrize("keys", [{"family": "gamma"}, {"noise": {"kind": "learned", "features": "auto"}}])
def test_a_published_model_that_starts_from_the_evaluated_one_is_as_good_and_updates(keys, job, monkeypatch):
    random = np.random.default_rng(0)
    data = pd.DataFrame({"x": random.uniform(-2, 2, 1600), "shop": random.integers(8, size=1600).astype(str)})
    data["t"] = random.gamma(20, np.exp(np.sin(data.x) + data.shop.astype(int) / 8) / 20)
    keys = {"target": "t", "features": "auto", "holdout": {"share": 0.2, "rejoin": True}} | keys
    settings = job(source="*.parquet", **keys)
    folder = Path(settings.source).parent
    data[:1500].to_parquet(folder / "first.parquet")
    monkeypatch.setattr("blr_dask.fitting.fit.MANY_WEIGHTS", 0)
    model = steps.train(settings, refit=False).model
    started = model.predict(data)
    afresh = blr_dask.fit(settings.source, **model.summary()["pinned"]).predict(data)
    assert 0 < np.std((started.t_mean - afresh.t_mean) / np.sqrt(afresh.t_variance)) < 0.03
    assert np.std(np.log(started.t_variance / afresh.t_variance)) < 0.15
    data[1500:].to_parquet(folder / "second.parquet")
    assert steps.train(settings, refit=False).model.summary()["rows"] == 1600
