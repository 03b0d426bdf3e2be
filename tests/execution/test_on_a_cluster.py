"""What a cluster's workers take over from the client, and how little is done again when one is lost."""

import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from distributed import Client

import blr_dask
from blr_dask import BlrError
from blr_dask.execution import graph, plan
from blr_dask.execution.progress import watching
from blr_dask.execution.reduction import reduced_with_cache
from blr_dask.execution.row_sets import RowSet
from blr_dask.jobs import Job, steps
from blr_dask.model_spec import ModelSpec
from blr_dask.rows.pipeline import RowPipeline
from blr_dask.sources import open_table
from blr_dask.sources.storage import sharing_calls
from blr_dask.storage.cache import StatisticsCache
from tests.end_to_end.harness import until
from tests.execution.test_reduction import REQUEST, Bracketing, expected
from tests.oracles import table

FEATURES = [{"kind": "spline", "columns": ["x"]}, {"kind": "categorical", "columns": ["g"]}]
PARTITIONS = 512
reads = Counter()
held = {}


class Held(Bracketing):
    """Counts its reads. The first worker to come to partition 331 waits there."""

    def __call__(self, part):
        from distributed import get_worker

        reads[part.number] += 1
        part.tick(1)
        if part.number == 331 and "worker" not in held:
            held["worker"] = get_worker()
            held["release"].wait(60)
        return super().__call__(part)


@pytest.fixture
def client():
    keys = {"processes": False, "protocol": "tcp://", "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with Client(n_workers=2, threads_per_worker=1, **keys) as client:
        yield client


def test_a_lost_worker_loses_one_partition_and_progress_comes_in_few_messages(client, tmp_path):
    reads.clear()
    held.clear()
    held["release"] = threading.Event()
    rows = ModelSpec.parse({"target": "t", "features": []}).opened(
        pd.DataFrame({"t": np.zeros(PARTITIONS)}), REQUEST
    )
    shown = []

    def whole_pass():
        with watching(lambda now: shown.append(now.rows)):
            cache = StatisticsCache(str(tmp_path), "")
            return reduced_with_cache("Testing", Held(), rows, REQUEST, plan.plan(rows, REQUEST, 1), cache)

    with ThreadPoolExecutor() as thread:
        running = thread.submit(whole_pass)
        try:
            until(lambda: "worker" in held and shown[-1] > PARTITIONS // 2)
            client.sync(held["worker"].close, executor_wait=False)
            assert running.result(60).result == expected(PARTITIONS)
            again = reads - Counter(range(PARTITIONS))
        finally:
            held["release"].set()
    assert 331 in again
    assert again.total() <= 1
    assert shown == sorted(shown)
    assert len(shown) < PARTITIONS


def test_workers_open_compare_and_remove_many_files_as_the_client_does(client, tmp_path, monkeypatch):
    (tmp_path / "rows").mkdir()
    data = table(700)
    for number in range(6):
        data[100 * number :][:100].to_parquet(tmp_path / f"rows/{number}.parquet")
    (tmp_path / "rows/5 again.parquet").write_bytes((tmp_path / "rows/5.parquet").read_bytes())

    def trained(name):
        keys = {"source": "rows", "target": "t", "features": FEATURES, "model": name}
        with pytest.warns(blr_dask.BlrWarning, match="again.parquet is a copy"):
            found = steps.train(Job.parse(keys, {"folder": tmp_path}), False)
        kept = [len(list((tmp_path / name / folder).iterdir())) for folder in ("saved", "rows")]
        return found.manifest, found.model.posterior.weight_mean.values.tobytes(), kept

    def shared_tasks():
        prefix = client.cluster.scheduler.task_prefixes.get("files")
        return 0 if prefix is None else prefix.state_counts["memory"]

    alone = trained("alone")
    assert not shared_tasks()
    monkeypatch.setattr(graph, "_BATCH_ITEMS", 1)
    assert trained("shared") == alone
    assert shared_tasks() > 24
    (tmp_path / "rows/3.parquet").write_bytes(b"PAR1 torn")
    with pytest.raises(BlrError, match=r"3\.parquet as Parquet"):
        blr_dask.fit(tmp_path / "rows", target="t", features=FEATURES)


def test_workers_fingerprint_the_chunks_of_a_store(client, tmp_path, monkeypatch):
    rows = table(100)[["t"]].to_xarray()
    rows.to_zarr(tmp_path / "rows.zarr", encoding={"t": {"chunks": (10,)}}, consolidated=False)
    chunks = RowSet.of(open_table(tmp_path / "rows.zarr", REQUEST), RowPipeline(REQUEST), 10)
    alone = chunks.fingerprinted(REQUEST).spans
    monkeypatch.setattr(graph, "_BATCH_ITEMS", 4)
    with sharing_calls(graph.on_workers):
        assert chunks.fingerprinted(REQUEST).spans == alone
    assert len({span.fingerprint for span in alone}) == 10
    assert client.cluster.scheduler.task_prefixes["files"].state_counts["memory"] == 3


def test_a_backtest_has_the_same_bits_on_workers(request):
    data = table(600).assign(day=np.arange(600) // 20)
    keys = {"by": "day", "horizon": 2, "folds": 4, "target": "t", "features": FEATURES}
    on_threads = blr_dask.backtest(data, **keys)
    client = request.getfixturevalue("client")
    assert blr_dask.backtest(data, **keys) == on_threads
    assert client.cluster.scheduler.task_prefixes["solving"].state_counts["memory"] == 3
