"""A store that any release ingested opens whole, and takes more rows."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import zarr

from blr_dask import BlrError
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


def test_damage_to_the_metadata_of_format_2_is_still_found(tmp_path, read):
    shutil.unpack_archive(ARCHIVES[1], tmp_path)
    for file in (tmp_path / "rows.zarr/x/zarr.json", tmp_path / "rows.zarr/zarr.json"):
        file.write_bytes(file.read_bytes().replace(b"3", b"2", 1).replace(b'"blr_w', b'"blr_v'))
        with pytest.raises(BlrError, match=f"{file} fails its checksum"):
            read(tmp_path / "rows.zarr", ["n"])


def test_an_append_that_was_killed_in_format_1_left_no_rows(tmp_path, read):
    shutil.unpack_archive(ARCHIVES[0], tmp_path)
    zarr.open_array(tmp_path / "rows.zarr/n").resize(6)
    assert read(tmp_path / "rows.zarr", ["n"]).numbers["n"].tolist() == [1, 2, 3]
    ingest(str(tmp_path / "rows.csv"), str(tmp_path / "rows.zarr"), append=True)
    assert read(tmp_path / "rows.zarr", ["n"]).numbers["n"].tolist() == [1, 2, 3] * 2
