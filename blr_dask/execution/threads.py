"""Passes on threads of this process, which start at once: the readers and the kernels release the GIL."""

import ctypes
import platform
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import dask
from dask import threaded
from dask.delayed import Delayed
from dask.system import CPU_COUNT

LEAST_WORKER_MEMORY = 2**30
# With lower thresholds, such as Dask's own, glibc pages in every chunk's buffer afresh, at half the speed.
TRIM_THRESHOLD = 2**30
MMAP_THRESHOLD = 32 * 2**20
_M_TRIM_THRESHOLD = -1  # from malloc.h
_M_MMAP_THRESHOLD = -3

_this_thread = threading.local()


def memory_limit() -> int:
    """The bytes to which Dask holds this machine: its memory, its container's limit or `ulimit -m`."""
    from distributed.system import MEMORY_LIMIT  # `distributed` is slow to import

    return MEMORY_LIMIT


def default_workers(memory_each: int = LEAST_WORKER_MEMORY) -> int:
    """One for each core, as long as each gets that much memory."""
    return max(1, min(CPU_COUNT, memory_limit() // memory_each))


@dataclass(frozen=True)
class Threads:
    """The threads that run passes. `before_pass` hears each pass's number of partitions."""

    count: int
    before_pass: Callable[[int], None]

    def computed(self, result: Delayed) -> Any:
        """A graph's value. No task outlives a failure or Ctrl-C, so none writes after the locks are gone."""
        ended = threading.Event()
        pool = ThreadPoolExecutor(self.count, "blr", lambda: setattr(_this_thread, "ended", ended))
        try:
            return dask.compute(result, optimize_graph=False, scheduler=threaded.get, pool=pool)[0]
        finally:
            ended.set()
            pool.shutdown(cancel_futures=True)


_threads: ContextVar[Threads | None] = ContextVar("threads", default=None)


def active_threads() -> Threads | None:
    """The threads that `on_threads` has set up, if any."""
    return _threads.get()


def stop_if_abandoned() -> None:
    """Within a task: end it, if nobody waits for its result any more."""
    if (ended := getattr(_this_thread, "ended", None)) and ended.is_set():
        raise CancelledError


@contextmanager
def on_threads(threads: Threads) -> Iterator[None]:
    """Run passes on these threads while there is no Dask client. It tunes this process's allocator for good."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_TRIM_THRESHOLD, TRIM_THRESHOLD)
        mallopt(_M_MMAP_THRESHOLD, MMAP_THRESHOLD)
    token = _threads.set(threads)
    try:
        yield
    finally:
        _threads.reset(token)
