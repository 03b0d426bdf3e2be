"""The mean of a transformed target adds up in each segment, whatever the shape and the spread of the noise."""

import numpy as np
import pandas as pd
import pytest

import blr_dask
from blr_dask.jobs import steps
from blr_dask.model import fitted_of
from tests.oracles import close

TERMS = [{"kind": "linear", "columns": ["x"]}, {"kind": "categorical", "columns": ["segment"]}]


def costs(noise, rows=30_000, seed=0):
    random = np.random.default_rng(seed)
    x = random.uniform(-1, 1, rows)
    segment = random.integers(3, size=rows)
    level = np.exp(2 + x + segment)
    spread = np.array([0.2, 0.7, 1.2])[segment]
    chance = np.array([0.2, 0.5, 0.9])[segment]
    factor = {
        "lognormal": np.exp(random.normal(0, 0.7, rows)),
        "unequal": np.exp(random.normal(0, spread)),
        "skewed": random.exponential(size=rows),
        "zeros": random.gamma(4, 0.25, rows) * (random.random(rows) < chance),
    }[noise]
    return pd.DataFrame({"x": x, "segment": segment.astype(str), "t": level * factor})


def ratios(model, rows):
    predicted = model.total(rows.drop(columns="t"), by="segment").t_mean.values
    return predicted / rows.groupby("segment").t.sum().values


@pytest.mark.parametrize(
    "more", [{}, {"holdout": 0.1, "intervals": "calibrated"}], ids=["normal", "calibrated"]
)
@pytest.mark.parametrize("noise", ["unequal", "skewed", "zeros"])
def test_totals_match_in_each_segment(noise, more):
    rows = costs(noise)
    transform = "log1p" if noise == "zeros" else "log"
    model = blr_dask.fit(rows, target="t", features=TERMS, transform=transform, **more)
    assert ratios(model, rows) == pytest.approx(1, abs=0.04)


def test_lognormal_noise_needs_no_correction():
    model = blr_dask.fit(costs("lognormal"), target="t", features=TERMS, transform="log")
    assert fitted_of(model).mean_correction is None


def test_a_backtest_has_the_correction():
    rows = costs("skewed").assign(day=np.arange(30_000) // 300)
    found = blr_dask.backtest(
        rows, by="day", horizon=20, folds=2, target="t", features=TERMS, transform="log"
    )
    assert abs(found["targets"]["t"]["bias"]) < 0.04 * rows.t.mean()


def test_an_update_keeps_the_correction_until_the_rows_have_grown_fourfold(job, tmp_path):
    costs("unequal", 4000).to_parquet(tmp_path / "0.parquet")
    job = job(source="*.parquet", features=TERMS, transform="log")
    first = fitted_of(steps.train(job, refit=False).model).mean_correction
    costs("unequal", 1000, seed=1).replace({"segment": {"0": "-1"}}).to_parquet(tmp_path / "1.parquet")
    done = steps.train(job, refit=False)
    assert done.rows_read == 1000
    close(
        np.delete(
            fitted_of(done.model).mean_correction, done.model.summary()["features"].index("segment[-1]"), 1
        ),
        first,
    )
    rows = costs("unequal", 25_000, seed=2)
    rows.to_parquet(tmp_path / "2.parquet")
    assert steps.train(job, refit=False).rows_read == 30_000
    assert ratios(blr_dask.load(tmp_path / "model"), rows) == pytest.approx(1, abs=0.04)


def test_students_mean_adds_up_under_skewed_noise():
    rows = costs("skewed")
    spread = 1 + rows.segment.astype(int) ** 2
    rows["t"] = 3 + rows.x + spread * np.random.default_rng(1).exponential(size=len(rows))
    model = blr_dask.fit(rows, target="t", features=TERMS, family="student_t")
    assert ratios(model, rows) == pytest.approx(1, abs=0.005)


def test_a_large_model_with_a_drift_is_corrected_by_its_main_effects():
    rows = costs("unequal").assign(day=np.arange(30_000) // 1000, shop=np.arange(30_000) % 150)
    product = {"kind": "product", "of": [{"kind": "categorical", "columns": ["shop"]}, TERMS[1]]}
    features = [product, {"kind": "drift", "columns": ["day"]}, *TERMS]
    model = blr_dask.fit(rows, target="t", features=features, transform="log")
    assert ratios(model, rows) == pytest.approx(1, abs=0.04)
