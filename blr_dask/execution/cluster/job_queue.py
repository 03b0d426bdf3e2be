"""The jobs of a dask-jobqueue cluster. Those that end are replaced, a bounded number of times."""

import logging
import time
from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import cache
from typing import Any

from distributed import SchedulerPlugin
from distributed.core import Status

from blr_dask.errors import BlrError
from blr_dask.execution.cluster import slurm
from blr_dask.execution.cluster.slurm import JobState
from blr_dask.locations import redact

log = logging.getLogger("blr_dask")

_POLL_SECONDS = 5.0
_MOST_REPLACEMENTS = 5
_MOST_FAILED_STARTS = 2  # in a row
_FORGOTTEN = JobState("no longer in the queue", is_over=True)

StatesByCluster = Callable[[str | None], dict[str, JobState] | None]


def tracked(job_class: Any) -> type:
    """A dask-jobqueue job class whose jobs remember how their submission went."""

    class TrackedJob(job_class):
        is_slurm = job_class.submit_command == "sbatch"
        refusal = ""
        slurm_cluster: str | None = None

        async def start(self) -> None:
            try:
                await super().start()
            except (RuntimeError, OSError, ValueError) as error:
                # Raised on Dask's event loop, it would only be printed there, with its traceback.
                words = str(error).rpartition("stderr:")[2].strip()
                self.refusal = f"`{self.submit_command}` did not accept a worker's job:\n{words}"
                self.status = Status.running

        async def _submit_job(self, script: str) -> str:
            output = await super()._submit_job(script)
            if self.is_slurm:
                self.slurm_cluster = slurm.cluster_of(output)
                self.cancel_command: str = slurm.cancel_command(self.cancel_command, self.slurm_cluster)
            return output

        async def close(self) -> None:
            await super().close()
            self.status = Status.closed  # a cluster fails to close while a job lacks this mark

    return TrackedJob


class _Arrivals(SchedulerPlugin):
    """The names of the workers that have joined, including any that left before we next looked."""

    def __init__(self) -> None:
        self.names: set[str] = set()

    def add_worker(self, scheduler: Any, worker: str) -> None:
        self.names.add(str(scheduler.workers[worker].name))


@dataclass
class _Slot:
    """One of the jobs that were asked for, through its replacements."""

    job: Any = None
    replacements: int = 0
    starts_without_worker: int = 1


def _has_worker(name: str, workers: Collection[str]) -> bool:
    """Whether one of these workers belongs to the job of this name."""
    return any(worker == name or worker.startswith(f"{name}-") for worker in workers)


def _state(job: Any, states: StatesByCluster) -> JobState | None:
    """None if the queue cannot be asked, or does not answer."""
    listed = states(job.slurm_cluster) if job and job.job_id and job.is_slurm else None
    return None if listed is None else listed.get(job.job_id, _FORGOTTEN)


class JobQueue:
    """Keeps a cluster's `tracked` jobs at their number. `pending` says why one has not started, if known."""

    def __init__(self, cluster: Any) -> None:
        self._cluster = cluster
        self._slots = {name: _Slot() for name in cluster.worker_spec}
        self._next_poll = 0.0
        self._arrivals = _Arrivals()
        cluster.scheduler.add_plugin(self._arrivals)
        self.pending = ""

    def tend(self, workers: Collection[str]) -> None:
        """Replace the jobs that have ended, given the connected workers' names. Raises once no job is left."""
        joined = {*workers, *self._arrivals.names.copy()}
        for name, slot in self._slots.items():
            slot.job = self._cluster.workers.get(name, slot.job)
            if _has_worker(name, joined):
                slot.starts_without_worker = 0
        if time.monotonic() < self._next_poll:
            return
        self._next_poll = time.monotonic() + _POLL_SECONDS
        self.pending = ""
        states = cache(slurm.job_states)
        for name in [name for name in self._slots if not _has_worker(name, workers)]:
            if ending := self._ending(name, states):
                self._replace(name, redact(ending))

    def has_ended_job_of(self, worker: str) -> bool:
        """Whether a worker died because the queue ended its job, and not because of its task."""
        for name, slot in self._slots.items():
            if _has_worker(name, [worker]):
                state = _state(slot.job, slurm.job_states)
                return state is not None and not state.is_running
        return True  # the job has been replaced already

    def _ending(self, name: str, states: StatesByCluster) -> str | None:
        """How a job without workers ended, or None if it may still bring some."""
        if (job := self._slots[name].job) is None:
            return None
        if job.refusal:
            return job.refusal
        state = _state(job, states)
        if state and state.is_over:
            return (
                f"The worker's job {job.job_id} is {state.words}."
                f"{slurm.end_of_log(job.job_id, job.slurm_cluster)}"
            )
        if name not in self._cluster.workers:  # Dask drops a job some time after its only worker has gone
            return f"Job {job.job_id} lost its worker."
        if state:
            self.pending = f"Job {job.job_id} is {state.words}."
        return None

    def _replace(self, name: str, ending: str) -> None:
        old = self._slots.pop(name)
        if old.starts_without_worker >= _MOST_FAILED_STARTS:
            verdict = f"{_MOST_FAILED_STARTS} jobs in a row brought no worker. Check `cluster.options`"
        elif old.replacements >= _MOST_REPLACEMENTS:
            verdict = (
                f"A worker's job was replaced {_MOST_REPLACEMENTS} times. Find out what ends the jobs, such "
                "as a time or memory limit, and run again: the finished partitions are saved"
            )
        else:
            verdict = ""
        for new in self._cluster.sync(self._swap, name, renew=not verdict):
            self._slots[new] = _Slot(None, old.replacements + 1, old.starts_without_worker + 1)
        if not self._slots:
            raise BlrError(f"The cluster has no job left. {verdict}. {ending}")
        action = f"Going on with {len(self._slots)} jobs. {verdict}." if verdict else "Submitting another."
        log.warning("%s %s", ending.partition("\n")[0].rstrip(":.") + ".", action)

    async def _swap(self, name: str, renew: bool) -> list[str]:
        """The new job is named while the old one holds its name, which Dask may yet drop."""
        cluster = self._cluster
        new = cluster.new_worker_spec() if renew else {}
        cluster.worker_spec.update(new)
        del cluster.worker_spec[name]
        cluster.scale(jobs=len(cluster.worker_spec))
        return list(new)
