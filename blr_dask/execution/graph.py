"""A task per partition, a fixed merge tree over them, and its run on the active client or on threads."""

import sys
import threading
import uuid
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import Any

import dask
from dask.base import get_scheduler
from dask.delayed import Delayed, delayed

from blr_dask.arrays.threads import single_threaded
from blr_dask.execution.cluster.checks import with_worker_checks
from blr_dask.execution.cluster.user_code import with_shipped_code
from blr_dask.execution.progress import Meter, Ticker
from blr_dask.execution.threads import active_threads, stop_if_abandoned
from blr_dask.rows.partition import Partition, PartitionInput, rows_of
from blr_dask.sources import Reader, Request, Table

FAN_IN = 4

_local_meters: dict[str, Meter] = {}
_reporting = threading.Lock()


def active_client() -> Any:
    """The Dask client in use, or None. It does not import `distributed` to find out."""
    if "distributed" in sys.modules:
        with suppress(ValueError):
            return sys.modules["distributed"].default_client()
    return None


def shared(value: Any) -> Delayed:
    """A value that travels to each worker once, and that Dask does not look into.

    A tuple key makes it a task group of its own. Tasks that depend on a larger group are not queued for the
    next free worker, but all sent to the one that holds the value.
    """
    key: Any = (f"settings-{uuid.uuid4().hex}", 0)
    return delayed(value, name=key, traverse=False)


@dataclass(frozen=True)
class _LocalTicker(Ticker):
    """The ticker of a task that runs in the process of its meter."""

    def __call__(self, rows: int, reused: int = 0) -> None:
        stop_if_abandoned()
        with _reporting:
            if meter := _local_meters.get(self.topic or ""):
                meter.receive((None, (self.partition, rows, reused)))


def _run(part: PartitionInput, work: Callable[[PartitionInput], Any], *made: Reader) -> Any:
    with single_threaded():
        return work(replace(part, readers=made) if made else part)


def _folded(merge: Callable[[Any, Any], Any], *results: Any) -> Any:
    with single_threaded():
        return reduce(merge, results)


class Leaves:
    """A task for any partition of a pass. They share one copy of `work` on each worker."""

    def __init__(
        self,
        name: str,
        work: Callable[[PartitionInput], Any],
        table: Table,
        request: Request,
        topic: str | None,
    ) -> None:
        self._name = name
        self._table = table
        self._request = request
        self._topic = topic
        self._work = shared(with_worker_checks(with_shipped_code(work)))
        self._token = uuid.uuid4().hex
        self._ticker = Ticker if active_client() else _LocalTicker

    def task(self, number: int, spans: Partition) -> Delayed:
        """The task of one partition."""
        files = self._table.files
        readers: list[Any] = [files[span.file].reader(self._request, span.start, span.stop) for span in spans]
        made = readers if isinstance(readers[0], Delayed) else []
        part = PartitionInput(number, spans, () if made else readers, self._ticker(self._topic, number))
        task = delayed(partial(_run, part), name=self._name)
        return task(self._work, *made, dask_key_name=(f"{self._name}-{self._token}", number))


def tasks(
    name: str,
    work: Callable[[PartitionInput], Any],
    table: Table,
    request: Request,
    partitions: Sequence[Partition],
    topic: str | None = None,
) -> list[Delayed]:
    """A task for each partition."""
    leaves = Leaves(name, work, table, request, topic)
    return [leaves.task(number, spans) for number, spans in enumerate(partitions)]


def merged(results: Sequence[Delayed], merge: Callable[[Any, Any], Any]) -> Delayed:
    """The results as one. Neighbours merge in order, in a tree that only their number decides."""
    folding = delayed(_folded, name="merge")
    how = shared(merge)
    while len(results) > 1:
        name = f"merge-{uuid.uuid4().hex}"
        results = [
            folding(how, *results[at : at + FAN_IN], dask_key_name=(name, at))
            for at in range(0, len(results), FAN_IN)
        ]
    return results[0]


@contextmanager
def metered(label: str, partitions: Sequence[Partition], reused: int = 0) -> Iterator[str | None]:
    """Show a pass's progress, and yield the topic on which its tasks report. `reused` rows get no task."""
    total = sum(map(rows_of, partitions))
    if (threads := active_threads()) and total:
        threads.before_pass(len(partitions) * (total - reused) // total)
    meter = Meter(label, total, reused)
    client = active_client()
    meter.show(reused)
    if meter.topic and client:
        client.subscribe_topic(meter.topic, meter.receive)
    elif meter.topic:
        _local_meters[meter.topic] = meter
    try:
        yield meter.topic
    finally:
        _local_meters.pop(meter.topic or "", None)
        if meter.topic and client and client.status == "running":
            client.unsubscribe_topic(meter.topic)
    meter.show(total)


def computed(result: Delayed) -> Any:
    """A graph's value, from the active client or else from threads."""
    if (client := active_client()) is None and (threads := active_threads()):
        return threads.computed(result)
    if client is None or get_scheduler() != client.get:
        return dask.compute(result, optimize_graph=False)[0]
    from blr_dask.execution.cluster.watch import watched  # it imports `distributed`

    with warnings.catch_warnings():
        # A posterior must be in the graph, not scattered, to survive the death of the worker that has it.
        warnings.filterwarnings("ignore", "Sending large graph")
        return watched(client, result)


def reduced(
    label: str,
    work: Callable[[PartitionInput], Any],
    merge: Callable[[Any, Any], Any],
    table: Table,
    request: Request,
    partitions: Sequence[Partition],
) -> Any:
    """One whole pass: `work` on each partition, and the merge of the results."""
    with metered(label, partitions) as topic:
        return computed(
            merged(tasks(label.split()[0].lower(), work, table, request, partitions, topic), merge)
        )
