"""Starting and reaching clusters."""

import os
from importlib import metadata
from pathlib import Path

import dask
import psutil
import pytest
import yaml
from distributed import LocalCluster, default_client
from distributed.system import MEMORY_LIMIT

from blr_dask import BlrError
from blr_dask.execution.cluster import client as client_module
from blr_dask.execution.cluster import job_queue
from blr_dask.execution.cluster.client import connected
from blr_dask.jobs import load_job
from tests.end_to_end.harness import ROOT, ROWS, Command, free_port, is_alive, table, train, until

IN_THIS_PROCESS = {"processes": False, "host": "127.0.0.1", "protocol": "tcp", "threads_per_worker": 1}
IN_THIS_PROCESS |= {"dashboard_address": "127.0.0.1:0", "scheduler_kwargs": {"dashboard": False}}


def refusal(**keys):
    with pytest.raises(BlrError) as caught, connected(**keys):
        pass
    assert dask.delayed(abs)(-1).compute() == 1  # no dead client stays behind as the scheduler
    return str(caught.value)


def test_a_local_cluster_is_tuned_private_quiet_and_tidy(capfd):
    def fail():
        raise BlrError("bad data")

    def our_settings():
        return {name: value for name, value in os.environ.items() if "MALLOC" in name or "THREADS" in name}

    def listening(process):
        return {each.laddr for each in process.net_connections() if each.status == psutil.CONN_LISTEN}

    before, sockets = our_settings(), listening(psutil.Process())
    with connected(workers=1, memory="1GiB") as client:
        assert default_client() is client
        (info,) = client.scheduler_info()["workers"].values()
        assert (info["nthreads"], info["memory_limit"]) == (1, 2**30)
        assert client.submit(os.getenv, "MALLOC_TRIM_THRESHOLD_").result() == str(2**30)
        assert our_settings() == before
        worker = psutil.Process(client.submit(os.getpid).result())
        assert {each.ip for each in (listening(psutil.Process()) | listening(worker)) - sockets} == {
            "127.0.0.1"
        }
        assert isinstance(client.submit(fail).exception(), BlrError)
    assert not is_alive(worker)
    assert not Path(info["local_directory"]).exists()
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"memory": "50MB"}, "Raise `cluster.memory`"),
        ({"address": "nonsense://127.0.0.1"}, "Cannot reach a Dask scheduler"),
        ({"address": "tls://127.0.0.1:0"}, "no TLS credentials"),
        ({"class_name": "os.getcwd"}, "not a Dask cluster class"),
        ({"class_name": "distributed.SSHCluster"}, "`hosts` must be"),
        ({"class_name": "absent.Cluster"}, "Cannot import the cluster class"),
        ({"class_name": "pathlib.Path"}, "not a Dask cluster class"),
        ({"class_name": "distributed.SpecCluster", "options": {"corez": 1}}, "corez"),
    ],
)
def test_a_bad_cluster_gets_one_message(keys, message):
    assert message in refusal(**keys)


def test_an_address_without_a_scheduler_or_without_workers_is_refused(monkeypatch):
    monkeypatch.setattr(client_module, "CONNECT_SECONDS", 0.5)
    assert "Cannot reach a Dask scheduler" in refusal(address=f"tcp://127.0.0.1:{free_port()}")
    monkeypatch.undo()
    with dask.config.set({"blr.worker-wait": 0.2}), LocalCluster(n_workers=0, **IN_THIS_PROCESS) as empty:
        assert "No worker joined" in refusal(address=empty.scheduler_address)


def test_a_cluster_that_has_lost_every_worker_is_given_a_stated_time(job, caplog):
    with (
        LocalCluster(n_workers=1, **IN_THIS_PROCESS) as own,
        connected(address=own.scheduler_address) as client,
    ):
        own.scale(0)
        until(lambda: not client.nthreads())
        with dask.config.set({"blr.worker-wait": "500ms"}), pytest.raises(BlrError, match="no worker left"):
            train(job)
    assert "Waiting up to 0.5 seconds" in caplog.text


def test_a_cluster_class_is_scaled_and_runs_a_job(job):
    options = {"n_workers": 0, **IN_THIS_PROCESS}
    with connected(class_name="distributed.LocalCluster", options=options, workers=2) as client:
        client.wait_for_workers(2, timeout=30)
        assert train(job).rows_read == ROWS


def test_a_worker_with_another_release_or_none_is_named(job):
    def install(release):

        def version(name):
            if name == "blr-dask" and not release:
                raise metadata.PackageNotFoundError(name)
            return release if name == "blr-dask" else metadata.distribution(name).version

        metadata.version = version

    with connected(workers=1) as client:
        client.run(install, "0.0.1")
        assert "has blr-dask 0.0.1" in refusal(address=client.scheduler.address)
        with pytest.raises(BlrError, match=r"worker has blr-dask 0\.0\.1"):  # as if it had joined late
            train(job)
        client.run(install, None)
        assert "does not have blr-dask" in refusal(address=client.scheduler.address)


@pytest.mark.skipif(not Path("/proc/self/cwd").exists(), reason="needs Linux")
def test_a_worker_that_cannot_see_the_source_is_named_with_the_path(job, monkeypatch):
    table().to_pandas().to_parquet(job.parent / "rows.parquet")
    table().to_pandas().to_csv(job.parent / "rows.csv")
    with connected(workers=1):
        monkeypatch.chdir(job.parent)
        for name in ("rows.zarr", "rows.parquet", "rows.csv"):
            path = f"/proc/self/cwd/{name}"  # another folder to each process, as on separate machines
            with pytest.raises(BlrError, match=f"The Dask worker at tcp://127.0.0.1:.* cannot see {path}"):
                train(job, f"source={path}")


@pytest.fixture
def slurm_commands(tmp_path, monkeypatch):
    """Puts shell scripts on the path in place of SLURM's commands, and returns the example job."""

    def install(**scripts):
        for name, script in scripts.items():
            (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
            (tmp_path / name).chmod(0o755)
        monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
        return load_job(ROOT / "configs/slurm.yaml", ["cluster.options.scheduler_options.host=127.0.0.1"])

    return install


def test_the_slurm_example_submits_single_threaded_workers(slurm_commands, tmp_path):
    job = slurm_commands(sbatch=f'cat "$1" >> {tmp_path}/submitted; echo 7', scancel="true", squeue="false")
    with dask.config.set({"blr.worker-wait": 1}):
        assert "No worker joined" in refusal(**dict(job.cluster))
    submitted = (tmp_path / "submitted").read_text()
    assert submitted.count("#SBATCH -p compute") == submitted.count("--nthreads 1") == 5


@pytest.mark.parametrize("output", ["Submitted batch job 7 on cluster north", "7;north"])
def test_a_job_on_another_slurm_cluster_is_found_and_cancelled_there(
    output, slurm_commands, tmp_path, monkeypatch
):
    job = slurm_commands(
        sbatch=f"echo '{output}'",
        squeue="""case "$*" in *--clusters=north*) echo 'CLUSTER: north'; echo '7|PENDING|Priority';; esac""",
        scancel=f'echo "$*" > {tmp_path}/cancelled',
    )
    monkeypatch.setattr(job_queue, "_POLL_SECONDS", 0)
    with dask.config.set({"blr.worker-wait": 1.5}):
        assert "Job 7 is PENDING (Priority)" in refusal(**dict(job.cluster) | {"workers": 1})
    assert (tmp_path / "cancelled").read_text() == "--clusters=north 7\n"


def test_the_commands_of_the_kubernetes_example_start_a_cluster():
    spec = load_job(ROOT / "configs/kubernetes.yaml").cluster.options["custom_cluster_spec"]["spec"]
    scheduler, worker = (spec[each]["spec"]["containers"][0]["args"] for each in ("scheduler", "worker"))
    port = free_port()
    address = f"tcp://127.0.0.1:{port}"
    private = ("--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0")
    with (
        Command(*scheduler[: scheduler.index("--host")], "--port", port, *private) as first,
        Command(*worker, *private, DASK_SCHEDULER_ADDRESS=address),  # as the operator sets it
    ):
        until(lambda: "Scheduler at" in first.err)
        with connected(address=address) as client:
            (info,) = client.scheduler_info()["workers"].values()
    assert (info["nthreads"], info["memory_limit"]) == (1, min(4 * 2**30, MEMORY_LIMIT))


def test_the_compose_file_publishes_only_on_loopback_and_checks_every_service():
    services = yaml.safe_load((ROOT / "docker/compose.yaml").read_text())["services"].values()
    assert {port.split(":")[0] for each in services for port in each.get("ports", ())} == {"127.0.0.1"}
    assert all(each["healthcheck"]["test"] for each in services)
