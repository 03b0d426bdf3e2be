"""How terms are placed on a table: by dates as text, by quantiles, and again in an update."""

import datetime
import re

import numpy as np
import pandas as pd
import pytest

import blr_dask
from blr_dask import BlrError, BlrWarning, Categorical, Fourier, Linear, Product, Spline
from blr_dask.jobs import steps
from tests.oracles import close, store, table

DATA = table(200)


def test_dates_and_spans_as_text_are_days(tmp_path):
    data = DATA.assign(x=pd.Timestamp("1970-01-01") + pd.to_timedelta(DATA.x, "D"))
    texts = [
        Spline(columns="x", range=[datetime.date(1970, 1, 3), "1970-01-07"]),
        Fourier(columns="x", period="36h"),
    ]
    numbers = [Spline(columns="x", range=[2, 6]), Fourier(columns="x", period=1.5)]
    blr_dask.fit(data, target="t", features=texts).save(tmp_path / "model")
    expected = blr_dask.fit(DATA, target="t", features=numbers).predict(DATA).t_mean
    close(blr_dask.load(tmp_path / "model").predict(data).t_mean, expected, 1e-6)


@pytest.mark.parametrize(
    "keys", [{"period": "24h"}, {"period": 24, "timezone": "UTC"}, {"range": ["2024-01-01", "2025-01-01"]}]
)
def test_a_time_is_refused_for_plain_numbers(keys):
    term = Product(of=[Categorical(columns="g"), Spline(columns="x", **keys)])
    with pytest.raises(BlrError, match="column 'x' holds no dates"):
        term.check_kinds({"x": "number", "g": "text"})


def test_quantile_knots_withstand_an_outlier_that_even_knots_warn_of():
    random = np.random.default_rng(0)
    data = pd.DataFrame({"age": np.append(random.uniform(18, 90, 2000), 9999)})
    truth = np.sin(data.age[:-1] / 10)
    data["t"] = np.sin(data.age / 10) + random.normal(0, 0.3, len(data))
    with pytest.warns(BlrWarning) as caught:
        blr_dask.fit(data, target="t", features=[Spline(columns="age", knots="even")])
    assert re.search(
        "'age' has even knots from .* to 9999, and 100% .* Leave out its `knots`", str(caught[0].message)
    )
    model = blr_dask.fit(data, target="t", features=[Spline(columns="age", knots="quantile")], chunk_rows=700)
    assert np.sqrt(np.mean((model.predict(data[:-1]).t_mean.values - truth) ** 2)) < 0.04


def test_an_update_meets_the_first_gaps_and_new_cells(job, tmp_path):
    g, hats = Categorical(columns="g"), Spline(columns="x", degree=1, size=5, range=[2, 6])
    terms = [
        hats,
        g,
        Linear(columns="z"),
        Product(of=[g, Linear(columns="z")]),
        Product(of=[g, hats], cells="seen"),
    ]
    data = table(400).eval("t = t + (g == 'a') * (z + sin(3 * x))")
    old, new = data[:200].query("g != 'b' or x < 4")[:150], data[200:]
    store(old, tmp_path / "rows.zarr")
    job = job(features=[term.written() for term in terms], missing="keep")
    before = steps.train(job, refit=False).model.summary()["features"]
    store(
        new.assign(x=new.x.mask(new.index % 5 == 0), z=new.z.mask(new.index % 7 == 0)),
        job.source,
        append_dim="row",
    )
    found, full = steps.train(job, refit=False), blr_dask.fit(job.source, **job.spec().written())
    assert (found.action, found.rows_reused) == ("update", 150)
    names = found.model.summary()["features"]
    assert {"x[missing]", "g[a]*z[missing]", "g[b]*spline(x,5)[4]"} <= set(names) - set(before)
    assert names == full.summary()["features"]
    close(found.model.predict(DATA).to_dataarray(), full.predict(DATA).to_dataarray(), 1e-6)
