"""What the report shows of a `per` model."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import blr_dask
from blr_dask.model import fitted_of
from blr_dask.report import sections
from blr_dask.report.group_plots import significance


def test_few_of_many_null_weights_pass_while_clear_ones_keep_their_sign():
    weights = np.random.default_rng(0).standard_t(20, 2000)
    weights[:3] = 9, -9, np.nan
    posterior = xr.Dataset(
        {"weight_mean": ("group", weights), "weight_std": 1.0, "rows": 22, "effective_dof": 2.0}
    )
    signs = significance(*xr.broadcast(posterior)).values
    np.testing.assert_array_equal(signs[:3], [1, -1, np.nan])
    assert np.count_nonzero(signs[3:]) < 3 < np.count_nonzero(np.abs(weights[3:]) > 2.09)


def test_the_inputs_are_ranked_and_the_odd_and_the_noisy_store_are_named():
    random = np.random.default_rng(0)
    rows = pd.DataFrame(random.uniform(0, 1, (6000, 2)), columns=["weak", "strong"])
    rows["store"] = np.arange(6000) % 20
    rows["kind"] = random.choice(["a", "b"], 6000)
    slope = np.where(rows.store == 7, -9, 1)
    noise = random.normal(0, np.where(rows.store == 13, 2, 0.1))
    rows["t"] = 5 * rows.store + slope * rows.weak + 12 * rows.strong**2 + 2 * (rows.kind == "a") + noise
    features = [
        {"kind": "linear", "columns": ["weak"]},
        {"kind": "categorical", "columns": ["kind"]},
        {"kind": "spline", "columns": ["strong"], "size": 5},
    ]
    section = sections.groups(fitted_of(blr_dask.fit(rows, target="t", features=features, per="store")), 0)
    importance = {name: float(size) for name, size, _ in section.lead.rows}
    assert list(importance) == ["strong", "kind", "weak"]
    assert importance == pytest.approx(
        {"strong": 12 * (4 / 45) ** 0.5, "kind": 1, "weak": 12**-0.5}, rel=0.04
    )
    different, worst = (table.rows[0] for table in section.tables)
    assert (different[0], different[3]) == ("store 7", "weak")
    assert float(different[2]) == pytest.approx(10 * 12**-0.5, rel=0.03)
    assert worst[0] == "store 13"
    assert [plot.title for plot in section.plots][:4] == ["strong", "kind", "weak", "Weight of weak"]
