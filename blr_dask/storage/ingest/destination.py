"""The place of an ingested store: its lock, and how a new store appears there whole or not at all."""

import shutil
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path

from blr_dask.errors import BlrError
from blr_dask.locations import is_url, redact
from blr_dask.sources.storage import first_line
from blr_dask.sources.zarr.manifest import METADATA
from blr_dask.storage import files
from blr_dask.storage.claims import Claims
from blr_dask.storage.locks import locked

_AT_BUCKET_TOP = ".blr-ingest"


@dataclass(frozen=True)
class Destination:
    """The place of a store. `check_lock` raises if another ingest has taken it over."""

    location: str
    check_lock: Callable[[], None]

    @property
    def is_taken(self) -> bool:
        """Whether anything is there."""
        if not is_url(self.location) and Path(self.location).is_file():
            return True
        return any(not name.startswith(_AT_BUCKET_TOP) for name in files.entries(self.location))

    def building(self, names: Iterable[str]) -> AbstractContextManager[str]:
        """Where to write a new store of these arrays. If the block fails, what it wrote is removed."""
        if self.is_taken:
            raise BlrError(f"{redact(self.location)} exists already. Choose another path, or append to it.")
        return self._building_in_place(names) if is_url(self.location) else self._building_aside()

    @contextmanager
    def _building_aside(self) -> Iterator[str]:
        place = Path(self.location).resolve()
        building = place.with_name(f".{place.name}.{uuid.uuid4().hex[:8]}")
        building.mkdir(parents=True)
        try:
            yield str(building)
            building.rename(place)
            files.flush(place.parent)
        finally:
            shutil.rmtree(building, ignore_errors=True)

    @contextmanager
    def _building_in_place(self, names: Iterable[str]) -> Iterator[str]:
        """An object store cannot rename, but its arrays are no store until the manifest is written."""
        _claims(self.location).add({self.location.rpartition("/")[2]: names})
        try:
            yield self.location
        finally:
            self.check_lock()
            _remove_unfinished(self.location)


@contextmanager
def holding(location: str, *, append: bool) -> Iterator[Destination]:
    """The destination, kept from other ingests and cleared of what a killed one had claimed."""
    # A new store on a disk appears by one rename, which fails if another came first.
    needs_lock = append or is_url(location)
    lock = (
        locked(_beside(location, "lock"), location, who="ingest") if needs_lock else nullcontext(lambda: None)
    )
    try:
        with lock as check_lock:
            if is_url(location):
                _remove_unfinished(location)
            yield Destination(location, check_lock)
    except OSError as error:
        raise BlrError(
            f"Cannot write {redact(location)}: {first_line(error)}. Check the free space and the permissions."
        ) from None


def _beside(location: str, suffix: str) -> str:
    """A hidden name next to the store, which is the same through any link to it."""
    parent, _, name = (location if is_url(location) else str(Path(location).resolve())).rpartition("/")
    if parent.endswith(":/"):  # nothing is next to a bucket
        return f"{location}/{_AT_BUCKET_TOP}.{suffix}"
    return f"{parent}/.{name}.{suffix}"


def _claims(location: str) -> Claims:
    return Claims(_beside(location, "claims"), location.rpartition("/")[0])


def _remove_unfinished(location: str) -> None:
    """Drop the claim on a store, and with it the arrays, unless the store has its manifest."""
    is_finished = METADATA in files.entries(location)
    _claims(location).settle(in_use=[location.rpartition("/")[2]] if is_finished else [])
