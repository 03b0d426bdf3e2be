"""Locks and pointers where there is neither a rename nor a kernel to free a lock."""

import json
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import xarray as xr

from blr_dask import BlrError
from blr_dask.sources.storage import content
from blr_dask.store import files, locks
from blr_dask.store.outputs import staged
from tests.end_to_end.harness import posterior, predict, predictions, train, until, write_job


def read_json(location):
    return json.loads(content(location) or "null")


def leave_lease(lock, number, host, seconds, pid=1):
    lease = {"host": host, "pid": pid, "until": time.time() + seconds}
    files.write(f"{lock}/{number:09d}", json.dumps(lease).encode())


def test_of_runs_that_start_together_one_gets_the_lock(bucket):
    together, outcomes = threading.Barrier(4), []

    def contend():
        together.wait()
        try:
            with locks.locked(f"{bucket}/.lock", "the model"):
                outcomes.append("held")
                until(lambda: len(outcomes) == 4)
        except BlrError:
            outcomes.append("refused")

    with ThreadPoolExecutor(4) as threads:
        for each in [threads.submit(contend) for _ in range(4)]:
            each.result()
    assert sorted(outcomes) == ["held", "refused", "refused", "refused"]
    with locks.locked(f"{bucket}/.lock", "the model") as check:
        check()


def test_a_lease_of_another_machine_holds_until_it_expires(bucket):
    lock = f"{bucket}/.lock"
    leave_lease(lock, 1, "elsewhere", 60)
    with pytest.raises(BlrError, match="Another run is writing"), locks.locked(lock, "the model"):
        pass
    leave_lease(lock, 1, "elsewhere", -1)
    with locks.locked(lock, "the model"):
        assert files.entries(lock) == ["000000002"]


def test_a_lease_of_a_dead_process_here_is_taken_at_once(bucket):
    with subprocess.Popen([sys.executable, "-c", ""]) as dead:
        pass
    leave_lease(lock := f"{bucket}/.lock", 1, locks.machine(), 60, dead.pid)
    with locks.locked(lock, "the model"):
        assert files.entries(lock) == ["000000002"]


def test_a_process_of_another_container_with_our_host_name_is_not_taken_for_dead(bucket):
    leave_lease(lock := f"{bucket}/.lock", 1, f"{socket.gethostname()} other", 60, 2**22 + 1)
    with pytest.raises(BlrError, match="Another run is writing"), locks.locked(lock, "the model"):
        pass


def test_a_lease_is_renewed_while_it_is_held(bucket, monkeypatch):
    monkeypatch.setattr(locks, "LEASE_SECONDS", 0.6)
    with locks.locked(f"{bucket}/.lock", "the model"):
        first = read_json(lease := f"{bucket}/.lock/000000001")["until"]
        assert until(lambda: read_json(lease)["until"] > first, 10)


def test_a_run_that_lost_its_lease_does_not_publish(bucket):
    with pytest.raises(BlrError, match="Another run is writing"), staged(f"{bucket}/out", "key"):
        leave_lease(f"{bucket}/out/.lock", 2, "elsewhere", 60)
    assert read_json(f"{bucket}/out/current.json") is None


def test_the_pointer_names_only_whole_stores_and_two_are_kept(bucket):
    output = f"{bucket}/out"

    def write(key, fails=False):
        with staged(output, key) as places:
            files.write(f"{places.building}/part", json.dumps(key).encode())
            if fails:
                raise ConnectionError

    def current():
        return read_json(f"{output}/{read_json(f'{output}/current.json')['store']}/part")

    write("a")
    with pytest.raises(ConnectionError):
        write("b", fails=True)
    assert current() == "a"
    write("c")
    write("d")
    assert current() == "d"
    assert files.entries(output) == [".lock", "current.json", "run-0002-c.zarr", "run-0003-d.zarr"]


def test_a_model_and_predictions_on_s3_equal_those_on_disk(bucket, job, tmp_path):
    remote = write_job(tmp_path / "remote", model=f"{bucket}/model", predict={"output": f"{bucket}/out"})
    train(job)
    train(remote)
    predict(job)
    xr.testing.assert_equal(posterior(remote), posterior(job))
    xr.testing.assert_equal(xr.open_zarr(predict(remote).location, chunks=None), predictions(job))
