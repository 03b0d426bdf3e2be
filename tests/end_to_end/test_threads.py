"""A job without a `cluster` key, which runs on threads of the command's process."""

import json
import os
import subprocess
import threading
import time

import numpy as np
import pytest
from dask import delayed

from blr_dask import BlrError
from blr_dask.execution import computing as computing_module
from blr_dask.execution import graph, reduction
from blr_dask.execution.computing import computing
from blr_dask.execution.progress import watching
from blr_dask.execution.threads import Threads, on_threads
from tests.end_to_end.harness import BIN, CHUNK, ROOT, ROWS, posterior, train, write_job

TERMS = [{"kind": "polynomial", "columns": ["x"], "degree": 2}, {"kind": "categorical", "columns": ["group"]}]


def test_threads_show_progress_and_give_the_bits_of_processes(tmp_path, monkeypatch):
    here, there = (write_job(tmp_path / name, features=TERMS) for name in ("here", "there"))
    seen = []
    with computing({"workers": None}), watching(seen.append):
        train(here)
        assert graph.active_client() is None
    assert {each.rows for each in seen if each.label == "Fitting"} == set(range(0, ROWS + 1, CHUNK))

    monkeypatch.setattr(computing_module, "default_workers", lambda: 64)  # as on many cores, with a long pass
    monkeypatch.setattr(computing_module, "_LONG_PASS", 4)
    monkeypatch.setattr("blr_dask.execution.cluster.client.default_workers", lambda: 1)
    with computing({}):
        assert graph.active_client() is None
        train(there)
        assert graph.active_client().status == "running"
    assert graph.active_client() is None
    np.testing.assert_array_equal(posterior(here).weight_mean, posterior(there).weight_mean)


@pytest.mark.parametrize("error", [BlrError, KeyboardInterrupt])
def test_no_task_outlives_a_pass_that_ends_early(error):
    began, ends = threading.Event(), []

    def endless():
        began.set()
        try:
            for rows in range(3000):
                graph._LocalTicker()(rows)
                time.sleep(0.01)
        finally:
            ends.append(rows)

    def fail():
        began.wait()
        raise error

    with on_threads(Threads(2, print)), pytest.raises(error):
        graph.computed(reduction.merged([delayed(endless)(), delayed(fail)()], max))
    (last,) = ends
    assert last < 2999


def test_a_job_plans_for_the_memory_that_ulimit_allows(tmp_path):
    job = write_job(tmp_path, features=TERMS, cluster={})
    line = ["sh", "-c", 'ulimit -m 1048576; exec "$@"', "sh", BIN / "blr", "check", job, "--json"]
    done = subprocess.run(line, capture_output=True, check=True, env={**os.environ, "PYTHONPATH": str(ROOT)})
    assert json.loads(done.stdout)["memory_on_client_available"] == 2**30
