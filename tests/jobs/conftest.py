import pytest
import yaml

from blr_dask.job import load_job


@pytest.fixture
def job(tmp_path):
    """Writes job.yaml from keys, and loads it."""

    def written(**keys):
        path = tmp_path / "job.yaml"
        path.write_text(yaml.safe_dump({"source": "rows.zarr", "target": "t", "model": "model", **keys}))
        return load_job(path)

    return written


@pytest.fixture(scope="module")
def workers():
    from blr_dask.engine.cluster import connected

    with connected(workers=2) as client:
        yield client
