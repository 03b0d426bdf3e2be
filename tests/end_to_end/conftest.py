import pytest

from tests.end_to_end import harness, pausing


@pytest.fixture(scope="module", autouse=True)
def pause(tmp_path_factory):
    """It comes before every cluster, whose workers inherit the folder's name."""
    folder = tmp_path_factory.mktemp("signals")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv(pausing.SIGNALS, str(folder))
        yield harness.Pause(folder)


@pytest.fixture
def job(tmp_path):
    return harness.write_job(tmp_path)
