import os

import pytest
import yaml

from blr_dask.jobs import load_job
from tests.reading import Read

os.environ.update(
    DO_NOT_TRACK="1", PREFECT_SERVER_ANALYTICS_ENABLED="false", AWS_EC2_METADATA_DISABLED="true"
)


def pytest_collection_modifyitems(items):
    for item in items:
        if item.path.parent.name in ("cli", "end_to_end") or {"workers", "s3_server"} & {*item.fixturenames}:
            item.add_marker(pytest.mark.processes)


@pytest.fixture(scope="session")
def s3_server():
    """A moto server on loopback. Start clusters and commands after it, so that they inherit the keys."""
    from moto.server import ThreadedMotoServer

    server = ThreadedMotoServer("127.0.0.1", port=0, verbose=False)
    server.start()
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{server.get_host_and_port()[1]}")
        patch.setenv("AWS_ACCESS_KEY_ID", "test-key-id")
        patch.setenv("AWS_SECRET_ACCESS_KEY", "test-secret-key")
        patch.setenv("AWS_DEFAULT_REGION", "us-east-1")
        yield
    server.stop()


@pytest.fixture
def bucket(s3_server):
    """The URL of a new, empty bucket."""
    import uuid

    import fsspec

    name = f"test-{uuid.uuid4().hex[:12]}"
    fsspec.filesystem("s3").mkdir(name)
    return f"s3://{name}"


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
    from blr_dask.execution.cluster.client import connected

    with connected(workers=2) as client:
        yield client


@pytest.fixture
def read():
    return Read
