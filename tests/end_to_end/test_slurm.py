"""The example job's cluster on a real SLURM, and what can go wrong there."""

import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import dask
import numpy as np
import pytest

from blr_dask import BlrError
from blr_dask.execution.cluster import job_queue
from blr_dask.execution.computing import computing
from blr_dask.execution.graph import active_client, computed
from blr_dask.jobs import load_job
from tests.end_to_end import slurm
from tests.end_to_end.harness import ROOT, Command, posterior, train, until, write_job

pytestmark = pytest.mark.skipif(bool(slurm.obstacle()), reason=str(slurm.obstacle()))


@pytest.fixture(scope="module", autouse=True)
def scheduler():
    with slurm.running():
        yield


@pytest.fixture(autouse=True)
def quick(monkeypatch, tmp_path):
    monkeypatch.setattr(job_queue, "_POLL_SECONDS", 0.3)
    monkeypatch.chdir(tmp_path)  # where the jobs' logs go
    with dask.config.set({"blr.worker-wait": 90}):
        yield
    until(lambda: not slurm.queued(), 30)  # no job outlives its run


@contextmanager
def example(functions=(), workers=1, **options):
    keys = dict(load_job(ROOT / "configs/slurm.yaml").cluster)
    loopback = {
        "interface": "lo",
        "silence_logs": False,  # or Dask silences caplog too
        "scheduler_options": {"dashboard": False, "dashboard_address": "127.0.0.1:0"},
    }
    keys["options"] |= {"cores": 1, "processes": 1, "memory": "2GB", "nanny": False, **loopback, **options}
    with computing(keys | {"workers": workers}, functions):
        yield


def refusal(**options):
    with pytest.raises(BlrError) as caught, example(**options):
        pass
    return str(caught.value)


def test_a_cancelled_job_is_replaced_and_a_module_beside_the_job_reaches_it(tmp_path, pause, caplog):
    (tmp_path / "job").mkdir()
    (tmp_path / "job/beside_slurm.py").write_text((ROOT / "tests/end_to_end/pausing.py").read_text())
    job = write_job(
        tmp_path / "job", features=[{"kind": "custom", "columns": ["x"], "function": "beside_slurm:features"}]
    )
    train(job)
    expected = posterior(job)
    job.write_text(job.read_text().replace("model: model", "model: on-slurm"))

    def cancel():
        with pause.holding():
            pause.worker()
            (first,) = slurm.queued()
            slurm.ask("scancel", first)
            until(lambda: first not in slurm.queued())
        return first

    with ThreadPoolExecutor(1) as pool, example(load_job(job).functions):
        cancelling = pool.submit(cancel)
        until((pause.folder / "hold").exists)
        train(job)
        assert active_client().submit(os.getenv, "MALLOC_TRIM_THRESHOLD_").result() == str(2**30)
    assert f"job {cancelling.result()} is CANCELLED" in caplog.text
    np.testing.assert_array_equal(posterior(job).weight_mean, expected.weight_mean)


def test_jobs_that_keep_ending_are_replaced_only_so_often(monkeypatch):
    def outlast_the_job():
        import subprocess
        import time

        subprocess.run(["scancel", os.environ["SLURM_JOB_ID"]], check=True)
        time.sleep(60)

    monkeypatch.setattr(job_queue, "_MOST_REPLACEMENTS", 1)
    with (
        dask.config.set({"distributed.scheduler.allowed-failures": 0}),  # Dask gives up at the first death
        pytest.raises(BlrError, match=r"replaced 1 times(.|\n)*CANCELLED"),
        example(cores=2, processes=2, nanny=True),
    ):
        computed(dask.delayed(outlast_the_job)())


def test_a_task_that_kills_its_workers_within_a_running_job_is_not_tried_for_ever():
    with (
        dask.config.set({"distributed.scheduler.allowed-failures": 0}),
        pytest.raises(OSError, match="ran out of memory"),
        example(nanny=True),
    ):
        computed(dask.delayed(os._exit)(1))


def test_a_refusal_by_sbatch_is_quoted_without_a_traceback(tmp_path):
    options = {"queue": "absent", "cores": 1, "memory": "2GB", "interface": "lo"}
    options["scheduler_options"] = {"dashboard_address": "127.0.0.1:0"}
    job = write_job(
        tmp_path, cluster={"class": "dask_jobqueue.SLURMCluster", "workers": 2, "options": options}
    )
    with Command("blr", "fit", job) as command:
        command.ends_with(2)
        assert "invalid partition specified: absent" in command.err
        assert "Traceback" not in command.err


@pytest.mark.parametrize("logs", [None, "logs"])
def test_jobs_that_die_at_once_are_quoted(logs):
    message = refusal(python="/absent/python", log_directory=logs)
    assert "FAILED" in message
    assert "/absent/python: No such file or directory" in message


def test_a_job_that_can_never_start_is_not_waited_for():
    assert "PartitionTimeLimit" in refusal(walltime="04:00:00")


def test_a_long_wait_in_the_queue_ends_with_its_reason_whatever_the_user_filters(monkeypatch):
    with dask.config.set({"blr.worker-wait": 4}), monkeypatch.context() as patch:
        patch.setenv("SQUEUE_NAMES", "another")
        patch.setenv("SCANCEL_NAME", "another")
        message = refusal(job_extra_directives=["--hold"])
    assert "within 4 seconds" in message
    assert "PENDING (JobHeldUser)" in message
