"""Whatever dies or fails, the end is the bits of an undisturbed run, or the earlier result."""

import errno
import itertools
import os
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest
import xarray as xr

from blr_dask import BlrError
from blr_dask.execution.cluster.client import connected
from blr_dask.storage.models import ModelStore
from tests.end_to_end.harness import (
    CHUNK,
    ROWS,
    Command,
    is_alive,
    posterior,
    predict,
    predictions,
    train,
    until,
    write_job,
)

OTHER_MODEL = "intercept=false"


@pytest.fixture(scope="module")
def undisturbed(tmp_path_factory):
    job = write_job(tmp_path_factory.mktemp("undisturbed"))
    train(job)
    predict(job)
    return job


def stop(command, number):
    """Signals the command alone, and sees that the processes it started end too."""
    children = command.children(recursive=True)
    assert children
    command.send_signal(number)
    command.wait(30)
    until(lambda: not any(map(is_alive, children)), 10)


def test_two_workers_of_which_one_is_killed_give_the_same_bits(job, undisturbed, pause):
    with connected(workers=2), ThreadPoolExecutor() as thread:
        with pause.holding():
            fitting = thread.submit(train, job)
            pause.worker().kill()
        assert fitting.result(120).model.summary()["rows"] == ROWS
        predict(job)
    xr.testing.assert_equal(posterior(job), posterior(undisturbed))
    xr.testing.assert_equal(predictions(job), predictions(undisturbed))


def test_a_fit_keeps_others_out_until_it_is_killed_and_then_resumes(job, undisturbed, pause):
    train(job, OTHER_MODEL)
    earlier = posterior(job)
    with pause.holding(), Command("blr", "fit", job) as first:
        pause.worker(first)
        with pytest.raises(BlrError, match="Another run is writing"):
            train(job)
        stop(first, signal.SIGKILL)
    xr.testing.assert_equal(posterior(job), earlier)

    assert train(job).rows_read == ROWS - 3 * CHUNK
    xr.testing.assert_equal(posterior(job), posterior(undisturbed))


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM])
def test_a_stopped_prediction_leaves_the_earlier_one_and_resumes(job, undisturbed, pause, number):
    train(job, OTHER_MODEL)
    predict(job, OTHER_MODEL)
    earlier = predictions(job)
    train(job)
    with pause.holding(), Command("blr", "predict", job) as first:
        pause.worker(first)
        with pytest.raises(BlrError, match="Another run is writing"):
            predict(job)
        stop(first, number)
        assert "Traceback" not in first.err
    xr.testing.assert_identical(predictions(job), earlier)

    # Three of the source's chunks went through, and a chunk of a replacement draws on two of them.
    assert CHUNK <= predict(job).reused <= 3 * CHUNK
    xr.testing.assert_equal(predictions(job), predictions(undisturbed))
    assert not list(job.parent.glob(".*partial*"))


@contextmanager
def disk_full_after(files):
    """Our files and Zarr's are written aside and then moved into place, so the moves count them."""
    count = itertools.count()

    def limited(move):
        def moved(*arguments, **keys):
            if next(count) >= files:
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            return move(*arguments, **keys)

        return moved

    with pytest.MonkeyPatch.context() as patch:
        for name in ("replace", "link"):
            patch.setattr(os, name, limited(getattr(os, name)))
        yield


def attempts(step):
    """Runs the step with more room each time, and yields after each failure."""
    for files in itertools.count(0, 4):
        try:
            with disk_full_after(files):
                step()
        except OSError as error:
            assert error.errno == errno.ENOSPC
            yield
        else:
            assert files > 8
            return


def test_a_disk_that_fills_at_any_point_harms_nothing(job, undisturbed):
    train(job, OTHER_MODEL)
    predict(job, OTHER_MODEL)
    model, predicted = posterior(job), predictions(job)

    for _ in attempts(lambda: train(job)):
        xr.testing.assert_equal(posterior(job), model)
    xr.testing.assert_equal(posterior(job), posterior(undisturbed))
    kept = sorted(each.name for each in (job.parent / "model/versions").iterdir())
    assert kept == ModelStore(str(job.parent / "model")).history()

    for _ in attempts(lambda: predict(job)):
        xr.testing.assert_identical(predictions(job), predicted)
    xr.testing.assert_equal(predictions(job), predictions(undisturbed))


def test_writes_that_fail_on_a_worker_give_one_message(job, pause):
    train(job, OTHER_MODEL)
    earlier = posterior(job)
    with Command("blr", "fit", job) as command:
        with pause.holding():
            worker = pause.worker(command)
            if not hasattr(worker, "rlimit"):
                pytest.skip("only Linux can limit the files of another process")
            worker.rlimit(pytest.importorskip("resource").RLIMIT_FSIZE, (100, 100))
        command.ends_with(1)
        assert os.strerror(errno.EFBIG) in command.err
        assert "Traceback" not in command.err
    xr.testing.assert_equal(posterior(job), earlier)
