"""Waiting on a cluster, but never for ever: it must have a worker, or get one within a stated time."""

import asyncio
import logging
import time
from collections.abc import Iterator
from concurrent.futures import wait
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import dask
from dask.delayed import Delayed
from dask.utils import parse_timedelta
from distributed import Client, Future, KilledWorker, LocalCluster

from blr_dask.errors import BlrError
from blr_dask.execution.cluster.checks import UnseenPathError
from blr_dask.execution.cluster.job_queue import JobQueue

log = logging.getLogger("blr_dask")

_WAIT = 120  # for workers that start with their scheduler, or that something restarts
_WAIT_IN_QUEUE = 3600  # for a batch queue, or for new machines
_POLL_SECONDS = 1.0

_queues: dict[Any, JobQueue] = {}


@contextmanager
def jobs_tended(cluster: Any) -> Iterator[None]:
    """If this is a batch queue's cluster, replace its ended jobs whenever we wait on it."""
    if not hasattr(cluster, "job_cls"):
        yield
        return
    _queues[cluster] = JobQueue(cluster)
    try:
        yield
    finally:
        del _queues[cluster]


def has_fixed_hosts(cluster: Any) -> bool:
    """Whether the cluster has no way to make another worker, as with SSHCluster."""
    return getattr(cluster, "new_spec", True) is None


def _patience(cluster: Any) -> float:
    is_prompt = cluster is None or isinstance(cluster, LocalCluster) or has_fixed_hosts(cluster)
    return parse_timedelta(dask.config.get("blr.worker-wait", _WAIT if is_prompt else _WAIT_IN_QUEUE))


class _Watch:
    """One wait on a cluster. `absence` is what to log, at `level`, of its having no worker."""

    def __init__(self, client: Client, absence: str, level: int) -> None:
        self._client = client
        self._absence = absence
        self._level = level
        self._queue = _queues.get(client.cluster)
        self._seconds = _patience(client.cluster)
        self._deadline: float | None = None

    def has_workers(self) -> bool:
        """Raises once it is no use waiting for one."""
        info = self._client.scheduler_info(n_workers=-1 if self._queue else 1)
        workers = [str(each["name"]) for each in info["workers"].values()]
        if self._queue:
            self._queue.tend(workers)
        if workers:
            self._deadline = None
        elif self._deadline is None:
            self._deadline = time.monotonic() + self._seconds
            log.log(self._level, "%s. Waiting up to %g seconds for one.", self._absence, self._seconds)
        elif time.monotonic() > self._deadline:
            remedy = self._queue.pending if self._queue else "Start one with `dask worker`."
            raise BlrError(
                f"{self._absence}, and none came to {info['address']} within {self._seconds:g} seconds. "
                f"{remedy} See the cluster's logs, or set DASK_BLR__WORKER_WAIT to wait longer."
            )
        return bool(workers)


def wait_for_a_worker(client: Client) -> None:
    """Return once the cluster has its first worker."""
    watch = _Watch(client, "No worker joined the cluster yet", logging.INFO)
    while not watch.has_workers():
        time.sleep(_POLL_SECONDS / 4)


def _result(client: Client, future: Future, watch: _Watch) -> Any:
    async def gathered() -> Any:
        return await client.gather(future, asynchronous=True)

    loop: Any = client.loop
    gathering = asyncio.run_coroutine_threadsafe(gathered(), loop.asyncio_loop)
    try:
        while not wait([gathering], _POLL_SECONDS).done:
            if client.status != "running":
                raise ConnectionError("The connection to the Dask scheduler was lost.")
            watch.has_workers()
        return gathering.result()
    finally:
        gathering.cancel()


def watched(client: Client, result: Delayed) -> Any:
    """A graph's value from the cluster, which is looked after in the meantime."""
    future = client.compute(result, optimize_graph=False)
    watch = _Watch(client, "The cluster has no worker left", logging.WARNING)
    queue = _queues.get(client.cluster)
    try:
        while True:
            try:
                return _result(client, future, watch)
            except KilledWorker as error:
                # Dask blames a task for every worker that dies under it, even if the queue ended the job.
                if not (queue and queue.has_ended_job_of(str(error.last_worker.name))):
                    raise
                future.retry()
    except UnseenPathError as error:
        if Path(error.path).exists():
            raise
        raise BlrError(f"{error.path} was removed while it was in use. Run the job again.") from None
    finally:
        future.release()
