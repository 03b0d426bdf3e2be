"""The graph of a pass by groups: each shard merges up the usual tree on its own, and is solved where it ends.

So no process holds every group's statistic, and the client receives only posteriors.
A strand of the graph is one shard, or the census.
"""

import logging
import uuid
from collections.abc import Sequence
from dataclasses import dataclass
from operator import getitem
from typing import Any

from dask.delayed import Delayed, delayed

from blr_dask.arrays.threads import single_threaded
from blr_dask.errors import BlrError
from blr_dask.execution import graph
from blr_dask.execution.reuse import LostMergeError, Node, merge_tree
from blr_dask.execution.row_sets import RowSet
from blr_dask.fitting.groups.accumulate import CENSUS, GroupAccumulation, Shard
from blr_dask.fitting.groups.census import GroupCensus
from blr_dask.rows.partition import rows_of
from blr_dask.solvers.groups.solver import GroupSolver, Solved
from blr_dask.solvers.groups.statistic import GroupStatistic
from blr_dask.storage.cache import StatisticsCache
from blr_dask.storage.packing import digest

log = logging.getLogger("blr_dask")
_SOLVES = 8  # tasks for each shard
_FEWEST_GROUPS = 2048  # that are worth a task


@dataclass(frozen=True)
class GroupPass:
    """What the rows held, the batches of groups, how many rows were read, and the keys of what is saved."""

    census: GroupCensus
    batches: Sequence[Solved]
    rows_read: int
    cache_keys: Sequence[str]


@dataclass(frozen=True)
class _Steps:
    """What the tasks share."""

    work: GroupAccumulation
    solver: GroupSolver
    cache: StatisticsCache | None

    def key(self, node: Node, strand: int) -> str | None:
        return node.key and (node.key if strand == CENSUS else digest([node.key, self.work.identity, strand]))


def _load(steps: _Steps, key: str, strand: int) -> GroupCensus | Shard:
    if steps.cache is None or (tree := steps.cache.get(key)) is None:
        raise LostMergeError
    return GroupCensus.from_tree(tree) if strand == CENSUS else Shard.from_tree(tree)


def _merge(steps: _Steps, key: str | None, strand: int, *parts: Any) -> GroupCensus | Shard:
    result = parts[0]
    if len(parts) > 1:
        result = GroupCensus.joined(parts) if strand == CENSUS else steps.work.merged(parts)
    if key and steps.cache:
        steps.cache.put(key, result.as_tree())
    return result


def _close(steps: _Steps, shard: Shard) -> list[GroupStatistic]:
    """The shard's final statistic, in pieces to solve."""
    whole = (steps.work.merged([shard], is_whole=True) if shard.boundary else shard).statistic
    if not whole.is_finite:
        raise BlrError("The sums of squares overflow float64. Rescale the largest inputs or the target.")
    step = max(-(-len(whole.keys) // _SOLVES), _FEWEST_GROUPS)
    return [whole.part(piece * step, (piece + 1) * step) for piece in range(_SOLVES)]


def _solve(steps: _Steps, statistic: GroupStatistic) -> list[Solved]:
    with single_threaded():
        return steps.solver(statistic)


def run_pass(
    work: GroupAccumulation, solver: GroupSolver, rows: RowSet, cache: StatisticsCache | None
) -> GroupPass:
    """Accumulate and solve, reading only the partitions of which the cache lacks something."""
    root = merge_tree([work.key(partition) if cache else None for partition in rows.partitions])
    sweeps = work.sweeps()
    done = list[GroupPass]()
    if len(sweeps) > 1:
        log.info(
            "Reading the rows %d times, since a worker has room for only some of the cells.", len(sweeps)
        )
    for sweep in sweeps:
        steps = _Steps(sweep, solver, cache)
        try:
            done.append(_run(steps, rows, root, cache.keys() if cache else set()))
        except LostMergeError:
            done.append(_run(steps, rows, root, set()))
    return GroupPass(
        census=done[0].census,
        batches=[batch for each in done for batch in each.batches],
        rows_read=max(each.rows_read for each in done),
        cache_keys=list(dict.fromkeys(key for each in done for key in each.cache_keys)),
    )


def _run(steps: _Steps, rows: RowSet, root: Node, saved: set[str]) -> GroupPass:
    strands = [CENSUS, *steps.work.shards]
    token = uuid.uuid4().hex

    def unsaved(node: Node, strand: int) -> set[int]:
        if steps.key(node, strand) in saved:
            return set()
        if not node.children:
            return {node.start}
        return {number for child in node.children for number in unsaved(child, strand)}

    def called(function: Any, *place: int) -> Any:
        name = f"{function.__name__.strip('_')}-{token}"
        return lambda *arguments: delayed(function, name=name)(*arguments, dask_key_name=(name, *place))

    def task(node: Node, strand: int, depth: int = 0) -> Delayed:
        key = steps.key(node, strand)
        place = (strand, depth, node.start)
        if key in saved:
            return called(_load, *place)(shared, key, strand)
        parts = [task(child, strand, depth + 1) for child in node.children]
        parts = parts or [called(getitem, *place)(leaves[node.start], strand)]
        return called(_merge, *place)(shared, key, strand, *parts)

    numbers = sorted({number for strand in strands for number in unsaved(root, strand)})
    read = sum(rows_of(rows.partitions[number]) for number in numbers)
    with graph.metered("Fitting", rows.partitions, rows.rows - read) as topic:
        maker = graph.Leaves("fitting", steps.work, rows.table, steps.work.pipeline.request, topic)
        leaves = {number: maker.task(number, rows.partitions[number]) for number in numbers}
        shared = graph.shared(steps)
        solves = list[Delayed]()
        for strand in steps.work.shards:
            pieces = called(_close, strand)(shared, task(root, strand))
            solves += [called(_solve, strand, piece)(shared, pieces[piece]) for piece in range(_SOLVES)]
        census, *solved = graph.computed(delayed([task(root, CENSUS), *solves]))
    keys = [key for node in root.walk(set()) for strand in strands if (key := steps.key(node, strand))]
    return GroupPass(census, [batch for batches in solved for batch in batches], read, keys)
