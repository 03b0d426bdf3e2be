"""`features: auto` in a fit: which rows and columns the search sees, and what it ends in."""

import numpy as np
import pytest

import blr_dask
from blr_dask.jobs import steps
from tests.oracles import close, table

DATA = table(1500).assign(n=np.arange(1500))
NEW = table(50, seed=9).assign(n=1500)


def test_the_chosen_terms_give_the_same_model_at_any_chunking():
    data = DATA.assign(z=DATA.z.where(DATA.n % 10 > 0))
    model = blr_dask.fit(data, target="t", features="auto", chunk_rows=400)
    chosen = model.summary()["chosen"]
    assert model.summary()["rows"] == 1500 and model.summary()["notes"]
    assert blr_dask.fit(data, target="t", features="auto").summary()["chosen"] == chosen
    pinned = blr_dask.fit(data, target="t", features=chosen, missing="keep")
    close(pinned.predict(NEW).to_dataarray(), model.predict(NEW[["x", "z", "g"]]).to_dataarray(), 1e-6)


def test_the_search_sees_no_held_out_target_and_nothing_made_from_the_target():
    keys = {"target": "y", "features": "auto", "holdout": {"by": "n", "last": 300}}
    keys["derive"] = {"y": "2 * t", "half": "t / 2", "twice": "2 * y"}
    chosen = blr_dask.fit(DATA, **keys).summary()["chosen"]
    spoilt = DATA.assign(t=np.where(DATA.n >= 1200, 50 * DATA.v, DATA.t))
    assert blr_dask.fit(spoilt, **keys).summary()["chosen"] == chosen
    assert {name for term in chosen for name in term.get("columns", ())} == {"n", "x", "z", "g"}


def test_automatic_noise_finds_what_widens_it():
    data = table(4000)
    data["t"] += np.random.default_rng(1).normal(0, data.v**2)
    model = blr_dask.fit(data, target="t", features="auto", noise={"kind": "learned", "features": "auto"})
    assert any(term["columns"] == ["v"] for term in model.summary()["noise"]["features"])
    deviation = np.sqrt(model.predict(NEW).t_variance)
    assert deviation.values == pytest.approx(np.hypot(0.4, NEW.v**2), rel=0.35)


def test_an_update_keeps_the_terms_and_a_refit_searches_again(job, tmp_path):
    DATA[:600].to_parquet(tmp_path / "1.parquet")
    job = job(source="*.parquet", features=[{"kind": "auto", "exclude": ["n"]}])
    first = steps.train(job, refit=False).model.summary()
    DATA[600:].assign(t=DATA.t + 3 * DATA.v - 3).to_parquet(tmp_path / "2.parquet")
    found = steps.train(job, refit=False)
    assert found.rows_read == 900
    assert [found.model.summary()[key] for key in ("chosen", "notes")] == [first["chosen"], first["notes"]]
    assert "'v'" in str(steps.train(job, refit=True).model.summary()["chosen"])
