"""The jobs of a dask-jobqueue cluster. Those that end are replaced, a bounded number of times."""

import logging
import time
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from distributed.core import Status

from blr_dask.errors import BlrError
from blr_dask.execution import cluster_slurm
from blr_dask.execution.cluster_slurm import JobState
from blr_dask.locations import redact

log = logging.getLogger("blr_dask")

_POLL_SECONDS = 5.0
_MOST_REPLACEMENTS = 5
_MOST_FAILED_STARTS = 2  # in a row


@dataclass
class _Place:
    """One of the jobs that were asked for, through its replacements."""

    job_id: str | None = None
    replacements: int = 0
    starts_without_worker: int = 1


class JobQueue:
    """Keeps a cluster's jobs at their number. `pending` is why one of them has not started, if that is known."""

    def __init__(self, cluster: Any) -> None:
        self._cluster = cluster
        self._is_slurm = cluster.job_cls.submit_command == "sbatch"
        self._places = {name: _Place() for name in cluster.worker_spec}
        self._next_poll = 0.0
        self.pending = ""

    def tend(self, workers: Collection[str]) -> None:
        """Replace the jobs that have ended, given the connected workers' names. Raises once no job is left."""
        idle = []
        for name, place in self._places.items():
            if any(worker == name or worker.startswith(f"{name}-") for worker in workers):
                place.starts_without_worker = 0
            else:
                idle.append(name)
        if time.monotonic() < self._next_poll:
            return
        self._next_poll = time.monotonic() + _POLL_SECONDS
        refusals = self._cluster.sync(self._note_submissions)
        states = cluster_slurm.job_states() if idle and self._is_slurm else None
        self.pending = ""
        for name in idle:
            if ending := refusals.get(name) or self._ending(name, states):
                self._replace(name, redact(ending))

    def close(self) -> None:
        """Call this before closing the cluster, which cancels the jobs but fails on their being unmarked."""
        for job in list(self._cluster.workers.values()):
            job.status = Status.closed

    async def _note_submissions(self) -> dict[str, str]:
        """Record the jobs' ids, and return the refusals. Dask only logs those, so such a job is tried again."""
        refusals = {}
        for name, place in self._places.items():
            if (job := self._cluster.workers.get(name)) is not None:
                try:
                    place.job_id = (await job).job_id
                except (RuntimeError, OSError, ValueError) as error:
                    job.status = Status.failed
                    words = str(error).rpartition("stderr:")[2].strip()
                    refusals[name] = f"`{job.submit_command}` did not accept a worker's job:\n{words}"
        return refusals

    def _ending(self, name: str, states: dict[str, JobState] | None) -> str | None:
        """How a job without workers ended; None if it may still bring some."""
        if (job_id := self._places[name].job_id) is None:
            return None
        state = None if states is None else states.get(job_id, JobState("no longer in the queue", True))
        if state and state.is_over:
            return f"The worker's job {job_id} is {state.words}.{cluster_slurm.last_words(job_id)}"
        if name not in self._cluster.workers:  # Dask drops a job some time after its only worker has gone
            return f"Job {job_id} lost its worker."
        if state:
            self.pending = f"Job {job_id} is {state.words}."
        return None

    def _replace(self, name: str, ending: str) -> None:
        old = self._places.pop(name)
        if old.starts_without_worker >= _MOST_FAILED_STARTS:
            verdict = f"{_MOST_FAILED_STARTS} jobs in a row brought no worker. Check `cluster.options`"
        elif old.replacements >= _MOST_REPLACEMENTS:
            verdict = (
                f"A worker's job was replaced {_MOST_REPLACEMENTS} times. Give the jobs more time or memory "
                "in `cluster.options`, and run again: the finished partitions are saved"
            )
        else:
            verdict = ""
        for new in self._cluster.sync(self._swap, name, renew=not verdict):
            self._places[new] = _Place(None, old.replacements + 1, old.starts_without_worker + 1)
        if not self._places:
            raise BlrError(f"The cluster has no job left. {verdict}. {ending}")
        action = f"Going on with {len(self._places)} jobs. {verdict}." if verdict else "Submitting another."
        log.warning("%s %s", ending.partition("\n")[0].rstrip(":.") + ".", action)

    async def _swap(self, name: str, renew: bool) -> list[str]:
        """The new job is named while the old one holds its name, which Dask may yet drop."""
        cluster = self._cluster
        new = cluster.new_worker_spec() if renew else {}
        cluster.worker_spec.update(new)
        del cluster.worker_spec[name]
        if name in cluster.workers:
            cluster.workers[name].status = Status.closed
        cluster.scale(jobs=len(cluster.worker_spec))
        return list(new)
