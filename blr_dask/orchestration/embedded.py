"""A Prefect server in a child process that ends with its parent, however that ends.

The one that Prefect embeds outlives a killed run, and neither schedules runs nor serves the UI.
"""

import os
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
from filelock import FileLock

from blr_dask.errors import BlrError

_START_SECONDS = 180
_STOP_SECONDS = 10
_USUAL_PORT = 4200


def _listener(lasting: bool) -> socket.socket:
    with suppress(OSError):
        return socket.create_server(("127.0.0.1", _USUAL_PORT if lasting else 0))
    return socket.create_server(("127.0.0.1", 0))


@contextmanager
def embedded(home: Path, lasting: bool) -> Iterator[str]:
    """Yields the API's URL. A `lasting` server also schedules runs and serves the UI."""
    home.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryFile() as output:
        with _listener(lasting) as listener:
            url = f"http://127.0.0.1:{listener.getsockname()[1]}/api"
            settings = {"PREFECT_API_URL": url, "PREFECT_SERVER_UI_API_URL": url, "PREFECT_HOME": str(home)}
            process = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__, str(listener.fileno()), str(int(lasting))],
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=output,
                env={**os.environ, **settings},
                pass_fds=[listener.fileno()],
                start_new_session=True,  # Ctrl-C must leave it up, to record how the run ended
            )
        assert process.stdin
        try:
            if not _comes_up(url, process):
                output.seek(0)
                lines = output.read().decode(errors="replace").strip().splitlines() or ["it gave no answer"]
                raise BlrError(
                    f"Prefect's embedded server did not start: {lines[-1]}. Its database is in {home}: set "
                    "PREFECT_HOME to another folder, or PREFECT_API_URL to a running server."
                )
            yield url
        finally:
            process.stdin.close()
            with suppress(subprocess.TimeoutExpired):
                process.wait(_STOP_SECONDS)
            process.kill()
            process.wait()


def _comes_up(url: str, process: subprocess.Popen[bytes]) -> bool:
    deadline = time.monotonic() + _START_SECONDS
    while process.poll() is None and time.monotonic() < deadline:
        with suppress(httpx.TransportError):
            httpx.get(f"{url}/health", timeout=5, trust_env=False)
            return True
        time.sleep(0.1)
    return False


def _serve(descriptor: int, lasting: bool) -> None:
    def end_with_parent() -> None:
        os.read(0, 1)
        if started.is_set():
            server.should_exit = True
            time.sleep(_STOP_SECONDS / 2)
        os._exit(0)

    started = threading.Event()
    threading.Thread(target=end_with_parent, daemon=True).start()

    import uvicorn
    from prefect.server.api.server import create_app

    # Two servers that start together would both migrate a new database.
    migrating = FileLock(Path(os.environ["PREFECT_HOME"]) / "blr-dask-start.lock")

    class Server(uvicorn.Server):
        async def startup(self, sockets: list[socket.socket] | None = None) -> None:
            with migrating:
                await super().startup(sockets)
            started.set()

    app = create_app(ephemeral=not lasting, final=True)
    server = Server(uvicorn.Config(app, log_level="error", lifespan="on"))
    server.run([socket.socket(fileno=descriptor)])
    os._exit(0)  # unloading Prefect takes seconds, which the command would wait for


if __name__ == "__main__":
    _serve(int(sys.argv[1]), bool(int(sys.argv[2])))
