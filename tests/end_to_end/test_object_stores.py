"""Locks and pointers where there is neither a rename nor a kernel to free a lock."""

import json
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

import numpy as np
import pytest
import tenacity
import xarray as xr
from botocore.exceptions import ClientError, EndpointConnectionError
from s3fs.errors import translate_boto_error

from blr_dask import BlrError
from blr_dask.locations import filesystem
from blr_dask.sources.storage import RETRYING, content
from blr_dask.storage import files, locks
from blr_dask.storage.outputs import (
    OutputLayout,
    OutputSegment,
    RowVariable,
    locked_output,
    refuse_output,
    staging,
)
from blr_dask.storage.records import write_record
from tests.end_to_end.harness import posterior, predict, predictions, train, until, write_job


def read_json(location):
    return json.loads(content(location) or "null")


def leave_lease(lock, number, host, seconds, pid=1):
    lease = {"host": host, "pid": pid, "until": time.time() + seconds}
    write_record(f"{lock}/{number:09d}", lease)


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


@pytest.mark.parametrize(
    ("status", "code", "times", "is_taken"),
    [
        (409, "ConditionalRequestConflict", 2, True),
        (409, "ConditionalRequestConflict", 99, False),
        (412, "PreconditionFailed", 1, False),
    ],
)
def test_a_conflict_over_a_lease_is_tried_again_and_then_means_locked(
    bucket, monkeypatch, status, code, times, is_taken
):
    response = {"Error": {"Code": code}, "ResponseMetadata": {"HTTPStatusCode": status}}
    failures = [translate_boto_error(ClientError(response, "PutObject"))] * times
    s3, _ = filesystem(bucket)
    write = s3.pipe_file

    def conflicting(*arguments, **keys):
        if failures:
            raise failures.pop()
        write(*arguments, **keys)

    monkeypatch.setattr(s3, "pipe_file", conflicting)
    monkeypatch.setattr(RETRYING, "wait", tenacity.wait_none())
    outcome = nullcontext() if is_taken else pytest.raises(BlrError, match="Another run is writing")
    with outcome, locks.locked(f"{bucket}/.lock", "the model") as check:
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


def test_a_lease_is_renewed_through_any_error_of_the_driver(bucket, monkeypatch):
    monkeypatch.setattr(locks, "LEASE_SECONDS", 0.6)
    failures, write = [EndpointConnectionError(endpoint_url="the store")] * 2, locks.write_record

    def failing(*arguments):
        if failures:
            raise failures.pop()
        write(*arguments)

    monkeypatch.setattr(locks, "write_record", failing)
    with locks.locked(f"{bucket}/.lock", "the model") as check:
        first = read_json(lease := f"{bucket}/.lock/000000001")["until"]
        assert until(lambda: read_json(lease)["until"] > first, 10) and not failures
        check()


def test_other_files_among_the_leases_stay_and_a_damaged_lease_expires(bucket, monkeypatch):
    files.write(f"{bucket}/.lock/notes.txt", b"mine")
    files.write(f"{bucket}/.lock/000000001", b"{")
    with (
        pytest.raises(BlrError, match="Another run is writing"),
        locks.locked(f"{bucket}/.lock", "the model"),
    ):
        pass
    monkeypatch.setattr(locks, "LEASE_SECONDS", 1e-3)
    assert not locks._is_live(f"{bucket}/.lock/000000001")
    monkeypatch.undo()
    leave_lease(f"{bucket}/.lock", 1, "elsewhere", -1)
    with locks.locked(f"{bucket}/.lock", "the model"):
        assert files.entries(f"{bucket}/.lock") == ["000000002", "notes.txt"]


def write(output, value, meanwhile=lambda: None):
    layout = OutputLayout({"row": 1}, {"a": RowVariable(np.dtype(float))}, {}, {"value": value})
    with locked_output(output) as place:
        writer = place.begin(layout, [OutputSegment(range(1))])
        receipt = writer.write(range(1), [{"a": np.array([value], float)}])
        meanwhile()
        return place.publish(writer, [receipt], {})


@pytest.mark.parametrize("successor", [1, 2], ids=["after the lock was deleted", "after it lapsed"])
def test_a_run_that_lost_its_lease_does_not_publish(bucket, successor):
    with pytest.raises(BlrError, match="Another run is writing"):
        write(f"{bucket}/out", 1, lambda: leave_lease(f"{bucket}/out/.lock", successor, "elsewhere", 60))
    assert read_json(f"{bucket}/out/current.json") is None
    assert read_json(f"{bucket}/out/.lock/{successor:09d}")["host"] == "elsewhere"


def test_the_pointer_names_only_whole_stores_and_two_are_kept(bucket):
    output = f"{bucket}/out"

    def fail():
        raise ConnectionError

    def current():
        return xr.open_zarr(f"{output}/{read_json(f'{output}/current.json')['store']}").a.values.item()

    write(output, 1)
    with pytest.raises(ConnectionError):
        write(output, 2, fail)
    assert current() == 1
    kept = [write(output, value).rpartition("/")[2] for value in (3, 4)]
    assert current() == 4
    assert [path for path in files.walk(output) if path.endswith(".zarr/zarr.json")] == [
        f"{name}/zarr.json" for name in kept
    ]
    assert [name[:9] for name in kept] == ["run-0002-", "run-0003-"]


def test_a_reader_of_a_store_that_has_expired_gets_an_error_until_it_is_removed(bucket, monkeypatch):
    monkeypatch.setattr(staging, "RETIRED_STORES", 2)
    first = write(output := f"{bucket}/out", 1)
    opened_early = xr.open_zarr(first)
    write(output, 2)
    assert opened_early.a.values.item() == 1
    for value in (3, 4):
        write(output, value)
        with pytest.raises(ValueError, match="checksum"):
            opened_early.a.compute()
    write(output, 5)
    assert not files.walk(first)


def test_only_what_we_recorded_is_deleted_from_an_output(bucket, monkeypatch):
    monkeypatch.setattr(staging, "RETIRED_STORES", 1)
    output = f"{bucket}/out"
    first = write(output, 1)
    theirs = [f"{output}/run-notes.txt", f"{output}/run-0000-copy.zarr/zarr.json", f"{first}/a/notes[1].txt"]
    for location in theirs:
        files.write(location, b"mine")
    refuse_output(output, [])
    write(output, 0)
    orphans = [write(output, value) for value in (2, 3)]
    assert files.walk(first) == ["a/notes[1].txt"]
    files.remove(f"{output}/current.json")
    write(output, 4)
    assert [content(location) for location in theirs] == [b"mine"] * 3
    assert [xr.open_zarr(location).a.values.item() for location in orphans] == [2, 3]


def test_a_model_and_predictions_on_s3_equal_those_on_disk(bucket, job, tmp_path):
    remote = write_job(tmp_path / "remote", model=f"{bucket}/model", predict={"output": f"{bucket}/out"})
    train(job)
    train(remote)
    predict(job)
    xr.testing.assert_equal(posterior(remote), posterior(job))
    xr.testing.assert_equal(xr.open_zarr(predict(remote).location, chunks=None), predictions(job))
