"""Checks that a cluster's workers can run our tasks: they have our release, and they see our files."""

import socket
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import Any

from blr_dask.errors import BlrError
from blr_dask.locations import is_url
from blr_dask.rows.partition import PartitionInput

Releases = dict[str, str | None]


class UnseenPathError(BlrError):
    """A worker finds nothing at a local path. The arguments are the worker's description and the path."""

    @property
    def path(self) -> str:
        """The path that the worker lacks."""
        return str(self.args[1])

    def __str__(self) -> str:
        return (
            f"The Dask worker {self.args[0]} cannot see {self.path}. Put it on a file system that every "
            "worker mounts at the same path, or in an object store."
        )


def _releases_probe() -> Callable[[], Releases]:
    """A function that lists releases. It is nested, so it is pickled by value and runs without this package."""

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


def refuse_other_releases(client: Any) -> None:
    """Refuse a worker with other releases than ours, or such a scheduler, which unpickles every graph."""
    probe = _releases_probe()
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


def _this_worker() -> str | None:
    """The address and the host of the Dask worker that runs this task, or None outside a worker."""
    if "distributed" in sys.modules:
        with suppress(ValueError):
            return f"at {sys.modules['distributed'].get_worker().address} on {socket.gethostname()}"
    return None


def refuse_unseen(location: str) -> None:
    """On a Dask worker, refuse a local path that does not exist there."""
    if not is_url(location) and (worker := _this_worker()) and not Path(location).exists():
        raise UnseenPathError(worker, location)


@cache
def _release() -> str | None:
    return _releases_probe()()["blr-dask"]


def _checked(release: str | None, work: Callable[[PartitionInput], Any], part: PartitionInput) -> Any:
    if (found := _release()) != release:
        raise BlrError(
            f"A Dask worker has blr-dask {found}, and this machine has {release}. Install "
            f"blr-dask=={release} on every worker, and restart them."
        )
    for location in {span.location for span in part.spans if not span.is_in_memory}:
        refuse_unseen(location)
    return work(part)


def with_worker_checks(work: Callable[[PartitionInput], Any]) -> Callable[[PartitionInput], Any]:
    """The work, which first checks its worker. A worker may join long after the cluster was checked."""
    return partial(_checked, _release(), work)
