"""The costs that more workers do not shrink: the client's and the scheduler's time, and the saved statistics."""

import shutil
import time
from collections.abc import Callable
from functools import partial
from operator import add, attrgetter
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from distributed import Client

import blr_dask
from blr_dask.execution import graph
from blr_dask.execution.cluster.client import connected
from blr_dask.execution.progress import watching
from blr_dask.execution.row_sets import RowSet
from blr_dask.jobs import Job, steps
from blr_dask.rows.pipeline import RowPipeline
from blr_dask.sources import Request, open_table

_FILES = 10_000
_PARTITION_ROWS = 100  # a file has two partitions
_LARGE_CLUSTER = 1000
_IDLE_SECONDS = 2
_FEATURES = [{"kind": "linear", "columns": ["x"]}, {"kind": "categorical", "columns": ["shop"]}]
_WIDE_MODELS = {
    "a factor of 1,000 levels": [{"kind": "categorical", "columns": ["item"]}],
    "two factors of 500 levels": [{"kind": "categorical", "columns": ["shop", "brand"]}],
    "two splines of 500 weights": [{"kind": "spline", "columns": ["x", "z"], "size": 500}],
}


def _write_file(folder: Path, number: int) -> None:
    random = np.random.default_rng(number)
    x = random.standard_normal(2 * _PARTITION_ROWS)
    shop = random.integers(5, size=len(x))
    table = pa.table({"x": x, "shop": shop, "t": random.normal(x + shop)})
    pq.write_table(table, folder / f"{number:05d}.parquet", row_group_size=_PARTITION_ROWS)


def _measured(name: str, client: Client, work: Callable[[], Any]) -> Any:
    """The scheduler of a local cluster runs in this process, so this process's CPU time is the serial share.

    It includes what the scheduler spends on heartbeats and monitoring, which follows the time waited.
    """
    began = time.process_time()
    time.sleep(_IDLE_SECONDS)
    idle_rate = (time.process_time() - began) / _IDLE_SECONDS

    def now() -> np.ndarray:
        tasks = sum(each.state_counts["memory"] for each in client.cluster.scheduler.task_prefixes.values())
        return np.array([time.process_time(), time.thread_time(), time.monotonic(), tasks])

    before = now()
    with watching(lambda progress: None):  # as a command does
        answer = work()
    seconds, own, waited, tasks = now() - before
    print(
        f"  {name:<44}{seconds:6.1f} s serial in {tasks:6,.0f} tasks: the client took {own:.1f} s, and an idle "
        f"scheduler would take {idle_rate * waited:.1f} s",
        flush=True,
    )
    return answer


def _bytes_in(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def saved_sizes(folder: Path) -> None:
    """Twelve small files, and models of 1,000 features."""
    (source := folder / "months").mkdir()
    random = np.random.default_rng(0)
    levels = {"item": 1000, "shop": 500, "brand": 500}
    for month in range(12):
        frame = pd.DataFrame({name: random.integers(count, size=1500) for name, count in levels.items()})
        frame[["x", "z", "t"]] = random.uniform(size=(len(frame), 3))
        frame.to_parquet(source / f"{month}.parquet")
    for number, (name, features) in enumerate(_WIDE_MODELS.items()):
        model = folder / f"wide-{number}"
        keys = {"source": str(source), "target": "t", "features": features, "model": str(model)}
        steps.train(Job.parse(keys), True)
        saved = _bytes_in(model / "saved")
        times = saved / _bytes_in(source)
        print(
            f"  {name:<44}{saved / 1e6:6.1f} MB saved, {times:.1f} times the source (target: 20)", flush=True
        )


def serial_share(folder: Path, files: int, workers: int) -> None:
    """The rows are few, so that the workers end soon. What is serial does not depend on their number."""
    (source := folder / "files").mkdir()
    for number in range(files):
        _write_file(source, number)
    keys: dict[str, Any] = {"target": "t", "features": _FEATURES, "chunk_rows": _PARTITION_ROWS}
    job = Job.parse({**keys, "source": str(source), "model": str(folder / "model")})
    blr_dask.fit(source / "00000.parquet", **keys)  # imports and compiles
    print(f"  {files:,} files and {2 * files:,} partitions (target: 10 s at 10,000 files)")
    with connected(workers=2) as client:
        _measured("blr_dask.fit", client, partial(blr_dask.fit, source, **keys))
        _measured("a job's first fit", client, partial(steps.train, job, False))
        _write_file(source, files)
        update = _measured("its update with one file more", client, partial(steps.train, job, False))
        rows = RowSet.of(open_table(source, Request(("t",))), RowPipeline(Request(("t",))), _PARTITION_ROWS)
        with patch.object(graph, "thread_count", return_value=workers):
            counting = partial(rows.reduced, "Counting", attrgetter("rows"), add)
            _measured(f"an empty pass, divided for {workers:,} workers", client, counting)
    if update.rows_read != 2 * _PARTITION_ROWS:
        raise SystemExit(f"The update read {update.rows_read:,} rows.")


def serial(folder: Path, share: float) -> None:
    shutil.rmtree(folder := folder / "serial", ignore_errors=True)
    folder.mkdir()
    saved_sizes(folder)
    serial_share(folder, int(_FILES * share), int(_LARGE_CLUSTER * share))
    shutil.rmtree(folder)
