"""The merge tree: its shape whatever the tasks, how many tasks there are, and what a broken pass leaves."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import pytest
from dask.callbacks import Callback

from blr_dask.execution import plan
from blr_dask.execution.reduction import reduced_with_cache
from blr_dask.execution.threads import Threads, on_threads
from blr_dask.model_spec import ModelSpec
from blr_dask.sources import Request
from blr_dask.storage.cache import StatisticsCache
from blr_dask.storage.packing import digest

REQUEST = Request(("t",))


@dataclass(frozen=True)
class Bracketing:
    """A merge that is not associative, so that its result spells out the tree."""

    fails_at: int | None = None

    def __call__(self, part):
        if part.number == self.fails_at:
            raise KeyboardInterrupt
        return str(part.number)

    def merge(self, left, right):
        return f"({left} {right})"

    def key(self, partition):
        return digest(partition[0].start)

    def as_tree(self, result):
        return {"text": result}

    def from_tree(self, tree):
        return tree["text"]


def expected(count):
    nodes = [str(number) for number in range(count)]
    while len(nodes) > 1:
        fours = [nodes[at : at + 4] for at in range(0, len(nodes), 4)]
        nodes = [
            "(" * (len(four) - 1) + four[0] + "".join(f" {each})" for each in four[1:]) for four in fours
        ]
    return nodes[0]


def run(count, threads, work=Bracketing(), cache=None):
    """The pass over partitions of one row, and how many tasks it took."""
    spec = ModelSpec.parse({"target": "t", "features": []})
    table = spec.opened(pd.DataFrame({"t": np.zeros(count)}), REQUEST)
    tasks = []
    with on_threads(Threads(threads, lambda _: None)), Callback(pretask=lambda key, *_: tasks.append(key)):
        found = reduced_with_cache("Testing", work, table, REQUEST, plan.plan(table, REQUEST, 1), cache)
    return found, len(tasks)


def test_the_tree_is_the_same_however_it_is_divided_into_tasks():
    few, few_tasks = run(4000, threads=2)
    many, many_tasks = run(4000, threads=64)
    assert few.result == many.result == expected(4000)
    assert few_tasks < 100
    assert many_tasks > 4000


def test_a_large_cluster_gets_several_partitions_in_a_task():
    found, tasks = run(4096, threads=200)
    assert found.result == expected(4096)
    assert 4 * 200 <= tasks < 1400


def test_a_pass_that_dies_within_a_task_resumes_from_its_last_partition(tmp_path):
    cache = StatisticsCache(str(tmp_path), "first")
    with pytest.raises(KeyboardInterrupt):
        run(300, 1, Bracketing(fails_at=139), cache)
    saved = sum(digest(number) in cache.keys() for number in range(300))  # noqa: SIM118
    assert all(cache.get(digest(number)) for number in range(128, 139))
    resumed, _ = run(300, 1, cache=cache)
    assert resumed.result == expected(300)
    assert resumed.rows_read == 300 - saved


def test_a_damaged_subtree_is_merged_again_from_what_lies_beneath_it(tmp_path):
    cache = StatisticsCache(str(tmp_path), "first")
    first, _ = run(16, 2, cache=cache)
    (tmp_path / f"{first.keys[0]}.npz").write_bytes(b"torn")
    again, _ = run(16, 2, cache=cache)
    assert again == replace(first, rows_read=0)
