"""Whether a cluster that others started can run our tasks."""

from collections.abc import Callable

from distributed import Client

from blr_dask.errors import BlrError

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


def refuse_other_releases(client: Client) -> None:
    """Refuse a worker with other releases than ours, or such a scheduler, which unpickles every graph."""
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
