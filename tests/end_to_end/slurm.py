"""A private SLURM of one node, on loopback."""

import os
import shutil
import socket
import subprocess
import tempfile
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import psutil
import pytest

from tests.end_to_end.harness import free_port, until

_PATH = f"{os.environ['PATH']}{os.pathsep}/usr/sbin"
_HOST = socket.gethostname()


def obstacle():
    """Why SLURM cannot run here, if it cannot."""
    for program in ("munged", "slurmctld", "slurmd", "sbatch", "setpriv"):
        if not shutil.which(program, path=_PATH):
            return f"{program} is not installed"
    if os.geteuid() != 0:
        return "slurmd needs root"
    try:
        is_loopback = socket.gethostbyname(_HOST) == "127.0.0.1"
    except OSError:
        is_loopback = False
    return None if is_loopback else f"SLURM listens on the address of {_HOST}, which is not 127.0.0.1"


def ask(*command):
    return subprocess.run(command, capture_output=True, text=True, check=False).stdout.split()


def queued():
    """The ids of the jobs that have not ended."""
    return ask("squeue", "--noheader", "--format=%i")


def _settings(folder):
    node = _HOST.partition(".")[0]
    return {
        "ClusterName": "tests",
        "SlurmUser": "root",
        "AuthInfo": f"socket={folder}/munge.socket",
        "CommunicationParameters": "NoCtldInAddrAny,NoInAddrAny",
        "SlurmctldHost": f"{node}(127.0.0.1)",
        "SlurmctldPort": free_port(),
        "SlurmctldPidFile": folder / "controller.pid",
        "StateSaveLocation": folder,
        "SlurmdPort": free_port(),
        "SlurmdPidFile": folder / "node.pid",
        "SlurmdSpoolDir": folder / "spool",
        "SlurmdParameters": "config_overrides",  # the node may claim more than the machine has
        "ProctrackType": "proctrack/linuxproc",  # a container may not offer cgroups
        "TaskPlugin": "task/none",
        "SelectType": "select/cons_tres",
        "SelectTypeParameters": "CR_CPU",
        "SchedulerParameters": "batch_sched_delay=0,sched_interval=1",
        "KillWait": 2,
        "NodeName": f"{node} NodeAddr=127.0.0.1 CPUs=4 RealMemory=32768",
        "PartitionName": "compute Nodes=ALL Default=YES MaxTime=03:00:00",
    }


@contextmanager
def _daemon(log, *command):
    """It also ends if the tests are killed."""
    line = ["setpriv", "--pdeathsig", "TERM", *command]
    with subprocess.Popen(line, stdout=log, stderr=log, start_new_session=True) as process:
        try:
            yield
        finally:
            process.terminate()


def _end_strays(settings):
    """Without cgroups, SLURM loses track of a worker whose job script has ended before it."""
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            environment = process.environ()
            if environment.get("SLURM_CONF") == str(settings) and "SLURM_JOB_ID" in environment:
                process.kill()


@contextmanager
def running():
    """Within this, SLURM's commands reach the private cluster, whose one partition is `compute`."""
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="slurm-")))
        folder.chmod(0o711)  # munged refuses a socket that others cannot reach
        (folder / "spool").mkdir()
        (folder / "munge.key").touch(0o600)
        (folder / "munge.key").write_bytes(os.urandom(64))
        (folder / "slurm.conf").write_text(
            "".join(f"{key}={each}\n" for key, each in _settings(folder).items())
        )
        patch = stack.enter_context(pytest.MonkeyPatch.context())
        for name in [
            name for name in os.environ if name.startswith(("SLURM_", "SBATCH_", "SCANCEL_", "SQUEUE_"))
        ]:
            patch.delenv(name)
        patch.setenv("SLURM_CONF", str(folder / "slurm.conf"))
        patch.setenv("PATH", _PATH)

        stack.callback(_end_strays, folder / "slurm.conf")
        log = stack.enter_context((folder / "log").open("w"))
        stack.callback(lambda: print((folder / "log").read_text()))  # pytest shows it after a failure
        files = {"socket": "socket", "key-file": "key", "pid-file": "pid", "seed-file": "seed"}
        options = [f"--{option}={folder}/munge.{suffix}" for option, suffix in files.items()]
        stack.enter_context(_daemon(log, "munged", "--foreground", *options))
        until((folder / "munge.socket").exists, 30)
        stack.enter_context(_daemon(log, "slurmctld", "-D"))
        stack.enter_context(_daemon(log, "slurmd", "-D"))
        until(lambda: ask("sinfo", "--noheader", "--format=%t") == ["idle"], 30)
        try:
            yield
        finally:
            ask("scancel", "--partition=compute")
            until(lambda: not queued(), 30)
