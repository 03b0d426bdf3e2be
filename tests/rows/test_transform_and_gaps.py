"""What the row pipeline does to targets and to missing inputs."""

import numpy as np
import pandas as pd
import pytest

import blr_dask
from blr_dask import BlrError
from tests.oracles import TERMS, close, table


@pytest.mark.parametrize(("transform", "inverse"), [("log", np.exp), ("log1p", np.expm1)])
def test_the_model_is_of_the_transformed_target(transform, inverse):
    data = table()
    model = blr_dask.fit(data.assign(t=inverse(data.t)), target="t", features=TERMS, transform=transform)
    close(
        model.posterior.weight_mean,
        blr_dask.fit(data, target="t", features=TERMS).posterior.weight_mean,
        1e-6,
    )


@pytest.mark.parametrize(("transform", "value", "remedy"), [("log", 0, "log1p"), ("log1p", -1, "`where`")])
def test_a_target_outside_the_domain_is_named_with_its_row(transform, value, remedy):
    data = pd.DataFrame({"t": [1.0, 2, value, 4]})
    with pytest.raises(BlrError, match=rf"'t' is {value} in row 2 .*{remedy}"):
        blr_dask.fit(data, target="t", transform=transform)
    assert blr_dask.fit(data, target="t", transform=transform, where="t > 0").summary()["rows"] == 3


def test_a_missing_input_is_kept_but_a_missing_target_or_weight_is_not():
    data = table(100)
    data.loc[:9, "z"], data.loc[10:14, "t"], data.loc[15:17, "v"] = np.nan, np.nan, np.nan
    keys = {"target": "t", "prior": "flat", "noise": {"kind": "per_row", "weight": "v"}}
    model = blr_dask.fit(data, features=[{"kind": "linear", "columns": ["z"]}], missing="keep", **keys)
    assert (model.summary()["rows"], model.summary()["features"]) == (92, ["intercept", "z", "z[missing]"])
    by_hand = data.assign(gap=data.z.isna(), z=data.z.fillna(0))
    expected = blr_dask.fit(by_hand, features=[{"kind": "linear", "columns": ["z", "gap"]}], **keys)
    close(model.predict(data).t_mean, expected.predict(by_hand).t_mean)
