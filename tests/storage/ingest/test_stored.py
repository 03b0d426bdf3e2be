"""A store that any release ingested opens whole, and takes more rows."""

import shutil
from pathlib import Path

import numpy as np
import pytest

from blr_dask.storage.ingest.ingest import ingest

ARCHIVES = sorted((Path(__file__).parent / "stored").glob("format-*.zip"))


@pytest.mark.parametrize("archive", ARCHIVES, ids=lambda path: path.stem)
def test_an_ingested_store_of_every_format_is_read_and_appended_to(archive, tmp_path, read):
    shutil.unpack_archive(archive, tmp_path)
    for copies in (1, 2):
        found = read(tmp_path / "rows.zarr", numbers=["x", "n"], levels=["g", "at"])
        np.testing.assert_equal(found.numbers, {"x": [0.5, np.nan, 2.5] * copies, "n": [1, 2, 3] * copies})
        assert found.levels["g"] == ["a", "b", None] * copies
        assert found.levels["at"] == ["2024-01-01T09:30", "2024-01-02T10:00", "2024-01-03"] * copies
        ingest(str(tmp_path / "rows.csv"), str(tmp_path / "rows.zarr"), append=True)
