"""A pass that reads only the partitions whose results are not saved.

The merges of whole subtrees are saved too, so a pass over n old partitions loads about log n results. The
tree is that of graph.merged, and so are the bits.
"""

import uuid
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any, Generic, Protocol, TypeVar

from dask.delayed import Delayed, delayed

from blr_dask.arrays.threads import single_threaded
from blr_dask.execution import graph
from blr_dask.execution.graph import FAN_IN
from blr_dask.rows.partition import Partition, PartitionInput, rows_of
from blr_dask.sources import Request, Table
from blr_dask.storage.cache import StatisticsCache
from blr_dask.storage.packing import digest

T = TypeVar("T")


class Reusable(Protocol[T]):
    """The work of a pass whose results can be saved."""

    def __call__(self, part: PartitionInput) -> T: ...

    def merge(self, left: T, right: T) -> T: ...

    def key(self, partition: Partition) -> str | None:
        """The name under which a partition's result is saved; None if it cannot be."""

    def as_tree(self, result: T) -> Any:
        """The result as plain values, or None if this pass saves nothing."""

    def from_tree(self, tree: Any) -> T | None:
        """The saved result, or None if it no longer applies."""


@dataclass(frozen=True)
class Reused(Generic[T]):
    """A pass's result, how many source rows were read for it, and the keys of what is saved of it."""

    result: T
    rows_read: int
    keys: Sequence[str] = ()

    def __sizeof__(self) -> int:
        """Dask decides by this where to merge, and when a worker is short of memory."""
        return self.result.__sizeof__()


class LostMergeError(Exception):
    """A saved merge was listed, but is damaged."""


@dataclass(frozen=True)
class _Saving:
    """The tasks of the pass."""

    work: Reusable[Any]
    cache: StatisticsCache

    def __call__(self, part: PartitionInput) -> Reused[Any]:
        key = self.work.key(part.spans)
        if (result := self.loaded(key)) is not None:
            part.tick(part.rows, reused=part.rows)
            return Reused(result, 0)
        return self.saved(key, Reused(self.work(part), part.rows))

    def loaded(self, key: str | None) -> Any:
        tree = self.cache.get(key) if key else None
        return None if tree is None else self.work.from_tree(tree)

    def saved(self, key: str | None, reused: Reused[Any]) -> Reused[Any]:
        if key and (tree := self.work.as_tree(reused.result)) is not None:
            self.cache.put(key, tree)
        return reused


def _load(saving: _Saving, key: str) -> Reused[Any]:
    with single_threaded():
        if (result := saving.loaded(key)) is None:
            raise LostMergeError
    return Reused(result, 0)


def _merge(saving: _Saving, key: str | None, *parts: Reused[Any]) -> Reused[Any]:
    with single_threaded():
        result = reduce(saving.work.merge, (each.result for each in parts))
        return saving.saved(key, Reused(result, sum(each.rows_read for each in parts)))


@dataclass(frozen=True)
class Node:
    """A subtree over partitions `start` to `stop`. Only a full one has a key, since the others will change."""

    start: int
    stop: int
    key: str | None
    children: Sequence["Node"] = ()

    def walk(self, pruned: set[str]) -> list["Node"]:
        """This node and those beneath it, but none beneath a pruned one."""
        below = () if self.key in pruned else self.children
        return [self, *(node for child in below for node in child.walk(pruned))]


def merge_tree(keys: Sequence[str | None]) -> Node:
    """The tree over partitions that have these keys."""
    nodes = [Node(number, number + 1, key) for number, key in enumerate(keys)]
    while len(nodes) > 1:
        groups = [nodes[at : at + FAN_IN] for at in range(0, len(nodes), FAN_IN)]
        nodes = []
        for group in groups:
            own = [each.key for each in group]
            key = digest(own) if len(own) == FAN_IN and all(own) else None
            nodes.append(Node(group[0].start, group[-1].stop, key, group))
    return nodes[0]


def reduced(
    label: str,
    work: Reusable[T],
    table: Table,
    request: Request,
    partitions: Sequence[Partition],
    cache: StatisticsCache | None,
) -> Reused[T]:
    """One whole pass, as graph.reduced, which takes what it can from the cache and adds the rest to it."""
    if cache is None:
        result = graph.reduced(label, work, work.merge, table, request, partitions)
        return Reused(result, sum(map(rows_of, partitions)))
    root = merge_tree([work.key(partition) for partition in partitions])
    saving = _Saving(work, cache)
    nodes = root.walk(set())
    listed = cache.keys()

    def run(merges: set[str]) -> Reused[T]:
        spared = sum(
            rows_of(partition)
            for node in root.walk(merges)
            if node.key in merges
            for partition in partitions[node.start : node.stop]
        )
        with graph.metered(label, partitions, spared) as topic:
            leaves = graph.Leaves(label.split()[0].lower(), saving, table, request, topic)
            shared = graph.shared(saving)
            token = uuid.uuid4().hex
            load = delayed(_load, name="load")
            merge = delayed(_merge, name="merge")

            def task(node: Node, depth: int) -> Delayed:
                if not node.children:
                    return leaves.task(node.start, partitions[node.start])
                if node.key in merges:
                    return load(shared, node.key, dask_key_name=(f"load-{token}", node.start))
                parts = [task(child, depth + 1) for child in node.children]
                return merge(shared, node.key, *parts, dask_key_name=(f"merge-{token}{depth}", node.start))

            return graph.computed(task(root, 0))

    try:
        found = run({node.key for node in nodes if node.children and node.key in listed and node.key})
    except LostMergeError:
        found = run(set())
    return Reused(found.result, found.rows_read, [node.key for node in nodes if node.key])
