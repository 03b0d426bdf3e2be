"""A stored model opens whole, in this release and in every later one."""

import json
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import xarray as xr

import blr_dask
from blr_dask import BlrError
from blr_dask.jobs import steps
from blr_dask.migration import FORMAT
from tests.oracles import TERMS, close, store, table

NEW = table(8, seed=3).assign(g=list("abcabcxy"), n=np.arange(996, 1004))
EVERY_TERM = [
    *TERMS,
    {"kind": "constant"},
    {"kind": "gaussian", "columns": ["x", "z"], "size": 3},
    {"kind": "sigmoid", "columns": ["z"], "size": 2},
    {"kind": "fourier", "columns": ["x"], "period": 3, "order": 1},
    {"kind": "random_fourier", "columns": ["x"], "size": 2},
    {"kind": "product", "of": [TERMS[2], {"kind": "linear", "columns": ["v"]}]},
]
JOBS = {
    "learned": {
        "noise": {"kind": "learned", "features": TERMS[:1]},
        "holdout": 0.5,
        "intervals": "calibrated",
    },
    "ar1": {"noise": "ar1", "solver": "qr", "prior": {"kind": "penalty", "strength": "cv"}},
    "blocks": {
        "noise": {"kind": "blocks", "covariance": [[1, 0.2], [0.2, 2]]},
        "prior": {"kind": "normal", "precision": 1},
    },
    "rows": {
        "features": [
            {"kind": "spline", "columns": ["w"], "size": 4, "degree": 1, "knots": "quantile"},
            {
                "kind": "product",
                "of": [TERMS[2], TERMS[0] | {"degree": 1}, {"kind": "categorical", "columns": ["s"]}],
                "cells": "seen",
            },
        ],
        "derive": {"w": "CASE WHEN n % 7 > 0 THEN z END"},
        "where": "t > 0",
        "transform": "log1p",
        "missing": "keep",
        "holdout": {"by": "n", "last": 200, "rejoin": True},
    },
}
# Forms that have no dense covariance to compare.
BLOCK_JOBS = {
    "eliminated": {
        "features": [TERMS[0], {"kind": "categorical", "columns": ["pair"]}],
        "derive": {"pair": "n // 50"},
    },
    "groups": {"features": TERMS[:2], "per": ["g"], "noise": "ar1"},
}
FIXTURES = Path(__file__).parent / "stored"


def fitted(name):
    data = table(1000).assign(u=lambda frame: frame.s + frame.v * frame.t, n=np.arange(1000))
    return blr_dask.fit(data, target=["t", "u"], **{"features": EVERY_TERM} | (JOBS | BLOCK_JOBS)[name])


@pytest.mark.parametrize("name", JOBS)
def test_saving_and_loading_change_no_bit(name, tmp_path):
    model = fitted(name)
    model.save(tmp_path)
    loaded = blr_dask.load(tmp_path)
    assert loaded.summary() == model.summary() == json.loads(json.dumps(model.summary(), allow_nan=False))
    xr.testing.assert_identical(*(each.predict(NEW, interval=0.9).compute() for each in (model, loaded)))
    plain = xr.open_zarr(tmp_path / "versions" / model.version)
    xr.testing.assert_equal(plain.weight_covariance, model.posterior.weight_covariance)
    xr.testing.assert_equal(plain.gram, model.statistics.gram)


@pytest.mark.filterwarnings("ignore:.*group")
@pytest.mark.parametrize("archive", sorted(FIXTURES.glob("format-*.zip")), ids=lambda path: path.stem)
def test_models_of_every_released_format_predict_as_they_did(archive, tmp_path):
    shutil.unpack_archive(archive, tmp_path)
    expected = json.loads((tmp_path / "expected.json").read_text())
    rows = xr.Dataset.from_dict(expected["rows"])
    for name, then in expected["models"].items():
        model = blr_dask.load(tmp_path / name)
        close(model.predict(rows, interval=0.9).to_dataarray(), then["predictions"], 1e-10, gaps=True)
        if name in JOBS:
            close(model.statistics.moment, then["moment"], 1e-10)
        assert model.summary()["features"] == then["features"]


def test_a_version_grows_linearly_with_the_levels_of_a_factor(tmp_path):
    for levels in (1500, 4500):
        rows = table(2 * levels).assign(g=np.arange(2 * levels) // 2)
        model = blr_dask.fit(rows, target="t", features=[{"kind": "categorical", "columns": ["g"]}])
        model.save(folder := tmp_path / str(levels))
        assert sum(each.stat().st_size for each in folder.rglob("*") if each.is_file()) < 200 * levels
    some = {"feature": slice(5), "feature_2": slice(5)}
    loaded = blr_dask.load(folder)
    xr.testing.assert_identical(loaded.posterior.isel(some), model.posterior.isel(some))
    xr.testing.assert_identical(loaded.statistics.isel(some), model.statistics.isel(some))


def test_a_later_format_and_a_lost_chunk_are_refused(tmp_path):
    model = blr_dask.fit(table(), target="t", features=TERMS)
    model.save(tmp_path)
    version = tmp_path / "versions" / model.version
    shutil.rmtree(version / "array_0" / "c")
    with pytest.raises(BlrError, match=r"damaged.*lacks a chunk"):
        blr_dask.load(tmp_path)
    root = version / "zarr.json"
    root.write_text(root.read_text().replace(f'"blr_dask_format": {FORMAT}', '"blr_dask_format": 99'))
    with pytest.raises(BlrError, match=r"format 99.*Upgrade"):
        blr_dask.load(tmp_path)


def test_a_folder_of_other_files_is_not_taken_for_a_model(tmp_path):
    (tmp_path / "saved").mkdir()
    with pytest.raises(BlrError, match="is no model"):
        blr_dask.fit(table(), target="t").save(tmp_path)
    with pytest.raises(BlrError, match="There is no model"):
        blr_dask.load(tmp_path)
    assert [each.name for each in tmp_path.iterdir()] == ["saved"]


def test_a_function_that_cannot_be_imported_is_not_saved(tmp_path):
    model = blr_dask.fit(
        table(), target="t", features=[blr_dask.Custom(columns="x", function=lambda a: a**2)]
    )
    with pytest.raises(BlrError, match="cannot be imported"):
        model.save(tmp_path / "model")
    assert not (tmp_path / "model").exists()


def test_loading_imports_code_only_when_allowed(job, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "my_bends.py").write_text("def bend(a):\n    return a**2\n")
    store(table(), tmp_path / "rows.zarr")
    named = job(features=[{"kind": "custom", "columns": ["x"], "function": "my_bends:bend"}])
    expected = steps.train(named, refit=True).model.predict(NEW).t_mean.values
    del sys.modules["my_bends"]
    for load in (lambda: blr_dask.load(named.model), lambda: steps.current(job())):
        with pytest.raises(BlrError, match=r"my_bends:bend.*allow_code"):
            load()
    assert "my_bends" not in sys.modules
    for model in (blr_dask.load(named.model, allow_code=True), steps.current(named)):
        np.testing.assert_array_equal(model.predict(NEW).t_mean, expected)
    (tmp_path / "my_bends.py").write_text("def bend(a):\n    return a ** 3\n")
    del sys.modules["my_bends"]
    assert steps.train(named, refit=False).rows_read == 120
