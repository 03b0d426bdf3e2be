"""A task per partition, a fixed merge tree over them, and its run on the active client."""

import sys
import uuid
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import Any

import dask
from dask.delayed import Delayed, delayed

from blr_dask.core.threads import single_threaded
from blr_dask.engine.dask.cluster_release import pinned
from blr_dask.engine.dask.plan import Partition, rows_of
from blr_dask.engine.dask.progress import Meter, Ticker
from blr_dask.sources import Reader, Request, Table
from blr_dask.store.packing import digest

FAN_IN = 4


@dataclass(frozen=True)
class PartitionInput:
    """What a task is given: its partition, and a reader for each span of it."""

    number: int
    spans: Partition
    readers: Sequence[Reader]
    tick: Ticker

    @property
    def rows(self) -> int:
        return rows_of(self.spans)

    def key(self, *context: Any) -> str | None:
        """Names these rows as they are stored now, wherever the source lies; None if they are in memory."""
        prints = [reader.fingerprint() for reader in self.readers]
        if None in prints:
            return None
        return digest(
            [context, prints, [(span.name, span.start, span.stop, span.band) for span in self.spans]]
        )


def active_client() -> Any:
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


def _run(part: PartitionInput, work: Callable[[PartitionInput], Any], *made: Reader) -> Any:
    with single_threaded():
        return work(replace(part, readers=made) if made else part)


def _folded(merge: Callable[[Any, Any], Any], *results: Any) -> Any:
    with single_threaded():
        return reduce(merge, results)


def tasks(
    name: str,
    work: Callable[[PartitionInput], Any],
    table: Table,
    request: Request,
    partitions: Sequence[Partition],
    topic: str | None = None,
) -> list[Delayed]:
    settings, token, result = shared(pinned(work)), uuid.uuid4().hex, []
    for number, spans in enumerate(partitions):
        readers: list[Any] = [table.files[span.file].reader(request, span.start, span.stop) for span in spans]
        made = readers if isinstance(readers[0], Delayed) else []
        part = PartitionInput(number, spans, () if made else readers, Ticker(topic, number))
        task = delayed(partial(_run, part), name=name)
        result.append(task(settings, *made, dask_key_name=(f"{name}-{token}", number)))
    return result


def merged(results: Sequence[Delayed], merge: Callable[[Any, Any], Any]) -> Delayed:
    """Neighbours merge in order, in a tree that only the number of partitions decides."""
    folding, how = delayed(_folded, name="merge"), shared(merge)
    while len(results) > 1:
        name = f"merge-{uuid.uuid4().hex}"
        results = [
            folding(how, *results[at : at + FAN_IN], dask_key_name=(name, at))
            for at in range(0, len(results), FAN_IN)
        ]
    return results[0]


@contextmanager
def metered(label: str, partitions: Sequence[Partition]) -> Iterator[str | None]:
    """Yields the topic on which the tasks of a pass report."""
    total = sum(map(rows_of, partitions))
    meter, client = Meter(label, total), active_client()
    meter.show(0)
    if listening := bool(client and meter.topic):
        client.subscribe_topic(meter.topic, meter.receive)
    try:
        yield meter.topic if listening else None
    finally:
        if listening and client.status == "running":
            client.unsubscribe_topic(meter.topic)
    meter.show(total)


@contextmanager
def _sending() -> Iterator[None]:
    with warnings.catch_warnings():
        # A posterior must be in the graph, not scattered, to survive the death of the worker that has it.
        warnings.filterwarnings("ignore", "Sending large graph")
        yield


def computed(result: Delayed) -> Any:
    with _sending():
        return dask.compute(result, optimize_graph=False)[0]


def held(result: Delayed) -> Delayed:
    """Started now, and left on the workers for later tasks."""
    with _sending():
        return dask.persist(result, optimize_graph=False)[0]


def applied(function: Callable[[Any], Any], result: Delayed, name: str) -> Any:
    """The function's value on a worker, so that only that value reaches the client."""
    return computed(delayed(_applied, name=name)(shared(function), result))


def _applied(function: Callable[[Any], Any], value: Any) -> Any:
    with single_threaded():
        return function(value)


def reduced(
    label: str,
    work: Callable[[PartitionInput], Any],
    merge: Callable[[Any, Any], Any],
    table: Table,
    request: Request,
    partitions: Sequence[Partition],
) -> Any:
    """One whole pass."""
    with metered(label, partitions) as topic:
        return computed(
            merged(tasks(label.split()[0].lower(), work, table, request, partitions, topic), merge)
        )
