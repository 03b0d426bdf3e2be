"""Warnings about rows, limits, explanations, pooled figures and the comparison of two models."""

import pickle

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import stats

import blr_dask
from blr_dask import BlrError, BlrWarning
from blr_dask.model import fitted_of
from blr_dask.prediction.comparison import compare
from tests.oracles import TERMS, close, table


@pytest.fixture(scope="module")
def model():
    return blr_dask.fit(table(), target="t", features=TERMS, chunk_rows=50)


def test_rows_far_outside_the_training_range_are_counted_by_column(model):
    rows = table().assign(x=np.append([60.0, -9, 6.5], table().x[3:]))
    for ask in (model.evaluate, lambda rows: model.predict(rows[:50]).compute(), model.total):
        with pytest.warns(BlrWarning, match=r"^2 of \d+ rows lie far outside the training range of 'x'"):
            ask(rows)
    cycle = [{"kind": "fourier", "columns": ["x"], "period": 3}]
    assert not blr_dask.fit(table(), target="t", features=cycle).evaluate(rows)["warnings"]


def test_rows_that_are_not_estimable_are_nan_in_every_answer():
    train = pd.DataFrame({"a": [*"xxxyyy"], "b": [*"pppqqq"], "t": [1, 2, 3, 7, 8, 10.0]})
    terms = [{"kind": "categorical", "columns": ["a", "b"]}]
    with pytest.warns(BlrWarning):
        model = blr_dask.fit(train, target="t", features=terms, prior="flat")
    rows = pd.DataFrame({"a": [*"xx"], "b": [*"pq"], "t": 2.0})
    for ask in (
        lambda: model.predict(rows).t_variance,
        lambda: model.explain(rows).t_effect[0],
        lambda: model.sample(rows, draws=1)[0, 0],
        lambda: model.predictive_covariance(rows)[0, 0],
    ):
        with pytest.warns(BlrWarning, match="1 rows are not estimable"):
            assert np.isnan(ask().values).tolist() == [False, True]
    with pytest.warns(BlrWarning, match="1 rows are not estimable"):
        assert model.evaluate(rows)["rows_unpredicted"] == 1


@pytest.mark.parametrize(("draws", "rows"), [(10**10, 5), (10**30, 5), (10**6, 2 * 10**6)])
def test_too_many_draws_are_refused(draws, rows):
    model = blr_dask.fit(table(), target="t")
    with pytest.raises(BlrError, match=r"draws.*the limit is"):
        model.sample(pd.DataFrame({"x": np.zeros(rows)}), draws=draws)


def test_a_model_keeps_its_holdout_from_changes_and_out_of_its_pickle():
    rows = table(20_000)
    model = blr_dask.fit(rows, target="t", features=TERMS, holdout=0.2)
    before, draws, drawn = model.evaluate(), model.sample(rows, 2), model.sample(rows, 2).values
    rows.loc[:, ["t", "x"]] = 3.0
    assert model.evaluate() == before and np.array_equal(draws, drawn)
    pickled = pickle.dumps(model)
    assert len(pickled) < 20_000 * 8
    with pytest.raises(BlrError, match="Give a source"):
        pickle.loads(pickled).evaluate()


def test_draws_of_new_levels_and_kept_gaps_have_the_models_covariance():
    train = table().assign(x=lambda rows: rows.x.mask(rows.index % 7 == 0))
    model = blr_dask.fit(train, target="t", features=TERMS, missing="keep", chunk_rows=2)
    rows = pd.DataFrame({"x": [np.nan, 3, 4, 4, 5], "z": 1.0, "g": ["a", "new", "new", "other", None]})
    joint = model.predictive_covariance(rows).values[0]
    np.testing.assert_allclose(np.cov(model.sample(rows, 20_000).values[0].T), joint, atol=0.04 * joint.max())


def test_bins_take_dates_on_the_models_clock():
    rows = table(72).assign(at=pd.date_range("2024-06-01", periods=72, freq="h"))
    model = blr_dask.fit(rows, target="t", timezone="Europe/Paris")
    found = model.evaluate(rows, bins={"at": ["2024-06-02"]})["targets"]["t"]["by"]["at"]
    assert {label: each["rows"] for label, each in found.items()} == {
        "up to 2024-06-02": 23,
        "above 2024-06-02": 49,
    }
    with pytest.raises(BlrError, match="'x' does not hold dates"):
        model.evaluate(rows, bins={"x": ["2024-06-02"]})


def test_effects_sum_to_the_mean_and_outputs_have_units():
    rows = xr.Dataset.from_dataframe(table()).copy(deep=True)
    rows.t.attrs["units"] = "m s-1"
    model = blr_dask.fit(rows, target="t", features=TERMS, chunk_rows=50)
    rows["x"][3], rows["g"][4] = np.nan, "new"
    effects, predicted = model.explain(rows).t_effect, model.predict(rows, exceed=3)
    assert effects.chunks and set(effects.term.values) == {"intercept", *model.terms().index}
    close(effects.sum("term", skipna=False), predicted.t_mean, gaps=True)
    units = [each.units for each in (effects, predicted.t_mean, predicted.t_variance, predicted.t_exceedance)]
    assert units == ["m s-1", "m s-1", "(m s-1)^2", "1"]


def test_two_models_are_compared_on_the_rows_that_both_predict(model):
    keys = {"derive": {"x": "x * x"}, "where": "v > 0.3", "transform": "log1p", "chunk_rows": 7}
    other = blr_dask.fit(table(), target="t", features=[{"kind": "linear", "columns": ["x", "v"]}], **keys)
    rows = table(90, seed=2).assign(z=lambda rows: rows.z.clip(-1, 3).mask(rows.index < 5))
    found = compare(fitted_of(model), fitted_of(other), rows)["targets"]["t"]
    both = rows[rows.z.notna() & (rows.v > 0.3)]
    assert found["rows"] == len(both)
    for side, each in zip("ab", (model, other), strict=True):
        alone = each.evaluate(both)["targets"]["t"]
        close(
            *zip(
                *((found[name][side], alone[name]) for name in ("rmse", "nlpd", "crps", "coverage")),
                strict=True,
            )
        )
    a, b = (np.abs(both.t - each.predict(both).t_mean.values) for each in (model, other))
    close([found["mae"]["difference"], found["mae"]["standard_error"]], [np.mean(b - a), stats.sem(b - a)])
    with pytest.raises(BlrError, match="share no target"):
        compare(fitted_of(model), fitted_of(blr_dask.fit(rows, target="v")), rows)


def test_targets_whose_variables_would_share_a_name_are_refused():
    rows = table().rename(columns={"v": "t_model"})
    model = blr_dask.fit(rows, target=["t", "t_model"])
    for ask in (model.predict, model.total):
        with pytest.raises(BlrError, match="named 't_model_variance'"):
            ask(rows)
