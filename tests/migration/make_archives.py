"""Writes the archives of stored data for the present format. An archive, once released, is never remade."""

import json
import shutil
import tempfile
from pathlib import Path

import xarray as xr

from blr_dask.migration import FORMAT
from tests.migration.nights import run_two_nights, small_factors_eliminated
from tests.storage.test_model_store import BLOCK_JOBS, FIXTURES, JOBS, NEW, fitted


def save_models(folder):
    """Save a model with every kind of term, prior and noise, and `expected.json` with what they predict."""
    expected = {"rows": xr.Dataset.from_dataframe(NEW).to_dict(), "models": {}}
    for name in JOBS | BLOCK_JOBS:
        with small_factors_eliminated():
            model = fitted(name)
        model.save(folder / name)
        expected["models"][name] = {
            "predictions": model.predict(NEW, interval=0.9).to_dataarray().values.tolist(),
            "moment": model.statistics.moment.values.tolist() if name in JOBS else None,
            "features": model.summary()["features"],
        }
    (folder / "expected.json").write_text(json.dumps(expected))


def make_archive(fill, name, kind):
    if existing := list(name.parent.glob(f"{name.name}.*")):
        raise SystemExit(f"{existing[0]} exists.")
    with tempfile.TemporaryDirectory() as folder:
        fill(Path(folder))
        shutil.make_archive(name, kind, folder)


if __name__ == "__main__":
    make_archive(save_models, FIXTURES / f"format-{FORMAT}", "zip")
    make_archive(run_two_nights, Path(__file__).parent / "archives" / f"nights-{FORMAT}", "xztar")
