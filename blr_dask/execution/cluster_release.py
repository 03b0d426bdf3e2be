"""Work that only this release may run, whenever its worker joined the cluster."""

from collections.abc import Callable
from functools import cache, partial
from importlib import metadata
from typing import Any

from blr_dask.errors import BlrError


@cache
def _release() -> str | None:
    try:
        return metadata.version("blr-dask")
    except metadata.PackageNotFoundError:
        return None


def _checked(wanted: str | None, work: Callable[[Any], Any], part: Any) -> Any:
    if (found := _release()) != wanted:
        raise BlrError(
            f"A Dask worker has blr-dask {found}, and this machine has {wanted}. Install blr-dask=={wanted} "
            "on every worker, and restart them."
        )
    return work(part)


def pinned(work: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """The work, which first checks its worker's release."""
    return partial(_checked, _release(), work)
