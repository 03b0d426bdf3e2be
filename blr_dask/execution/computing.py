"""Where a command's passes run: on the job's cluster, or else on threads of this process."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

from blr_dask.execution.cluster.user_code import shipping
from blr_dask.execution.graph import active_client
from blr_dask.execution.threads import Threads, default_workers, on_threads

_MOST_THREADS = 8  # the Python between the kernels holds the GIL, so more threads would wait for each other
_LONG_PASS = 8 * _MOST_THREADS  # partitions, enough to repay the start of a process for each core


@contextmanager
def computing(cluster: Mapping[str, Any], functions: Sequence[Any] = ()) -> Iterator[None]:
    """Run passes as the `cluster` keys say. Users' `functions` get processes: they may not be thread-safe."""
    with ExitStack() as stack:

        def connect() -> None:
            from blr_dask.execution.cluster.client import connected  # `distributed` is slow to import

            stack.enter_context(connected(**cluster))

        def use_every_core(partitions: int) -> None:
            if partitions > _LONG_PASS and default_workers() > _MOST_THREADS and not active_client():
                connect()

        if functions or any(cluster.values()):
            stack.enter_context(shipping(functions))
            connect()
        else:
            stack.enter_context(on_threads(Threads(min(default_workers(), _MOST_THREADS), use_every_core)))
        yield
