"""A level in another spelling is predicted as the level that it matches."""

import numpy as np
import pytest

import blr_dask
from blr_dask import BlrWarning
from blr_dask.jobs import steps
from tests.oracles import close, table

DATA = table(200).assign(g=lambda rows: rows.g.map({"a": "North", "b": "South East", "c": "West"}))
RETYPED = DATA.assign(g=DATA.g.replace({"North": "north ", "South East": "SOUTH  EAST."}))
FACTOR = {"kind": "categorical", "columns": ["g"]}
LINE = {"kind": "linear", "columns": ["x"]}
MODELS = {
    "factor": {"features": [FACTOR], "prior": "flat", "intercept": False},
    "product": {"features": [FACTOR, {"kind": "product", "of": [FACTOR, LINE]}]},
    "noise": {"features": [FACTOR], "noise": {"kind": "learned", "features": [FACTOR]}},
    "per": {"features": [LINE], "per": ["g"]},
}
QUESTIONS = {
    "predict": lambda model, rows: model.predict(rows).compute()[["t_mean", "t_variance"]].to_array(),
    "total": lambda model, rows: model.total(rows)[["t_mean", "t_variance"]].to_array(),
    "evaluate": lambda model, rows: model.evaluate(rows)["targets"]["t"]["nlpd"],
    "explain": lambda model, rows: model.explain(rows).compute().t_effect,
}


@pytest.mark.parametrize("kind", MODELS)
def test_every_answer_is_that_for_the_spelling_of_the_fit(kind):
    model = blr_dask.fit(DATA, target="t", **MODELS[kind])
    count = np.count_nonzero(DATA.g == "North")
    for name, asked in QUESTIONS.items():
        if (kind, name) != ("per", "explain"):
            with pytest.warns(BlrWarning, match=rf"'north ' as 'North' in column 'g' \({count} rows\)"):
                found = asked(model, RETYPED)
            close(found, asked(model, DATA))


def is_unseen(model, label):
    rows = DATA[:2].assign(g=[label, "nowhere"])
    return np.ptp(model.predict(rows).compute().t_mean.values) == 0


def test_a_spelling_that_matches_two_levels_is_unseen():
    with pytest.warns(BlrWarning, match="differ only in"):
        model = blr_dask.fit(DATA.assign(g=DATA.g.replace({"West": "NORTH"})), target="t", features=[FACTOR])
    assert is_unseen(model, "north")


def test_codes_of_a_large_factor_are_not_matched():
    codes = np.arange(2002) // 2
    rows = table(2002).assign(g=[f"K{code}" for code in codes], t=lambda rows: rows.t + 10 * np.sin(codes))
    assert is_unseen(
        blr_dask.fit(rows, target="t", features=[FACTOR], prior={"kind": "normal", "precision": 1}), "k1"
    )


@pytest.mark.filterwarnings("ignore:.*spelt differently")
def test_an_update_makes_it_a_level_of_its_own_as_a_fit_does(job, tmp_path):
    settings = job(source="*.parquet", features=[FACTOR])
    DATA.to_parquet(tmp_path / "1.parquet")
    steps.train(settings, refit=False)
    RETYPED.to_parquet(tmp_path / "2.parquet")
    with pytest.warns(BlrWarning, match="differ only in"):
        updated = steps.train(settings, refit=False).model
    with pytest.warns(BlrWarning, match="differ only in"):
        fitted = blr_dask.fit(str(tmp_path / "*.parquet"), target="t", features=[FACTOR])
    assert "g[north ]" in updated.summary()["features"]
    close(updated.posterior.weight_mean, fitted.posterior.weight_mean, 1e-6)


def test_a_fit_warns_of_groups_that_differ_only_in_spelling():
    with pytest.warns(BlrWarning, match="'g' has levels that differ only in"):
        blr_dask.fit(DATA.assign(g=DATA.g.where(DATA.x > 4, RETYPED.g)), target="t", **MODELS["per"])
