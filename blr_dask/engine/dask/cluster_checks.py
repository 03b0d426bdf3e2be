"""Whether a cluster that others started can run our tasks."""

import logging
from collections.abc import Callable

from distributed import Client

from blr_dask.errors import BlrError

log = logging.getLogger("blr_dask")

Releases = dict[str, str | None]


def _probe() -> Callable[[], Releases]:
    """A nested function is pickled by value, so it runs where this package is absent."""

    def releases() -> dict:
        from importlib import metadata

        found: dict = {}
        for name in ("blr-dask", "distributed"):
            try:
                found[name] = metadata.version(name)
            except metadata.PackageNotFoundError:
                found[name] = None
        return found

    return releases


def wait_for_a_worker(client: Client, seconds: float) -> None:
    if client.nthreads():
        return
    log.info("Waiting up to %d minutes for the cluster's first worker.", seconds // 60)
    try:
        client.wait_for_workers(1, timeout=seconds)
    except TimeoutError:
        raise BlrError(
            f"No worker joined the scheduler at {client.scheduler.address} within {seconds:g} seconds. "
            "Start one with `dask worker`, or see the cluster's queue and logs."
        ) from None


def refuse_other_releases(client: Client) -> None:
    """The scheduler unpickles every graph, so it needs the package as much as the workers do."""
    probe = _probe()
    ours = probe()
    theirs = {f"scheduler at {client.scheduler.address}": client.run_on_scheduler(probe)}
    theirs |= {f"worker at {at}": found for at, found in client.run(probe, on_error="ignore").items()}
    for who, releases in theirs.items():
        for name, wanted in ours.items():
            if (found := releases[name]) != wanted:
                has = f"has {name} {found}" if found else f"does not have {name}"
                raise BlrError(
                    f"The Dask {who} {has}, and this machine has {wanted}. Install {name}=={wanted} on the "
                    "scheduler and on every worker, and restart them."
                )
