"""A Dask client for a job: on local processes, at a scheduler's address, or on any cluster class."""

import inspect
import logging
import os
import pkgutil
import warnings
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import dask
from dask.utils import format_bytes, parse_bytes
from distributed import Client, KilledWorker, LocalCluster, default_client
from distributed.versions import VersionMismatchWarning

from blr_dask.errors import BlrError
from blr_dask.execution.cluster.checks import refuse_other_releases
from blr_dask.execution.cluster.job_queue import tracked
from blr_dask.execution.cluster.watch import has_fixed_hosts, jobs_tended, wait_for_a_worker
from blr_dask.execution.threads import MMAP_THRESHOLD, TRIM_THRESHOLD, default_workers, memory_limit
from blr_dask.locations import redact

CONNECT_SECONDS = 5
_SMALLEST_WORKER = 400 * 2**20  # below this, Dask pauses or kills a worker that has only imported us
_SILENT = logging.CRITICAL + 1

_ALLOCATOR = {
    "MALLOC_TRIM_THRESHOLD_": TRIM_THRESHOLD,
    "MALLOC_MMAP_THRESHOLD_": MMAP_THRESHOLD,
    "MALLOC_ARENA_MAX": 1,  # a thread's own arena hands back each 64 MiB that empties, whatever the thresholds
}
_WORKER_ENVIRONMENT = "distributed.nanny.pre-spawn-environ"

_CHECK_ADDRESS = (
    "Check `cluster.address`, which looks like tcp://host:8786, and that the scheduler is running."
)
_CHECK_CREDENTIALS = (
    "Name the files in DASK_DISTRIBUTED__COMM__TLS__CA_FILE, DASK_DISTRIBUTED__COMM__TLS__CLIENT__CERT and "
    "DASK_DISTRIBUTED__COMM__TLS__CLIENT__KEY, and check that the scheduler is running."
)


@contextmanager
def connected(
    *,
    workers: int | None = None,
    memory: str | None = None,
    address: str | None = None,
    class_name: str | None = None,
    options: Mapping[str, Any] | None = None,
) -> Iterator[Client]:
    """Yield the default client. A cluster that is started here is also closed here."""
    with ExitStack() as stack:
        stack.enter_context(_quiet())
        if address:
            client = stack.enter_context(_client(address))
        elif class_name:
            client = stack.enter_context(
                _client(stack.enter_context(_of_class(class_name, options, workers)))
            )
        else:
            client = stack.enter_context(_client(stack.enter_context(_local(workers, memory))))
        if address or class_name:
            wait_for_a_worker(client)
            refuse_other_releases(client)
        with explained(client):
            yield client


@contextmanager
def explained(client: Client) -> Iterator[None]:
    """Names the cause of a failure that Dask reports only as a dead worker or an unreadable task."""
    try:
        yield
    except BlrError:
        raise
    except Exception as error:
        if client.status == "running":
            with suppress(OSError):
                refuse_other_releases(client)  # a worker may have joined since the start
        if isinstance(error, KilledWorker):
            raise OSError(
                f"{error.allowed_failures + 1} workers died in turn on the same task. Unless something else "
                "stopped them, they ran out of memory: give each more. Run the job again, and it resumes."
            ) from error
        raise


@contextmanager
def _quiet() -> Iterator[None]:
    """Every fault that Dask logs also reaches the caller as an exception, or is mended by a retry."""
    loggers = [logging.getLogger(name) for name in ("distributed", "bokeh", "tornado")]
    loggers += [logging.getLogger(f"distributed.{name}") for name in ("client", "scheduler", "worker")]
    levels = [each.level for each in loggers]
    for each in loggers:
        each.setLevel(_SILENT)
    try:
        yield
    finally:
        for each, level in zip(loggers, levels, strict=True):
            each.setLevel(level)


@contextmanager
def _environment_kept() -> Iterator[None]:
    """A nanny passes settings to its worker through this process's environment, and leaves them there."""
    before = {
        name: os.environ.get(name) for name in (*dask.config.get(_WORKER_ENVIRONMENT), "PYTHONHASHSEED")
    }
    try:
        yield
    finally:
        for name, value in before.items():
            os.environ.pop(name, None)
            if value is not None:
                os.environ[name] = value


@contextmanager
def _local(workers: int | None, memory: str | None) -> Iterator[LocalCluster]:
    wanted = parse_bytes(memory) if memory else None
    count = workers or (default_workers(wanted) if wanted else default_workers())
    if (each := wanted or memory_limit() // count) < _SMALLEST_WORKER:
        raise BlrError(
            f"Each worker would have {format_bytes(each)}, and needs {format_bytes(_SMALLEST_WORKER)}. "
            + ("Raise `cluster.memory`." if wanted else "Lower `cluster.workers`.")
        )
    settings = {
        _WORKER_ENVIRONMENT: {**dask.config.get(_WORKER_ENVIRONMENT), **_ALLOCATOR},
        "distributed.worker.profile.enabled": False,
        # A second task queued on a busy worker would wait there while another worker idles at the end.
        "distributed.scheduler.worker-saturation": 1.0,
        # A pass of only a few tasks starts on one worker, and spreads by stealing.
        "distributed.scheduler.work-stealing-interval": "100ms",
    }
    with dask.config.set(settings), _environment_kept():
        with _environment_kept():
            cluster = LocalCluster(
                n_workers=count,
                threads_per_worker=1,
                memory_limit=each,
                host="127.0.0.1",
                dashboard_address="127.0.0.1:0",
                silence_logs=_SILENT,
            )
        with cluster:
            yield cluster


@contextmanager
def _of_class(name: str, options: Mapping[str, Any] | None, workers: int | None) -> Iterator[Any]:
    try:
        kind = pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise BlrError(
            f"Cannot import the cluster class {name}: {error}. Install its package, and name it in full, "
            "such as dask_jobqueue.SLURMCluster."
        ) from None
    is_factory = inspect.isfunction(kind) and kind.__name__.endswith("Cluster")  # as SSHCluster is
    if not (is_factory or (isinstance(kind, type) and hasattr(kind, "get_client"))):
        raise BlrError(f"{name} is not a Dask cluster class. Name one, such as dask_jobqueue.SLURMCluster.")
    options = dict(options or {})
    if hasattr(kind, "job_cls"):
        options["job_cls"] = tracked(kind.job_cls)
    with _environment_kept(), ExitStack() as stack:
        try:
            cluster = stack.enter_context(kind(**options))
            if workers and not has_fixed_hosts(cluster):
                cluster.scale(workers)
        except Exception as error:
            cause = str(error.__cause__ or error).strip().rstrip(".")
            raise BlrError(redact(f"{name} did not start: {cause}. Check `cluster.options`.")) from error
        if has_fixed_hosts(cluster):
            if workers not in (None, hosts := len(cluster.worker_spec)):
                raise BlrError(
                    f"{name} cannot be scaled to {workers} workers: its options name {hosts}. "
                    "Remove `cluster.workers`."
                )
        elif not workers and getattr(cluster, "worker_spec", None) == {}:
            cluster.scale(1)
        stack.enter_context(jobs_tended(cluster))
        yield cluster


@contextmanager
def _client(where: Any) -> Iterator[Client]:
    try:
        with warnings.catch_warnings(action="ignore", category=VersionMismatchWarning):  # we check our own
            client = Client(where, timeout=CONNECT_SECONDS if isinstance(where, str) else 60)
    except (OSError, ValueError, TypeError) as error:
        with suppress(ValueError):
            if (failed := default_client()).status == "connecting":  # it made itself the default regardless
                failed.close()
        shown = getattr(where, "scheduler_address", where)
        is_encrypted = str(shown).startswith(("tls://", "wss://"))
        cause = "there are no TLS credentials" if is_encrypted and isinstance(error, TypeError) else error
        remedy = _CHECK_CREDENTIALS if is_encrypted else _CHECK_ADDRESS
        raise BlrError(redact(f"Cannot reach a Dask scheduler at {shown}: {cause}. {remedy}")) from None
    with client:
        yield client
