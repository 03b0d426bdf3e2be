"""Dask tasks for partitions, their progress, and their run on the active client or on threads."""

import sys
import threading
import uuid
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from typing import Any

import dask
from dask.base import get_scheduler
from dask.delayed import Delayed, delayed
from dask.system import CPU_COUNT
from dask.task_spec import List, Task

from blr_dask.arrays.threads import single_threaded
from blr_dask.execution.cluster.checks import refuse_unseen, with_worker_checks
from blr_dask.execution.cluster.user_code import with_shipped_code
from blr_dask.execution.progress import Meter, Ticker
from blr_dask.execution.threads import active_threads, stop_if_abandoned
from blr_dask.rows.partition import Partition, PartitionInput, rows_of
from blr_dask.sources import Reader, Request, Table
from blr_dask.sources.storage import concurrently

_BATCH_ITEMS = 256  # small files that are worth a task

_local_meters: dict[str, Meter] = {}
_reporting = threading.Lock()


def active_client() -> Any:
    """The Dask client in use, or None. It does not import `distributed` to find out."""
    if "distributed" in sys.modules:
        with suppress(ValueError):
            return sys.modules["distributed"].default_client()
    return None


def thread_count() -> int:
    """How many tasks can run at once."""
    if client := active_client():
        return max(sum(client.nthreads().values()), 1)
    return threads.count if (threads := active_threads()) else CPU_COUNT


def shared(value: Any) -> Delayed:
    """A value that travels to each worker once, and that Dask does not look into.

    A tuple key makes it a task group of its own. Tasks that depend on a larger group are not queued for the
    next free worker, but all sent to the one that holds the value.
    """
    key: Any = (f"settings-{uuid.uuid4().hex}", 0)
    return delayed(value, name=key, traverse=False)


def shared_work(work: Callable[[PartitionInput], Any]) -> Delayed:
    """A pass's work, shared. It checks its worker's release, and brings the user's code with it."""
    return shared(with_worker_checks(with_shipped_code(work)))


@dataclass(frozen=True)
class _LocalTicker(Ticker):
    """The ticker of a task that runs in the process of its meter."""

    def __call__(self, rows: int, reused: int = 0) -> None:
        stop_if_abandoned()
        with _reporting:
            if meter := _local_meters.get(self.topic or ""):
                meter.receive((None, [(self.partition, rows, reused)]))


def _run(part: Any, work: Callable[[Any], Any], *made: Reader) -> Any:
    with single_threaded():
        return work(replace(part, readers=made) if made else part)


def partition_input(
    table: Table, request: Request, partitions: Sequence[Partition], topic: str | None, number: int
) -> tuple[PartitionInput, list[Delayed]]:
    """A partition's input. If the source is a Dask collection, its readers come apart, as tasks to depend on."""
    spans = partitions[number]
    readers: list[Any] = [table.files[span.file].reader(request, span.start, span.stop) for span in spans]
    made = readers if isinstance(readers[0], Delayed) else []
    ticker = Ticker if active_client() else _LocalTicker
    return PartitionInput(number, spans, () if made else readers, ticker(topic, number)), made


def tasks(
    name: str,
    work: Callable[[PartitionInput], Any],
    table: Table,
    request: Request,
    partitions: Sequence[Partition],
    topic: str | None = None,
) -> list[Delayed]:
    """A task for each partition, for results that are not merged. They share one copy of `work` on each worker."""
    common = shared_work(work)
    token = uuid.uuid4().hex
    results = []
    for number in range(len(partitions)):
        part, made = partition_input(table, request, partitions, topic, number)
        task = delayed(partial(_run, part), name=name)
        results.append(task(common, *made, dask_key_name=(f"{name}-{token}", number)))
    return results


def here(
    work: Callable[[PartitionInput], Any], table: Table, request: Request, partitions: Sequence[Partition]
) -> list[Any]:
    """The work on each partition of a table in memory, in this thread and without tasks."""
    inputs = (partition_input(table, request, partitions, None, number) for number in range(len(partitions)))
    return [_run(part, work) for part, _ in inputs]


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


def mapped(name: str, work: Callable[[Any], Any], items: Sequence[Any]) -> list[Any]:
    """The work on each item, in a task of its own that may run on any worker."""
    work = with_shipped_code(work)
    name = f"{name}-{uuid.uuid4().hex}"
    parts = [Task((name, number), _run, item, work) for number, item in enumerate(items)]
    whole = Task(f"gather-{name}", list, List(*(part.ref() for part in parts)))
    return computed(Delayed(whole.key, {task.key: task for task in (*parts, whole)}))


def on_workers(location: str, call: Callable[[Any], Any], items: Sequence[Any]) -> Iterable[Any]:
    """`call` on every item, in order. A cluster shares the calls, which concern files at or beside `location`."""
    if len(items) <= _BATCH_ITEMS or not active_client():
        return concurrently(location, call, items)
    batches = [items[first : first + _BATCH_ITEMS] for first in range(0, len(items), _BATCH_ITEMS)]
    return chain.from_iterable(mapped("files", partial(_on_batch, location, call), batches))


def _on_batch(location: str, call: Callable[[Any], Any], items: Sequence[Any]) -> list[Any]:
    refuse_unseen(location)
    return list(concurrently(location, call, items))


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
