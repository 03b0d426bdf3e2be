"""The one reduction: some work on each partition, and a merge of the results in a fixed tree.

Neighbours merge in order, in a tree that only the number of partitions decides. So the bits of the result
depend neither on the cluster, nor on how the tree is divided into tasks, nor on what was saved.

With a cache, each partition's result is saved, and so is each full subtree's. A pass over n old partitions
then loads about log n results, and a pass that was killed resumes.
"""

import pickle
import uuid
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial, reduce
from itertools import chain
from typing import Any, Protocol, TypeVar

from dask.delayed import Delayed, delayed
from dask.highlevelgraph import HighLevelGraph
from dask.sizeof import sizeof
from dask.task_spec import Task, TaskRef

from blr_dask.arrays.threads import single_threaded
from blr_dask.execution import graph
from blr_dask.rows.partition import Partition, PartitionInput, rows_of
from blr_dask.sources import Reader, Request, Table
from blr_dask.storage.cache import StatisticsCache
from blr_dask.storage.packing import digest

FAN_IN = 4
_TASKS_A_THREAD = 16  # at least, so that the threads end at about the same time
_FEWEST_TASKS_A_THREAD = 4  # where more would be over _USUAL_TASKS, and keep the scheduler busy
_USUAL_TASKS = 1024
_MOST_LEAVES = 64  # in one task, which is the most that a lost worker's thread has to do again
_MOST_ROWS = 2**24  # in a task of several partitions; beside that much work the scheduler's share is small

T = TypeVar("T")
Work = Callable[[PartitionInput], Any]


class Reusable(Protocol[T]):
    """The work of a pass whose results can be saved."""

    def __call__(self, part: PartitionInput) -> Any:
        """A partition's result or, in a pass with shards, a mapping from each shard to its result."""

    def merge(self, left: T, right: T) -> T:
        """The result of two adjacent runs of partitions."""

    def key(self, partition: Partition) -> str | None:
        """The name under which a partition's result is saved; None if it cannot be."""

    def as_tree(self, result: T) -> Any:
        """The result as plain values, or None if this pass saves nothing."""

    def from_tree(self, tree: Any) -> T | None:
        """The saved result, or None if it no longer applies."""


@dataclass(frozen=True)
class Shards:
    """Parts of a result that is too large for one process, each of which is merged apart from the others.

    `finish` adds the tasks that turn a merged shard into something small enough to send to the client.
    """

    numbers: Sequence[int]
    finish: Callable[[Delayed], Any]


@dataclass(frozen=True)
class Reduced:
    """A pass's result, how many source rows were read for it, and the keys of what is saved of it.

    With shards, the result is a list of what each one finished as.
    """

    result: Any
    rows_read: int
    keys: Sequence[str]


class _LostSubtreeError(Exception):
    """A subtree's result was listed in the cache, but is damaged or no longer applies."""


@dataclass(frozen=True)
class _Node:
    """A subtree over partitions `start` to `stop`. Only a full one has a key, since the others will change.

    A node without children is a partition to read if it has a `part`, and otherwise a saved result to load.
    """

    start: int
    stop: int
    key: str | None
    children: Sequence["_Node"] = ()
    part: PartitionInput | None = None

    def walk(self) -> Iterator["_Node"]:
        """This node and those beneath it."""
        yield self
        for child in self.children:
            yield from child.walk()

    def shard_key(self, shard: int) -> str | None:
        """The name under which one shard of its result is saved."""
        return digest([self.key, shard]) if self.key and shard else self.key

    @cached_property
    def leaves(self) -> int:
        """How many partitions it reads and results it loads."""
        return sum(child.leaves for child in self.children) or 1

    @cached_property
    def rows(self) -> int:
        """How many rows its partitions to read have."""
        return self.part.rows if self.part else sum(child.rows for child in self.children)


def _merge_tree(keys: Sequence[str | None]) -> _Node:
    """The tree over partitions that have these keys."""
    nodes = [_Node(number, number + 1, key) for number, key in enumerate(keys)]
    while len(nodes) > 1:
        families = [nodes[at : at + FAN_IN] for at in range(0, len(nodes), FAN_IN)]
        nodes = []
        for children in families:
            own = [child.key for child in children]
            key = digest(own) if len(own) == FAN_IN and all(own) else None
            nodes.append(_Node(children[0].start, children[-1].stop, key, children))
    return nodes[0]


@dataclass(frozen=True)
class _Partial:
    """A subtree's results by shard, and how many rows were read for them."""

    results: Mapping[int, Any]
    rows_read: int = 0

    def __sizeof__(self) -> int:
        """Dask decides by this where to merge, and when a worker is short of memory."""
        return sum(map(sizeof, self.results.values()))

    def only(self, shard: int) -> "_Partial":
        return _Partial({shard: self.results[shard]}, self.rows_read)


@dataclass(frozen=True)
class _Merger:
    """What a worker needs to merge results and, where nodes have keys, to save and load them."""

    merge: Callable[[Any, Any], Any]
    is_sharded: bool = False
    reusable: Reusable[Any] | None = None
    cache: StatisticsCache | None = None

    def subtree(self, node: _Node, shards: Sequence[int], work: Work) -> _Partial:
        """A node's result: from the cache, or else from its children one after another, or from its rows."""
        if (found := self._loaded(node, shards)) is not None:
            for part in filter(None, (each.part for each in node.walk())):
                part.tick(part.rows, reused=part.rows)
            return found
        if node.children:
            return self.merged(node, (self.subtree(child, shards, work) for child in node.children))
        if node.part is None:
            raise _LostSubtreeError
        result = work(node.part)
        return self._saved(node, _Partial(result if self.is_sharded else {0: result}, node.part.rows))

    def merged(self, node: _Node, children: Iterator[_Partial]) -> _Partial:
        """A node's result from those of its children, which are let go as soon as they are merged."""
        return self._saved(node, reduce(self._pair, children))

    def _pair(self, left: _Partial, right: _Partial) -> _Partial:
        results = {shard: self.merge(each, right.results[shard]) for shard, each in left.results.items()}
        return _Partial(results, left.rows_read + right.rows_read)

    def _loaded(self, node: _Node, shards: Sequence[int]) -> _Partial | None:
        results = {}
        for shard in shards:
            if not (self.reusable and self.cache and (key := node.shard_key(shard))):
                return None
            if (tree := self.cache.get(key)) is None or (result := self.reusable.from_tree(tree)) is None:
                return None
            results[shard] = result
        return _Partial(results)

    def _saved(self, node: _Node, found: _Partial) -> _Partial:
        for shard, result in found.results.items():
            if not (self.reusable and self.cache and (key := node.shard_key(shard))):
                break
            if (tree := self.reusable.as_tree(result)) is not None:
                self.cache.put(key, tree)
        return found


def _sealed(node: _Node) -> _Node | bytes:
    """The node as bytes, which a scheduler passes on without unpickling every reader. Rows in memory are not copied."""
    first = next(filter(None, (each.part for each in node.walk())), None)
    if not first or first.spans[0].is_in_memory or not graph.active_client():
        return node
    from distributed.protocol.pickle import dumps  # `distributed` is slow to import

    return dumps(node)


def _subtree_task(
    sealed: _Node | bytes, shards: Sequence[int], merger: _Merger, work: Work, *made: Reader
) -> _Partial:
    node = pickle.loads(sealed) if isinstance(sealed, bytes) else sealed
    if node.part and made:
        node = replace(node, part=replace(node.part, readers=made))
    with single_threaded():
        return merger.subtree(node, shards, work)


def _merge_task(node: _Node, merger: _Merger, *children: _Partial) -> _Partial:
    with single_threaded():
        return merger.merged(node, iter(children))


def _result(found: _Partial, shard: int = 0) -> Any:
    return found.results[shard]


class _TaskBuilder:
    """The Dask tasks of one tree. A task computes as large a subtree as keeps every thread busy."""

    def __init__(self, name: str, work: Work, merger: _Merger, shards: Sequence[int]) -> None:
        self._name = name
        self._token = uuid.uuid4().hex
        self._work = graph.shared_work(work)
        self._merger = graph.shared(merger)
        self._shards = shards
        self._made: dict[int, Sequence[Delayed]] = {}  # readers that Dask has yet to compute, by partition
        self._reading: dict[int, TaskRef] = {}
        self._tasks: dict[Any, Task] = {}

    def with_inputs(
        self, node: _Node, inputs: Callable[[int], tuple[PartitionInput, list[Delayed]]]
    ) -> _Node:
        """With a `part` for each partition."""
        if node.children:
            return replace(node, children=[self.with_inputs(child, inputs) for child in node.children])
        if node.stop - node.start > 1:
            return node
        part, made = inputs(node.start)
        if made:
            self._made[node.start] = made
        return replace(node, part=part)

    def roots(self, root: _Node) -> list[Delayed]:
        """The last task of each shard."""
        most = self._most_leaves(root.leaves)
        last = [self._task(root, shard, most) for shard in self._shards]
        needed: list[Any] = [self._work, self._merger, *chain.from_iterable(self._made.values())]
        layers = HighLevelGraph.from_collections(self._token, self._tasks, needed)
        return [Delayed(each.key, layers, layer=self._token) for each in last]

    def _most_leaves(self, leaves: int) -> int:
        if self._made or len(self._shards) > 1:  # then one partition's inputs or results are already large
            return 0
        if leaves < _TASKS_A_THREAD:
            return 0
        each = leaves // graph.thread_count()
        for_scheduler = min(leaves // _USUAL_TASKS, each // _FEWEST_TASKS_A_THREAD)
        return min(max(each // _TASKS_A_THREAD, for_scheduler), _MOST_LEAVES)

    def _task(self, node: _Node, shard: int, most_leaves: int, depth: int = 0) -> TaskRef:
        merger = TaskRef(self._merger.key)
        work = TaskRef(self._work.key)
        if node.children and (node.leaves > most_leaves or node.rows > _MOST_ROWS):
            children = [self._task(child, shard, most_leaves, depth + 1) for child in node.children]
            alone = replace(node, children=())
            return self._call("merge", (depth, shard, node.start), _merge_task, alone, merger, *children)
        if not (node.part or node.children):
            return self._call("load", (shard, node.start), _subtree_task, node, [shard], merger, work)
        if node.start not in self._reading:
            made = (TaskRef(each.key) for each in self._made.get(node.start, ()))
            arguments = (_sealed(node), self._shards, merger, work, *made)
            self._reading[node.start] = self._call(self._name, (node.start,), _subtree_task, *arguments)
        if len(self._shards) == 1:
            return self._reading[node.start]
        return self._call("shard", (shard, node.start), _Partial.only, self._reading[node.start], shard)

    def _call(
        self, name: str, place: tuple[int, ...], function: Callable[..., Any], *arguments: Any
    ) -> TaskRef:
        key: Any = (f"{name}-{self._token}", *place)
        self._tasks[key] = Task(key, function, *arguments)
        return TaskRef(key)


def _pruned(node: _Node, shards: Sequence[int], listed: Collection[str]) -> _Node:
    """Without what lies beneath the subtrees of which every shard is listed in the cache."""
    if not node.children:
        return node
    if all(node.shard_key(shard) in listed for shard in shards):
        return replace(node, children=())
    return replace(node, children=[_pruned(child, shards, listed) for child in node.children])


def _run(
    label: str,
    work: Work,
    merger: _Merger,
    table: Table,
    request: Request,
    partitions: Sequence[Partition],
    root: _Node,
    shards: Shards | None = None,
) -> tuple[Any, int]:
    """The result of a tree, and how many rows were read."""
    saved = [node for node in root.walk() if not node.children and node.stop - node.start > 1]
    spared = sum(rows_of(partition) for node in saved for partition in partitions[node.start : node.stop])
    with graph.metered(label, partitions, spared) as topic:
        builder = _TaskBuilder(label.split()[0].lower(), work, merger, shards.numbers if shards else [0])
        inputs = partial(graph.partition_input, table, request, partitions, topic)
        roots = builder.roots(builder.with_inputs(root, inputs))
        if shards is None:
            found = graph.computed(roots[0])
            return _result(found), found.rows_read
        finished = [
            shards.finish(delayed(_result)(*pair)) for pair in zip(roots, shards.numbers, strict=True)
        ]
        return graph.computed(delayed((finished, roots[0].rows_read)))


def reduced(
    label: str,
    work: Work,
    merge: Callable[[Any, Any], Any],
    table: Table,
    request: Request,
    partitions: Sequence[Partition],
) -> Any:
    """One whole pass that saves nothing: `work` on each partition, and the merge of the results."""
    root = _merge_tree([None] * len(partitions))
    return _run(label, work, _Merger(merge), table, request, partitions, root)[0]


def reduced_with_cache(
    label: str,
    work: Reusable[Any],
    table: Table,
    request: Request,
    partitions: Sequence[Partition],
    cache: StatisticsCache | None,
    shards: Shards | None = None,
) -> Reduced:
    """One whole pass, which takes what it can from the cache, if there is one, and adds the rest to it."""
    numbers = shards.numbers if shards else [0]
    root = _merge_tree([work.key(partition) if cache else None for partition in partitions])
    keys = [key for node in root.walk() for shard in numbers if (key := node.shard_key(shard))]
    merger = _Merger(work.merge, shards is not None, work, cache)
    run = partial(_run, label, work, merger, table, request, partitions, shards=shards)
    try:
        result, rows_read = run(_pruned(root, numbers, cache.keys()) if cache else root)
    except _LostSubtreeError:
        result, rows_read = run(root)
    return Reduced(result, rows_read, keys)


def merged(results: Sequence[Delayed], merge: Callable[[Any, Any], Any]) -> Delayed:
    """The merge, in the same tree, of results that other tasks make."""
    how = graph.shared(merge)

    def task(node: _Node) -> Delayed:
        return delayed(reduce)(how, [*map(task, node.children)]) if node.children else results[node.start]

    return task(_merge_tree([None] * len(results)))
