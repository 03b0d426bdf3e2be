"""Jobs and real processes for the tests of this folder."""

import os
import socket
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import psutil
import xarray as xr
import yaml

import blr_dask
from blr_dask.jobs import load_job, steps

ROOT = Path(__file__).parents[2]
BIN = Path(sys.executable).parent
ROWS, CHUNK = 4000, 500
MARKUP = "<b>a|b</b> [x](y)"


def table(rows=ROWS, seed=0):
    random = np.random.default_rng(seed)
    x, group = random.uniform(0, 3, rows), random.choice(np.array(["north", MARKUP], object), rows)
    y = x**2 + (group == "north") + random.normal(0, 0.3, rows)
    return xr.Dataset({"x": ("row", x), "group": ("row", group), "y": ("row", y)})


def write_job(folder, **keys):
    """Eight partitions, each of which calls the pausing function once in a pass."""
    folder.mkdir(exist_ok=True)
    chunks = {name: {"chunks": CHUNK} for name in ("x", "group", "y")}
    table().to_zarr(folder / "rows.zarr", consolidated=False, encoding=chunks)
    job = {
        "source": "rows.zarr",
        "target": "y",
        "features": [
            {"kind": "custom", "columns": ["x"], "function": "tests.end_to_end.pausing:features"},
            {"kind": "categorical", "columns": ["group"]},
        ],
        "chunk_rows": CHUNK,
        "model": "model",
        "predict": {"output": "predictions.zarr"},
        "cluster": {"workers": 1},
    }
    (path := folder / "sales.yaml").write_text(yaml.safe_dump(job | keys))
    return path


def train(path, *overrides):
    return steps.train(load_job(path, overrides), refit=True)


def predict(path, *overrides):
    job = load_job(path, overrides)
    return steps.predict(job, steps.current(job))


def posterior(path):
    return blr_dask.load(load_job(path).model, allow_code=True).posterior


def predictions(path):
    return xr.open_zarr(load_job(path).predict.output, chunks=None).load()


def until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.05)
    return value


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


class Command(psutil.Popen):
    """A program of this environment. On leaving its block, it and its children are ended."""

    def __init__(self, program, *arguments, **environment):
        self._files = [tempfile.TemporaryFile("w+") for _ in range(2)]  # noqa: SIM115
        environment = {**os.environ, "PYTHONPATH": str(ROOT), "COLUMNS": "200", **environment}
        line = [BIN / program, *map(str, arguments)]
        super().__init__(line, stdout=self._files[0], stderr=self._files[1], env=environment)

    def _text(self, number):
        self._files[number].seek(0)
        return self._files[number].read()

    out = property(lambda self: self._text(0))
    err = property(lambda self: self._text(1))

    def ends_with(self, status, seconds=120):
        assert self.wait(seconds) == status, self.out + self.err

    def __exit__(self, *error):
        for process in [*self.children(recursive=True), self] if is_alive(self) else ():
            with suppress(psutil.NoSuchProcess):
                process.kill()
        self.wait()
        for file in self._files:
            file.close()


class Pause:
    """The test's end of `pausing.features`."""

    def __init__(self, folder):
        self.folder = folder

    @contextmanager
    def holding(self):
        for stale in self.folder.iterdir():
            stale.unlink()
        (self.folder / "hold").touch()
        try:
            yield
        finally:
            (self.folder / "hold").unlink()

    def worker(self, command=None):
        """The process that is being held, once there is one."""

        def held():
            assert command is None or command.poll() is None, command.err
            return next(self.folder.glob("held-*"), None)

        return psutil.Process(int(until(held).name.removeprefix("held-")))
