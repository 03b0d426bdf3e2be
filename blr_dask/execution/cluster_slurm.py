"""What SLURM says of our jobs. dask-jobqueue submits and cancels them, but never asks."""

import os
import re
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
_LAST_LINES = 8


@dataclass(frozen=True)
class JobState:
    """A job's state in SLURM's words, and whether it can still bring a worker."""

    words: str
    is_over: bool


def _output(*command: str) -> str | None:
    """None if the controller does not answer, which says nothing of the jobs."""
    try:
        return subprocess.run(command, capture_output=True, text=True, check=True, timeout=30).stdout
    except (OSError, subprocess.SubprocessError):
        return None


def job_states() -> dict[str, JobState] | None:
    """This user's jobs by id. Those that ended some minutes ago are no longer listed."""
    listed = _output(
        "squeue", "--noheader", "--all", "--states=all", f"--user={os.getuid()}", "--format=%i|%T|%r"
    )
    if listed is None:
        return None
    states = {}
    for job_id, state, reason in re.findall(r"^(\S+)\|(\w+)\|(.*)$", listed, re.MULTILINE):
        is_over = state in _ENDED or (state == "PENDING" and bool(_HOPELESS.fullmatch(reason)))
        states[job_id] = JobState(state if reason == "None" else f"{state} ({reason})", is_over)
    return states


def last_words(job_id: str) -> str:
    """The end of a job's error log, after the log's name; nothing if it wrote none that can be read here."""
    named = re.search(r"^\s*StdErr=(.+)$", _output("scontrol", "show", "job", job_id) or "", re.MULTILINE)
    path = Path(named[1].replace("%J", job_id) if named else f"slurm-{job_id}.out")
    with suppress(OSError), path.open(errors="replace") as log:
        if lines := "".join(deque(log, _LAST_LINES)).strip():
            return f"\n{path} ends with:\n{lines}"
    return ""
