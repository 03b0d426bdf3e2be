"""Under `flat`, only a dependence that treatment contrasts do not remove is worth a warning."""

import numpy as np
import pytest

import blr_dask
from blr_dask import BlrWarning, Categorical, Linear, Product, Spline
from tests.oracles import table

DATA = table(300).assign(h=np.arange(300) % 2, half=np.arange(300) // 150, day=19_000 + np.arange(300))
G, H, X = Categorical(columns="g"), Categorical(columns="h"), Linear(columns="x")
DAY = Linear(columns="day")


@pytest.mark.filterwarnings("error::blr_dask.errors.BlrWarning")
@pytest.mark.parametrize("keys", [{}, {"per": "half"}])
@pytest.mark.parametrize(
    "features",
    [[G, X], [G, H, Product(of=[G, H])], [G, DAY, Product(of=[G, DAY])], [G, Spline(columns="x", size=5)]],
)
def test_ordinary_models_do_not_warn(features, keys):
    model = blr_dask.fit(DATA, target="t", features=features, prior="flat", **keys)
    assert model.summary()["warnings"] == []
    assert model.coefficients()["std"].notna().all()


def test_a_true_dependence_names_only_its_own_coefficients():
    data = DATA.assign(double=2 * DATA.x)
    keys = {"target": "t", "features": [G, Linear(columns=["x", "double", "day"])], "prior": "flat"}
    with pytest.warns(BlrWarning, match=r"dependent \(rank 5 of 6\): x, double\. "):
        blr_dask.fit(data, **keys)
    with pytest.warns(BlrWarning, match="In 2 of 2 groups, the features are linearly dependent"):
        blr_dask.fit(data, per="half", **keys)
