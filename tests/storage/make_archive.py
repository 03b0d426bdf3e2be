"""Writes the archive of stored models for the present format. An archive, once released, is never remade."""

import json
import shutil
import tempfile
from pathlib import Path
from unittest import mock

import xarray as xr

from blr_dask.migration import FORMAT
from tests.storage.test_model_store import BLOCK_JOBS, FIXTURES, JOBS, NEW, fitted


def main():
    if (archive := FIXTURES / f"format-{FORMAT}.zip").exists():
        raise SystemExit(f"{archive} exists.")
    with tempfile.TemporaryDirectory() as folder:
        expected = {"rows": xr.Dataset.from_dataframe(NEW).to_dict(), "models": {}}
        for name in JOBS | BLOCK_JOBS:
            with mock.patch(
                "blr_dask.fitting.structures.choice.FEWEST_LEVELS", 20
            ):  # so that a small factor is eliminated
                model = fitted(name)
            model.save(Path(folder, name))
            expected["models"][name] = {
                "predictions": model.predict(NEW, interval=0.9).to_dataarray().values.tolist(),
                "moment": model.statistics.moment.values.tolist() if name in JOBS else None,
                "features": model.summary()["features"],
            }
        Path(folder, "expected.json").write_text(json.dumps(expected))
        shutil.make_archive(archive.with_suffix(""), "zip", folder)


if __name__ == "__main__":
    main()
