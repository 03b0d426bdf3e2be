"""SSHCluster, through an SSH server on loopback."""

import asyncio
import os
import signal
import sys
import threading
from contextlib import suppress

import asyncssh
import numpy as np
import pytest

from blr_dask.execution.cluster.user_code import shipping
from blr_dask.execution.computing import computing
from blr_dask.jobs import load_job
from tests.end_to_end.harness import ROWS, posterior, train, write_job

MODULE = "def features(points):\n    return points ** {power}\n"


@pytest.fixture
def ssh_options(tmp_path):
    """How to log in to a server that admits one new key, and runs each command in a shell."""
    host_key, user_key = (asyncssh.generate_private_key("ssh-ed25519") for _ in range(2))
    user_key.write_private_key(tmp_path / "key")
    groups = []

    async def run(session):
        pipe = asyncio.subprocess.PIPE
        shell = await asyncio.create_subprocess_shell(
            session.command, stderr=pipe, stdout=pipe, start_new_session=True
        )
        groups.append(shell.pid)
        await session.redirect(stdout=shell.stdout, stderr=shell.stderr, send_eof=False)
        session.exit(await shell.wait())

    async def listen():
        admitted = asyncssh.import_authorized_keys(user_key.export_public_key().decode())
        return await asyncssh.listen(
            "127.0.0.1", 0, server_host_keys=[host_key], authorized_client_keys=admitted, process_factory=run
        )

    async def close():
        server.close()
        await asyncio.gather(*asyncio.all_tasks() - {asyncio.current_task()}, return_exceptions=True)

    loop = asyncio.new_event_loop()
    server = loop.run_until_complete(listen())
    (thread := threading.Thread(target=loop.run_forever, daemon=True)).start()
    (tmp_path / "hosts").write_bytes(b"* " + host_key.export_public_key())
    yield {
        "port": server.get_port(),
        "client_keys": [str(tmp_path / "key")],
        "known_hosts": str(tmp_path / "hosts"),
        "config": None,
        "agent_path": None,
    }
    for group in groups:
        with suppress(ProcessLookupError):
            os.killpg(group, signal.SIGKILL)
    asyncio.run_coroutine_threadsafe(close(), loop).result(30)
    loop.call_soon_threadsafe(loop.stop)
    thread.join()
    loop.close()


def test_a_job_runs_over_ssh_with_its_own_module_as_last_edited(tmp_path, ssh_options):
    options = {
        "hosts": ["127.0.0.1", "127.0.0.1"],
        "connect_options": ssh_options,
        "scheduler_options": {
            "host": "127.0.0.1",
            "port": 0,
            "dashboard": False,
            "dashboard_address": "127.0.0.1:0",
        },
        "worker_options": {"host": "127.0.0.1", "nthreads": 1, "dashboard_address": "127.0.0.1:0"},
        "worker_class": "distributed.Worker",
    }
    (tmp_path / "own_ssh").mkdir()
    (tmp_path / "own_ssh/powers.py").write_text(MODULE.format(power=2))
    (tmp_path / "beside_ssh.py").write_text("from own_ssh.powers import features\n")
    term = {"kind": "custom", "columns": ["x"], "function": "beside_ssh:features"}
    path = write_job(
        tmp_path, features=[term], cluster={"class": "distributed.SSHCluster", "options": options}
    )
    job = load_job(path)
    with computing(dict(job.cluster), job.functions):
        assert train(path).rows_read == ROWS
        before = posterior(path).weight_mean
        (tmp_path / "own_ssh/powers.py").write_text(MODULE.format(power="2 / 10"))
        for name in ("beside_ssh", "own_ssh", "own_ssh.powers"):
            del sys.modules[name]
        with shipping(job.functions):
            train(path)
    np.testing.assert_allclose(
        posterior(path).weight_mean.values.flat[-1], 10 * before.values.flat[-1], rtol=1e-3
    )
