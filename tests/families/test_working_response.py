"""The working response on which `auto` searches for terms under a family."""

import numpy as np
from scipy.special import expit

from blr_dask.arrays.block import Block
from blr_dask.fitting.sample_fit import SampleFit
from blr_dask.model_spec import ModelSpec

ROWS = 2000


def pilot(family, **columns):
    features = [{"kind": "linear", "columns": [name for name in columns if name != "t"]}]
    return SampleFit.of(ModelSpec(target="t", features=features, family=family), Block(ROWS, columns))


def wald(fit, column, **columns):
    """The squared t statistic of one column, in the weighted regression of the working response on them all."""
    responses, weights = fit.working_response(Block(ROWS, columns))
    names = [name for name in columns if name != "t"]
    design = np.column_stack([*map(columns.get, names), np.ones(ROWS)]) * np.sqrt(weights)[:, None]
    slopes, (squares,), *_ = np.linalg.lstsq(design, responses["t"] * np.sqrt(weights))
    place = names.index(column)
    return slopes[place] ** 2 / (np.linalg.inv(design.T @ design)[place, place] * squares / ROWS)


def test_a_row_that_is_predicted_far_too_low_hides_no_effect():
    random = np.random.default_rng(0)
    x, debt = random.normal(size=(2, ROWS))
    t = random.gamma(5, np.exp(0.5 * x - debt))
    fit = pilot("gamma", x=x, debt=debt, t=t)
    usual = wald(fit, "x", x=x, debt=debt, t=t)
    debt[0] = 20.0
    assert wald(fit, "x", x=x, debt=debt, t=t) > 0.9 * usual > 1000


def test_an_effect_that_makes_some_rows_certain_still_shows():
    random = np.random.default_rng(0)
    x = random.normal(size=ROWS)
    plan = (np.arange(ROWS) < 50).astype(float)
    t = np.maximum(plan, random.random(ROWS) < expit(x - 2.5))
    # The likelihood ratio statistic is about 250.
    assert wald(pilot("binomial", x=x, plan=plan, t=t), "plan", x=x, plan=plan, t=t) > 50
