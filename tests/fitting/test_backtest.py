"""Each fold of a backtest, against a fit of the rows before it and an evaluation on its own."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

import blr_dask
from blr_dask import BlrError
from blr_dask.execution.memory import Limits
from blr_dask.rows.pipeline import RowPipeline
from tests.oracles import TERMS, close, table

DATA = table(480).assign(at=pd.date_range("2024-01-01", periods=480, freq="h"), n=np.arange(480))
DATA.loc[(DATA.n > 400) & (DATA.n % 9 == 0), "g"] = "late"
FIGURES = ("rows", "rmse", "mae", "nlpd", "crps", "coverage", "width", "r_squared")


@pytest.mark.parametrize(
    ("data", "keys"),
    [
        (DATA, {"chunk_rows": 100}),
        (DATA.sample(frac=1, random_state=0), {"solver": "qr", "where": "z > 0"}),
        (DATA.assign(z=DATA.z.where(DATA.n % 7 > 0)), {"missing": "keep", "transform": "log1p"}),
        (DATA, {"noise": {"kind": "per_row", "weight": "v"}, "prior": {"kind": "normal", "precision": 2}}),
        (DATA, {"noise": "ar1"}),
        (DATA, {"features": TERMS[1:2]}),
        (DATA, {"features": [*TERMS, {"kind": "spline", "columns": ["at"]}]}),
        (DATA.assign(x=DATA.x * (1 + (DATA.n == 390))), {"features": [{"kind": "spline", "columns": ["x"]}]}),
    ],
)
@pytest.mark.filterwarnings("ignore:.*(far outside|knots)")
def test_each_fold_equals_a_refit(data, keys):
    keys = {"target": "t", "features": TERMS} | keys
    result = blr_dask.backtest(data, by="at", horizon="2D", folds=3, **keys)
    assert [fold["start"] for fold in result["folds"]] == [f"2024-01-{day}T23:00:00" for day in (14, 16, 18)]
    for fold in result["folds"]:
        model = blr_dask.fit(data[data["at"] <= fold["start"]], **keys)
        expected = model.evaluate(data[(data["at"] > fold["start"]) & (data["at"] <= fold["end"])])[
            "targets"
        ]["t"]
        assert fold["rows_fitted"] == model.summary()["rows"]
        close([fold["targets"]["t"][name] for name in FIGURES], [expected[name] for name in FIGURES], 1e-6)
    rows, squares = np.array(
        [[fold["targets"]["t"][k] for fold in result["folds"]] for k in ("rows", "squared_loss")]
    )
    close(result["targets"]["t"]["rmse"], np.sqrt(rows @ squares / rows.sum()))


def test_more_folds_take_no_more_passes(monkeypatch):
    passes, numbered = [], RowPipeline.numbered
    monkeypatch.setattr(RowPipeline, "numbered", lambda self, part: passes.append(1) or numbered(self, part))
    counts = []
    for folds in (2, 12):
        passes.clear()
        blr_dask.backtest(DATA, by="n", horizon=10, folds=folds, target="t", features=TERMS)
        counts.append(len(passes))
    assert counts[0] == counts[1] <= 5


def test_a_span_without_rows_has_no_figures():
    result = blr_dask.backtest(
        DATA[(DATA.n < 380) | (DATA.n >= 430)], by="n", horizon=50, folds=2, target="t"
    )
    assert [(fold["end"], fold["targets"]["t"]["rows"]) for fold in result["folds"]] == [(429, 0), (479, 50)]
    assert result["folds"][0]["targets"]["t"]["rmse"] is None


def test_calibrated_intervals_come_from_the_folds_before():
    data = pd.DataFrame({"n": np.arange(8000), "t": np.random.default_rng(0).uniform(-1, 1, 8000)})
    keys = {"by": "n", "horizon": 1000, "folds": 3, "target": "t", "interval": 0.5}
    assert blr_dask.backtest(data, **keys)["targets"]["t"]["coverage"] < 0.42
    result = blr_dask.backtest(data, intervals="calibrated", **keys)
    assert len(result["folds"]) == 3 and result["targets"]["t"]["coverage"] == pytest.approx(0.5, abs=0.03)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"by": "at", "horizon": "7D", "folds": 3}, "no row is that early"),
        ({"by": "n", "horizon": "7D"}, "backtest: 7D is a span of time"),
        ({"by": "at", "horizon": 1, "folds": 10**6}, "folds: .*400"),
        ({"by": "att", "horizon": 1}, "Did you mean 'at'"),
    ],
)
def test_a_bad_backtest_is_refused(keys, message):
    with pytest.raises(BlrError, match=message):
        blr_dask.backtest(DATA, target="t", **keys)


@pytest.mark.parametrize("fewest_levels", [10, 45])
@pytest.mark.filterwarnings("ignore:.*(far outside|never saw)")
def test_a_factor_that_is_eliminated_in_some_folds_or_in_all(monkeypatch, fewest_levels):
    terms = [{"kind": "linear", "columns": ["z"]}, {"kind": "categorical", "columns": ["shop"]}]
    keys = {"by": "n", "horizon": 40, "folds": 3, "target": "t", "features": terms}
    data = DATA.assign(shop=DATA.n // 9, t=DATA.t + np.sin(DATA.n // 9))
    dense = blr_dask.backtest(data, **keys)["targets"]["t"]
    monkeypatch.setattr("blr_dask.fitting.structures.choice.FEWEST_LEVELS", fewest_levels)
    close([*blr_dask.backtest(data, **keys)["targets"]["t"].values()], [*dense.values()], 1e-6)


@pytest.mark.parametrize("noise", ["constant", {"kind": "learned", "features": TERMS[2:]}])
@pytest.mark.filterwarnings("ignore:.*(far outside|knots)")
def test_memory_changes_the_passes_and_never_the_answer(monkeypatch, noise):
    keys = {"by": "n", "horizon": 40, "folds": 4, "target": "t", "noise": noise}
    keys["features"] = [{"kind": "spline", "columns": ["x"]}, TERMS[2]]
    data = DATA.assign(x=DATA.x + DATA.n / 300)
    roomy = blr_dask.backtest(data, **keys)["targets"]["t"]
    monkeypatch.setattr("blr_dask.fitting.prefixes.Limits", SimpleNamespace(here=lambda: Limits(0, 1, 0)))
    tight = blr_dask.backtest(data, **keys)["targets"]["t"]
    close([tight[name] for name in FIGURES], [roomy[name] for name in FIGURES])


@pytest.mark.parametrize(("frequency", "horizon"), [("D", "4D"), ("MS", "4M"), ("h", "4h")])
def test_the_figures_of_each_step_ahead(frequency, horizon):
    times = pd.date_range("2020-01-01", periods=40, freq=frequency, tz="Europe/Paris")
    data = pd.DataFrame({"at": times.repeat(5), "t": np.random.default_rng(0).normal(size=200)})
    steps = blr_dask.backtest(data, by="at", horizon=horizon, folds=3, target="t")["steps"]
    values = data.t.to_numpy().reshape(40, 5)
    errors = np.array([values[cut : cut + 4] - values[:cut].mean() for cut in (28, 32, 36)])
    assert [(each["step"], each["targets"]["t"]["rows"]) for each in steps] == [(n, 15) for n in (1, 2, 3, 4)]
    close([each["targets"]["t"]["rmse"] for each in steps], np.sqrt(np.mean(errors**2, axis=(0, 2))))
