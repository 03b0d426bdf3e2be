"""What SLURM says of our jobs. dask-jobqueue submits and cancels them, but never asks about them."""

import os
import re
import shlex
import subprocess
from collections import deque
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

_ENDED = {
    "BOOT_FAIL", "CANCELLED", "COMPLETED", "DEADLINE", "FAILED", "NODE_FAIL", "OUT_OF_MEMORY", "PREEMPTED",
    "TIMEOUT",
}  # fmt: skip
# Reasons for which a job that was accepted stays pending for ever.
_HOPELESS = re.compile(
    r"Partition(Time|Node)Limit|BadConstraints|Invalid(Account|QOS)|DependencyNeverSatisfied|\w+PerJob(Limit)?"
)
_FILTERS = ("SQUEUE_", "SCANCEL_")  # a user's own defaults for these commands, which could hide our jobs
_LAST_LINES = 8


@dataclass(frozen=True)
class JobState:
    """A job's state in SLURM's words, and whether it can no longer bring a worker."""

    words: str
    is_over: bool

    @property
    def is_running(self) -> bool:
        """False from the moment that SLURM begins to end the job, which is before its workers die."""
        return self.words.startswith("RUNNING")


def cluster_of(submission: str) -> str | None:
    """The cluster that `sbatch` names in its output, as it does for a job with `--clusters`."""
    named = re.search(r"(?:\d+ on cluster |^\d+;)(\S+)", submission, re.MULTILINE)
    return named[1] if named else None


def _command(program: str, cluster: str | None) -> list[str]:
    """The start of a command that reaches all of this user's jobs on a cluster."""
    unset = [word for name in os.environ if name.startswith(_FILTERS) for word in ("-u", name)]
    return ["env", *unset, *shlex.split(program), *([f"--clusters={cluster}"] if cluster else [])]


def cancel_command(program: str, cluster: str | None) -> str:
    """The command that cancels a job on a cluster, given the job's id."""
    return shlex.join(_command(program, cluster))


def _output(program: str, cluster: str | None, *arguments: str) -> str | None:
    """None if the controller does not answer, which says nothing of the jobs."""
    command = [*_command(program, cluster), *arguments]
    try:
        return subprocess.run(command, capture_output=True, text=True, check=True, timeout=30).stdout
    except (OSError, subprocess.SubprocessError):
        return None


def job_states(cluster: str | None) -> dict[str, JobState] | None:
    """This user's jobs by id. Those that ended some minutes ago are no longer listed."""
    options = ("--noheader", "--all", "--states=all", f"--user={os.getuid()}", "--format=%i|%T|%r")
    if (listed := _output("squeue", cluster, *options)) is None:
        return None
    states = {}
    for job_id, state, reason in re.findall(r"^(\S+)\|(\w+)\|(.*)$", listed, re.MULTILINE):
        is_over = state in _ENDED or (state == "PENDING" and bool(_HOPELESS.fullmatch(reason)))
        states[job_id] = JobState(state if reason == "None" else f"{state} ({reason})", is_over)
    return states


def end_of_log(job_id: str, cluster: str | None) -> str:
    """The name and the last lines of a job's error log. Empty if it wrote none that can be read here."""
    shown = _output("scontrol", cluster, "show", "job", job_id) or ""
    named = re.search(r"^\s*StdErr=(.+)$", shown, re.MULTILINE)
    path = Path(named[1].replace("%J", job_id) if named else f"slurm-{job_id}.out")
    with suppress(OSError), path.open(errors="replace") as log:
        if lines := "".join(deque(log, _LAST_LINES)).strip():
            return f"\n{path} ends with:\n{lines}"
    return ""
